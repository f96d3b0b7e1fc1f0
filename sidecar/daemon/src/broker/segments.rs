//! Grants the segments that there is room for, and follows them afterwards.

use std::collections::BTreeSet;
use std::time::Instant;

use memlane_wire::control::{ChannelId, Delivery, Handle, NoRoom, Purpose, Shortage, ToProcess};
use memlane_wire::frame::Direction;
use memlane_wire::segment::HUGE_PAGE;

use super::ledger::{Entry, Scope};
use super::room::{Claim, Relief};
use super::{Broker, Effect, PodKey, ProcessId, SegmentId};
use crate::api::Account;
use crate::limits::HANDLES_PER_POD;
use crate::policy::Placement;
use crate::quantity::Quantity;

/// Segments are whole hugepages even on ordinary pages, so a quota means the same on every node.
const GRAIN: u64 = HUGE_PAGE as u64;

/// A segment to make. Its room is reserved already.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub id: SegmentId,
    pub writer: ProcessId,
    pub handle: Handle,
    pub account: Account,
    pub payer: PodKey,
    /// The size to make if the memory is there.
    pub bytes: u64,
    /// The smallest size of any use.
    pub needed: u64,
    pub placement: Placement,
    /// A NUMA node that the process named, which overrides `placement`.
    pub node: Option<u32>,
    pub sender_pid: u32,
    pub receiver_pid: Option<u32>,
}

/// A segment of an earlier sidecar, as its descriptor describes it.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub bytes: u64,
    pub huge: bool,
    pub account: Account,
}

/// Who a segment is for.
struct Use {
    account: Account,
    scope: Scope,
    payer: PodKey,
    peers: BTreeSet<PodKey>,
    placement: Placement,
    node: Option<u32>,
    sender_pid: u32,
    receiver_pid: Option<u32>,
}

impl Broker {
    pub fn allocate(
        &mut self,
        process: ProcessId,
        handle: Handle,
        purpose: Purpose,
        needed: u64,
        wanted: u64,
    ) {
        let usage = self.use_of(process, purpose);
        self.grant(process, handle, usage, needed, wanted);
    }

    /// The sidecar's memory for what one side of `channel` sends.
    pub fn allocate_snapshots(
        &mut self,
        handle: Handle,
        channel: ChannelId,
        direction: Direction,
        needed: u64,
        wanted: u64,
    ) {
        let account = match direction {
            Direction::Request => Account::RequestSnapshots,
            Direction::Reply
                if self
                    .channels
                    .get(&channel)
                    .is_some_and(|it| it.leaves_node()) =>
            {
                Account::Replies
            }
            Direction::Reply => Account::ReplySnapshots,
        };
        let usage = self.use_on_channel(channel, account);
        self.grant(ProcessId::RELAY, handle, usage, needed, wanted);
    }

    /// The order was filled, perhaps with less than was reserved.
    pub fn made(&mut self, order: &Order, bytes: u64, huge: bool) {
        self.segments_allocated += 1;
        if let Some(entry) = self.ledger.get_mut(order.id) {
            (entry.bytes, entry.huge) = (bytes, huge);
        }
    }

    /// The system had no memory for the order.
    pub fn not_made(&mut self, order: &Order, message: String) {
        self.ledger.remove(order.id);
        self.refuse(order.writer, order.handle, Shortage::Pool, message);
        self.trim(&order.payer, &Relief::Everyone);
    }

    /// Too many requests wait for a client's set-up time already. The writer will ask again.
    pub fn too_busy(&mut self, writer: ProcessId, handle: Handle) {
        let message = "this client's calls ask for new memory faster than the sidecar's set-up rate \
                       allows; collect results sooner, or make fewer calls at once";
        self.refuse(writer, handle, Shortage::Pool, message.to_owned());
    }

    /// The kernel has freed a segment or a ring.
    pub fn freed(&mut self, id: SegmentId, now: Instant) {
        if !self.rings.remove(id) {
            self.ledger.remove(id);
        } else if self.short_of_rings {
            // They are freed by the hundred, so one tick looks for all of them.
            self.rings_freed_at.get_or_insert(now);
        }
    }

    /// Enters a segment that this sidecar did not make. Only a presenting process may bring one.
    pub fn adopt(&mut self, process: ProcessId, found: Found) -> Option<SegmentId> {
        let pod = self
            .member(process)
            .filter(|_| self.is_presenting(process))?
            .pod
            .clone();
        let id = SegmentId(self.next_id());
        let mut entry = Entry::new(found.bytes, found.account, Scope::Unknown, pod);
        entry.huge = found.huge;
        self.ledger.insert(id, entry);
        Some(id)
    }

    /// A presenting process says that it writes this segment. It cannot take one from another writer.
    pub fn own(
        &mut self,
        process: ProcessId,
        handle: Handle,
        id: SegmentId,
        purpose: Purpose,
        retired: bool,
    ) {
        self.hold(process, handle, id);
        let usage = self
            .use_of(process, purpose)
            .filter(|_| self.is_presenting(process));
        if let (Some(usage), Some(entry)) = (usage, self.ledger.get_mut(id))
            && entry.writer.is_none()
            && entry.account == usage.account
            && entry.is_held_by(process)
        {
            (entry.scope, entry.payer) = (usage.scope, usage.payer);
            entry.peers.extend(usage.peers);
            entry.writer = (!retired).then_some(process);
        }
    }

    pub fn hold(&mut self, process: ProcessId, handle: Handle, id: SegmentId) {
        let Some(pod) = self.member(process).map(|member| member.pod.clone()) else {
            return;
        };
        let siblings = self.pods.get(&pod).into_iter().flatten();
        let held: usize = siblings.map(|id| self.ledger.handles_of(*id)).sum();
        if held < HANDLES_PER_POD {
            self.ledger.hold(process, handle, Some(pod), id);
        }
    }

