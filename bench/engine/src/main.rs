//! `memlane bench engine`: every engine present, beside `memcpy`, in one run.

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
use memlane_engine::{Calibration, Config, Engine, EngineStatus};
use serde::Serialize;

use rig::Rig;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measures each copy engine on this machine beside memcpy: size x batch x threads x devices x
/// cache injection x waiting strategy. Every copy is checked.
#[derive(Parser)]
#[command(name = "memlane bench engine", bin_name = "memlane bench engine")]
struct Flags {
    #[command(flatten)]
    axes: matrix::Axes,
    /// How long to measure each row, in milliseconds
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    millis: u64,
    /// Measure only the targets, and fail if one is missed
    #[arg(long)]
    check: bool,
    /// Output format
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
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
    engine: EngineStatus,
    calibration: Calibration,
    rows: Vec<matrix::Row>,
    gathers: Vec<gather::Row>,
    targets: Vec<targets::Target>,
}

fn measure(flags: &Flags) -> Result<Results> {
    let engine = Engine::new(Config::from_env());
    let calibration = engine.calibrate();
    engine.set_calibration(calibration.clone());
    let mut rig = Rig::new(
        flags.axes.largest().max(targets::LARGE),
        Duration::from_millis(flags.millis),
    )?;
    let (mut rows, mut gathers) = Default::default();
    if !flags.check {
        rows = matrix::measure(&mut rig, &engine, &flags.axes)?;
        gathers = gather::measure(&mut rig, &engine)?;
    }
    let targets = targets::measure(&mut rig, &engine, &calibration)?;
    Ok(Results {
        version: 1,
        engine: engine.status(),
        calibration,
        rows,
        gathers,
        targets,
    })
}

fn print(results: &Results, format: Format) -> Result<()> {
    let text = match format {
        Format::Json => serde_json::to_string_pretty(results)?,
        Format::Text => {
            let tables = [
                matrix::table(&results.rows),
                gather::table(&results.gathers),
                targets::table(&results.targets),
            ];
            let tables = tables.into_iter().filter(|table| !table.is_empty());
            tables.fold(results.calibration.fingerprint.clone(), |text, table| {
                format!("{text}\n\n{table}")
            })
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
    if cfg!(debug_assertions) {
        eprintln!("This build is not optimised, so its figures mean nothing. Use `make build`.");
    }
    match run(&Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("memlane bench engine: {error}");
            ExitCode::FAILURE
        }
    }
}
