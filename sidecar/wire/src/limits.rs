//! Bounds that both ends of a channel enforce. Raising one needs a new protocol version.

/// Bytes of ring in each direction of a channel.
pub const RING_BYTES: usize = 128 << 10;
/// Payload bytes that travel in the ring instead of a segment.
pub const INLINE_BYTES: usize = 2 << 10;
/// Manifest bytes that travel in the ring; a longer manifest gets an extent.
pub const INLINE_MANIFEST_BYTES: usize = 2 << 10;
/// Bytes in an operation's name.
pub const OPERATION_BYTES: usize = 255;
/// Encoded bytes in a message's metadata.
pub const METADATA_BYTES: usize = 8 << 10;
/// Bytes in a failure's text; the middle of a longer one is left out.
pub const FAILURE_BYTES: usize = 8 << 10;
/// Extents in one message.
pub const EXTENTS: usize = 128;
/// Calls on one channel that have no answer yet.
pub const CALLS_IN_FLIGHT: usize = 1024;
/// Results that a replica keeps for one client's later calls, and that one request can take.
pub const WINDOW: usize = 64;
/// Operations of one replica that start while their request is still being copied.
pub const STREAMED_OPERATIONS: usize = 16;
/// Segments attached to one direction of a channel.
pub const SEGMENTS: usize = 1024;
/// Total size of the segments attached to one direction of a channel.
pub const ATTACHED_BYTES: usize = 1 << 40;
/// Values in one payload, counting each container, key and element.
pub const VALUES: usize = 1 << 20;
/// Bytes of strings, large integers and array types in one payload. Unlike buffers, both ends copy
/// them to their heaps.
pub const TEXT_BYTES: usize = 512 << 20;
/// Bytes in a manifest: the text, and more for each value than any takes.
pub const MANIFEST_BYTES: usize = TEXT_BYTES + (VALUES << 10);
/// Containers inside containers.
pub const NESTING: usize = 64;
/// Dimensions of an array.
pub const DIMENSIONS: usize = 64;
/// Bytes in one set-up message.
pub const CONTROL_BYTES: usize = 64 << 10;
