//! Carries OpenTelemetry's context across a call, in its metadata, as the global propagator writes it.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::global::get_text_map_propagator;
use opentelemetry::propagation::Extractor;

use crate::{CallOptions, Message};

impl<'a> CallOptions<'a> {
    /// Sends `context` with the call, so that the server's spans can join its trace.
    #[must_use]
    pub fn trace_context(mut self, context: &'a Context) -> Self {
        self.trace_context = Some(context);
        self
    }
}

impl Message {
    /// The context that the sender attached, to be the parent of this side's spans.
    pub fn trace_context(&self) -> Context {
        get_text_map_propagator(|propagator| propagator.extract_with_context(&Context::new(), self))
    }
}

impl Extractor for Message {
    fn get(&self, key: &str) -> Option<&str> {
        self.metadata()
            .find_map(|(name, value)| name.eq_ignore_ascii_case(key).then_some(value))
    }

    fn keys(&self) -> Vec<&str> {
        self.metadata().map(|(key, _)| key).collect()
    }
}

/// `given` and then `context`, encoded; `None` if that is too long, for no trace is worth a call.
pub(crate) fn encode(given: &[(&str, &str)], context: &Context) -> Option<Vec<u8>> {
    let mut carrier = HashMap::<String, String>::new();
    get_text_map_propagator(|propagator| propagator.inject_context(context, &mut carrier));
    let added = carrier.iter().map(|(key, value)| (&**key, &**value));
    let added = added.filter(|(key, _)| given.iter().all(|(other, _)| other != key));
    memlane_wire::frame::encode_metadata(given.iter().copied().chain(added))
}
