//! The part of the status that is about metrics.

use schemars::JsonSchema;
use serde::Serialize;

/// Where the node's metrics go.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct TelemetryStatus {
    /// The push to the user's collector, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export: Option<ExportStatus>,
    /// The address that Prometheus can scrape, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prometheus: Option<String>,
    /// Workloads with more series than are kept apart, as `namespace/name`.
    pub overflowing: Vec<String>,
    /// Settings that could not be followed, each with its remedy.
    pub warnings: Vec<String>,
}

/// The push to the user's collector.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExportStatus {
    /// The collector's scheme, host and port.
    pub endpoint: String,
    /// How it is spoken to.
    pub protocol: ExportProtocol,
    /// How the latest export went.
    pub state: ExportState,
    /// Exports that it took.
    pub exports: u64,
    /// Exports that it did not.
    pub failures: u64,
    /// When it last took one, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_export: Option<String>,
    /// Why the latest export failed, and the remedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// One of OTLP's transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub enum ExportProtocol {
    #[serde(rename = "http/protobuf")]
    HttpProtobuf,
    #[serde(rename = "grpc")]
    Grpc,
}

/// An export is `waiting` until its first interval has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExportState {
    Waiting,
    Working,
    Failing,
}
