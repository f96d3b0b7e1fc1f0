//! Bulk operations. `memlane._bulk` gives them their Python signatures.

use std::ffi::c_int;
use std::path::PathBuf;

use memlane::bulk;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PySlice};
use pyo3::{IntoPyObjectExt, ffi};

use crate::arguments::{connecting, duration, engine_choice, injection};
use crate::bytes::Bytes;
use crate::errors::{DeadlineExceeded, exception};
use crate::helpers::AWAIT_IN_THREAD;
use crate::memory::fill;
use crate::waiting::{patiently, without_gil};

/// What any operation yields.
enum Yield {
    Number(Option<usize>),
    Region(bulk::Region),
    Regions([bulk::Region; 2]),
}

type Started = memlane::Result<bulk::Operation<Yield>>;

#[pyclass(frozen, module = "memlane._native")]
pub struct Bulk(bulk::Bulk);

impl Bulk {
    fn start(
        &self,
        py: Python<'_>,
        start: impl FnOnce(&bulk::Bulk) -> Started + Send,
    ) -> PyResult<Operation> {
        let started = patiently(py, None, |patience| {
            self.0.wait_for_room(patience)?;
            start(&self.0)
        });
        started.map(Operation)
    }

    fn start_writing(
        &self,
        py: Python<'_>,
        start: impl FnOnce(&bulk::Bulk) -> memlane::Result<bulk::Operation<()>> + Send,
    ) -> PyResult<Operation> {
        self.start(py, |bulk| Ok(start(bulk)?.map(|()| Yield::Number(None))))
    }
}

#[pymethods]
impl Bulk {
    #[new]
    fn new(py: Python<'_>, socket: Option<PathBuf>, timeout: Option<f64>) -> PyResult<Self> {
        connecting(py, socket, timeout, bulk::Bulk::connect_with).map(Self)
    }

    fn using(
        &self,
        engine: Option<&str>,
        cache_injection: Option<&Bound<'_, PyAny>>,
        node: Option<u32>,
    ) -> PyResult<Self> {
        let inject = cache_injection.map(injection).transpose()?.flatten();
        let bulk = self.0.clone();
        let bulk = (engine_choice(engine)?.into_iter()).fold(bulk, |bulk, it| bulk.engine(it));
        let bulk = (inject.into_iter()).fold(bulk, |bulk, it| bulk.cache_injection(it));
        Ok(Self(node.into_iter().fold(bulk, |bulk, it| bulk.node(it))))
    }

    fn buffer(&self, py: Python<'_>, size: usize, timeout: Option<f64>) -> PyResult<Region> {
        let timeout = duration(timeout)?;
        patiently(py, timeout, |patience| self.0.buffer_with(size, patience)).map(Region)
    }

    fn track(&self, memory: &Bound<'_, PyAny>) -> PyResult<Region> {
        let bytes = Bytes::of(memory)?;
        // SAFETY: the owner holds the export. Python can still reach the memory, as the manual warns.
        let region =
            unsafe { (self.0).track_raw(bytes.start, bytes.len, bytes.writable, bytes.owner) };
        Ok(Region(region))
    }

    fn copy(&self, py: Python<'_>, to: &Region, source: &Region) -> PyResult<Operation> {
        self.start_writing(py, |bulk| bulk.copy(&to.0, &source.0))
    }

    fn move_bytes(&self, py: Python<'_>, to: &Region, source: &Region) -> PyResult<Operation> {
        self.start_writing(py, |bulk| bulk.move_bytes(&to.0, &source.0))
    }

    fn fill(&self, py: Python<'_>, to: &Region, pattern: &[u8]) -> PyResult<Operation> {
        self.start_writing(py, |bulk| bulk.fill(&to.0, pattern))
    }

    fn dualcast(
        &self,
        py: Python<'_>,
        first: &Region,
        second: &Region,
        source: &Region,
    ) -> PyResult<Operation> {
        self.start_writing(py, |bulk| bulk.dualcast([&first.0, &second.0], &source.0))
    }

    fn swap_bytes(
        &self,
        py: Python<'_>,
        to: &Region,
        source: &Region,
        width: usize,
    ) -> PyResult<Operation> {
        self.start_writing(py, |bulk| bulk.swap_bytes(&to.0, &source.0, width))
    }

    fn compare(
        &self,
        py: Python<'_>,
        a: &Region,
        b: &Region,
        on_sidecar: bool,
    ) -> PyResult<Operation> {
        self.start(py, |bulk| {
            let operation = match on_sidecar {
                true => bulk.on_sidecar().compare(&a.0, &b.0),
                false => bulk.compare(&a.0, &b.0),
            };
            Ok(operation?.map(Yield::Number))
        })
    }

