//! What `GET /v1/status` answers.

use std::fmt;

use memlane_engine::{Calibration, EngineStatus};
use schemars::JsonSchema;
use serde::Serialize;

use super::{TelemetryStatus, Traffic};

/// Everything that a sidecar knows about its node.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The sidecar's release.
    pub version: String,
    /// The newest protocol version that it speaks.
    pub protocol: u32,
    /// Its process id.
    pub pid: u32,
    /// How long it has run.
    pub uptime_seconds: u64,
    /// Where applications connect.
    pub socket: String,
    /// How it learns who a process is.
    pub identity: IdentityMode,
    /// Whether an agent is watching for questions about identity.
    pub agent_connected: bool,
    /// The node's shared memory.
    pub pool: PoolStatus,
    /// Who is connected, and what each holds.
    pub pods: Vec<PodStatus>,
    /// Every service that has a replica or a client.
    pub services: Vec<ServiceStatus>,
    /// The open channels.
    pub channels: Vec<ChannelStatus>,
    /// The calls of each workload, over open and closed channels.
    pub workloads: Vec<WorkloadStatus>,
    /// Calls over HTTP and gRPC, and between nodes.
    pub bridge: BridgeStatus,
    /// The sidecar's own engines.
    pub engine: EngineStatus,
    /// The costs and crossovers in force.
    pub calibration: Calibration,
    /// Where the calibration came from.
    pub calibration_source: CalibrationSource,
    /// Where its metrics go.
    pub telemetry: TelemetryStatus,
}

/// The bridge between shared memory and the network.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BridgeStatus {
    /// Where it takes HTTP and gRPC calls, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_socket: Option<String>,
    /// Where it takes other nodes' calls, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_socket: Option<String>,
    /// Where it sends calls for other nodes, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_socket: Option<String>,
    /// The clients that it runs: one for each caller and service in the last minute.
    pub clients: usize,
    /// How often it has sent a call again because no node had taken it.
    pub retries: u64,
    /// The last node that it could not reach, or connection that it refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_problem: Option<String>,
}

/// How the sidecar learns who a process is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum IdentityMode {
    Local,
    Agent,
}

/// Measured by this sidecar, stored by an earlier one, or built in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CalibrationSource {
    Measured,
    Stored,
    BuiltIn,
}

/// The node's shared memory.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// The ceiling on payload segments.
    pub limit_bytes: u64,
    /// Payload segments that the kernel has not freed: live and retired.
    pub used_bytes: u64,
    /// Segments that are still written.
    pub live_bytes: u64,
    /// Segments that are no longer written, but that someone still maps.
    pub retired_bytes: u64,
    /// Segments that no connected pod answers for.
    pub unclaimed_bytes: u64,
    /// Segments on hugepages.
    pub hugepage_bytes: u64,
    /// The rings of channels, which are bounded apart from the ceiling.
    pub ring_bytes: u64,
    /// How many payload segments there are.
    pub segments: usize,
    /// How many this sidecar has ever made. In a steady state it stands still.
    pub segments_allocated: u64,
    /// Whether new segments get hugepages.
    pub hugepages: HugepageStatus,
    /// Why a segment last missed the NUMA node that its policy asked for, and the remedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_problem: Option<String>,
}

/// Whether new segments get hugepages.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HugepageStatus {
    /// What was asked for.
    pub mode: HugepageMode,
    /// What happened at the last attempt.
    pub state: HugepageState,
    /// The size of a hugepage.
    pub page_bytes: u64,
    /// The node's free hugepages.
    pub free_bytes: u64,
    /// How many segments got ordinary pages instead.
    pub fallbacks: u64,
    /// Why the last attempt failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

/// Whether to use hugepages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum HugepageMode {
    Auto,
    Required,
    Off,
}

/// In `fallback` segments get ordinary pages; in `exhausted` they are refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HugepageState {
    Active,
    Fallback,
    Exhausted,
    Off,
}

/// One holder of a quota. Outside Kubernetes, each process is its own.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The pod's top-level owner.
    pub workload: String,
    /// Its connected processes.
    pub pids: Vec<u32>,
    /// The most that each of its accounts may hold.
    pub quota_bytes: u64,
    /// Segments made for it that are still written.
    pub live_bytes: u64,
    /// Retired segments that it keeps from being freed.
    pub retired_bytes: u64,
    /// The rings of its clients' channels.
    pub ring_bytes: u64,
    /// How many segments count against it.
    pub segments: usize,
    /// The accounts that hold anything.
    pub accounts: Vec<AccountStatus>,
}

/// What one of a pod's accounts holds.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccountStatus {
    /// Which account.
    pub account: Account,
    /// Segments that are still written.
    pub live_bytes: u64,
    /// Retired segments that the pod keeps from being freed.
    pub retired_bytes: u64,
    /// How many segments count against it.
    pub segments: usize,
}

/// Each account has the pod's full quota, so none starves another. Snapshots are the sidecar's
/// copies for isolated delivery, and the workspace holds bulk buffers and cached copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Account {
    Requests,
    Replies,
    RequestSnapshots,
    ReplySnapshots,
    Workspace,
}

impl Account {
    pub const ALL: [Self; 5] = [
        Self::Requests,
        Self::Replies,
        Self::RequestSnapshots,
        Self::ReplySnapshots,
        Self::Workspace,
    ];
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// A service on this node.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceStatus {
    /// The service's namespace.
    pub namespace: String,
    /// The service's name.
    pub name: String,
    /// How many clients are registered.
    pub clients: usize,
    /// How many of them were denied every replica, by policy or by a limit.
    pub refused_clients: usize,
    /// Who serves it.
    pub replicas: Vec<ReplicaStatus>,
}

/// One server of a service.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaStatus {
    /// Its pod.
    pub pod: String,
    /// Its workload.
    pub workload: String,
    /// Its process.
    pub pid: u32,
    /// Whether it is finishing its calls and taking no new clients.
    pub draining: bool,
}

/// A channel between one client and one replica.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChannelStatus {
    /// The channel, as logs name it.
    pub id: String,
    /// The service, as `namespace/name`.
    pub service: String,
    /// Who calls.
    pub client: Peer,
    /// Who answers.
    pub server: Peer,
    /// `shared`, `isolated` or `remote`.
    pub delivery: String,
    /// Whether it takes new calls.
    pub state: ChannelState,
    /// What has travelled on it.
    pub traffic: Traffic,
}

/// A `draining` channel was replaced. Only one end has presented a `resuming` one since a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChannelState {
    Open,
    Draining,
    Resuming,
}

/// One end of a channel.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    /// Its namespace.
    pub namespace: String,
    /// Its workload.
    pub workload: String,
    /// Its pod.
    pub pod: String,
    /// Its process, if that has connected to this sidecar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
}

/// The calls of one workload to one service with one delivery.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    /// The caller's namespace.
    pub namespace: String,
    /// The calling workload.
    pub workload: String,
    /// The service, as `namespace/name`.
    pub service: String,
    /// `shared`, `isolated` or `remote`.
    pub delivery: String,
    /// What has travelled.
    pub traffic: Traffic,
}
