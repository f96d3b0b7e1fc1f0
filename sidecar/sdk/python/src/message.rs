//! A request or a reply as Python sees it.

use std::sync::{Mutex, OnceLock};

use memlane::{Responder, Value};
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};

use crate::arrays;
use crate::decode::{self, Arrays};
use crate::errors::refusal;
use crate::server::{Answer, Reply};
use crate::stream::{self, Chunks};
use crate::waiting::{lock, without_gil};

#[pyclass(frozen, module = "memlane")]
pub struct Message {
    message: memlane::Message,
    value: OnceLock<Py<PyAny>>,
    /// Set while this is a request that has no answer yet.
    responder: Mutex<Option<Responder>>,
}

impl Message {
    #[inline]
    pub fn new(message: memlane::Message, responder: Option<Responder>) -> Self {
        Self {
            message,
            value: OnceLock::new(),
            responder: Mutex::new(responder),
        }
    }

    #[inline]
    fn take_responder(&self) -> PyResult<Responder> {
        lock(&self.responder).take().ok_or_else(not_a_request)
    }
}

fn not_a_request() -> PyErr {
    PyRuntimeError::new_err(
        "this message is not a request that awaits its reply; to build a request in place, use client.empty()",
    )
}

#[pymethods]
impl Message {
    #[getter]
    fn value(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        if let Some(value) = self.value.get() {
            return Ok(value.clone_ref(py));
        }
        // Decoding can let go of the GIL, so it runs outside the cell's lock.
        let value = decode::payload(py, &self.message, Arrays::AsSent)?.unbind();
        Ok(self.value.get_or_init(|| value).clone_ref(py))
    }

    #[getter]
    fn data<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let several = || {
            PyTypeError::new_err(
                "the payload is not one buffer, array or table, so it has no raw bytes; use .value",
            )
        };
        stream::wait(py, &self.message, self.message.value())?;
        decode::memoryview(py, self.message.data().ok_or_else(several)?)
    }

    #[pyo3(signature = (copy = true))]
    fn tensor<'py>(&self, py: Python<'py>, copy: bool) -> PyResult<Bound<'py, PyAny>> {
        if !matches!(
            self.message.value(),
            Value::Array(_) | Value::List(_) | Value::Tuple(_) | Value::Dict(_)
        ) {
            return Err(PyTypeError::new_err(
                "the payload is not an array, a tensor or a container of them; use .value",
            ));
        }
        decode::payload(py, &self.message, Arrays::Tensors { copy })
    }

    #[pyo3(signature = (*keys, size = 1 << 20))]
    fn chunks(&self, keys: &Bound<'_, PyTuple>, size: usize) -> PyResult<Chunks> {
        Chunks::new(
            keys.py(),
            &self.message,
            stream::locate(&self.message, keys)?,
            size,
        )
    }

    #[pyo3(signature = (*keys))]
    fn part<'py>(&self, keys: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let value = stream::locate(&self.message, keys)?;
        stream::wait(keys.py(), &self.message, value)?;
        decode::part(keys.py(), &self.message, value, Arrays::AsSent)
    }

    #[getter]
    fn operation(&self) -> &str {
        self.message.operation()
    }

    #[getter]
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.message.metadata().into_py_dict(py)
    }

    #[getter]
    fn caller(&self) -> Identity {
        self.message.caller().into()
    }

    #[getter]
    fn server(&self) -> Identity {
        self.message.server().into()
    }

    #[getter]
    fn deadline(&self) -> Option<f64> {
        self.message
            .deadline()
            .monotonic()
            .map(|reading| reading.as_secs_f64())
    }

    #[getter]
    fn path(&self) -> Path {
        let path = self.message.path();
        Path {
            delivery: path.delivery.name(),
            engine: path.engine.map(|engine| engine.name()),
            copies: path.copies,
            page_size: path.page_size,
            inline: path.inline,
            cache_injection: path.cache_injection,
            fallback: path.fallback.map(|fallback| fallback.name()),
            streamed: path.streamed,
        }
    }

    #[getter]
    fn cancelled(&self) -> bool {
        lock(&self.responder)
            .as_ref()
            .is_some_and(Responder::is_cancelled)
    }

    #[pyo3(signature = (shape, dtype = None))]
    fn empty<'py>(
        &self,
        shape: &Bound<'py, PyAny>,
        dtype: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        arrays::empty(shape, dtype, |len| {
            // With no room the reply is copied later, which the caller sees in its path.
            let reserve = || Some(lock(&self.responder).as_ref()?.buffer(len).ok());
            without_gil(shape.py(), reserve).ok_or_else(not_a_request)
        })
    }

    fn _answer(&self, result: &Bound<'_, PyAny>) -> PyResult<Answer> {
        let reply = Reply::encode(result)?;
        Ok(Answer::new(self.take_responder()?, Ok(reply)))
    }

    fn _refuse(&self, error: &Bound<'_, PyAny>) -> PyResult<Answer> {
        let error = refusal(error)?;
        Ok(Answer::new(self.take_responder()?, Err(error)))
    }

    fn __repr__(&self) -> String {
        let mut bytes = 0;
        self.message
            .value()
            .for_each_buffer(&mut |view| bytes += view.len());
        format!(
            "<memlane.Message with {bytes} bytes of buffers, {}>",
            self.path().__repr__()
        )
    }
}

#[pyclass(frozen, eq, get_all, module = "memlane")]
#[derive(PartialEq)]
pub struct Path {
    delivery: &'static str,
    engine: Option<&'static str>,
    copies: u8,
    page_size: usize,
    inline: bool,
    cache_injection: bool,
    fallback: Option<&'static str>,
    streamed: bool,
}

#[pymethods]
impl Path {
    fn __repr__(&self) -> String {
        let Self {
            delivery,
            copies,
            page_size,
            ..
        } = self;
        let engine = self
            .engine
            .map_or_else(|| "None".into(), |engine| format!("'{engine}'"));
        let fallback = self
            .fallback
            .map(|why| format!(", fallback='{why}'"))
            .unwrap_or_default();
        format!(
            "Path(delivery='{delivery}', engine={engine}, copies={copies}, page_size={page_size}{fallback})"
        )
    }
}

#[pyclass(frozen, eq, hash, get_all, module = "memlane")]
#[derive(PartialEq, Eq, Hash)]
pub struct Identity {
    namespace: String,
    workload: String,
    pod: String,
    service_account: String,
}

impl From<&memlane::Identity> for Identity {
    fn from(identity: &memlane::Identity) -> Self {
        let memlane::Identity {
            namespace,
            workload,
            pod,
            service_account,
            ..
        } = identity.clone();
        Self {
            namespace,
            workload,
            pod,
            service_account,
        }
    }
}

#[pymethods]
impl Identity {
    fn __str__(&self) -> String {
        format!("{}/{}", self.namespace, self.pod)
    }

    fn __repr__(&self) -> String {
        let Self {
            namespace,
            workload,
            pod,
            service_account,
        } = self;
        format!(
            "Identity(namespace={namespace:?}, workload={workload:?}, pod={pod:?}, service_account={service_account:?})"
        )
    }
}
