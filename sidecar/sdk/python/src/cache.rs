//! The offloading cache. `memlane._cache` adds its policies, and gives entries their source's type.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::path::PathBuf;

use memlane::cache::{self, Block, CacheOptions, CopyPlan, State};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::arguments::{connecting, duration, engine_choice, injection};
use crate::bytes::Bytes;
use crate::errors::exception;
use crate::memory::fill;
use crate::waiting::{patiently, without_gil};

fn block(source: &Bound<'_, PyAny>) -> PyResult<Block> {
    let bytes = Bytes::of(source)?;
    // SAFETY: the owner holds the export, and no slice of it outlives a call here.
    Ok(unsafe { Block::from_raw(bytes.start, bytes.len, bytes.owner) })
}

#[pyclass(frozen, module = "memlane._native")]
pub struct Cache(cache::Cache);

#[pymethods]
impl Cache {
    #[new]
    fn new(
        py: Python<'_>,
        capacity: Option<usize>,
        socket: Option<PathBuf>,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let options = (capacity.into_iter()).fold(CacheOptions::new(), CacheOptions::capacity);
        connecting(py, socket, timeout, |connect| {
            cache::Cache::connect_with(options, connect)
        })
        .map(Self)
    }

    fn nodes(&self) -> PyResult<(u32, u32)> {
        self.0.nodes().map_err(exception)
    }

    fn access(
        &self,
        source: &Bound<'_, PyAny>,
        node: u32,
        engine: Option<&str>,
        cache_injection: Option<&Bound<'_, PyAny>>,
        on_sidecar: bool,
    ) -> PyResult<CacheSlot> {
        let inject = cache_injection.map(injection).transpose()?.flatten();
        let plan = (engine_choice(engine)?.into_iter()).fold(CopyPlan::default(), CopyPlan::engine);
        let plan = inject.into_iter().fold(plan, CopyPlan::cache_injection);
        let plan = if on_sidecar { plan.on_sidecar() } else { plan };
        let block = block(source)?;
        let entry = without_gil(source.py(), move || self.0.access_on(&block, node, || plan));
        entry.map(CacheSlot).map_err(exception)
    }

    fn weak_access(&self, source: &Bound<'_, PyAny>, node: u32) -> PyResult<Option<CacheSlot>> {
        let block = block(source)?;
        let entry = without_gil(source.py(), move || self.0.weak_access_on(&block, node));
        Ok(entry.map_err(exception)?.map(CacheSlot))
    }

    fn invalidate(&self, source: &Bound<'_, PyAny>) -> PyResult<usize> {
        let addresses = block(source)?.addresses();
        without_gil(source.py(), || self.0.invalidate(addresses)).map_err(exception)
    }

    fn flush(&self, py: Python<'_>) -> PyResult<usize> {
        without_gil(py, || self.0.flush()).map_err(exception)
    }

    fn clear(&self, py: Python<'_>) -> PyResult<usize> {
        without_gil(py, || self.0.clear()).map_err(exception)
    }

    fn stats(&self) -> PyResult<BTreeMap<&'static str, u64>> {
        let stats = self.0.stats().map_err(exception)?;
        Ok(BTreeMap::from([
            ("hits", stats.hits),
            ("early", stats.early),
            ("misses", stats.misses),
            ("copies", stats.copies),
            ("copied_bytes", stats.copied_bytes),
            ("failures", stats.failures),
            ("evictions", stats.evictions),
            ("entries", stats.entries as u64),
            ("bytes", stats.bytes as u64),
        ]))
    }
}

/// An entry. Each export is of the copy if that is ready then, and else of the source.
#[pyclass(frozen, module = "memlane._native")]
pub struct CacheSlot(cache::Entry);

#[pymethods]
impl CacheSlot {
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        patiently(py, duration(timeout)?, |patience| {
            self.0.wait_done(patience)
        })
    }

    fn state(&self) -> (&'static str, Option<String>) {
        match self.0.state() {
            State::Cached => ("cached", None),
            State::Failed(why) => ("failed", Some(why)),
            State::Invalidated => ("invalidated", None),
            _ => ("copying", None),
        }
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        export: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let bytes = this.get().0.bytes();
        let (start, len) = (bytes.as_ptr().cast_mut(), bytes.len());
        // SAFETY: Python supplies `export`, and the entry keeps both the source and its copy.
        unsafe { fill(this.as_any(), export, flags, start, len, true) }
    }
}
