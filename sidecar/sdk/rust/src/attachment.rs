//! A process's share of a sidecar without a client or a server: its policy, its engine and its counters.

use std::sync::Arc;

use memlane_engine::Engine;

use crate::session::Session;
use crate::settings::Settings;
use crate::telemetry::{Work, WorkCounter};
use crate::{ConnectOptions, Result};

/// It follows the sidecar whenever there is one, and has the defaults until then.
pub struct Attachment(Arc<Session>);

impl Attachment {
    /// It does not wait for the sidecar.
    pub fn open(options: &ConnectOptions<'_>) -> Result<Self> {
        Session::with(&options.absolute_socket()).map(Self)
    }

    /// The process's engine, under the node's calibration.
    pub fn engine(&self) -> &Engine {
        self.0.engine()
    }

    /// The policy in force.
    pub fn settings(&self) -> Settings {
        self.0.settings()
    }

    /// The counter for `work`.
    pub fn work(&self, work: &Work<'_>) -> WorkCounter {
        self.0.telemetry().work(work)
    }
}
