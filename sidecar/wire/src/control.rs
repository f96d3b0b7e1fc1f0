//! The set-up protocol between a process and the sidecar: one JSON object per packet.
//!
//! A process sends [`ToSidecar::Hello`] and waits for [`ToProcess::Welcome`]. It then *presents*
//! what it already has, in this order: endpoints, channels, segments. On a first connection that is
//! nothing. [`ToSidecar::Presented`] ends that phase, and only then does the sidecar make channels
//! for it. Unknown fields and message types are ignored, so both can grow within a version.
//!
//! Calls never pass through this socket, and a channel does not depend on it.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::errand::{Errand, Receipt};
use crate::fork::LocalFd;
use crate::{Fault, socket};

/// The protocol versions that this release speaks, apart from its release number.
pub const VERSIONS: Versions = Versions {
    oldest: 1,
    newest: 1,
};

/// The environment variable that names the sidecar's socket.
pub const SOCKET_VARIABLE: &str = "MEMLANE_SOCKET";

/// `$MEMLANE_SOCKET`, else `memlane/memlane.sock` under `$XDG_RUNTIME_DIR`, else
/// `/tmp/memlane-UID/memlane.sock`.
pub fn default_socket() -> PathBuf {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    variable(SOCKET_VARIABLE).unwrap_or_else(|| {
        variable("XDG_RUNTIME_DIR")
            .map_or_else(private_directory, |runtime| runtime.join("memlane"))
            .join("memlane.sock")
    })
}

/// Where the socket goes when the environment names no place. Anyone could have made this
/// directory first, so both sides check who owns what they find there.
pub fn private_directory() -> PathBuf {
    format!("/tmp/memlane-{}", rustix::process::geteuid().as_raw()).into()
}

/// A range of protocol versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    /// The oldest version spoken.
    pub oldest: u32,
    /// The newest version spoken.
    pub newest: u32,
}

impl Versions {
    /// The newest version in both ranges.
    pub fn agree(self, other: Self) -> Option<u32> {
        let newest = self.newest.min(other.newest);
        (newest >= self.oldest.max(other.oldest)).then_some(newest)
    }
}

/// Names a client or a replica. The process picks it at random and keeps it across sidecar restarts.
pub type EndpointId = u64;
/// Names a channel. The sidecar picks it at random and tells only the two ends.
pub type ChannelId = u64;
/// Names a segment within one process, which picks it.
pub type Handle = u64;

/// Who a process is, as the sidecar established it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Identity {
    /// The pod's namespace; `default` outside Kubernetes.
    pub namespace: String,
    /// The pod's top-level owner; outside Kubernetes, the name that the process gave.
    pub workload: String,
    /// The pod, which holds the quota; outside Kubernetes, each process is its own.
    pub pod: String,
    /// The pod's service account; empty outside Kubernetes.
    pub service_account: String,
}

impl Identity {
    /// An identity from its parts.
    pub fn new(namespace: &str, workload: &str, pod: &str, service_account: &str) -> Self {
        Self {
            namespace: namespace.into(),
            workload: workload.into(),
            pod: pod.into(),
            service_account: service_account.into(),
        }
    }
}

/// How payloads reach the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Delivery {
    /// The receiver maps the sender's memory.
    Shared,
    /// The sidecar copies each payload, and the peers map none of each other's memory.
    Isolated,
    /// The call crosses the network, and the sidecar's bridge is the channel's other end.
    Remote,
}

impl Delivery {
    /// The name that policies and status use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::Isolated => "isolated",
            Self::Remote => "remote",
        }
    }
}

/// A channel, as described to both of its ends. With `isolated` delivery each end really talks to
/// the sidecar's relay, under the same description.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChannelInfo {
    /// The channel.
    pub id: ChannelId,
    /// The protocol version that both ends speak on it.
    pub version: u32,
    /// The service, as `namespace/name`.
    pub service: String,
    /// How payloads travel.
    pub delivery: Delivery,
    /// The calling endpoint.
    pub client: EndpointId,
    /// Who the client is.
    pub caller: Identity,
    /// The serving endpoint.
    pub replica: EndpointId,
    /// Who the replica is.
    pub server: Identity,
}

/// What a segment is for, which decides whose account it is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// Requests of this client, to any replica.
    Requests(EndpointId),
    /// Replies on this channel. They are charged to the client, which decides how long they live.
    Replies(ChannelId),
    /// The process's own bulk buffers and cached copies, on this NUMA node or where its policy says.
    Workspace(Option<u32>),
}

/// Why the sidecar made no segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Shortage {
    /// It would not fit even if everything were free: over the quota, or over the pool.
    TooLarge,
    /// The account is full for now, or its pod has filled the pool by itself.
    Quota,
    /// The node's pool, its memory or its required hugepages are used up for now.
    #[serde(other)]
    Pool,
}

/// The sidecar's answer when it makes no segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NoRoom {
    /// What is short.
    pub shortage: Shortage,
    /// Whether it still would not fit if every other process let go of what it holds in this account.
    pub own_fault: bool,
    /// The cause and the remedy, naming the size asked for and the limit in the way.
    pub message: String,
}

