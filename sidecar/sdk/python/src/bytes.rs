//! The bytes of Python objects, for work that needs them in one piece and in place.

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
        let mut export = MaybeUninit::uninit();
        // SAFETY: `export` has room for the description, and `view` keeps the memory that it
        // describes after this second export is released.
        unsafe {
            if ffi::PyObject_GetBuffer(view.as_ptr(), export.as_mut_ptr(), ffi::PyBUF_SIMPLE) != 0 {
                return Err(PyErr::fetch(py));
            }
            let export = export.assume_init_mut();
            let bytes = Self {
                start: export.buf.cast(),
                len: export.len.unsigned_abs(),
                writable: export.readonly == 0,
                owner: Arc::new(Mutex::new(Owner::of(&view))),
            };
            ffi::PyBuffer_Release(export);
            Ok(bytes)
        }
    }
}
