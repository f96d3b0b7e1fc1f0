//! A workload's policy as a process applies it. The sidecar sends it at connect and on each change.

use memlane_engine::{EngineChoice, Options, Polling};
use serde::{Deserialize, Serialize};

/// How a caller overlaps its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// One call at a time; the calling thread takes part in the copy.
    Sync,
    /// The engine copies while the caller goes on.
    Async,
    /// As async, with a window of unanswered calls whose copies are batched.
    Pipelined,
}

impl Mode {
    /// The spelling that policies use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::Async => "async",
            Self::Pipelined => "pipelined",
        }
    }
}

/// The settings in force. `None` is the policy's `auto`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// The mode that `map` uses.
    pub mode: Option<Mode>,
    /// The window of a pipeline that does not name one.
    pub pipeline_depth: Option<usize>,
    /// The engine for copies above the threshold.
    pub engine: EngineChoice,
    /// The most CPU threads that share one copy.
    pub copy_threads: Option<usize>,
    /// Smaller copies stay on the calling thread.
    pub offload_threshold: Option<usize>,
    /// Whether copies go through the cache.
    pub cache_injection: Option<bool>,
    /// How this process waits.
    pub polling: Polling,
}

/// The engines that a call can ask for, in the order of their codes from 1.
const ENGINES: [EngineChoice; 4] = [
    EngineChoice::Auto,
    EngineChoice::Cpu,
    EngineChoice::Dsa,
    EngineChoice::Gpu,
];
const ENGINE_BITS: u8 = 0b111;
const INJECT: u8 = 1 << 3;
const DO_NOT_INJECT: u8 = 1 << 4;

/// A call's arguments as they travel in its frame, so that they govern the sidecar's copy too.
#[inline]
pub(crate) fn overrides(engine: Option<EngineChoice>, cache_injection: Option<bool>) -> u8 {
    let code = (1..)
        .zip(ENGINES)
        .find(|(_, choice)| Some(*choice) == engine);
    code.map_or(0, |(code, _)| code)
        | cache_injection.map_or(0, |inject| if inject { INJECT } else { DO_NOT_INJECT })
}

impl Settings {
    /// These settings under a call's own arguments, as its frame gives them.
    #[doc(hidden)]
    #[must_use]
    pub fn overridden(self, overrides: u8) -> Self {
        let engine = usize::from(overrides & ENGINE_BITS)
            .checked_sub(1)
            .and_then(|at| ENGINES.get(at));
        let inject = (overrides & (INJECT | DO_NOT_INJECT) != 0).then_some(overrides & INJECT != 0);
        Self {
            engine: engine.copied().unwrap_or(self.engine),
            cache_injection: inject.or(self.cache_injection),
            ..self
        }
    }

    /// The mode that `map` uses, with `auto` resolved.
    pub fn map_mode(&self) -> Mode {
        self.mode.unwrap_or(Mode::Pipelined)
    }

    /// How many calls `map` leaves unanswered.
    pub fn map_depth(&self) -> usize {
        match self.map_mode() {
            Mode::Sync => 1,
            // One call is copied while the one before is served.
            Mode::Async => 2,
            Mode::Pipelined => self.depth(),
        }
    }

    /// The default pipeline window, with `auto` resolved.
    pub fn depth(&self) -> usize {
        self.pipeline_depth.unwrap_or(4).max(1)
    }

    /// The engine options for a copy of `bytes` under these settings.
    ///
    /// Injection left on `auto` follows Rocket's rule: on only when the payload will be `read_next`
    /// by a receiver with nothing else to do, and fits in the cache. A copy too small to offload is
    /// an ordinary cached one.
    #[doc(hidden)]
    pub fn copy_options(
        &self,
        engine: &memlane_engine::Engine,
        bytes: usize,
        read_next: bool,
    ) -> Options {
        let mut options = Options {
            engine: self.engine,
            threads: self.copy_threads,
            threshold: self.offload_threshold,
            polling: self.polling,
            ..Options::default()
        };
        options.inject = self.cache_injection.unwrap_or_else(|| {
            engine.fits_cache(bytes) && (read_next || !engine.offloads(bytes, &options))
        });
        options
    }
}
