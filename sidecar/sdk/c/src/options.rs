//! The structs that carry options.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use memlane::{CallOptions, ConnectOptions, EngineChoice, Patience};

use crate::abi::{Growing, c_str, read_struct, text};
use crate::error::{Failure, Result};

/// As a timeout: no limit.
pub const MEMLANE_FOREVER: i64 = -1;

/// Where the sidecar is, and how long to wait for it.
#[derive(Default)]
#[repr(C)]
pub struct memlane_connect_options {
    pub struct_size: usize,
    /// The sidecar's socket. The default is $MEMLANE_SOCKET, or where `memlane up` listens.
    pub socket: *const c_char,
    /// How long a server waits for the sidecar, and a client for a replica. The default is 10 s.
    pub timeout_ms: i64,
}

/// The arguments of one request or reply, which override the policy.
#[derive(Default)]
#[repr(C)]
pub struct memlane_call_options {
    pub struct_size: usize,
    /// The call's deadline, from now. The server sees it too. The default is none.
    pub timeout_ms: i64,
    /// Text that travels beside the payload: key, value, key, value, and so on, then NULL.
    pub metadata: *const *const c_char,
    /// "auto", "cpu", "dsa" or "gpu".
    pub engine: *const c_char,
    /// "auto", "always" or "never".
    pub cache_injection: *const c_char,
}

// SAFETY: it is pointers and 64-bit numbers, with its size first.
unsafe impl Growing for memlane_connect_options {
    const NAME: &str = "memlane_connect_options";
}

// SAFETY: as above.
unsafe impl Growing for memlane_call_options {
    const NAME: &str = "memlane_call_options";
}

fn duration(timeout_ms: i64) -> Result<Duration> {
    match u64::try_from(timeout_ms) {
        Ok(milliseconds) => Ok(Duration::from_millis(milliseconds)),
        Err(_) if timeout_ms == MEMLANE_FOREVER => Ok(Duration::MAX),
        Err(_) => Err(Failure::misuse(format!(
            "timeout_ms is {timeout_ms}; give milliseconds, or MEMLANE_FOREVER"
        ))),
    }
}

/// The limit on a wait. Zero only looks.
pub(crate) fn patience(timeout_ms: i64) -> Result<Patience<'static>> {
    duration(timeout_ms).map(Patience::from)
}

/// # Safety
/// `options` is NULL, or filled as the header says.
pub(crate) unsafe fn connect_options(
    options: *const memlane_connect_options,
) -> Result<ConnectOptions<'static>> {
    crate::log::start();
    let mut ours = ConnectOptions::new();
    if options.is_null() {
        return Ok(ours);
    }
    // SAFETY: the caller's promise.
    let theirs = unsafe { read_struct(options)? };
    // SAFETY: the caller's promise.
    if let Some(socket) = unsafe { c_str(theirs.socket) } {
        ours = ours.socket(OsStr::from_bytes(socket.to_bytes()));
    }
    if theirs.timeout_ms != 0 {
        ours = ours.timeout(duration(theirs.timeout_ms)?);
    }
    Ok(ours)
}

/// Runs `send` with the Rust SDK's form of `options`.
///
/// # Safety
/// As [`connect_options`].
pub(crate) unsafe fn with_call_options<T>(
    options: *const memlane_call_options,
    send: impl FnOnce(CallOptions<'_>) -> Result<T>,
) -> Result<T> {
    if options.is_null() {
        return send(CallOptions::new());
    }
    // SAFETY: the caller's promise.
    let theirs = unsafe { read_struct(options)? };
    // SAFETY: the caller's promise.
    let metadata = unsafe { pairs(theirs.metadata)? };
    // SAFETY: the caller's promise.
    let words = [theirs.engine, theirs.cache_injection].map(|word| unsafe { c_str(word) });
    let [engine, injection] = words.map(|word| word.map(|word| word.to_string_lossy()));

    let mut ours = CallOptions::new().metadata(&metadata);
    if theirs.timeout_ms != 0 {
        ours = ours.patience(patience(theirs.timeout_ms)?);
    }
    if let Some(engine) = engine {
        let engine = engine.parse::<EngineChoice>();
        ours = ours.engine(engine.map_err(|unknown| Failure::misuse(unknown.to_string()))?);
    }
    match injection.as_deref() {
        None | Some("auto") => send(ours),
        Some("always") => send(ours.cache_injection(true)),
        Some("never") => send(ours.cache_injection(false)),
        Some(other) => Err(Failure::misuse(format!(
            "unknown cache_injection {other:?}: use auto, always or never"
        ))),
    }
}

/// # Safety
/// `strings` is NULL, or a list of strings that ends with NULL.
unsafe fn pairs<'a>(mut strings: *const *const c_char) -> Result<Vec<(&'a str, &'a str)>> {
    let mut pairs = Vec::new();
    // SAFETY: the caller's promise, and nothing after the first NULL is read.
    unsafe {
        while !strings.is_null() && !(*strings).is_null() {
            let key = text(*strings, "a metadata key")?;
            pairs.push((key, text(*strings.add(1), "the last metadata key's value")?));
            strings = strings.add(2);
        }
    }
    Ok(pairs)
}
