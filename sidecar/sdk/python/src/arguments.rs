//! The keyword arguments that several methods share.

use std::path::PathBuf;
use std::time::Duration;

use memlane::{CallOptions, ConnectOptions, EngineChoice, Patience};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMapping;

use crate::errors::InvalidPayload;
use crate::waiting::interruptible;

/// A timeout in seconds. A negative one has passed, as when it is computed from a deadline.
#[inline]
pub fn duration(timeout: Option<f64>) -> PyResult<Option<Duration>> {
    match timeout {
        Some(seconds) if seconds.is_nan() => Err(PyValueError::new_err(
            "timeout is NaN; give seconds, or None to wait for ever",
        )),
        _ => Ok(timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok())),
    }
}

/// Runs `connect` without the GIL, with the options that `socket` and `timeout` stand for.
pub fn connecting<T: Send>(
    py: Python<'_>,
    socket: Option<PathBuf>,
    timeout: Option<f64>,
    connect: impl FnOnce(&ConnectOptions<'_>) -> memlane::Result<T> + Send,
) -> PyResult<T> {
    let options = ConnectOptions::new().timeout(duration(timeout)?.unwrap_or(Duration::MAX));
    let options = socket.into_iter().fold(options, ConnectOptions::socket);
    interruptible(py, |interrupt| {
        connect(
            &interrupt
                .into_iter()
                .fold(options, ConnectOptions::interrupt),
        )
    })
}

/// What the sender of one request or reply says about it.
#[derive(Clone, Default)]
pub struct Overrides {
    metadata: Vec<(String, String)>,
    engine: Option<EngineChoice>,
    cache_injection: Option<bool>,
}

impl Overrides {
    #[inline]
    pub fn new(
        metadata: Option<&Bound<'_, PyAny>>,
        engine: Option<&str>,
        cache_injection: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        Ok(Self {
            metadata: metadata.map(entries).transpose()?.unwrap_or_default(),
            engine: engine_choice(engine)?,
            cache_injection: cache_injection.map(injection).transpose()?.flatten(),
        })
    }

    /// Adds the caller's trace context, for a request.
    #[inline]
    pub fn traced(mut self, py: Python<'_>) -> PyResult<Self> {
        crate::trace::add_context(py, &mut self.metadata).map(|()| self)
    }

    /// Runs `send` with these as its options.
    #[inline]
    pub fn apply<T>(&self, patience: Patience<'_>, send: impl FnOnce(CallOptions<'_>) -> T) -> T {
        let metadata: Vec<_> = self
            .metadata
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .collect();
        let options = CallOptions::new().patience(patience).metadata(&metadata);
        let options = self.engine.into_iter().fold(options, CallOptions::engine);
        send(
            self.cache_injection
                .into_iter()
                .fold(options, CallOptions::cache_injection),
        )
    }
}

fn entries(metadata: &Bound<'_, PyAny>) -> PyResult<Vec<(String, String)>> {
    let entries = metadata
        .cast::<PyMapping>()
        .ok()
        .and_then(|mapping| mapping.items().ok()?.extract().ok());
    entries.ok_or_else(|| InvalidPayload::new_err("metadata must map strings to strings; convert other values with str(), or put them in the payload"))
}

#[inline]
pub fn engine_choice(name: Option<&str>) -> PyResult<Option<EngineChoice>> {
    let choice = name.map(str::parse::<EngineChoice>).transpose();
    choice.map_err(|unknown| PyValueError::new_err(unknown.to_string()))
}

/// A bool, or the policy's spelling of one.
pub fn injection(choice: &Bound<'_, PyAny>) -> PyResult<Option<bool>> {
    match (choice.extract::<bool>(), choice.extract::<&str>()) {
        (Ok(inject), _) => Ok(Some(inject)),
        (_, Ok("always")) => Ok(Some(true)),
        (_, Ok("never")) => Ok(Some(false)),
        (_, Ok("auto")) => Ok(None),
        _ => Err(PyValueError::new_err(format!(
            "cache_injection is {choice:?}; use True, False, \"always\", \"never\" or \"auto\""
        ))),
    }
}
