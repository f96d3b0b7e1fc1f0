//! The part of a policy that a process applies itself.

use memlane::settings::{self, Settings};
use memlane_engine::{self as engine, Polling, Strategy};
use memlane_wire::to_usize;

use super::Policy;
use super::spec::{CacheInjection, EngineChoice, Mode, PollingStrategy};

impl Policy {
    pub fn settings(&self) -> Settings {
        Settings {
            mode: match self.mode {
                Mode::Auto => None,
                Mode::Sync => Some(settings::Mode::Sync),
                Mode::Async => Some(settings::Mode::Async),
                Mode::Pipelined => Some(settings::Mode::Pipelined),
            },
            pipeline_depth: self.pipeline_depth.0.map(|depth| depth.0 as usize),
            engine: match self.engine {
                EngineChoice::Auto => engine::EngineChoice::Auto,
                EngineChoice::Cpu => engine::EngineChoice::Cpu,
                EngineChoice::Dsa => engine::EngineChoice::Dsa,
                EngineChoice::Gpu => engine::EngineChoice::Gpu,
            },
            copy_threads: self.copy_threads.0.map(|threads| threads.0 as usize),
            offload_threshold: self.offload_threshold.0.map(|size| to_usize(size.0)),
            cache_injection: match self.cache_injection {
                CacheInjection::Auto => None,
                CacheInjection::Always => Some(true),
                CacheInjection::Never => Some(false),
            },
            polling: Polling {
                strategy: match self.polling.strategy {
                    PollingStrategy::Auto | PollingStrategy::Hybrid => Strategy::Hybrid,
                    PollingStrategy::Spin => Strategy::Spin,
                    PollingStrategy::Block => Strategy::Block,
                },
                spin_budget: self.polling.spin_budget.0.map(|budget| budget.0),
                defer_fraction: self.polling.defer_fraction.0.map(|fraction| fraction.0),
            },
        }
    }
}
