//! Reading a request while it is still being copied.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memlane::{ArrayKind, Message, Value, View};
use pyo3::exceptions::{PyKeyError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyTuple};

use crate::decode::{self, Arrays};
use crate::errors::exception;
use crate::waiting::without_gil;

/// Waits until every buffer in `value`, which is part of `message`, has arrived.
#[inline]
pub fn wait(py: Python<'_>, message: &Message, value: &Value<View>) -> PyResult<()> {
    if message.is_complete() {
        return Ok(());
    }
    let mut views = Vec::new();
    value.for_each_buffer(&mut |view| views.push(view.clone()));
    let all = || {
        views
            .iter()
            .try_for_each(|view| view.wait_for(view.len()).map(drop))
    };
    without_gil(py, all).map_err(exception)
}

/// The value that `keys` lead to: strings into dicts, and numbers into lists and tuples.
pub fn locate<'m>(message: &'m Message, keys: &Bound<'_, PyTuple>) -> PyResult<&'m Value<View>> {
    keys.iter().try_fold(message.value(), |value, key| {
        let found = match (value, key.extract::<&str>(), key.extract::<usize>()) {
            (Value::List(values) | Value::Tuple(values), _, Ok(index)) => values.get(index),
            (_, Ok(name), _) => value.get(name),
            _ => None,
        };
        found.ok_or_else(|| PyKeyError::new_err(format!("the payload has no {key:?} there")))
    })
}

/// Slices of one buffer or array, each yielded once it has arrived.
#[pyclass(frozen, module = "memlane._native")]
pub struct Chunks {
    whole: Py<PyAny>,
    view: View,
    /// Whether it is sliced along its last axis, rather than its first.
    last_axis: bool,
    rows: usize,
    rows_each: usize,
    next_row: AtomicUsize,
}

impl Chunks {
    pub fn new(
        py: Python<'_>,
        message: &Message,
        value: &Value<View>,
        size: usize,
    ) -> PyResult<Self> {
        let several = || {
            PyTypeError::new_err(
                "this is not one buffer, array or table; give the keys that lead to one, as in chunks(\"frames\")",
            )
        };
        let view = value.buffer().ok_or_else(several)?.clone();
        if size == 0 {
            return Err(PyValueError::new_err(
                "size is 0; give a chunk's size in bytes",
            ));
        }
        let (whole, rows, last_axis) = match value {
            Value::Array(array) if array.kind != ArrayKind::Scalar && !array.shape.is_empty() => {
                let arrays = match array.kind {
                    ArrayKind::Torch => Arrays::Tensors { copy: false },
                    _ => Arrays::AsSent,
                };
                let axis = if array.fortran_order {
                    array.shape.len() - 1
                } else {
                    0
                };
                (
                    decode::part(py, message, value, arrays)?,
                    array.shape[axis],
                    array.fortran_order,
                )
            }
            _ => (decode::memoryview(py, &view)?, view.len(), false),
        };
        Ok(Self {
            whole: whole.unbind(),
            rows_each: size
                .checked_div(view.len() / rows.max(1))
                .unwrap_or(rows)
                .max(1),
            view,
            last_axis,
            rows,
            next_row: AtomicUsize::new(0),
        })
    }
}

#[pymethods]
impl Chunks {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let end_of = |start: usize| start.saturating_add(self.rows_each).min(self.rows);
        let advance = |start| (start < self.rows).then(|| end_of(start));
        let Ok(start) = self.next_row.fetch_update(Relaxed, Relaxed, advance) else {
            return Ok(None);
        };
        let needed = end_of(start) * (self.view.len() / self.rows);
        without_gil(py, || self.view.wait_for(needed)).map_err(exception)?;
        let rows = PySlice::new(py, start.cast_signed(), end_of(start).cast_signed(), 1);
        let whole = self.whole.bind(py);
        if self.last_axis {
            whole.get_item((py.Ellipsis(), rows)).map(Some)
        } else {
            whole.get_item(rows).map(Some)
        }
    }
}
