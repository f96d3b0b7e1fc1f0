//! The DSA engines to measure, and what one descriptor costs on each.

use std::collections::BTreeSet;

use memlane_engine::dsa::{DsaConfig, QueueState, Split, SubmissionCost};
use memlane_engine::{Calibration, Config, Engine, EngineKind};

use crate::Result;
use crate::table::{self, Table};

/// Healthy DSA devices, real or modelled. It holds no queue open, since a dedicated one admits
/// a single engine at a time.
pub struct Devices {
    pub config: DsaConfig,
    pub kind: EngineKind,
    pub count: usize,
    calibration: Calibration,
}

impl Devices {
    /// The devices that `config` reaches, or why there are none.
    pub fn find(config: DsaConfig) -> Result<Self> {
        let engine = Engine::new(Config {
            dsa: config.clone(),
            ..Config::default()
        });
        let status = engine.status().dsa;
        if let Some(problem) = status.problem {
            return Err(problem.to_string().into());
        }
        let healthy = status
            .queues
            .iter()
            .filter(|queue| queue.state == QueueState::Healthy);
        let count = healthy
            .map(|queue| &queue.device)
            .collect::<BTreeSet<_>>()
            .len();
        Ok(Self {
            config,
            kind: status.engine,
            count,
            calibration: engine.calibrate(),
        })
    }

    /// A calibrated engine that spreads each large job over `devices` of them.
    pub fn engine(&self, devices: usize) -> Engine {
        let dsa = DsaConfig {
            split: Split::All,
            max_devices: devices,
            ..self.config.clone()
        };
        let engine = Engine::new(Config {
            dsa,
            ..Config::default()
        });
        engine.set_calibration(self.calibration.clone());
        engine
    }
}

pub fn table(costs: &[SubmissionCost]) -> Table {
    let cells = costs.iter().map(|cost| {
        [
            cost.engine.to_string(),
            format!("{:?}", cost.path).to_lowercase(),
            format!(
                "{}{}",
                cost.descriptors,
                if cost.batched { " in a batch" } else { "" }
            ),
            table::time(cost.build_ns),
            table::time(cost.submit_ns),
        ]
    });
    let mut table = Table::new(
        [
            "EACH DESCRIPTOR",
            "PATH",
            "SENT TOGETHER",
            "BUILD",
            "SUBMIT",
        ],
        3,
        cells,
    );
    if costs.iter().any(|cost| cost.engine == EngineKind::DsaModel) {
        table.note(
            "On dsa-model, SUBMIT is the cost of waking the model, not of an instruction.".into(),
        );
    }
    table
}
