//! The admin API's types. They are its one schema: `admin.schema.json` and the Go types come from them.

#[cfg(test)]
mod schema;
mod status;
mod telemetry;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::status::*;
pub use self::telemetry::*;
use crate::policy::Policy;

/// Calls and their answers, as their senders counted them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Traffic {
    /// From client to server.
    pub requests: Flow,
    /// From server to client.
    pub replies: Flow,
}

/// The messages in one direction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    /// How many were sent.
    pub messages: u64,
    /// Their payload bytes.
    pub bytes: u64,
    /// Calls answered with an error.
    pub failures: u64,
    /// Messages whose sender copied them through the cache.
    pub cache_injected: u64,
    /// How the sender got them into shared memory.
    pub paths: Vec<PathCount>,
    /// How the sidecar copied them again, for isolated delivery.
    pub snapshots: Vec<PathCount>,
    /// Copies that missed the engine they were meant for.
    pub fallbacks: Vec<FallbackCount>,
}

/// The messages that took one path.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct PathCount {
    /// `inline` (in the ring), `in-place` (no copy), or the engine that copied.
    pub path: String,
    /// How many took it.
    pub messages: u64,
    /// Their payload bytes.
    pub bytes: u64,
}

/// The copies that fell back to the CPU for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct FallbackCount {
    /// A stable name for the reason.
    pub reason: String,
    /// The cause and the remedy.
    pub explanation: String,
    /// How many fell back.
    pub messages: u64,
}

/// What `GET /v1/policies` answers.
#[derive(Debug, Serialize, JsonSchema)]
pub struct PolicyList {
    /// For workloads that have no policy of their own.
    pub default: Policy,
    /// The workloads that have one.
    pub workloads: Vec<WorkloadPolicy>,
    /// The pods that have one, which an agent sets.
    pub pods: Vec<PodPolicy>,
}

/// A pod's own policy. A list of them is the body of `PUT /v1/policies/pods`, and replaces the last.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PodPolicy {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod.
    pub pod: String,
    /// Its policy, which replaces its workload's.
    // Parsed apart, so that one bad policy does not hold up the others.
    pub policy: serde_json::Value,
}

/// What `PUT /v1/policies/pods` answers a list of: a pod that keeps the policy it had.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RefusedPolicy {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod.
    pub pod: String,
    /// What is wrong with its new policy.
    pub error: String,
}

/// A workload's own policy.
#[derive(Debug, Serialize, JsonSchema)]
pub struct WorkloadPolicy {
    /// The workload's namespace.
    pub namespace: String,
    /// The workload.
    pub workload: String,
    /// Its policy, which replaces the default one.
    pub policy: Policy,
}

/// One line of `GET /v1/identities`: a process is waiting to be identified.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct IdentityQuestion {
    /// Answer at `PUT /v1/identities/{id}`.
    pub id: String,
    /// The process, in the sidecar's PID namespace.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
}

/// The body of `PUT /v1/identities/{id}`. It has exactly one of its fields.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IdentityAnswer {
    /// Who the process is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<PodIdentity>,
    /// Why it may not connect. The process sees this text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// The pod that a process belongs to.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PodIdentity {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub pod: String,
    /// The pod's uid. Processes with the same one share a quota.
    pub pod_uid: String,
    /// The pod's top-level owner, which selects its policy.
    pub workload: String,
    /// The pod's service account.
    pub service_account: String,
    /// The names that it may serve in its namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serves: Option<Vec<String>>,
}

/// The body of `PUT /v1/remote-services`, which replaces the last one.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoteServices {
    /// The services that have a replica on another node.
    pub services: Vec<RemoteService>,
}

/// Where else a service runs.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoteService {
    /// The service's namespace.
    pub namespace: String,
    /// The service.
    pub name: String,
    /// The other nodes that have a replica.
    pub nodes: Vec<String>,
}

/// The body of every answer that is not a success.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Failure {
    /// The cause and the remedy.
    pub error: String,
}
