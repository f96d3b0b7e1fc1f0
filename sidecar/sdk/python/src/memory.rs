//! Shared memory as Python objects, which arrays and memoryviews keep alive as their base.

use std::ffi::c_int;

use memlane_wire::fork::Generation;
use pyo3::ffi;
use pyo3::prelude::*;

/// Received bytes. It refuses a writable export, so NumPy refuses to make its arrays writeable.
#[pyclass(frozen, module = "memlane._native")]
pub struct View(pub memlane::View);

#[pymethods]
impl View {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        export: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let view = &this.get().0;
        // SAFETY: Python supplies `export`, and the view keeps its bytes mapped.
        unsafe {
            fill(
                this.as_any(),
                export,
                flags,
                view.as_ptr().cast_mut(),
                view.len(),
                true,
            )
        }
    }
}

/// Memory to build a payload in. A forked child may only read it.
#[pyclass(frozen, module = "memlane._native")]
pub struct Buffer {
    buffer: memlane::Buffer,
    generation: Generation,
}

impl From<memlane::Buffer> for Buffer {
    fn from(buffer: memlane::Buffer) -> Self {
        Self {
            buffer,
            generation: Generation::current(),
        }
    }
}

#[pymethods]
impl Buffer {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        export: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Self { buffer, generation } = this.get();
        // SAFETY: Python supplies `export`, and the buffer is writable in the process that made it.
        unsafe {
            fill(
                this.as_any(),
                export,
                flags,
                buffer.as_mut_ptr(),
                buffer.len(),
                generation.is_inherited(),
            )
        }
    }
}

/// # Safety
/// `export` is writable, and `owner` keeps `len` bytes valid from `start`.
pub unsafe fn fill(
    owner: &Bound<'_, PyAny>,
    export: *mut ffi::Py_buffer,
    flags: c_int,
    start: *mut u8,
    len: usize,
    read_only: bool,
) -> PyResult<()> {
    // SAFETY: the caller vouches for the memory, and the export takes a reference to its owner.
    let status = unsafe {
        ffi::PyBuffer_FillInfo(
            export,
            owner.as_ptr(),
            start.cast(),
            len.cast_signed(),
            read_only.into(),
            flags,
        )
    };
    if status == 0 {
        Ok(())
    } else {
        Err(PyErr::fetch(owner.py()))
    }
}
