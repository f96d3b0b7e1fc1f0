//! The two kinds of error that cross or end a channel.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// What kind of thing went wrong. The numbers and names are part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Code {
    /// The peer went away, or was dropped, after it may have taken the call.
    PeerLost = 2,
    /// The deadline passed.
    DeadlineExceeded = 3,
    /// The payload cannot fit in the pod's quota or the node's pool.
    QuotaExceeded = 4,
    /// The caller may not reach, or serve, this service.
    PermissionDenied = 5,
    /// The payload, a name or the metadata cannot be sent.
    InvalidPayload = 6,
    /// The server has no handler for the operation.
    UnknownOperation = 7,
    /// The handler failed.
    HandlerError = 8,
    /// The SDK and the sidecar share no protocol version.
    VersionMismatch = 9,
    /// The caller gave the call up.
    Cancelled = 10,
    /// No sidecar or replica can take the call. Also stands for a code from a later release.
    #[serde(other)]
    Unavailable = 1,
}

impl Code {
    pub(crate) fn from_byte(byte: u8) -> Self {
        match byte {
            2 => Self::PeerLost,
            3 => Self::DeadlineExceeded,
            4 => Self::QuotaExceeded,
            5 => Self::PermissionDenied,
            6 => Self::InvalidPayload,
            7 => Self::UnknownOperation,
            8 => Self::HandlerError,
            9 => Self::VersionMismatch,
            10 => Self::Cancelled,
            _ => Self::Unavailable,
        }
    }
}

/// A typed error whose message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// The kind of error.
    pub code: Code,
    /// The cause and the remedy, for a person.
    pub message: String,
}

impl Fault {
    /// An error of kind `code`.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

/// Something a peer wrote that no correct peer would.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(pub Cow<'static, str>);

impl Violation {
    /// A violation described by `what`.
    #[cold]
    pub fn new(what: impl Into<Cow<'static, str>>) -> Self {
        Self(what.into())
    }
}

impl From<bytes::TryGetError> for Violation {
    fn from(_: bytes::TryGetError) -> Self {
        Self::new("a message ends in the middle of a field")
    }
}

/// Splits `len` bytes off the front of a peer's message.
#[inline]
pub(crate) fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8], Violation> {
    bytes
        .split_off(..len)
        .ok_or_else(|| Violation::new("a length reaches past the end of its message"))
}

/// Splits `len` bytes of UTF-8 off the front of a peer's message.
#[inline]
pub(crate) fn take_text<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a str, Violation> {
    str::from_utf8(take(bytes, len)?).map_err(|_| Violation::new("a string is not UTF-8"))
}
