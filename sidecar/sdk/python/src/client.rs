//! The calling side. `memlane._client` adds what does not run on every call.

#![expect(
    clippy::too_many_arguments,
    reason = "they are Python's keyword arguments"
)]

use std::path::PathBuf;

use memlane::{CallOptions, Patience, Payload};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Overrides, connecting, duration};
use crate::arrays;
use crate::chain::{self, Chaining};
use crate::encode;
use crate::errors::DeadlineExceeded;
use crate::future::Future;
use crate::message::Message;
use crate::waiting::{patiently, without_gil};

type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// Encodes `payload`, and runs `send` on it without the GIL.
#[inline]
fn sending<T: Send>(
    payload: &Bound<'_, PyAny>,
    timeout: Option<f64>,
    overrides: Overrides,
    send: impl FnOnce(Payload<'static>, CallOptions<'_>) -> memlane::Result<T> + Send,
) -> PyResult<T> {
    let (timeout, encoded) = (duration(timeout)?, encode::payload(payload)?);
    let overrides = overrides.traced(payload.py())?;
    patiently(payload.py(), timeout, |patience| {
        overrides.apply(patience, |options| send(encoded, options))
    })
}

#[pyclass(frozen, subclass, module = "memlane._native")]
pub struct Client(pub memlane::Client);

#[pymethods]
impl Client {
    #[new]
    #[pyo3(signature = (service, socket, timeout, chaining = None))]
    fn new(
        py: Python<'_>,
        service: &str,
        socket: Option<PathBuf>,
        timeout: Option<f64>,
        chaining: Option<Chaining>,
    ) -> PyResult<Self> {
        let chaining = chaining.map(Into::into).unwrap_or_default();
        connecting(py, socket, timeout, |options| {
            memlane::Client::connect_with(service, &options.clone().chaining(chaining))
        })
        .map(Self)
    }

    #[pyo3(signature = (operation, payload = None, *, timeout = None, metadata = None, engine = None, cache_injection = None))]
    fn call(
        &self,
        py: Python<'_>,
        operation: &str,
        payload: Argument<'_, '_>,
        timeout: Option<f64>,
        metadata: Argument<'_, '_>,
        engine: Option<&str>,
        cache_injection: Argument<'_, '_>,
    ) -> PyResult<Message> {
        let overrides = Overrides::new(metadata, engine, cache_injection)?;
        let call =
            |payload, options: CallOptions<'_>| self.0.call_with(operation, payload, options);
        Ok(Message::new(
            sending(
                payload.unwrap_or(py.None().bind(py)),
                timeout,
                overrides,
                call,
            )?,
            None,
        ))
    }

    #[pyo3(signature = (operation, payload = None, *, timeout = None, metadata = None, engine = None, cache_injection = None))]
    fn submit(
        &self,
        py: Python<'_>,
        operation: &str,
        payload: Argument<'_, '_>,
        timeout: Option<f64>,
        metadata: Argument<'_, '_>,
        engine: Option<&str>,
        cache_injection: Argument<'_, '_>,
    ) -> PyResult<Future> {
        let overrides = Overrides::new(metadata, engine, cache_injection)?;
        let submit =
            |payload, options: CallOptions<'_>| self.0.submit_with(operation, payload, options);
        sending(
            payload.unwrap_or(py.None().bind(py)),
            timeout,
            overrides,
            submit,
        )
        .map(Future::from)
    }

    #[pyo3(signature = (shape, dtype = None, *, timeout = None))]
    fn empty<'py>(
        &self,
        shape: &Bound<'py, PyAny>,
        dtype: Argument<'_, 'py>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        arrays::empty(shape, dtype, |len| {
            let reserve = |patience: Patience<'_>| self.0.buffer_with(len, patience);
            patiently(shape.py(), duration(timeout)?, reserve).map(Some)
        })
    }

    #[pyo3(signature = (source, timeout = None))]
    fn wait_reusable(&self, source: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<()> {
        let (timeout, payload) = (duration(timeout)?, encode::payload(source)?);
        let wait = |patience: Patience<'_>| {
            let reusable = self.0.wait_reusable(&payload.addresses(), patience);
            drop(payload);
            reusable
        };
        if patiently(source.py(), timeout, wait)? {
            return Ok(());
        }
        let message = "the source is still being read; allow a longer timeout, or check whether the handler keeps a view of its request";
        Err(DeadlineExceeded::new_err(message))
    }

    #[getter]
    fn service(&self) -> &str {
        self.0.service()
    }

    fn chain_counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        chain::counts(py, without_gil(py, || self.0.chain_counts()))
    }

    fn close(&self, py: Python<'_>) {
        without_gil(py, || self.0.close());
    }

    fn _policy(&self, py: Python<'_>) -> (&'static str, usize) {
        let settings = without_gil(py, || self.0.settings());
        (settings.map_mode().name(), settings.depth())
    }

    fn _count_mapped(&self, py: Python<'_>) {
        without_gil(py, || self.0.count_mapped());
    }
}

#[pyclass(frozen, module = "memlane._native")]
pub struct Pipeline(memlane::Pipeline);

#[pymethods]
impl Pipeline {
    #[new]
    fn new(client: &Client, depth: usize) -> Self {
        Self(client.0.pipeline(depth))
    }

    fn submit(
        &self,
        operation: &str,
        payload: &Bound<'_, PyAny>,
        timeout: Option<f64>,
        metadata: Argument<'_, '_>,
        engine: Option<&str>,
        cache_injection: Argument<'_, '_>,
    ) -> PyResult<Future> {
        let overrides = Overrides::new(metadata, engine, cache_injection)?;
        let submit =
            |payload, options: CallOptions<'_>| self.0.submit_with(operation, payload, options);
        sending(payload, timeout, overrides, submit).map(Future::from)
    }

    fn flush(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        if patiently(py, duration(timeout)?, |patience| self.0.flush(patience))? {
            return Ok(());
        }
        Err(DeadlineExceeded::new_err(
            "the pipeline still has unanswered calls, which go on; wait again, or cancel them",
        ))
    }
}
