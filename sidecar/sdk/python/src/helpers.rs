//! The Python functions that the native half calls, each imported on first use.

use std::ffi::c_char;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

pub struct Helper {
    module: &'static str,
    name: &'static str,
    function: PyOnceLock<Py<PyAny>>,
}

pub static DESCRIBE_DTYPE: Helper = Helper::new("memlane._dtypes", "describe");
pub static PARSE_DTYPE: Helper = Helper::new("memlane._dtypes", "parse");
pub static PLAIN_DTYPES: Helper = Helper::new("memlane._dtypes", "plain");
pub static LAYOUT: Helper = Helper::new("memlane._dtypes", "layout");
pub static ADAPT: Helper = Helper::new("memlane._adapt", "adapt");
pub static READ_ARROW: Helper = Helper::new("memlane._arrow", "read");
pub static CARRIER_DTYPE: Helper = Helper::new("memlane._torch", "carrier");
pub static TO_TENSOR: Helper = Helper::new("memlane._torch", "to_tensor");
pub static TRACE_CONTEXT: Helper = Helper::new("memlane._tracing", "outgoing");
pub static FLAT_BYTES: Helper = Helper::new("memlane._bytes", "flat");
pub static AWAIT_IN_THREAD: Helper = Helper::new("memlane._bulk", "result_in_thread");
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
        args: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let function = match self.function.get(py) {
            Some(function) => function,
            // Not under the cell's lock, which a fork during the import would leave held.
            None => {
                let import = py.import("importlib")?.getattr("import_module")?;
                let module = run(&import, &(self.module,).into_pyobject(py)?)?;
                let function = module.getattr(self.name)?.unbind();
                self.function.get_or_init(py, || function)
            }
        };
        run(
            function.bind(py),
            &args.into_pyobject(py).map_err(Into::into)?,
        )
    }
}

/// Calls Python code in a way that survives the interpreter's exit.
///
/// Before 3.14, an exiting interpreter ends a daemon thread by unwinding its stack, which aborts the
/// process at the first Rust frame. This parks the thread instead, as later versions do.
fn run<'py>(
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    unsafe extern "C-unwind" {
        // PyO3 never calls this one, so linking cannot merge it with a promise not to unwind.
        fn PyObject_CallFunction(
            function: *mut PyObject,
            format: *const c_char,
            ...
        ) -> *mut PyObject;
    }
    struct Park;
    impl Drop for Park {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }

    let park = Park;
    // SAFETY: the GIL is held, and a lone tuple under the format `O` is the argument list.
    let result = unsafe { PyObject_CallFunction(function.as_ptr(), c"O".as_ptr(), args.as_ptr()) };
    std::mem::forget(park);
    // SAFETY: the call returns a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}
