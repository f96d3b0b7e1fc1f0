//! Received payloads as Python objects, whose buffers are read-only views of the sender's memory.

use memlane::{Array, ArrayKind, ArrowKind, Value};
use numpy::{PyArrayDescr, PyArrayDescrMethods, npyffi};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyComplex, PyDict, PyInt, PyList, PyMemoryView, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use crate::errors::{Lie, exception};
use crate::helpers::{CARRIER_DTYPE, PARSE_DTYPE, READ_ARROW, TO_TENSOR};
use crate::memory::View;
use crate::numbers::Number;
use crate::{arrays, stream};

type Received = Value<memlane::View>;

/// What a payload's arrays become.
#[derive(Clone, Copy)]
pub enum Arrays {
    AsSent,
    Tensors { copy: bool },
}

/// The payload of `message`, once all of it has arrived. A lie in it drops the peer that sent it.
pub fn payload<'py>(
    py: Python<'py>,
    message: &memlane::Message,
    arrays: Arrays,
) -> PyResult<Bound<'py, PyAny>> {
    stream::wait(py, message, message.value())?;
    part(py, message, message.value(), arrays)
}

/// As [`payload`], for `value` within it, and without waiting.
pub fn part<'py>(
    py: Python<'py>,
    message: &memlane::Message,
    value: &Received,
    arrays: Arrays,
) -> PyResult<Bound<'py, PyAny>> {
    Decoder { py, arrays }.value(value).map_err(|error| {
        if error.is_instance_of::<Lie>(py) {
            exception(message.reject(error.value(py).to_string()))
        } else {
            error
        }
    })
}

#[inline]
pub fn memoryview<'py>(py: Python<'py>, view: &memlane::View) -> PyResult<Bound<'py, PyAny>> {
    Ok(PyMemoryView::from(Bound::new(py, View(view.clone()))?.as_any())?.into_any())
}

struct Decoder<'py> {
    py: Python<'py>,
    arrays: Arrays,
}

impl<'py> Decoder<'py> {
    fn value(&self, value: &Received) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        let all = |values: &[Received]| {
            values
                .iter()
                .map(|value| self.value(value))
                .collect::<PyResult<Vec<_>>>()
        };
        match value {
            Value::None => Ok(py.None().into_bound(py)),
            Value::Bool(truth) => truth.into_bound_py_any(py),
            Value::Int(number) => number.into_bound_py_any(py),
            Value::BigInt(bytes) => {
                let signed = [("signed", true)].into_py_dict(py)?;
                py.get_type::<PyInt>().call_method(
                    intern!(py, "from_bytes"),
                    (PyBytes::new(py, bytes), "little"),
                    Some(&signed),
                )
            }
            Value::Float(number) => number.into_bound_py_any(py),
            Value::Complex(real, imaginary) => {
                Ok(PyComplex::from_doubles(py, *real, *imaginary).into_any())
            }
            Value::Str(text) => text.into_bound_py_any(py),
            Value::Bytes(view) => memoryview(py, view),
            Value::Array(array) => self.array(array),
            Value::Arrow(kind, view) => {
                READ_ARROW.call(py, (View(view.clone()), *kind == ArrowKind::RecordBatch))
            }
            Value::List(values) => Ok(PyList::new(py, all(values)?)?.into_any()),
            Value::Tuple(values) => Ok(PyTuple::new(py, all(values)?)?.into_any()),
            Value::Dict(entries) => self.dict(entries),
            _ => unreachable!("the SDK is built with this crate, and decodes no other kind"),
        }
    }

    fn dict(&self, entries: &[(Received, Received)]) -> PyResult<Bound<'py, PyAny>> {
        let dict = PyDict::new(self.py);
        for (key, value) in entries {
            dict.set_item(self.key(key)?, self.value(value)?)
                .map_err(|error| {
                    if error.is_instance_of::<PyTypeError>(self.py) {
                        Lie::new_err("it sent a dict whose key cannot be hashed")
                    } else {
                        error
                    }
                })?;
        }
        Ok(dict.into_any())
    }

    /// A key's hash must not change, so its bytes are copied.
    fn key(&self, key: &Received) -> PyResult<Bound<'py, PyAny>> {
        match key {
            Value::Bytes(view) => Ok(PyBytes::new(self.py, &view.to_vec()).into_any()),
            Value::Tuple(parts) => {
                let parts = parts
                    .iter()
                    .map(|part| self.key(part))
                    .collect::<PyResult<Vec<_>>>()?;
                Ok(PyTuple::new(self.py, parts)?.into_any())
            }
            other => self.value(other),
        }
    }

    fn array(&self, array: &Array<memlane::View>) -> PyResult<Bound<'py, PyAny>> {
        let (py, described) = (self.py, (array.dtype.as_str(), array.item_size));
        let as_sent = || match Number::described(py, &array.dtype, array.item_size)? {
            Some(number) => ndarray(array, number.dtype.bind(py).clone().into_any(), false),
            None => ndarray(array, PARSE_DTYPE.call(py, described)?, false),
        };
        let copy = match (array.kind, self.arrays) {
            (ArrayKind::Scalar, _) => return as_sent()?.get_item(()),
            (_, Arrays::Tensors { copy }) => copy,
            (ArrayKind::Torch, Arrays::AsSent) => true,
            (_, Arrays::AsSent) => return as_sent(),
        };
        // torch warns about a read-only array, and then treats it as writable anyway.
        TO_TENSOR.call(
            py,
            (
                ndarray(array, CARRIER_DTYPE.call(py, described)?, true)?,
                &array.dtype,
                copy,
            ),
        )
    }
}

/// A view of `array` whose elements are `dtype`, which holds no objects.
fn ndarray<'py>(
    array: &Array<memlane::View>,
    dtype: Bound<'py, PyAny>,
    claim_writable: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, dtype) = (dtype.py(), dtype.cast_into::<PyArrayDescr>()?);
    assert!(
        dtype.itemsize() == array.item_size && !dtype.has_object(),
        "the helpers check the element type"
    );
    let order = if array.fortran_order {
        npyffi::NPY_ARRAY_F_CONTIGUOUS
    } else {
        0
    };
    let flags = order
        | if claim_writable {
            npyffi::NPY_ARRAY_WRITEABLE
        } else {
            0
        };
    let base = Bound::new(py, View(array.data.clone()))?.into_any();
    let start = array.data.as_ptr().cast_mut();
    // SAFETY: the SDK checked that the shape, in elements of this size, spans exactly the view.
    unsafe { arrays::over(base, start, dtype, &array.shape, flags) }
}
