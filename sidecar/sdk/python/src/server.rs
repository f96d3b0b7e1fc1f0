//! The serving side. The loop that calls handlers is Python's, in `memlane._routes`, so that no
//! Rust frame lies under a handler when the interpreter ends its thread.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;

use memlane::{Patience, Payload, Request, Responder};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::arguments::{Overrides, connecting};
use crate::encode;
use crate::errors::exception;
use crate::message::Message;
use crate::waiting::{lock, without_gil};

#[pyclass(frozen, module = "memlane._native")]
pub struct Replica {
    server: memlane::Server,
    /// How many requests each batched operation takes at once.
    batches: HashMap<String, usize>,
}

#[pymethods]
impl Replica {
    #[new]
    fn new(
        py: Python<'_>,
        service: &str,
        socket: Option<PathBuf>,
        timeout: Option<f64>,
        batches: HashMap<String, usize>,
        streamed: Vec<String>,
    ) -> PyResult<Self> {
        let server = connecting(py, socket, timeout, |options| {
            memlane::Server::bind_with(service, &options.clone().streaming(streamed))
        })?;
        Ok(Self { server, batches })
    }

    fn receive(&self, py: Python<'_>) -> Vec<Message> {
        let open = |request: Request| {
            let (message, responder) = request.into_parts();
            Message::new(message, Some(responder))
        };
        without_gil(py, || {
            if self.batches.is_empty() {
                return self.server.receive().into_iter().map(open).collect();
            }
            let limit = |operation: &str| self.batches.get(operation).copied().unwrap_or(1);
            self.server
                .receive_batch(limit)
                .into_iter()
                .map(open)
                .collect()
        })
    }

    fn drain(&self, py: Python<'_>) {
        without_gil(py, || self.server.drain());
    }

    fn stop(&self, py: Python<'_>) {
        without_gil(py, || self.server.stop());
    }

    fn raise_rejection(&self) -> PyResult<()> {
        self.server.rejection().map(exception).map_or(Ok(()), Err)
    }
}

#[pyclass(frozen, module = "memlane")]
pub struct Reply {
    #[pyo3(get)]
    value: Py<PyAny>,
    overrides: Overrides,
}

impl Reply {
    /// What a handler returned, ready to send.
    #[inline]
    pub fn encode(result: &Bound<'_, PyAny>) -> PyResult<(Payload<'static>, Overrides)> {
        match result.cast_exact::<Self>().map(Bound::get) {
            Ok(Self { value, overrides }) => {
                Ok((encode::payload(value.bind(result.py()))?, overrides.clone()))
            }
            Err(_) => Ok((encode::payload(result)?, Overrides::default())),
        }
    }
}

#[pymethods]
impl Reply {
    #[new]
    #[pyo3(signature = (value, *, metadata = None, engine = None, cache_injection = None))]
    fn new(
        value: Py<PyAny>,
        metadata: Option<&Bound<'_, PyAny>>,
        engine: Option<&str>,
        cache_injection: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        Ok(Self {
            value,
            overrides: Overrides::new(metadata, engine, cache_injection)?,
        })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.value)
    }
}

type Outcome = memlane::Result<(Payload<'static>, Overrides)>;

/// A reply or an error that no longer refers to its request, so that the request can be released
/// first and the caller's next call finds the same block free.
#[pyclass(frozen, module = "memlane._native")]
pub struct Answer(Mutex<Option<(Responder, Outcome)>>);

impl Answer {
    #[inline]
    pub fn new(responder: Responder, outcome: Outcome) -> Self {
        Self(Mutex::new(Some((responder, outcome))))
    }
}

#[pymethods]
impl Answer {
    fn send(&self, py: Python<'_>) {
        let Some((responder, outcome)) = lock(&self.0).take() else {
            return;
        };
        without_gil(py, || match outcome {
            Ok((payload, overrides)) => overrides.apply(Patience::default(), |options| {
                responder.reply_with(payload, options)
            }),
            Err(error) => responder.fail(&error),
        });
    }
}
