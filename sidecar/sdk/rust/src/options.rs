//! What a caller can say about one wait, call or connection.

use std::path::PathBuf;
use std::time::Duration;

use memlane_engine::EngineChoice;
use memlane_wire::limits::{METADATA_BYTES, STREAMED_OPERATIONS, WINDOW};
use memlane_wire::{control, frame};

use crate::{Chaining, Deadline, Error, ErrorKind, Result};

/// How long to wait, and what else may end the wait. The default waits for ever.
#[derive(Clone, Copy)]
pub struct Patience<'a> {
    pub(crate) deadline: Deadline,
    interrupted: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl Default for Patience<'_> {
    fn default() -> Self {
        Self::until(Deadline::NEVER)
    }
}

impl From<Duration> for Patience<'_> {
    fn from(timeout: Duration) -> Self {
        Self::until(Deadline::after(timeout))
    }
}

impl<'a> Patience<'a> {
    const INTERRUPT_INTERVAL: Duration = Duration::from_millis(50);

    /// Waits until `deadline`.
    pub fn until(deadline: Deadline) -> Self {
        Self {
            deadline,
            interrupted: None,
        }
    }

    /// Also asks `interrupted` about every 50 ms, with no lock held. When it says yes, the wait ends
    /// with [`ErrorKind::Cancelled`].
    #[must_use]
    pub fn interrupt(self, interrupted: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self {
            interrupted: Some(interrupted),
            ..self
        }
    }

    pub(crate) fn without_deadline(self) -> Self {
        Self {
            deadline: Deadline::NEVER,
            ..self
        }
    }

    /// Runs `wait` in slices until it yields; `None` once the deadline has passed.
    #[inline]
    pub(crate) fn drive<T>(
        &self,
        mut wait: impl FnMut(Deadline) -> Option<T>,
    ) -> Result<Option<T>> {
        loop {
            let slice = match self.interrupted {
                Some(_) => self.deadline.min(Deadline::after(Self::INTERRUPT_INTERVAL)),
                None => self.deadline,
            };
            if let Some(value) = wait(slice) {
                return Ok(Some(value));
            }
            if self.interrupted.is_some_and(|interrupted| interrupted()) {
                return Err(Error::new(ErrorKind::Cancelled, "the wait was interrupted"));
            }
            if self.deadline.has_passed() {
                return Ok(None);
            }
        }
    }
}

/// The arguments of one request or reply, which override the policy.
#[derive(Clone, Copy, Default)]
pub struct CallOptions<'a> {
    pub(crate) patience: Patience<'a>,
    metadata: &'a [(&'a str, &'a str)],
    engine: Option<EngineChoice>,
    cache_injection: Option<bool>,
    #[cfg(feature = "opentelemetry")]
    pub(crate) trace_context: Option<&'a opentelemetry::Context>,
}

impl<'a> CallOptions<'a> {
    /// No deadline, no metadata, and the policy's settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the call a deadline `timeout` from now. The server sees it too.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.patience(timeout.into())
    }

    /// Sets the call's deadline, and what interrupts the caller while it waits.
    #[must_use]
    pub fn patience(self, patience: Patience<'a>) -> Self {
        Self { patience, ..self }
    }

    /// Keys and values that travel beside the payload.
    #[must_use]
    pub fn metadata(self, metadata: &'a [(&'a str, &'a str)]) -> Self {
        Self { metadata, ..self }
    }

    /// The engine for this copy.
    #[must_use]
    pub fn engine(self, engine: EngineChoice) -> Self {
        Self {
            engine: Some(engine),
            ..self
        }
    }

    /// Whether this copy goes through the cache.
    #[must_use]
    pub fn cache_injection(self, inject: bool) -> Self {
        Self {
            cache_injection: Some(inject),
            ..self
        }
    }

    #[inline]
    pub(crate) fn overrides(&self) -> u8 {
        crate::settings::overrides(self.engine, self.cache_injection)
    }

    #[inline]
    pub(crate) fn has_metadata(&self) -> bool {
        #[cfg(feature = "opentelemetry")]
        if self.trace_context.is_some() {
            return true;
        }
        !self.metadata.is_empty()
    }

    #[inline]
    pub(crate) fn encoded_metadata(&self) -> Result<Vec<u8>> {
        #[cfg(feature = "opentelemetry")]
        if let Some(traced) =
            (self.trace_context).and_then(|it| crate::trace::encode(self.metadata, it))
        {
            return Ok(traced);
        }
        frame::encode_metadata(self.metadata.iter().copied()).ok_or_else(|| {
            let message = format!(
                "the metadata is over {METADATA_BYTES} bytes; put large values in the payload"
            );
            Error::new(ErrorKind::InvalidPayload, message)
        })
    }
}

/// Where the sidecar is, and how long to wait for it.
#[derive(Clone)]
pub struct ConnectOptions<'a> {
    socket: PathBuf,
    pub(crate) timeout: Duration,
    pub(crate) chaining: Chaining,
    pub(crate) streaming: Vec<String>,
    interrupted: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl Default for ConnectOptions<'_> {
    fn default() -> Self {
        Self {
            socket: control::default_socket(),
            timeout: Duration::from_secs(10),
            chaining: Chaining::default(),
            streaming: Vec::new(),
            interrupted: None,
        }
    }
}

impl<'a> ConnectOptions<'a> {
    /// The socket in `$MEMLANE_SOCKET` or the default place, and ten seconds.
    pub fn new() -> Self {
        Self::default()
    }

    /// The sidecar's socket.
    #[must_use]
    pub fn socket(self, socket: impl Into<PathBuf>) -> Self {
        Self {
            socket: socket.into(),
            ..self
        }
    }

    /// How long a server waits for the sidecar, and a client for a replica: at first, and again
    /// whenever a call finds none. [`Duration::MAX`] waits for ever.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// For a client: how it treats calls that take the results of others.
    #[must_use]
    pub fn chaining(self, chaining: Chaining) -> Self {
        Self { chaining, ..self }
    }

    /// For a server: the operations whose large requests it receives while they are still being
    /// copied. Their handlers must follow the copy, with [`View::chunks`](crate::View::chunks),
    /// [`View::wait_for`](crate::View::wait_for) or [`Message::wait_complete`](crate::Message::wait_complete).
    #[must_use]
    pub fn streaming(self, operations: impl IntoIterator<Item: Into<String>>) -> Self {
        let streaming = operations.into_iter().map(Into::into).collect();
        Self { streaming, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let message = if self.chaining.window > WINDOW {
            format!("the window is {}; give 0 to {WINDOW}", self.chaining.window)
        } else if self.streaming.len() > STREAMED_OPERATIONS {
            format!(
                "a server can stream {STREAMED_OPERATIONS} operations; let the others wait for their requests"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidPayload, message))
    }

    /// See [`Patience::interrupt`].
    #[must_use]
    pub fn interrupt(self, interrupted: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self {
            interrupted: Some(interrupted),
            ..self
        }
    }

    /// The socket as a path that still holds after the process changes its directory.
    pub(crate) fn absolute_socket(&self) -> PathBuf {
        std::path::absolute(&self.socket).unwrap_or_else(|_| self.socket.clone())
    }

    pub(crate) fn patience(&self) -> Patience<'a> {
        Patience {
            deadline: Deadline::after(self.timeout),
            interrupted: self.interrupted,
        }
    }
}
