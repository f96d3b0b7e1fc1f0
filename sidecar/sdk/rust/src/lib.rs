//! Large calls between processes on one node, through shared memory.
//!
//! ```no_run
//! use memlane::{Client, Payload, Server};
//!
//! # fn main() -> memlane::Result<()> {
//! // In one process:
//! let server = Server::bind("measure")?;
//! server.serve(1, |request| {
//!     let len = request.message().data().map_or(0, |data| data.len());
//!     request.reply(len.to_string());
//! });
//!
//! // In another:
//! let client = Client::connect("measure")?;
//! let reply = client.call("len", vec![0u8; 120 << 20])?; // one copy
//! let mut buffer = client.buffer(120 << 20)?;
//! buffer.fill(7);
//! let pending = client.submit("len", buffer)?; // no copy
//! assert_eq!(pending.wait()?.text(), reply.text());
//! # Ok(())
//! # }
//! ```
//!
//! The SDK needs no async runtime; a [`Call`] is also a `Future` that works on any.

mod attachment;
mod buffer;
pub mod bulk;
pub mod cache;
mod client;
mod deadline;
mod message;
mod options;
mod pack;
mod payload;
mod process;
mod server;
mod session;
pub mod settings;
#[doc(hidden)]
pub mod telemetry;
#[cfg(feature = "opentelemetry")]
mod trace;
#[doc(hidden)]
pub mod transport;
#[doc(hidden)]
pub mod trial;
mod workspace;

#[doc(hidden)]
pub use attachment::Attachment;
pub use buffer::Buffer;
#[doc(hidden)]
pub use client::proxy;
pub use client::{Call, ChainCounts, Chaining, Client, Forwarding, Map, Pipeline};
pub use deadline::Deadline;
pub use memlane_engine::{Dim, EngineChoice, EngineKind, Fallback};
pub use memlane_wire::control::{Delivery, Identity, default_socket};
pub use memlane_wire::value::{Array, ArrayKind, ArrowKind, Value};
pub use memlane_wire::{Code as ErrorKind, Fault as Error, limits};
pub use message::{Message, Path, View};
pub use options::{CallOptions, ConnectOptions, Patience};
pub use payload::{Element, Payload, Source};
pub use server::{Request, Responder, Server};

/// A result whose error is memlane's by default.
pub type Result<T, E = Error> = std::result::Result<T, E>;

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/rust.md")]
struct Manual;
