//! What servers and the relay ask because of one client, which is paced on that client's meter.
//! They serve many pods, so they are never made to wait for it: only the request is.

use std::sync::Arc;

use memlane_wire::control::{ChannelId, Handle, Purpose, ToSidecar};

use super::{Node, SharedNode};
use crate::broker::ProcessId;
use crate::relay::Event;
use crate::tenants::Tenant;

impl SharedNode {
    /// Takes the message if it is such a request, and otherwise hands it back.
    pub fn take_on_behalf(&self, process: ProcessId, message: ToSidecar) -> Option<ToSidecar> {
        let (channel, handle) = match message {
            ToSidecar::Allocate {
                handle,
                purpose: Purpose::Replies(channel),
                ..
            } => (channel, Some(handle)),
            ToSidecar::Closed {
                channel,
                violation: None,
            } => (channel, None),
            _ => return Some(message),
        };
        let Some(client) = self.client_of(process, channel) else {
            return Some(message);
        };
        // Neither message can fail, since neither needs a descriptor.
        let act = move |node: &mut Node| drop(node.handle(process, message, None));
        self.pace(client, process, handle, act);
        None
    }

    pub(super) fn hear_relay(&self, event: Event) {
        if let Event::Allocate {
            handle, channel, ..
        } = event
            && let Some(client) = self.client_of(ProcessId::RELAY, channel)
        {
            let act = move |node: &mut Node| node.relay_event(event);
            self.pace(client, ProcessId::RELAY, Some(handle), act);
        } else {
            self.with(|node| node.relay_event(event));
        }
    }

    fn client_of(&self, asker: ProcessId, channel: ChannelId) -> Option<Arc<Tenant>> {
        self.look(|node| {
            let pod = node.broker.client_served_by(asker, channel)?;
            Some(node.tenants.of(pod))
        })
    }

    /// Runs `act` when the client's meter allows. It asks for the segment `handle`, if there is one.
    fn pace(
        &self,
        client: Arc<Tenant>,
        asker: ProcessId,
        handle: Option<Handle>,
        act: impl FnOnce(&mut Node) + Send + 'static,
    ) {
        if client.on_behalf.is_ready() {
            return client.on_behalf.run(|| self.with(act));
        }
        match (Arc::clone(&client.postponed).try_acquire_owned(), handle) {
            (Ok(place), _) => {
                let node = self.clone();
                tokio::spawn(async move {
                    client.on_behalf.ready().await;
                    client.on_behalf.run(|| node.with(act));
                    drop(place);
                });
            }
            (Err(_), Some(handle)) => self.with(|node| node.broker.too_busy(asker, handle)),
            (Err(_), None) => self.with(act),
        }
    }
}
