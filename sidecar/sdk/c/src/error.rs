//! Statuses, the thread's last error, and the guards that keep panics out of C.

use std::cell::RefCell;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use memlane::ErrorKind;
use memlane_status::*;

use crate::abi::Text;

/// How a function ended. Treat a number that you do not know as a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum memlane_status {
    MEMLANE_OK = 0,
    /// No sidecar or replica can take the call.
    MEMLANE_UNAVAILABLE = 1,
    /// The peer went away after it may have taken the call.
    MEMLANE_PEER_LOST = 2,
    /// The call's deadline passed.
    MEMLANE_DEADLINE_EXCEEDED = 3,
    /// The payload cannot fit in the pod's quota or the node's pool.
    MEMLANE_QUOTA_EXCEEDED = 4,
    /// This process may not reach, or serve, the service.
    MEMLANE_PERMISSION_DENIED = 5,
    /// The payload, a name or the metadata cannot be sent, or is not of the kind asked for.
    MEMLANE_INVALID_PAYLOAD = 6,
    /// The server has no handler for the operation.
    MEMLANE_UNKNOWN_OPERATION = 7,
    /// The handler failed.
    MEMLANE_HANDLER_ERROR = 8,
    /// The sidecar, or this library, is too old for what was asked.
    MEMLANE_VERSION_MISMATCH = 9,
    /// The caller gave the call up.
    MEMLANE_CANCELLED = 10,
    /// The program broke a rule of this header.
    MEMLANE_MISUSE = 100,
    /// A wait timed out. What it waited for goes on, and can be waited for again.
    MEMLANE_PENDING = 101,
    /// The server has drained or stopped, so no request will come.
    MEMLANE_STOPPED = 102,
    /// A fault in memlane itself.
    MEMLANE_INTERNAL = 103,
}

const KINDS: [(memlane_status, ErrorKind); 10] = [
    (MEMLANE_UNAVAILABLE, ErrorKind::Unavailable),
    (MEMLANE_PEER_LOST, ErrorKind::PeerLost),
    (MEMLANE_DEADLINE_EXCEEDED, ErrorKind::DeadlineExceeded),
    (MEMLANE_QUOTA_EXCEEDED, ErrorKind::QuotaExceeded),
    (MEMLANE_PERMISSION_DENIED, ErrorKind::PermissionDenied),
    (MEMLANE_INVALID_PAYLOAD, ErrorKind::InvalidPayload),
    (MEMLANE_UNKNOWN_OPERATION, ErrorKind::UnknownOperation),
    (MEMLANE_HANDLER_ERROR, ErrorKind::HandlerError),
    (MEMLANE_VERSION_MISMATCH, ErrorKind::VersionMismatch),
    (MEMLANE_CANCELLED, ErrorKind::Cancelled),
];

#[derive(Debug)]
pub(crate) struct Failure {
    status: memlane_status,
    message: Text,
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn new(status: memlane_status, message: impl AsRef<str>) -> Self {
        let message = Text::new(message.as_ref());
        Self { status, message }
    }

    pub fn misuse(message: impl AsRef<str>) -> Self {
        Self::new(MEMLANE_MISUSE, message)
    }

    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(MEMLANE_INVALID_PAYLOAD, message)
    }
}

impl From<memlane::Error> for Failure {
    fn from(error: memlane::Error) -> Self {
        let known = KINDS.iter().find(|(_, kind)| *kind == error.code);
        let status = known.map_or(MEMLANE_UNAVAILABLE, |(status, _)| *status);
        Self::new(status, error.message)
    }
}

/// The status of a wait that did or did not see `what` in time.
pub(crate) fn in_time(reached: bool, what: &str) -> Result<()> {
    reached.then_some(()).ok_or_else(|| {
        let message = format!("the wait for {what} timed out; wait again, or for longer");
        Failure::new(MEMLANE_PENDING, message)
    })
}

thread_local! {
    static LAST: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

/// Runs `body`, and records its failure or panic as the thread's last error.
fn attempt<T>(body: impl FnOnce() -> Result<T>) -> std::result::Result<T, memlane_status> {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied());
        let cause = cause.unwrap_or("no reason given");
        let message = format!("memlane panicked ({cause}); please report this");
        Err(Failure::new(MEMLANE_INTERNAL, message))
    });
    result.map_err(|failure| {
        let status = failure.status;
        // An exiting thread has no storage left, and its caller has the status.
        let _ = LAST.try_with(|last| last.replace(Some(failure)));
        status
    })
}

/// The guard of a function that returns a status.
pub(crate) fn status(body: impl FnOnce() -> Result<()>) -> memlane_status {
    attempt(body).err().unwrap_or(MEMLANE_OK)
}

/// The guard of a function whose failure is NULL, zero or false.
pub(crate) fn or_default<T: Default>(body: impl FnOnce() -> Result<T>) -> T {
    attempt(body).unwrap_or_default()
}

/// The guard of a function that makes a handle.
pub(crate) fn handle<T>(body: impl FnOnce() -> Result<T>) -> Option<Box<T>> {
    attempt(body).ok().map(Box::new)
}

/// The guard of a function that frees one.
pub(crate) fn free<T>(handle: Option<Box<T>>) {
    or_default(|| {
        drop(handle);
        Ok(())
    });
}

fn last<T>(read: impl FnOnce(&Failure) -> T) -> Option<T> {
    let found = LAST.try_with(|last| last.borrow().as_ref().map(read));
    found.ok().flatten()
}

/// The status of this thread's last failure. As with errno, success leaves it alone.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_error_status() -> memlane_status {
    last(|failure| failure.status).unwrap_or(MEMLANE_OK)
}

/// The cause and the remedy of this thread's last failure, valid until its next. Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn memlane_error_message() -> *const c_char {
    last(|failure| failure.message.as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_with_its_cause() {
        assert_eq!(status(|| panic!("a bug")), MEMLANE_INTERNAL);
        assert!(handle::<u8>(|| panic!("bug {}", line!())).is_none());
        assert_eq!(memlane_error_status(), MEMLANE_INTERNAL);
        assert!(last(|failure| failure.message.as_str().contains("(bug ")).unwrap());
    }

    #[test]
    fn statuses_have_the_protocols_numbers() {
        for (status, kind) in KINDS {
            assert_eq!(status as i32, kind as i32);
        }
    }
}
