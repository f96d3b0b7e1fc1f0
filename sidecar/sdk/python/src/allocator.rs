//! A NumPy memory handler (NEP 49) that puts large arrays in a client's shared memory.
//!
//! Each array keeps the handler that made it, and frees through it on any thread at any later time.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::client::Client;
use crate::waiting::lock;

const CAPSULE: &CStr = c"mem_handler";
/// Places in NumPy's C API, fixed since 1.22. The `numpy` crate leaves them out.
const SET_HANDLER: usize = 304;
const DEFAULT_HANDLER: usize = 306;

/// NumPy's `PyDataMem_Handler`, version 1.
#[derive(Clone, Copy)]
#[repr(C)]
struct Handler {
    name: [u8; 127],
    version: u8,
    context: *mut c_void,
    malloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    calloc: unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void,
    realloc: unsafe extern "C" fn(*mut c_void, *mut c_void, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void, *mut c_void, usize),
}

// SAFETY: NumPy calls a handler from any thread, and both contexts used here allow that.
unsafe impl Send for Handler {}
// SAFETY: as above.
unsafe impl Sync for Handler {}

/// A capsule's contents: the handler, and the pool that its context points to.
#[repr(C)]
struct Installed(Handler, Arc<Pool>);

struct Pool {
    client: memlane::Client,
    threshold: usize,
    /// NumPy's own handler, which caches small blocks and asks for transparent hugepages.
    heap: Handler,
    buffers: Mutex<BTreeMap<usize, memlane::Buffer>>,
    placed: AtomicUsize,
    fallbacks: AtomicUsize,
    last_refusal: Mutex<Option<String>>,
}

impl Pool {
    /// `len` bytes of shared memory; `None` if they belong on the heap.
    fn place(&self, len: usize) -> Option<*mut c_void> {
        match (len >= self.threshold).then(|| self.client.try_buffer(len))? {
            Ok(buffer) => {
                let start = buffer.as_mut_ptr();
                lock(&self.buffers).insert(start.addr(), buffer);
                self.placed.fetch_add(1, Relaxed);
                Some(start.cast())
            }
            Err(refusal) => {
                *lock(&self.last_refusal) = Some(refusal.message);
                self.fallbacks.fetch_add(1, Relaxed);
                None
            }
        }
    }
}

unsafe extern "C" fn malloc(context: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: the context is the pool that the capsule keeps alive, and the heap gets its own.
    unsafe {
        let pool = &*context.cast::<Pool>();
        pool.place(len)
            .unwrap_or_else(|| (pool.heap.malloc)(pool.heap.context, len))
    }
}

unsafe extern "C" fn calloc(context: *mut c_void, count: usize, size: usize) -> *mut c_void {
    let Some(len) = count.checked_mul(size) else {
        return ptr::null_mut();
    };
    // SAFETY: as in `malloc`, and a placed block has `len` writable bytes.
    unsafe {
        let pool = &*context.cast::<Pool>();
        let zeroed = pool
            .place(len)
            .inspect(|start| start.cast::<u8>().write_bytes(0, len));
        zeroed.unwrap_or_else(|| (pool.heap.calloc)(pool.heap.context, count, size))
    }
}

unsafe extern "C" fn realloc(context: *mut c_void, old: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: as in `malloc`. `old` came from the heap unless it is on record, and then it has
    // `old_len` readable bytes until it is freed.
    unsafe {
        let pool = &*context.cast::<Pool>();
        let old_len = lock(&pool.buffers)
            .get(&old.addr())
            .map(|buffer| buffer.len());
        let Some(old_len) = old_len else {
            return (pool.heap.realloc)(pool.heap.context, old, len);
        };
        // NumPy may have let go of the GIL, which its `malloc` needs and its `realloc` does not.
        let new = pool
            .place(len)
            .unwrap_or_else(|| (pool.heap.realloc)(pool.heap.context, ptr::null_mut(), len));
        if !new.is_null() {
            ptr::copy_nonoverlapping(old.cast::<u8>(), new.cast(), old_len.min(len));
            free(context, old, old_len);
        }
        new
    }
}