    pub fn retire(&mut self, process: ProcessId, handle: Handle) {
        self.ledger.retire(process, handle);
    }

    pub fn release(&mut self, process: ProcessId, handle: Handle) {
        self.ledger.release(process, handle);
    }

    pub(super) fn debtors<'a>(&self, entry: &'a Entry) -> BTreeSet<&'a PodKey> {
        entry.debtors(|pod| self.pods.contains_key(pod))
    }

    fn use_of(&self, process: ProcessId, purpose: Purpose) -> Option<Use> {
        let member = self.member(process)?;
        let endpoint = match purpose {
            Purpose::Requests(endpoint) => (process, endpoint),
            Purpose::Workspace(node) => {
                return Some(Use {
                    account: Account::Workspace,
                    scope: Scope::Workspace,
                    payer: member.pod.clone(),
                    peers: BTreeSet::new(),
                    placement: self.policy(&member.identity).memory.placement,
                    node,
                    sender_pid: member.pid,
                    receiver_pid: None,
                });
            }
            Purpose::Replies(id) => {
                self.channels
                    .get(&id)?
                    .replica
                    .as_ref()
                    .filter(|end| end.process == process)?;
                return self.use_on_channel(id, Account::Replies);
            }
        };
        let channels = || {
            self.channels
                .values()
                .filter(|channel| channel.client_key() == Some(endpoint))
        };
        let shared = channels().filter(|channel| channel.info.delivery != Delivery::Isolated);
        Some(Use {
            account: Account::Requests,
            scope: Scope::Client(endpoint),
            payer: member.pod.clone(),
            peers: shared
                .filter_map(|channel| Some(channel.replica.as_ref()?.pod.clone()))
                .collect(),
            placement: self.policy(&member.identity).memory.placement,
            node: None,
            sender_pid: member.pid,
            receiver_pid: channels().find_map(|channel| Some(channel.replica.as_ref()?.pid)),
        })
    }

    fn use_on_channel(&self, id: ChannelId, account: Account) -> Option<Use> {
        let channel = self.channels.get(&id)?;
        let replica = match channel.leaves_node() {
            true => channel.client.as_ref()?,
            false => channel.replica.as_ref()?,
        };
        // The replica's word is not enough to charge a client that has not presented the channel.
        let client = channel.client.as_ref().unwrap_or(replica);
        let (identity, sender, receiver) = match account {
            Account::Requests | Account::RequestSnapshots => {
                (&channel.info.caller, client, replica)
            }
            Account::Replies | Account::ReplySnapshots => (&channel.info.server, replica, client),
            Account::Workspace => return None,
        };
        Some(Use {
            account,
            scope: Scope::Channel(id),
            payer: client.pod.clone(),
            peers: BTreeSet::from([replica.pod.clone()]),
            placement: self.policy(identity).memory.placement,
            node: None,
            sender_pid: sender.pid,
            receiver_pid: Some(receiver.pid),
        })
    }

    fn grant(
        &mut self,
        writer: ProcessId,
        handle: Handle,
        usage: Option<Use>,
        needed: u64,
        wanted: u64,
    ) {
        let payer = usage
            .as_ref()
            .and_then(|usage| self.pods.get(&usage.payer)?.last())
            .and_then(|process| Some((*process, self.member(*process)?)));
        let (Some(usage), Some((process, payer))) = (usage, payer) else {
            let message = "the channel is closed or its client has gone, so it gets no more memory";
            return self.refuse(writer, handle, Shortage::TooLarge, message.to_owned());
        };
        let claim = Claim {
            writer,
            account: usage.account,
            payer: &usage.payer,
            pod: &payer.identity.pod,
            quota: self.quota_of(process, &payer.identity),
            asked: Quantity(needed),
            needed: (needed.max(1).checked_next_multiple_of(GRAIN)).unwrap_or(u64::MAX),
        };
        let needed = claim.needed;
        match self.room_for(&claim) {
            Ok(room) => {
                let bytes = wanted.clamp(needed, room / GRAIN * GRAIN);
                self.reserve(writer, handle, usage, needed, bytes.next_multiple_of(GRAIN));
            }
            Err((no_room, relief)) => {
                self.send(writer, ToProcess::NoRoom { handle, no_room });
                self.trim(&usage.payer, &relief);
            }
        }
    }

    fn reserve(&mut self, writer: ProcessId, handle: Handle, usage: Use, needed: u64, bytes: u64) {
        let Use {
            account,
            scope,
            payer,
            peers,
            placement,
            node,
            sender_pid,
            receiver_pid,
        } = usage;
        let id = SegmentId(self.next_id());
        let mut entry = Entry::new(bytes, account, scope, payer.clone());
        (entry.writer, entry.peers) = (Some(writer), peers);
        self.ledger.insert(id, entry);
        let pod = self.member(writer).map(|member| member.pod.clone());
        self.ledger.hold(writer, handle, pod, id);
        let order = Order {
            id,
            writer,
            handle,
            account,
            payer,
            bytes,
            needed,
            placement,
            node,
            sender_pid,
            receiver_pid,
        };
        self.effects.push_back(Effect::Allocate(order));
    }

    fn refuse(&mut self, writer: ProcessId, handle: Handle, shortage: Shortage, message: String) {
        let no_room = NoRoom {
            shortage,
            own_fault: false,
            message,
        };
        self.send(writer, ToProcess::NoRoom { handle, no_room });
    }
}
