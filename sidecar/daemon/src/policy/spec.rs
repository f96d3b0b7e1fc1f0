//! The `spec` of an `OffloadPolicy`.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::scalar::{Auto, Count, Fraction, SpinBudget, choice, from_text};
use crate::names;
use crate::quantity::Quantity;

/// How a workload's calls travel. Every field is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map of settings"
)]
pub struct Policy {
    /// Which pods the policy is for. The operator reads it; the sidecar does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<serde_json::Map<String, serde_json::Value>>,
    /// How `map` sends.
    pub mode: Mode,
    /// Calls left unanswered in pipelined mode: `auto` or 1 to 1024.
    pub pipeline_depth: Auto<Count<1024>>,
    /// What copies this workload's payloads.
    pub engine: EngineChoice,
    /// CPU threads that share one copy: `auto` or 1 to 64.
    pub copy_threads: Auto<Count<64>>,
    /// Smaller copies stay on the calling thread: `auto` or a size.
    pub offload_threshold: Auto<Quantity>,
    /// Whether a copy leaves its data in the cache.
    pub cache_injection: CacheInjection,
    /// How this workload waits.
    #[serde(deserialize_with = "or_default")]
    pub polling: Polling,
    /// Whether the receiver maps the sender's memory or gets a snapshot.
    pub delivery: DeliveryChoice,
    /// How much shared memory a pod gets, and where.
    #[serde(deserialize_with = "or_default")]
    pub memory: Memory,
    /// Whether a call may leave the node.
    pub remote: Remote,
    /// Callers from other namespaces that may use this workload's services.
    #[serde(deserialize_with = "or_default")]
    pub allow: Vec<Allow>,
    /// What the tuner may do. The operator reads it; the sidecar does not.
    #[serde(deserialize_with = "or_default")]
    pub autotune: Autotune,
}

/// How a workload waits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a map such as {strategy: hybrid}")]
pub struct Polling {
    /// Whether to spin, block, or do one after the other.
    pub strategy: PollingStrategy,
    /// How long a wait spins before it blocks: `auto` or a duration up to 1s.
    pub spin_budget: Auto<SpinBudget>,
    /// The share of a copy's predicted time that is slept: `auto` or 0 to 1.
    pub defer_fraction: Auto<Fraction>,
}

/// How much shared memory a pod gets, and where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a map such as {quota: 2Gi}")]
pub struct Memory {
    /// The most that each of a pod's accounts may hold.
    #[schemars(with = "Auto<Quantity>")]
    pub quota: Quota,
    /// The NUMA node that new segments come from.
    pub placement: Placement,
}

/// A caller from another namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a map such as {namespace: ingest, serviceAccount: loader}")]
pub struct Allow {
    /// The caller's namespace.
    #[schemars(with = "String")]
    pub namespace: Name,
    /// The caller's service account. Left out, every one in the namespace is allowed.
    // An empty value is refused: a template that failed to fill it in must not widen access.
    #[serde(
        default,
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "String")]
    pub service_account: Option<Name>,
}

/// What the tuner may do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a map such as {mode: off}")]
pub struct Autotune {
    /// Whether findings are applied, only shown, or not sought.
    pub mode: AutotuneMode,
    /// What to improve.
    pub objective: Objective,
}

choice! {
    /// How `map` sends.
    Mode {
        Auto = "auto",
        Sync = "sync",
        Async = "async",
        Pipelined = "pipelined",
    }
}

choice! {
    /// What copies a payload.
    EngineChoice {
        Auto = "auto",
        Cpu = "cpu",
        Dsa = "dsa",
        Gpu = "gpu",
    }
}

choice! {
    /// Whether a copy leaves its data in the cache.
    CacheInjection {
        Auto = "auto",
        Always = "always" | "on" | "true" | "yes" | "enabled",
        Never = "never" | "off" | "false" | "no" | "disabled",
    }
}

choice! {
    /// How to wait.
    PollingStrategy {
        Auto = "auto",
        Hybrid = "hybrid",
        Spin = "spin",
        Block = "block",
    }
}

choice! {
    /// The delivery that one side asks for.
    DeliveryChoice {
        Auto = "auto",
        Shared = "shared",
        Isolated = "isolated",
    }
}

choice! {
    /// The NUMA node that new segments come from.
    Placement {
        Local = "local" | "auto",
        Receiver = "receiver",
        Hbm = "hbm",
    }
}

choice! {
    /// Whether a call may leave the node.
    Remote {
        Fallback = "fallback" | "auto" | "on" | "true" | "yes" | "enabled",
        Never = "never" | "off" | "false" | "no" | "disabled",
    }
}

choice! {
    /// What the tuner does with its findings.
    AutotuneMode {
        Recommend = "recommend" | "auto",
        Off = "off" | "false" | "no" | "disabled",
        Apply = "apply",
    }
}

choice! {
    /// What the tuner improves.
    Objective {
        Latency = "latency" | "auto",
        Throughput = "throughput",
        Cpu = "cpu",
    }
}

/// A pod's quota in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Quota(pub u64);

impl Quota {
    /// One hugepage: below this no segment could ever be made.
    const SMALLEST: u64 = 2 << 20;
}

impl Default for Quota {
    fn default() -> Self {
        Self(2 << 30)
    }
}

impl FromStr for Quota {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Auto<Quantity>>()?.0 {
            None => Ok(Self::default()),
            Some(Quantity(bytes)) if bytes >= Self::SMALLEST => Ok(Self(bytes)),
            Some(size) => Err(format!(
                "a quota of {size} is below the smallest segment; write {} or more",
                Quantity(Self::SMALLEST)
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Quota {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        from_text(input)
    }
}

/// The name of a namespace or a service account.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Name(pub String);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        names::check(text).map(|()| Self(text.to_owned()))
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        from_text(input)
    }
}

fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Name>, D::Error> {
    Name::deserialize(input).map(Some)
}

/// A section whose lines are all commented out is null.
fn or_default<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(input).map(Option::unwrap_or_default)
}
