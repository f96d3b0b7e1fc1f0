//! The value that each tunable key has for a pod, and who chose it.

use memlane::settings::Settings;
use memlane::transport::SPIN_BUDGET;
use memlane_engine::{Calibration, DEFER_FRACTION, EngineChoice, EngineStatus, Path};

use super::Policy;
use super::scalar::SpinBudget;

/// A pod's policy, as written and with the tuner's values filled in.
pub struct InForce {
    pub(super) written: Policy,
    pub(super) tuned: Policy,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Setting {
    pub name: &'static str,
    pub value: String,
    /// `policy`, `tuner` or `default`.
    pub source: &'static str,
}

impl InForce {
    /// Defaults are those of a process with the sidecar's own engines.
    pub fn resolve(&self, engine: &EngineStatus, calibration: &Calibration) -> [Setting; 9] {
        let settings = self.tuned.settings();
        let auto = Policy::default();
        macro_rules! setting {
            ($name:literal, $($key:ident).+, $value:expr) => {
                Setting {
                    name: $name,
                    value: $value.to_string(),
                    source: if self.written.$($key).+ != auto.$($key).+ {
                        "policy"
                    } else if self.tuned.$($key).+ != auto.$($key).+ {
                        "tuner"
                    } else {
                        "default"
                    },
                }
            };
        }
        let polling = settings.polling;
        let chosen = match settings.engine {
            EngineChoice::Auto => engine.auto.name(),
            named => named.name(),
        };
        let threads = settings.copy_threads.unwrap_or(engine.cpu.workers);
        let threshold = threshold(&settings, engine, calibration);
        let injection = match settings.cache_injection {
            None => "auto",
            Some(true) => "always",
            Some(false) => "never",
        };
        let budget = serde_json::json!(SpinBudget(polling.spin_budget.unwrap_or(SPIN_BUDGET)));
        let budget = budget.as_str().unwrap_or_default();
        let fraction = polling.defer_fraction.unwrap_or(DEFER_FRACTION);
        let strategy = polling.strategy.name();
        [
            setting!("mode", mode, settings.map_mode().name()),
            setting!("pipelineDepth", pipeline_depth, settings.depth()),
            setting!("engine", engine, chosen),
            setting!("copyThreads", copy_threads, threads),
            setting!("offloadThreshold", offload_threshold, threshold),
            setting!("cacheInjection", cache_injection, injection),
            setting!("polling.strategy", polling.strategy, strategy),
            setting!("polling.spinBudget", polling.spin_budget, budget),
            setting!("polling.deferFraction", polling.defer_fraction, fraction),
        ]
    }
}

fn threshold(settings: &Settings, engine: &EngineStatus, calibration: &Calibration) -> usize {
    let queues = engine.dsa.queues.iter();
    let device = (queues.filter(|_| settings.engine != EngineChoice::Cpu)).find_map(|one| one.path);
    (settings.offload_threshold)
        .unwrap_or_else(|| calibration.threshold(device.unwrap_or(Path::Workers)))
}
