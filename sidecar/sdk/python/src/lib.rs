//! `memlane._native`: the parts of the Python SDK that touch memory or run on every call.
//!
//! Whatever can wait or copy runs with the GIL released, and no thread of the Rust SDK ever takes
//! it. `memlane/_native.pyi` documents the classes.

mod allocator;
mod arguments;
mod arrays;
mod bulk;
mod bytes;
mod cache;
mod chain;
mod client;
mod decode;
mod encode;
mod errors;
mod future;
mod helpers;
mod logs;
mod memory;
mod message;
mod numbers;
mod owner;
mod server;
mod stream;
mod trace;
mod waiting;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the embedded sidecar until it is told to stop, and returns its exit status.
#[pyfunction]
fn run_sidecar(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| memlane_sidecar::main(args))
}

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        allocator::{Allocator, set_memory_handler},
        arrays::protect_inherited_arrays,
        bulk::{Bulk, Operation, Region},
        cache::{Cache, CacheSlot},
        client::{Client, Pipeline},
        future::{Bell, Future},
        logs::forward_logs,
        memory::{Buffer, View},
        message::{Identity, Message, Path},
        run_sidecar,
        server::{Answer, Replica, Reply},
        stream::Chunks,
        waiting::set_main_thread,
    };

    #[pymodule_export]
    const DEFAULT_WINDOW: usize = memlane::Chaining::DEFAULT_WINDOW;
    #[pymodule_export]
    const LARGEST_WINDOW: usize = memlane::limits::WINDOW;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
