//! The Python functions that the native half calls, each imported on first use.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub struct Helper {
    module: &'static str,
    name: &'static str,
    function: PyOnceLock<Py<PyAny>>,
}

pub static DESCRIBE_DTYPE: Helper = Helper::new("memlane._dtypes", "describe");
pub static PARSE_DTYPE: Helper = Helper::new("memlane._dtypes", "parse");
pub static ADAPT: Helper = Helper::new("memlane._adapt", "adapt");
pub static EMPTY_REPLY: Helper = Helper::new("memlane._arrays", "empty_reply");
pub static READ_ARROW: Helper = Helper::new("memlane._arrow", "read");
pub static CARRIER_DTYPE: Helper = Helper::new("memlane._torch", "carrier");
pub static TO_TENSOR: Helper = Helper::new("memlane._torch", "to_tensor");
pub static AWAIT: Helper = Helper::new("memlane._awaiting", "result");

impl Helper {
    const fn new(module: &'static str, name: &'static str) -> Self {
        Self {
            module,
            name,
            function: PyOnceLock::new(),
        }
    }

    pub fn call<'py>(
        &self,
        py: Python<'py>,
        args: impl pyo3::call::PyCallArgs<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.function
            .import(py, self.module, self.name)?
            .call1(args)
    }
}
