//! One call's way to another node and back. It runs at most once: only what was provably never
//! taken is sent again.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use memlane::transport::{Lobby, Packed, Parcel, cancelled};
use memlane::{Deadline, Error, ErrorKind};
use memlane_wire::frame::Signal;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Channel;
use super::attempt::{self, Answer, Failure, Reply};
use super::egress::Egress;
use super::nodes::Nodes;
use crate::bridge::guests::GLANCE;
use crate::bridge::intake::Place;
use crate::bridge::record::{self, Preamble};
use crate::bridge::{Context, lock, until};
use crate::node::SharedNode;

/// How long a call looks for a node that takes it: as long as an SDK waits for a replica.
const SEARCH: Duration = Duration::from_secs(10);
/// A search ends this long before the deadline, so that the caller hears its cause.
const MARGIN: Duration = Duration::from_millis(50);
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));

/// What the client has said about a call since sending it.
#[derive(Default)]
pub struct Wishes {
    cancelled: Notify,
    awaiting: AtomicBool,
}

impl Wishes {
    pub fn cancel(&self) {
        self.cancelled.notify_one();
    }

    pub fn awaiting(&self) {
        self.awaiting.store(true, Relaxed);
    }
}

pub struct Carrier {
    context: Arc<Context>,
    node: SharedNode,
    pub egress: Egress,
    nodes: Nodes,
}

impl Carrier {
    pub fn new(context: Arc<Context>, node: SharedNode, egress: PathBuf) -> Self {
        Self {
            egress: Egress::new(egress, context.users),
            nodes: Nodes::default(),
            context,
            node,
        }
    }

    /// Gives the call its one answer.
    pub(super) async fn carry(
        self: Arc<Self>,
        channel: Arc<Channel>,
        request: Parcel,
        wishes: Arc<Wishes>,
    ) {
        let (call, outbound) = (request.call(), &channel.outbound);
        let work = until(request.deadline(), self.call(&channel, &request, &wishes));
        let outcome = tokio::select! {
            biased;
            () = wishes.cancelled.notified() => Err(cancelled()),
            outcome = work => outcome.unwrap_or_else(|| {
                let message = format!(
                    "{}, on another node, did not answer before the call's deadline; allow a longer \
                     timeout, or check the network between the nodes",
                    outbound.info().service
                );
                Err(Error::new(ErrorKind::DeadlineExceeded, message))
            }),
        };
        lock(&channel.unanswered).remove(&call);
        match outcome {
            Ok(Some(mut reply)) => {
                // The request goes first, so that the client's next one finds its block free.
                drop(request);
                outbound.send(call, &mut reply, false);
            }
            // The request is released only after this, so the client still has it to send elsewhere.
            Ok(None) => {
                outbound.signal(Signal::Draining, 0);
                outbound.signal(Signal::Declined, call);
            }
            Err(error) => outbound.fail(call, &error),
        }
    }

    /// `None` if nobody took the call, and the channel no longer leads anywhere.
    async fn call(
        &self,
        channel: &Channel,
        request: &Parcel,
        wishes: &Wishes,
    ) -> Result<Option<Packed>, Error> {
        let _share = channel.connections.acquire().await;
        let (info, deadline) = (request.channel(), request.deadline());
        let (mut search_ends, mut pause) = (None, Duration::ZERO);
        loop {
            let permit = self.egress.permit().await;
            let Some(way) = self.node.look(|node| node.broker().way_out(info.id)) else {
                return Ok(None);
            };
            let mut visit = self.nodes.choose(&info.service, &way.nodes);
            let preamble = Preamble {
                protocol: info.version,
                service: info.service.clone(),
                caller: info.caller.clone(),
                quota_bytes: way.quota,
                timeout_micros: (deadline.remaining())
                    .map(|left| u64::try_from(left.as_micros()).unwrap_or(u64::MAX)),
            };
            let json = serde_json::to_vec(&preamble).expect("it is plain data");
            let mut body = record::encode_message(request);
            body.insert(0, record::encode(&json));

            let why = match attempt::make(&self.egress, &mut visit, body).await {
                Ok(Answer::Reply(reply)) => {
                    let reply = self.receive(channel, request, wishes, *reply, visit.node());
                    return reply.await.map(Some);
                }
                Ok(Answer::Error(error)) => return Err(error),
                Err(Failure::Lost(cause)) => {
                    visit.shun();
                    return Err(self.lost(&info.service, visit.node(), &cause));
                }
                Ok(Answer::Declined(why)) => why,
                Err(Failure::Unsent(cause)) => {
                    let message = format!("{cause}; check the gateway on both nodes");
                    (self.context.problems)
                        .raise(format!("cannot reach node {}: {message}", visit.node()));
                    Error::new(ErrorKind::Unavailable, message)
                }
            };
            visit.shun();
            // A node that is only short of room is waited for, as room on this one would be.
            let is_full = why.code == ErrorKind::QuotaExceeded;
            search_ends = (!is_full).then(|| search_ends.unwrap_or(Deadline::after(SEARCH)));
            if search_ends.is_some_and(Deadline::has_passed)
                || Deadline::after(pause + MARGIN) >= deadline
            {
                let message = format!(
                    "no node took the call to {}; the last one tried was {}: {why}",
                    info.service,
                    visit.node()
                );
                let kind = match is_full {
                    true => ErrorKind::DeadlineExceeded,
                    false => ErrorKind::Unavailable,
                };
                return Err(Error::new(kind, message));
            }
            drop((visit, permit));
            self.context.retries.fetch_add(1, Relaxed);
            sleep(pause).await;
            pause = (2 * pause).clamp(PAUSES.0, PAUSES.1);
        }
    }

    /// Streams a reply into memory that is charged to the client.
    async fn receive(
        &self,
        channel: &Channel,
        request: &Parcel,
        wishes: &Wishes,
        mut reply: Reply,
        node: &str,
    ) -> Result<Packed, Error> {
        let place = match reply.arrival.block_len() {
            Some(len) => Some(room(channel, request.call(), len, wishes).await?),
            None => None,
        };
        let engine = &self.context.engine;
        let packed = (reply.arrival).receive(&mut reply.intake, place, Deadline::NEVER, engine);
        let packed = packed.await.map_err(|trouble| {
            self.lost(&request.channel().service, node, &attempt::cause(&trouble))
        })?;
        self.egress.keep(reply.connection);
        Ok(packed)
    }

    fn lost(&self, service: &str, node: &str, cause: &str) -> Error {
        let what = format!("lost node {node} during a call to {service}: {cause}");
        let message = format!("{what}; the call may have run, so repeat it only if that is safe");
        self.context.problems.raise(what);
        Error::new(ErrorKind::PeerLost, message)
    }
}

/// Waits for room as a replica's reply would, telling the client if its own quota is in the way.
async fn room(channel: &Channel, call: u64, len: usize, wishes: &Wishes) -> Result<Place, Error> {
    let (mut lobby, mut pause) = (Lobby::default(), GLANCE);
    lobby.push(call, len, Deadline::NEVER, ());
    loop {
        if wishes.awaiting.load(Relaxed) {
            lobby.awaiting(call);
        }
        if let Some(((), block)) = lobby.next(&channel.arena, Some(&channel.outbound)) {
            // SAFETY: that is the size that the lobby reserved.
            return block.map(|block| unsafe { Place::new(block, len) });
        }
        sleep(pause).await;
        pause = (pause + pause / 8).min(10 * GLANCE);
    }
}
