//! `memlane-sidecar check-dsa`, which `memlane check dsa` runs.

use std::io::Write;

use clap::Args;
use memlane_engine::dsa::{DsaConfig, check};

#[derive(Debug, Args)]
pub struct CheckDsa {
    /// Check the driver against the device model, set up by $MEMLANE_DSA_MODEL, and not hardware
    #[arg(long)]
    model: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// The seed of the random operations
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many random operations to run for each way of submitting
    #[arg(long, value_name = "COUNT", default_value_t = 10_000)]
    operations: usize,
}

impl CheckDsa {
    /// Prints the report, and returns whether the check passed.
    pub fn run(&self) -> std::io::Result<bool> {
        let mut config = DsaConfig::from_env();
        if self.model {
            config.model.get_or_insert_default();
        }
        let report = check::run(&config, self.seed, self.operations);
        let text = if self.json {
            serde_json::to_string_pretty(&report)? + "\n"
        } else {
            report.to_string()
        };
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(report.passed)
    }
}
