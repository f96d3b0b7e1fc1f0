//! The Rust SDK's errors as the exceptions in `memlane._errors`.

use memlane::{Error, ErrorKind};
use pyo3::prelude::*;

mod python {
    use pyo3::import_exception;

    import_exception!(memlane._errors, Cancelled);
    import_exception!(memlane._errors, DeadlineExceeded);
    import_exception!(memlane._errors, HandlerError);
    import_exception!(memlane._errors, InvalidPayload);
    import_exception!(memlane._errors, Lie);
    import_exception!(memlane._errors, PeerLost);
    import_exception!(memlane._errors, PermissionDenied);
    import_exception!(memlane._errors, QuotaExceeded);
    import_exception!(memlane._errors, Unavailable);
    import_exception!(memlane._errors, UnknownOperation);
    import_exception!(memlane._errors, VersionMismatch);
}

pub use python::{DeadlineExceeded, InvalidPayload, Lie, UnknownOperation};

#[cold]
pub fn exception(Error { code, message }: Error) -> PyErr {
    match code {
        ErrorKind::Cancelled => python::Cancelled::new_err(message),
        ErrorKind::DeadlineExceeded => DeadlineExceeded::new_err(message),
        ErrorKind::HandlerError => python::HandlerError::new_err(message),
        ErrorKind::InvalidPayload => InvalidPayload::new_err(message),
        ErrorKind::PeerLost => python::PeerLost::new_err(message),
        ErrorKind::PermissionDenied => python::PermissionDenied::new_err(message),
        ErrorKind::QuotaExceeded => python::QuotaExceeded::new_err(message),
        ErrorKind::UnknownOperation => UnknownOperation::new_err(message),
        ErrorKind::VersionMismatch => python::VersionMismatch::new_err(message),
        _ => python::Unavailable::new_err(message),
    }
}

/// What the caller is told when a server refuses its call with `exception`.
pub fn refusal(exception: &Bound<'_, PyAny>) -> PyResult<Error> {
    let kind = if exception.is_instance_of::<UnknownOperation>() {
        ErrorKind::UnknownOperation
    } else if exception.is_instance_of::<InvalidPayload>() {
        ErrorKind::InvalidPayload
    } else {
        ErrorKind::HandlerError
    };
    Ok(Error::new(kind, exception.str()?.to_string_lossy()))
}
