//! Chained calls' options and counts, between Python's forms and the Rust SDK's.

use memlane::{ChainCounts, Forwarding};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

/// A `memlane.Chaining`.
#[derive(FromPyObject)]
pub struct Chaining {
    window: usize,
    forwarding: bool,
    out_of_order: bool,
    packing: bool,
    lazy_fetch: bool,
}

impl From<Chaining> for memlane::Chaining {
    fn from(options: Chaining) -> Self {
        Self {
            window: options.window,
            forwarding: options.forwarding,
            out_of_order: options.out_of_order,
            packing: options.packing,
            lazy_fetch: options.lazy_fetch,
        }
    }
}

pub fn counts(py: Python<'_>, counts: ChainCounts) -> PyResult<Bound<'_, PyDict>> {
    let arguments = Forwarding::ALL.map(|way| (way.name(), counts.arguments(way)));
    let others = [("unfetched", counts.unfetched), ("packed", counts.packed)];
    arguments.into_iter().chain(others).into_py_dict(py)
}
