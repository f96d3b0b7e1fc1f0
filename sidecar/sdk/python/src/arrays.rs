//! NumPy arrays over shared memory.
//!
//! `empty` runs just after a model has emptied the caches, where each step of the interpreter costs
//! microseconds. So only unusual shapes and types go through `memlane._dtypes`.

use std::ffi::c_int;
use std::ptr;
use std::sync::Mutex;

use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple, PyWeakrefReference};

use crate::helpers::LAYOUT;
use crate::memory::Buffer;
use crate::numbers::Number;
use crate::waiting::lock;

/// The arrays that `empty` has put in shared memory. It is locked only under the GIL.
static SHARED: Mutex<Vec<Py<PyWeakrefReference>>> = Mutex::new(Vec::new());

/// The dimensions, the type of an element, and the size in bytes.
type Layout<'py> = (Vec<usize>, Bound<'py, PyArrayDescr>, usize);

/// An uninitialised array in the buffer that `reserve` gives for its size, or else on the heap.
pub fn empty<'py>(
    shape: &Bound<'py, PyAny>,
    dtype: Option<&Bound<'py, PyAny>>,
    reserve: impl FnOnce(usize) -> PyResult<Option<memlane::Buffer>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = shape.py();
    let number = dtype.map(Number::of).transpose()?.flatten();
    let (dimensions, element, size) = match number.and_then(|number| plain_layout(shape, number)) {
        Some(layout) => layout,
        None => LAYOUT.call(py, (shape, dtype))?.extract()?,
    };
    let Some(buffer) = (size > 0).then(|| reserve(size)).transpose()?.flatten() else {
        // SAFETY: NumPy allocates the memory, and the layout has no objects.
        return unsafe { create(element, &dimensions, ptr::null_mut(), 0) };
    };
    let start = buffer.as_mut_ptr();
    let base = Bound::new(py, Buffer::from(buffer))?.into_any();
    // SAFETY: the buffer has the layout's size, is writable, and lives as long as `base`.
    let array = unsafe {
        over(
            base,
            start,
            element,
            &dimensions,
            npyffi::NPY_ARRAY_WRITEABLE,
        )
    }?;
    track(&array)?;
    Ok(array)
}

fn plain_layout<'py>(shape: &Bound<'py, PyAny>, number: &Number) -> Option<Layout<'py>> {
    let length = |length: &Bound<'_, PyAny>| length.cast_exact::<PyInt>().ok()?.extract().ok();
    let dimensions: Vec<usize> = match shape.cast_exact::<PyTuple>() {
        Ok(lengths) => lengths
            .iter()
            .map(|it| length(&it))
            .collect::<Option<_>>()?,
        Err(_) => vec![length(shape)?],
    };
    let size = (dimensions.iter()).try_fold(number.size, |size, len| size.checked_mul(*len))?;
    let element = number.dtype.bind(shape.py()).clone();
    (1..=isize::MAX.unsigned_abs())
        .contains(&size)
        .then_some((dimensions, element, size))
}

fn track(array: &Bound<'_, PyAny>) -> PyResult<()> {
    const FEWEST_SPARE: usize = 32;
    let reference = PyWeakrefReference::new(array)?.unbind();
    let mut shared = lock(&SHARED);
    if shared.len() == shared.capacity() {
        shared.retain(|reference| reference.bind(array.py()).upgrade().is_some());
        let spare = shared.len().max(FEWEST_SPARE);
        shared.reserve(spare);
    }
    shared.push(reference);
    Ok(())
}

/// Marks the arrays read-only in a forked child, where a write would be a segmentation fault.
#[pyfunction]
pub fn protect_inherited_arrays(py: Python<'_>) -> PyResult<()> {
    let inherited = std::mem::take(&mut *lock(&SHARED));
    for array in inherited.iter().filter_map(|it| it.bind(py).upgrade()) {
        array.getattr("flags")?.setattr("writeable", false)?;
    }
    Ok(())
}

/// An array of the memory at `start`.
///
/// # Safety
/// `base` keeps that memory, which spans `shape` in elements of `dtype` and allows what `flags` do.
/// `dtype` holds no objects.
pub unsafe fn over<'py>(
    base: Bound<'py, PyAny>,
    start: *mut u8,
    dtype: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    flags: c_int,
) -> PyResult<Bound<'py, PyAny>> {
    let py = base.py();
    // SAFETY: the caller's promise. NumPy takes over `base`.
    unsafe {
        let array = create(dtype, shape, start, flags)?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) != 0 {
            return Err(PyErr::fetch(py));
        }
        Ok(array)
    }
}

/// # Safety
/// `start` is null or as for [`over`], and `dtype` holds no objects.
unsafe fn create<'py>(
    dtype: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    start: *mut u8,
    flags: c_int,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, rank) = (dtype.py(), c_int::try_from(shape.len())?);
    // SAFETY: the caller's promise. NumPy checks the shape, only reads it, and takes over `dtype`.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            dtype.into_dtype_ptr(),
            rank,
            shape.as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            start.cast(),
            flags,
            ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)
    }
}
