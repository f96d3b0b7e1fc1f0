//! The SDK's warnings, for standard error or the program's logger.

use std::ffi::{c_char, c_void};
use std::io::{self, Write};
use std::sync::{Once, OnceLock};

use crate::abi::{Context, Text, required};
use crate::error::{Failure, memlane_status, status};

/// Receives a warning, such as the loss of the sidecar, on any thread. It must not call memlane.
pub type memlane_logger = Option<unsafe extern "C" fn(context: *mut c_void, line: *const c_char)>;

static LOGGER: OnceLock<(unsafe extern "C" fn(*mut c_void, *const c_char), Context)> =
    OnceLock::new();

/// Starts to pass warnings on. Called before each connection.
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // This fails only in a Rust program that has a subscriber of its own.
        let _ = tracing_subscriber::fmt()
            .without_time()
            .with_target(false)
            .with_level(false)
            .with_max_level(tracing::Level::WARN)
            .with_writer(|| Line)
            .try_init();
    });
}

struct Line;

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        match LOGGER.get() {
            // SAFETY: the program gave this function for this purpose.
            Some((logger, context)) => unsafe {
                logger(context.get(), Text::new(line.trim()).as_ptr());
            },
            // Not `io::stderr`'s own writing, whose lock a fork may have left held.
            None => _ = rustix::io::write(io::stderr(), format!("memlane: {line}").as_bytes()),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends warnings to `logger` in place of standard error, for the rest of the process's life.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memlane_set_logger(
    logger: memlane_logger,
    context: *mut c_void,
) -> memlane_status {
    status(|| {
        LOGGER
            .set((required(logger, "logger")?, Context::new(context)))
            .map_err(|_| Failure::misuse("a logger has been set; set one only once"))
    })
}