unsafe extern "C" fn free(context: *mut c_void, start: *mut c_void, len: usize) {
    // SAFETY: as in `malloc`, and `start` came from the heap unless it is on record.
    unsafe {
        let pool = &*context.cast::<Pool>();
        let buffer = lock(&pool.buffers).remove(&start.addr());
        if buffer.is_none() {
            (pool.heap.free)(pool.heap.context, start, len);
        }
    }
}

/// One entry of NumPy's C API.
fn numpy_api(py: Python<'_>, index: usize) -> PyResult<*mut c_void> {
    let core = if numpy::npyffi::is_numpy_2(py) {
        "numpy._core.multiarray"
    } else {
        "numpy.core.multiarray"
    };
    let table = py
        .import(core)?
        .getattr("_ARRAY_API")?
        .cast::<PyCapsule>()?
        .pointer_checked(None)?;
    // SAFETY: the table is static, and every supported NumPy has both entries.
    Ok(unsafe { table.cast::<*mut c_void>().add(index).read() })
}

/// Makes `handler` NumPy's for the current thread or task, and returns the one before.
#[pyfunction]
pub fn set_memory_handler<'py>(handler: &Bound<'py, PyCapsule>) -> PyResult<Bound<'py, PyAny>> {
    type SetHandler = unsafe extern "C" fn(*mut ffi::PyObject) -> *mut ffi::PyObject;
    handler.pointer_checked(Some(CAPSULE))?;
    let entry = numpy_api(handler.py(), SET_HANDLER)?;
    // SAFETY: the entry is `PyDataMem_SetHandler`, which takes such a capsule and returns a new reference.
    unsafe {
        Bound::from_owned_ptr_or_err(
            handler.py(),
            std::mem::transmute::<*mut c_void, SetHandler>(entry)(handler.as_ptr()),
        )
    }
}

#[pyclass(frozen, module = "memlane._native")]
pub struct Allocator(Arc<Pool>);

#[pymethods]
impl Allocator {
    #[new]
    fn new(py: Python<'_>, client: &Client, threshold: usize) -> PyResult<Self> {
        let entry = numpy_api(py, DEFAULT_HANDLER)?.cast::<*mut ffi::PyObject>();
        // SAFETY: the entry points to NumPy's default capsule, which holds a static handler.
        let heap =
            NonNull::new(unsafe { ffi::PyCapsule_GetPointer(entry.read(), CAPSULE.as_ptr()) })
                .ok_or_else(|| PyErr::fetch(py))?;
        Ok(Self(Arc::new(Pool {
            client: client.0.clone(),
            threshold: threshold.max(1),
            // SAFETY: as above.
            heap: unsafe { heap.cast::<Handler>().read() },
            buffers: Mutex::default(),
            placed: AtomicUsize::new(0),
            fallbacks: AtomicUsize::new(0),
            last_refusal: Mutex::default(),
        })))
    }

    fn handler<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let mut name = [0; 127];
        name[.."memlane".len()].copy_from_slice(b"memlane");
        let context = Arc::as_ptr(&self.0).cast_mut().cast();
        let handler = Handler {
            name,
            version: 1,
            context,
            malloc,
            calloc,
            realloc,
            free,
        };
        PyCapsule::new_with_value(py, Installed(handler, Arc::clone(&self.0)), CAPSULE)
    }

    #[getter]
    fn placed(&self) -> usize {
        self.0.placed.load(Relaxed)
    }

    #[getter]
    fn fallbacks(&self) -> usize {
        self.0.fallbacks.load(Relaxed)
    }

    #[getter]
    fn last_refusal(&self) -> Option<String> {
        lock(&self.0.last_refusal).clone()
    }
}
