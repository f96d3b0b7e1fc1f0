//! The bytes of Python objects, for work that needs them in one piece and in place.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use crate::helpers::FLAT_BYTES;
use crate::owner::Owner;

pub struct Bytes {
    pub start: *mut u8,
    pub len: usize,
    pub writable: bool,
    /// Holds the object's export, so that it can be neither resized nor closed.
    pub owner: Arc<Mutex<Owner>>,
}

impl Bytes {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let view = FLAT_BYTES
            .call(py, (object,))?
            .cast_into::<PyMemoryView>()?;
        describe(&view, ffi::PyBUF_SIMPLE, |export| Self {
            start: export.buf.cast(),
            len: export.len.unsigned_abs(),
            writable: export.readonly == 0,
            owner: Arc::new(Mutex::new(Owner::of(&view))),
        })
    }
}

/// Shows `read` the fields of `view`'s export that `flags` ask for. The memory that they describe
/// stays valid for as long as `view` does.
pub fn describe<T>(
    view: &Bound<'_, PyMemoryView>,
    flags: c_int,
    read: impl FnOnce(&ffi::Py_buffer) -> T,
) -> PyResult<T> {
    let mut export = MaybeUninit::uninit();
    // SAFETY: `export` has room for the description.
    if unsafe { ffi::PyObject_GetBuffer(view.as_ptr(), export.as_mut_ptr(), flags) } != 0 {
        return Err(PyErr::fetch(view.py()));
    }
    // SAFETY: the call has filled it.
    let found = read(unsafe { export.assume_init_ref() });
    // SAFETY: this is the export's one release.
    unsafe { ffi::PyBuffer_Release(export.as_mut_ptr()) };
    Ok(found)
}
