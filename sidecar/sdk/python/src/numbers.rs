//! NumPy's plain element types, which are recognised without running Python code.

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use crate::helpers::PLAIN_DTYPES;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Number {
    pub dtype: Py<PyArrayDescr>,
    scalar: Py<PyAny>,
    pub size: usize,
    /// As in a payload, such as `<f4`.
    pub text: String,
    /// Such as `float32`.
    name: String,
}

impl Number {
    /// The type that a payload describes.
    pub fn described(py: Python<'_>, text: &str, size: usize) -> PyResult<Option<&'static Self>> {
        Self::find(py, |number| number.size == size && number.text == text)
    }

    /// The type that a dtype, a scalar type or a name stands for.
    pub fn of(given: &Bound<'_, PyAny>) -> PyResult<Option<&'static Self>> {
        let name = given.cast_exact::<PyString>().ok();
        let name = name.and_then(|name| name.to_str().ok());
        Self::find(given.py(), |number| match name {
            Some(name) => name == number.name,
            None => given.is(&number.dtype) || given.is(&number.scalar),
        })
    }

    fn find(py: Python<'_>, wanted: impl Fn(&Self) -> bool) -> PyResult<Option<&'static Self>> {
        static ALL: PyOnceLock<Vec<Number>> = PyOnceLock::new();
        let all = match ALL.get(py) {
            Some(all) => all,
            // Not under the cell's lock, which a fork during NumPy's import would leave held.
            None => {
                let all = PLAIN_DTYPES.call(py, ())?.extract()?;
                ALL.get_or_init(py, || all)
            }
        };
        Ok(all.iter().find(|number| wanted(number)))
    }
}
