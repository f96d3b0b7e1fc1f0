//! A submitted call, and the bell by which an event loop hears that it has ended.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Wake, Waker};

use memlane::Call;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rustix::event::{EventfdFlags, eventfd};

use crate::arguments::duration;
use crate::errors::{DeadlineExceeded, exception};
use crate::helpers::AWAIT;
use crate::message::Message;
use crate::waiting::{lock, patiently, without_gil};

#[pyclass(frozen, weakref, module = "memlane")]
pub struct Future {
    pub call: Call,
    outcome: PyOnceLock<memlane::Result<Py<Message>>>,
    watchers: OnceLock<Arc<Watchers>>,
}

impl From<Call> for Future {
    fn from(call: Call) -> Self {
        Self {
            call,
            outcome: PyOnceLock::new(),
            watchers: OnceLock::new(),
        }
    }
}

#[pymethods]
impl Future {
    #[pyo3(signature = (timeout = None))]
    fn result(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<Message>> {
        let timeout = duration(timeout)?;
        if self.outcome.get(py).is_none()
            && !patiently(py, timeout, |patience| self.call.wait_done(patience))?
        {
            return Err(DeadlineExceeded::new_err(
                "the call has no answer yet, and goes on; ask for its result again, or cancel it",
            ));
        }
        let outcome = self.outcome.get_or_try_init(py, || {
            match self
                .call
                .peek()
                .expect("the call has ended, and nothing takes its result")
            {
                Ok(message) => Py::new(py, Message::new(message, None)).map(Ok),
                Err(error) => Ok(Err(error)),
            }
        })?;
        outcome
            .as_ref()
            .map(|message| message.clone_ref(py))
            .map_err(|error| exception(error.clone()))
    }

    fn done(&self, py: Python<'_>) -> bool {
        without_gil(py, || self.call.is_done())
    }

    fn cancel(&self, py: Python<'_>) -> bool {
        without_gil(py, || self.call.cancel())
    }

    #[getter]
    fn forwarding(&self, py: Python<'_>) -> Option<&'static str> {
        without_gil(py, || self.call.forwarding()).map(memlane::Forwarding::name)
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        AWAIT
            .call(this.py(), (this,))?
            .call_method0(intern!(this.py(), "__await__"))
    }

    fn _wait_consumed(&self, py: Python<'_>) -> PyResult<()> {
        patiently(py, None, |patience| self.call.wait_consumed(patience)).map(drop)
    }

    fn _is_done_or_ring(&self, py: Python<'_>, bell: &Bell, token: u64) -> bool {
        let watchers = self.watchers.get_or_init(Arc::default);
        without_gil(py, || {
            if self.call.is_done() {
                return true;
            }
            lock(&watchers.0).push((Arc::clone(&bell.0), token));
            self.call
                .is_done_or_wake(&Waker::from(Arc::clone(watchers)))
        })
    }
}

/// The tasks, on any number of loops, that await one call.
#[derive(Default)]
struct Watchers(Mutex<Vec<(Arc<Tokens>, u64)>>);

impl Wake for Watchers {
    fn wake(self: Arc<Self>) {
        for (tokens, token) in std::mem::take(&mut *lock(&self.0)) {
            lock(&tokens.rung).push(token);
            // It fails only if the counter is full, and then the descriptor is readable already.
            let _ = rustix::io::write(&tokens.event, &1u64.to_ne_bytes());
        }
    }
}

struct Tokens {
    event: OwnedFd,
    rung: Mutex<Vec<u64>>,
}

/// A descriptor that becomes readable when calls end, so that waking a loop needs no GIL.
#[pyclass(frozen, module = "memlane._native")]
pub struct Bell(Arc<Tokens>);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> std::io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Tokens {
            event,
            rung: Mutex::default(),
        })))
    }

    fn fileno(&self) -> RawFd {
        self.0.event.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        // Read first: a token that comes after this rings again.
        let _ = rustix::io::read(&self.0.event, &mut [0; 8]);
        std::mem::take(&mut lock(&self.0.rung))
    }
}
