//! Memory operations on the best engine a node has: Intel DSA, a GPU, or tuned CPU code.
//!
//! A job is a batch of independent [`Op`]s. [`Engine::run`] returns when it is done, and
//! [`Engine::submit`] returns at once and calls back. The [`Report`] names the engine that did the
//! work and, if that is not the one asked for, why.
//!
//! ```
//! use memlane_engine::{Config, Engine, Op, Options};
//!
//! let engine = Engine::new(Config::default());
//! let (src, mut dst) = (vec![7u8; 1 << 20], vec![0u8; 1 << 20]);
//! let copy = Op::Copy { dst: dst.as_mut_ptr(), src: src.as_ptr(), len: src.len() };
//! let options = Options { inject: engine.fits_cache(src.len()), ..Options::default() };
//! // SAFETY: both buffers are `len` bytes long and outlive the call.
//! unsafe { engine.run(&[copy], &options) }?;
//! assert_eq!(dst, src);
//! # Ok::<(), memlane_engine::Error>(())
//! ```

mod buffer;
pub mod bulk;
pub mod cache;
mod calibration;
pub mod conformance;
mod cpu;
mod crc;
mod device;
pub mod dsa;
mod engine;
mod gpu;
mod job;
mod limits;
mod measure;
mod monitor;
pub mod numa;
mod op;
mod options;
mod pool;
mod report;
mod schedule;
mod status;
mod wait;

pub use buffer::Buffer;
pub use calibration::{Calibration, Path, PathFit, Sample};
pub use cpu::Kernel;
pub use engine::{Config, Engine};
pub use gpu::{GpuConfig, GpuFit, GpuStatus, GpuUse, WorkSize};
pub use limits::usable_cpus;
pub use monitor::WaitInstruction;
pub use op::{Dim, Op, Outcome, Width};
pub use options::{EngineChoice, Options, Polling, Strategy, UnknownEngine};
pub use report::{EngineKind, Error, Fallback, Report};
pub use status::{CpuStatus, EngineStatus};
pub use wait::DEFER_FRACTION;