/// A message from a process to the sidecar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
#[expect(missing_docs, reason = "each message's text explains its fields")]
pub enum ToSidecar {
    /// Opens the conversation. `workload` is believed only when the sidecar has no agent.
    Hello {
        versions: Versions,
        release: String,
        workload: String,
    },
    /// Registers a client of `service` (`name` or `namespace/name`). Answered by
    /// [`ToProcess::Registered`] or [`ToProcess::Rejected`].
    Connect {
        endpoint: EndpointId,
        service: String,
    },
    /// As `Connect`, for a client whose channels on this node are `isolated` whatever the policy says.
    ConnectIsolated {
        endpoint: EndpointId,
        service: String,
    },
    /// Registers a replica of `service`, answered likewise.
    Serve {
        endpoint: EndpointId,
        service: String,
    },
    /// This replica wants no new channels; it still allocates for those it has.
    Draining { endpoint: EndpointId },
    /// The endpoint is gone. Its segments follow by `Retire` and `Release`, as their views end.
    Leave { endpoint: EndpointId },
    /// Presents a `shared` channel that outlived a sidecar, with this end's ring attached for its
    /// counters. It grants nothing: it is checked again once both ends have presented it, and
    /// meanwhile no second channel is made for the pair.
    Resume {
        endpoint: EndpointId,
        channel: ChannelInfo,
    },
    /// Presents a segment that this process writes, attached.
    Own {
        handle: Handle,
        purpose: Purpose,
        retired: bool,
    },
    /// Views keep a peer's segment, attached, mapped here after its channel has let go of it. Also
    /// sent while presenting.
    Hold { handle: Handle },
    /// Presents the page that this process counts in, attached; see [`tally`](crate::tally).
    Tally,
    /// Nothing more is presented.
    Presented,
    /// Asks for a segment of `wanted` bytes, or as much as fits, but at least `needed`. Answered by
    /// [`ToProcess::Segment`] or [`ToProcess::NoRoom`], never queued.
    Allocate {
        handle: Handle,
        purpose: Purpose,
        needed: u64,
        wanted: u64,
    },
    /// Asks for a bulk operation, with each source's segment attached. Answered by
    /// [`ToProcess::ErrandDone`] or [`ToProcess::ErrandFailed`].
    Errand { errand: Errand },
    /// The writer will put nothing new in this segment, but still maps it.
    Retire { handle: Handle },
    /// This process no longer maps the segment. From the writer, this also retires it.
    Release { handle: Handle },
    /// This end closed the channel, or saw it close. `violation` says what the peer did wrong, if anything.
    Closed {
        channel: ChannelId,
        violation: Option<String>,
    },
    /// A message from a later release.
    #[serde(other)]
    Unknown,
}

/// A message from the sidecar to a process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
#[expect(missing_docs, reason = "each message's text explains its fields")]
pub enum ToProcess {
    /// Accepts the process. `settings` is its resolved policy and `calibration` the node's, in the
    /// forms that the SDK and the engine define.
    Welcome {
        version: u32,
        release: String,
        identity: Identity,
        settings: serde_json::Value,
        calibration: serde_json::Value,
    },
    /// Refuses the process; the sidecar then closes the socket.
    Refused { fault: Fault },
    /// The policy changed.
    Settings { settings: serde_json::Value },
    /// The node was calibrated again.
    Calibration { calibration: serde_json::Value },
    /// The endpoint is registered for `service`, as `namespace/name`.
    Registered {
        endpoint: EndpointId,
        service: String,
    },
    /// The endpoint is not registered: a bad name, one it may not serve, or a limit.
    Rejected { endpoint: EndpointId, fault: Fault },
    /// What a client should report while it has no channel, sent when that changes; `None` restores
    /// the default. `PermissionDenied` fails calls at once, and any other code after waiting.
    Obstacle {
        endpoint: EndpointId,
        fault: Option<Fault>,
    },
    /// An obstacle that fails calls at once, whatever its code, until the next `Obstacle`.
    Barred { endpoint: EndpointId, fault: Fault },
    /// A new channel for `endpoint`. Attached: its socket, then a new segment of
    /// [`lane::SEGMENT_BYTES`](crate::lane::SEGMENT_BYTES) for this end's ring.
    Channel {
        endpoint: EndpointId,
        channel: ChannelInfo,
    },
    /// To a client: start no more calls on this channel, and close it once they are answered.
    Drain { channel: ChannelId },
    /// Close this channel now; its calls fail with `fault`.
    Revoke { channel: ChannelId, fault: Fault },
    /// The segment asked for, attached.
    Segment { handle: Handle },
    /// The segment was not made.
    NoRoom { handle: Handle, no_room: NoRoom },
    /// The errand is done. Its new segments are attached, and the process releases them as its own.
    ErrandDone { handle: Handle, receipt: Receipt },
    /// The errand was not done, and its sources are no longer read.
    ErrandFailed { handle: Handle, fault: Fault },
    /// Someone is short of room: give back empty segments now. Sent to the writers of a full
    /// account, or to all when the pool is full.
    Trim,
    /// As `Trim`, for the replies of these channels alone: their client is short of room.
    TrimChannels { channels: BTreeSet<ChannelId> },
    /// A message from a later release.
    #[serde(other)]
    Unknown,
}

/// Sends one message without blocking; see [`socket::send`].
pub fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    socket::send(socket, &serde_json::to_vec(message)?, descriptors)
}

/// Receives one message into a `buffer` of [`CONTROL_BYTES`](crate::limits::CONTROL_BYTES) without
/// blocking; see [`socket::receive`].
pub fn receive<M: DeserializeOwned>(
    socket: impl AsFd,
    buffer: &mut [u8],
) -> io::Result<Option<(M, Vec<LocalFd>)>> {
    let Some(packet) = socket::receive(socket, buffer)? else {
        return Ok(None);
    };
    Ok(Some((
        serde_json::from_slice(&buffer[..packet.len])?,
        packet.descriptors,
    )))
}
