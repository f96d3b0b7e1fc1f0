//! `memlane bench engine`: every engine present, beside `memcpy`, in one run.

mod devices;
mod gather;
mod matrix;
mod rig;
mod size;
mod table;
mod targets;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use memlane_engine::dsa::{self, DsaConfig, ModelSettings, SubmissionCost};
use memlane_engine::{Calibration, Config, CpuStatus, Engine};
use serde::Serialize;

use devices::Devices;
use rig::Rig;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measures each copy engine on this machine beside memcpy: size x batch x threads x devices x
/// cache injection x waiting strategy. Every copy is checked.
#[derive(Parser)]
#[command(name = "memlane bench engine", bin_name = "memlane bench engine")]
struct Flags {
    #[command(flatten)]
    axes: matrix::Axes,
    /// Also measure the software model of DSA, with settings as in MEMLANE_DSA_MODEL
    #[arg(long, value_name = "SETTINGS", num_args = 0..=1, default_missing_value = "on")]
    model: Option<ModelSettings>,
    /// How long to measure each row, in milliseconds
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    millis: u64,
    /// What to measure
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "copies,gathers,descriptors,targets"
    )]
    tables: Vec<Section>,
    /// Measure only the targets, and fail if one is missed
    #[arg(long, conflicts_with = "tables")]
    check: bool,
    /// Output format
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

impl Flags {
    fn wants(&self, section: Section) -> bool {
        if self.check {
            section == Section::Targets
        } else {
            self.tables.contains(&section)
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    Copies,
    Gathers,
    Descriptors,
    Targets,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Results {
    version: u32,
    cpu: CpuStatus,
    calibration: Calibration,
    copies: Vec<matrix::Row>,
    gathers: Vec<gather::Row>,
    descriptors: Vec<SubmissionCost>,
    targets: Vec<targets::Target>,
    /// Why an engine has no rows.
    notes: Vec<String>,
}

fn measure(flags: &Flags) -> Result<Results> {
    let no_queues = DsaConfig {
        queues: Some(Vec::new()),
        ..DsaConfig::default()
    };
    let cpu = Engine::new(Config {
        dsa: no_queues,
        ..Config::default()
    });
    let calibration = cpu.calibrate();
    cpu.set_calibration(calibration.clone());
    let mut rig = Rig::new(
        flags.axes.largest().max(targets::LARGE),
        Duration::from_millis(flags.millis),
    )?;

    let mut results = Results {
        version: 1,
        cpu: cpu.status().cpu,
        calibration,
        copies: Vec::new(),
        gathers: Vec::new(),
        descriptors: Vec::new(),
        targets: Vec::new(),
        notes: Vec::new(),
    };

    let mut found = Vec::new();
    if flags.wants(Section::Copies) || flags.wants(Section::Descriptors) {
        let model = flags.model.clone().map(DsaConfig::with_model);
        for config in std::iter::once(DsaConfig::from_env()).chain(model) {
            let kind = if config.model.is_some() {
                "dsa-model"
            } else {
                "dsa"
            };
            match Devices::find(config) {
                Ok(devices) => found.push(devices),
                Err(why) => results.notes.push(format!("No {kind} rows: {why}")),
            }
        }
    }
    if flags.wants(Section::Copies) {
        eprintln!("Measuring. With the default lists this takes about a minute.");
        results.copies = matrix::measure(&mut rig, &cpu, &found, &flags.axes)?;
    }
    if flags.wants(Section::Gathers) {
        results.gathers = gather::measure(&mut rig, &cpu)?;
    }
    if flags.wants(Section::Descriptors) {
        let costs = found
            .into_iter()
            .flat_map(|devices| dsa::submission_costs(devices.config));
        results.descriptors = costs.collect();
    }
    if flags.wants(Section::Targets) {
        results.targets = targets::measure(&mut rig, &cpu, &results.calibration)?;
    }
    Ok(results)
}

fn print(results: &Results, format: Format) -> Result<()> {
    let text = match format {
        Format::Json => serde_json::to_string_pretty(results)?,
        Format::Text => {
            let tables = [
                matrix::table(&results.copies),
                gather::table(&results.gathers),
                devices::table(&results.descriptors),
                targets::table(&results.targets),
            ];
            let mut parts = vec![format!("Processor: {}", results.calibration.fingerprint)];
            parts.extend(results.notes.iter().cloned());
            parts.extend(
                tables
                    .iter()
                    .filter(|table| !table.is_empty())
                    .map(ToString::to_string),
            );
            parts.join("\n\n")
        }
    };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn run(flags: &Flags) -> Result<()> {
    let results = measure(flags)?;
    print(&results, flags.output)?;
    match results
        .targets
        .iter()
        .filter(|target| target.met == Some(false))
        .count()
    {
        missed if flags.check && missed > 0 => Err(format!(
            "missed {missed} of the targets; if the machine was busy, run again when it is idle"
        )
        .into()),
        _ => Ok(()),
    }
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    if cfg!(debug_assertions) {
        eprintln!("This build is not optimised, so its figures mean nothing. Use `make build`.");
    }
    match run(&flags) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("memlane bench engine: {error}");
            ExitCode::FAILURE
        }
    }
}
