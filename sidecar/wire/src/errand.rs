//! Bulk operations that a process asks the sidecar to do, from shared memory into new segments.

use serde::{Deserialize, Serialize};

use crate::control::Handle;

/// What to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "camelCase")]
#[expect(missing_docs, reason = "each operation's text explains its fields")]
pub enum Operation {
    /// One source into one new segment.
    Copy,
    /// One source into two new segments.
    Dualcast,
    /// As `Copy`, reversing the bytes of each element of `width` bytes.
    SwapBytes { width: u8 },
    /// One new segment, with `pattern` repeated.
    Fill { pattern: [u8; 8] },
    /// Two sources, for the offset of their first difference.
    Compare,
    /// One source, for its CRC-32C continued from `seed`.
    Crc32c { seed: u32 },
    /// An operation from a later release.
    #[serde(other)]
    Unknown,
}

impl Operation {
    /// How many new segments it makes.
    pub fn outputs(self) -> usize {
        match self {
            Self::Copy | Self::SwapBytes { .. } | Self::Fill { .. } => 1,
            Self::Dualcast => 2,
            Self::Compare | Self::Crc32c { .. } | Self::Unknown => 0,
        }
    }

    /// The label in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Copy => "copy",
            Self::Dualcast => "dualcast",
            Self::SwapBytes { .. } => "swap_bytes",
            Self::Fill { .. } => "fill",
            Self::Compare => "compare",
            Self::Crc32c { .. } => "crc32c",
            Self::Unknown => "unknown",
        }
    }
}

/// One operation. The segment of each source is attached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Errand {
    /// What the process will call the new segments. The first also names the errand.
    pub handles: [Handle; 2],
    /// What to do.
    pub operation: Operation,
    /// The size of each source and each result. Not 0.
    pub len: u64,
    /// Where each source starts in its segment.
    pub offsets: Vec<u64>,
    /// The NUMA node of the new segments, in place of the policy's.
    pub node: Option<u32>,
    /// The operation's own arguments, as in byte 7 of a request.
    pub overrides: u8,
}

/// How an errand was done. The new segments are attached, sealed against any further write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Receipt {
    /// The code of the engine.
    pub engine: u8,
    /// The code of the reason for a fallback, or 0.
    pub fallback: u8,
    /// From a comparison that found a difference.
    pub differs_at: Option<u64>,
    /// From a CRC.
    pub crc: Option<u32>,
}