    fn crc32c(
        &self,
        py: Python<'_>,
        source: &Region,
        seed: u32,
        on_sidecar: bool,
    ) -> PyResult<Operation> {
        self.start(py, |bulk| {
            let operation = match on_sidecar {
                true => bulk.on_sidecar().crc32c(&source.0, seed),
                false => bulk.crc32c(&source.0, seed),
            };
            Ok(operation?.map(|crc| Yield::Number(Some(crc as usize))))
        })
    }

    fn new_copy(&self, py: Python<'_>, source: &Region) -> PyResult<Operation> {
        self.start(py, |bulk| {
            Ok(bulk.on_sidecar().copy(&source.0)?.map(Yield::Region))
        })
    }

    fn new_copies(&self, py: Python<'_>, source: &Region) -> PyResult<Operation> {
        self.start(py, |bulk| {
            Ok(bulk.on_sidecar().dualcast(&source.0)?.map(Yield::Regions))
        })
    }

    fn new_swapped(&self, py: Python<'_>, source: &Region, width: usize) -> PyResult<Operation> {
        self.start(py, |bulk| {
            Ok((bulk.on_sidecar().swap_bytes(&source.0, width)?).map(Yield::Region))
        })
    }

    fn new_filled(&self, py: Python<'_>, size: usize, pattern: &[u8]) -> PyResult<Operation> {
        self.start(py, |bulk| {
            Ok(bulk.on_sidecar().fill(size, pattern)?.map(Yield::Region))
        })
    }
}

#[pyclass(frozen, module = "memlane")]
pub struct Operation(bulk::Operation<Yield>);

#[pymethods]
impl Operation {
    #[pyo3(signature = (timeout = None))]
    fn result(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let wait = |patience: memlane::Patience<'_>| {
            (self.0.wait_done(patience)?.then(|| self.0.wait())).transpose()
        };
        match patiently(py, duration(timeout)?, wait)? {
            Some(Yield::Number(number)) => number.into_py_any(py),
            Some(Yield::Region(region)) => Region(region).into_py_any(py),
            Some(Yield::Regions([first, second])) => {
                (Region(first), Region(second)).into_py_any(py)
            }
            None => Err(DeadlineExceeded::new_err(
                "the operation has not ended, and goes on; ask for its result again",
            )),
        }
    }

    fn done(&self) -> bool {
        self.0.is_done()
    }

    #[getter]
    fn engine(&self) -> Option<&'static str> {
        self.0.engine().map(memlane::EngineKind::name)
    }

    #[getter]
    fn fallback(&self) -> Option<&'static str> {
        self.0.fallback().map(memlane::Fallback::name)
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        (AWAIT_IN_THREAD.call(this.py(), (this,))?).call_method0("__await__")
    }
}

#[pyclass(frozen, module = "memlane")]
pub struct Region(bulk::Region);

#[pymethods]
impl Region {
    #[pyo3(signature = (offset = 0, size = None))]
    fn read<'py>(
        &self,
        py: Python<'py>,
        offset: usize,
        size: Option<usize>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let end = size.map_or(self.0.len(), |size| offset.saturating_add(size));
        let part = self.0.slice(offset..end).map_err(exception)?;
        PyBytes::new_with(py, part.len(), |into| {
            without_gil(py, || part.read(0, into)).map_err(exception)
        })
    }

    fn write(&self, offset: usize, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let bytes = Bytes::of(data)?;
        let (own, from) = (self.0.as_ptr().addr(), bytes.start.addr());
        // SAFETY: `bytes` holds the export until this returns.
        let source = unsafe { std::slice::from_raw_parts(bytes.start, bytes.len) };
        let aliases = from < own + self.0.len() && own < from + bytes.len;
        let copy = aliases.then(|| source.to_vec());
        let source = copy.as_deref().unwrap_or(source);
        without_gil(data.py(), || self.0.write(offset, source)).map_err(exception)
    }

    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        match patiently(py, duration(timeout)?, |patience| self.0.wait(patience))? {
            true => Ok(()),
            false => Err(DeadlineExceeded::new_err(
                "operations still use the region, and go on; wait again",
            )),
        }
    }

    #[getter]
    fn writable(&self) -> bool {
        self.0.is_writable()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __getitem__(&self, part: &Bound<'_, PySlice>) -> PyResult<Self> {
        let part = part.indices(self.0.len().cast_signed())?;
        if part.step != 1 {
            return Err(PyValueError::new_err(
                "a region is contiguous; slice it without a step",
            ));
        }
        let start = part.start.unsigned_abs();
        (self.0.slice(start..start + part.slicelength).map(Self)).map_err(exception)
    }

    fn __repr__(&self) -> String {
        format!("<memlane.Region of {} bytes>", self.0.len())
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        export: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        this.get().wait(this.py(), None)?;
        let region = &this.get().0;
        let (start, len, read_only) = (region.as_ptr(), region.len(), !region.is_writable());
        // SAFETY: Python supplies `export`, and the region keeps its bytes.
        unsafe { fill(this.as_any(), export, flags, start, len, read_only) }
    }
}
