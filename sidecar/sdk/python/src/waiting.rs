//! Waiting with the GIL released, in a way that Ctrl-C can end.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use memlane::Patience;
use pyo3::prelude::*;

use crate::errors::exception;
use crate::owner::release_dropped;

static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);

/// Names the one thread that runs signal handlers. The others wait without waking to look.
#[pyfunction]
pub fn set_main_thread(ident: u64) {
    MAIN_THREAD.store(ident, Relaxed);
}

/// Runs `work` without the GIL, and then releases the sources that were finished with meanwhile.
#[inline]
pub fn without_gil<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    let outcome = py.detach(work);
    release_dropped(py);
    outcome
}

/// Runs signal handlers for a wait, and says whether one raised.
pub type Interrupt<'a> = Option<&'a (dyn Fn() -> bool + Sync)>;

/// Runs `wait` without the GIL. An exception from a signal handler takes the place of its result.
#[inline]
pub fn interruptible<T: Send>(
    py: Python<'_>,
    wait: impl FnOnce(Interrupt<'_>) -> memlane::Result<T> + Send,
) -> PyResult<T> {
    let raised = OnceLock::new();
    let check = || match Python::try_attach(|py| py.check_signals()) {
        Some(Err(error)) => raised.set(error).is_ok(),
        _ => false,
    };
    // SAFETY: `pthread_self` has no preconditions.
    let on_main_thread = unsafe { libc::pthread_self() } == MAIN_THREAD.load(Relaxed);
    let outcome = without_gil(py, || wait(on_main_thread.then_some(&check)));
    raised
        .into_inner()
        .map_or_else(|| outcome.map_err(exception), Err)
}

/// As [`interruptible`], for a wait of at most `timeout`.
#[inline]
pub fn patiently<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    wait: impl FnOnce(Patience<'_>) -> memlane::Result<T> + Send,
) -> PyResult<T> {
    interruptible(py, |interrupt| {
        let patience = timeout.map_or_else(Patience::default, Patience::from);
        wait(interrupt.map_or(patience, |interrupt| patience.interrupt(interrupt)))
    })
}

/// Locks `mutex` even after a panic, which Python has already seen as an exception.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
