//! State that belongs to one process, and that a forked child must neither use nor drop.

use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use memlane_wire::fork::Generation;

use crate::{Error, ErrorKind, Result};

/// Locks `mutex` even after a panic, so that one failed call does not fail every other thread's.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts one of the SDK's own threads.
pub(crate) fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> Result<std::thread::JoinHandle<()>> {
    std::thread::Builder::new()
        .name(name.into())
        .spawn(body)
        .map_err(|error| short_of("a thread", &error))
}

/// The error for a resource that the system refused.
pub(crate) fn short_of(what: &str, error: &dyn std::fmt::Display) -> Error {
    let message =
        format!("memlane could not get {what}: {error}; check this process's limits (ulimit -a)");
    Error::new(ErrorKind::Unavailable, message)
}

/// The error for an object that a forked child cannot use.
#[cold]
pub(crate) fn inherited() -> Error {
    let message = "this object belongs to the process that forked this one; make a new one here";
    Error::new(ErrorKind::Unavailable, message)
}

/// A value that a forked child leaks, because its locks and threads stayed with the parent.
#[derive(Debug)]
pub(crate) struct Local<T> {
    value: ManuallyDrop<T>,
    generation: Generation,
}

impl<T> Local<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: ManuallyDrop::new(value),
            generation: Generation::current(),
        }
    }

    /// The value, in the process that made it.
    #[inline]
    pub(crate) fn get(&self) -> Result<&T> {
        if self.generation.is_inherited() {
            return Err(inherited());
        }
        Ok(&self.value)
    }

    #[inline]
    pub(crate) fn generation(&self) -> Generation {
        self.generation
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if !self.generation.is_inherited() {
            // SAFETY: this is the only drop of the value.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}

/// A value that each forked child makes anew on first use. Finding it takes no lock.
#[derive(Debug)]
pub(crate) struct PerProcess<T> {
    value: Local<T>,
    successor: OnceLock<Box<Self>>,
}

impl<T> PerProcess<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: Local::new(value),
            successor: OnceLock::new(),
        }
    }

    /// This process's value, if it has one yet.
    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        self.newest().value.get().ok()
    }

    #[inline]
    pub(crate) fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let newest = self.newest();
        if !newest.value.generation.is_inherited() {
            return Ok(&newest.value.value);
        }
        let made = Box::new(Self::new(make()?));
        newest.successor.get_or_init(|| made).value.get()
    }

    #[inline]
    fn newest(&self) -> &Self {
        let mut newest = self;
        while let Some(successor) = newest.successor.get() {
            newest = successor;
        }
        newest
    }
}
