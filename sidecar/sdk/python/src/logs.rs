//! The Rust SDK's warnings, sent as datagrams to a Python thread that logs them.

use std::io::{self, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use pyo3::prelude::*;
use rustix::net::{SendFlags, send};

const NO_SOCKET: RawFd = -1;
static SOCKET: AtomicI32 = AtomicI32::new(NO_SOCKET);

/// Sends each warning to `socket`, which stays open for good, or with `None` to standard error.
#[pyfunction]
pub fn forward_logs(socket: Option<RawFd>) {
    SOCKET.store(socket.unwrap_or(NO_SOCKET), Relaxed);
    let format = tracing_subscriber::fmt()
        .without_time()
        .with_level(false)
        .with_target(false);
    // This fails from the second call on, when only the socket has to change.
    let _ = format
        .with_max_level(tracing::Level::WARN)
        .with_writer(|| Forwarder)
        .log_internal_errors(false)
        .try_init();
}

struct Forwarder;

impl Write for Forwarder {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let socket = Some(SOCKET.load(Relaxed)).filter(|&socket| socket != NO_SOCKET);
        // SAFETY: `forward_logs` is given a socket that is never closed while it is on record.
        let socket = socket.map(|socket| unsafe { BorrowedFd::borrow_raw(socket) });
        match socket
            .and_then(|socket| send(socket, line, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).ok())
        {
            Some(sent) => Ok(sent),
            // Not `io::stderr`, whose lock a fork may have left held.
            None => Ok(rustix::io::write(io::stderr(), line)?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
