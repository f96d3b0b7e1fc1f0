//! One row for each engine, size, batch, thread or device count, injection and waiting strategy.

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use memlane_engine::{Engine, EngineChoice, EngineKind, Fallback, Options, Polling, Strategy};
use serde::Serialize;

use crate::devices::Devices;
use crate::rig::{self, Rig};
use crate::table::{self, Table};
use crate::{Result, size};

/// A batch is skipped when it would move more than this, or than the largest size.
const BATCH_BYTES: usize = 128 << 20;
/// Smaller jobs are not shared between threads or devices.
const SHARED_FROM: usize = 1 << 20;

/// The values to measure, each a list with commas.
#[derive(clap::Args)]
pub struct Axes {
    /// Bytes in each copy
    #[arg(long, value_delimiter = ',', value_parser = size::parse, default_value = "4Ki,64Ki,1Mi,4Mi,24Mi,120Mi")]
    sizes: Vec<usize>,
    /// Copies in each job
    #[arg(long, value_delimiter = ',', value_parser = count(), default_value = "1,16")]
    batch: Vec<usize>,
    /// CPU threads; counts above the usable CPUs are left out
    #[arg(long, value_delimiter = ',', value_parser = count(), default_value = "1,2,4")]
    threads: Vec<usize>,
    /// DSA devices that share each job; counts above those present are left out
    #[arg(long, value_delimiter = ',', value_parser = count(), default_value = "1,2,4")]
    devices: Vec<usize>,
    /// Cache injection
    #[arg(long, value_delimiter = ',', value_parser = switch(), default_value = "on,off")]
    inject: Vec<bool>,
    /// Waiting strategies
    #[arg(long, value_delimiter = ',', value_parser = strategy(), default_value = "hybrid,spin,block")]
    wait: Vec<Strategy>,
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=4096)
}

fn switch() -> impl TypedValueParser<Value = bool> {
    PossibleValuesParser::new(["on", "off"]).map(|value| value == "on")
}

fn strategy() -> impl TypedValueParser<Value = Strategy> {
    PossibleValuesParser::new(["hybrid", "spin", "block"])
        .try_map(|name| serde_json::from_value(name.into()))
}

impl Axes {
    /// The most bytes that one job moves.
    pub fn largest(&self) -> usize {
        self.sizes.iter().copied().fold(BATCH_BYTES, usize::max)
    }
}

/// An engine, and how much of it is used.
struct Subject {
    engine: Engine,
    kind: EngineKind,
    threads: usize,
    devices: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    engine: EngineKind,
    bytes: usize,
    batch: usize,
    threads: usize,
    devices: usize,
    /// As the engine reported it, which is not what was asked where it has no choice.
    injected: bool,
    /// `None` where one thread works alone and never waits.
    wait: Option<Strategy>,
    p50_ns: f64,
    p99_ns: f64,
    gb_per_second: f64,
    cpu_seconds_per_gb: f64,
    /// How many times faster than `memcpy` on one thread.
    versus_memcpy: f64,
    /// Set if the CPU did any of the jobs that were meant for a device.
    fallback: Option<Fallback>,
}

pub fn measure(rig: &mut Rig, cpu: &Engine, dsa: &[Devices], axes: &Axes) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let cpus = cpu.status().cpu.usable_cpus;
    for &threads in axes.threads.iter().filter(|&&threads| threads <= cpus) {
        let subject = Subject {
            engine: cpu.clone(),
            kind: EngineKind::Cpu,
            threads,
            devices: 0,
        };
        rows.extend(measure_subject(rig, &subject, axes)?);
    }
    for found in dsa {
        for &devices in axes
            .devices
            .iter()
            .filter(|&&devices| devices <= found.count)
        {
            let subject = Subject {
                engine: found.engine(devices),
                kind: found.kind,
                threads: 1,
                devices,
            };
            rows.extend(measure_subject(rig, &subject, axes)?);
        }
    }
    rows.sort_by_key(|row| (row.bytes, row.batch));
    Ok(rows)
}

fn measure_subject(rig: &mut Rig, subject: &Subject, axes: &Axes) -> Result<Vec<Row>> {
    let smallest = if subject.threads.max(subject.devices) > 1 {
        SHARED_FROM
    } else {
        0
    };
    let waits = if subject.threads == 1 && subject.devices == 0 {
        vec![None]
    } else {
        axes.wait.iter().copied().map(Some).collect()
    };
    let jobs = axes
        .sizes
        .iter()
        .flat_map(|&len| axes.batch.iter().map(move |&batch| (len, batch)));
    let mut rows = Vec::new();
    for job in jobs.filter(|(len, batch)| (smallest..=axes.largest()).contains(&(len * batch))) {
        for &inject in &axes.inject {
            for &wait in &waits {
                rows.push(measure_row(rig, subject, job, inject, wait)?);
            }
        }
    }
    Ok(rows)
}

fn measure_row(
    rig: &mut Rig,
    subject: &Subject,
    (len, batch): (usize, usize),
    inject: bool,
    wait: Option<Strategy>,
) -> Result<Row> {
    let Subject {
        ref engine,
        kind,
        threads,
        devices,
    } = *subject;
    let options = Options {
        engine: if kind == EngineKind::Cpu {
            EngineChoice::Cpu
        } else {
            EngineChoice::Dsa
        },
        threads: Some(threads),
        threshold: Some(0),
        inject,
        polling: Polling {
            strategy: wait.unwrap_or_default(),
            ..Polling::default()
        },
        ..Options::default()
    };
    let (bytes, copies) = (len * batch, rig.copies(len, batch));
    let (mut injected, mut fallback) = (inject, None);
    let mut run = rig::run(engine, &copies, options, |report| {
        (injected, fallback) = (report.injected, fallback.or(report.fallback));
    });
    rig.checked(bytes, |_| run(1))?;
    let [timing, memcpy] = rig.time(bytes, [&mut run, &mut rig::memcpy(&copies)])?;
    drop(run);
    Ok(Row {
        engine: kind,
        bytes: len,
        batch,
        threads,
        devices,
        injected,
        wait,
        p50_ns: timing.p50_ns,
        p99_ns: timing.p99_ns,
        gb_per_second: bytes as f64 / timing.p50_ns,
        cpu_seconds_per_gb: timing.cpu_ns / bytes as f64,
        versus_memcpy: memcpy.p50_ns / timing.p50_ns,
        fallback,
    })
}

pub fn table(rows: &[Row]) -> Table {
    let header = [
        "ENGINE",
        "SIZE",
        "BATCH",
        "THREADS",
        "DEVICES",
        "INJECT",
        "WAIT",
        "P50",
        "P99",
        "GB/S",
        "CPU-S/GB",
        "VS MEMCPY",
    ];
    let cells = rows.iter().map(|row| {
        [
            format!(
                "{}{}",
                row.engine,
                if row.fallback.is_some() { "*" } else { "" }
            ),
            size::format(row.bytes),
            row.batch.to_string(),
            row.threads.to_string(),
            if row.devices == 0 {
                "-".into()
            } else {
                row.devices.to_string()
            },
            if row.injected { "on" } else { "off" }.into(),
            row.wait.map_or("-", Strategy::name).into(),
            table::time(row.p50_ns),
            table::time(row.p99_ns),
            format!("{:.1}", row.gb_per_second),
            format!("{:.3}", row.cpu_seconds_per_gb),
            format!("{:.2}x", row.versus_memcpy),
        ]
    });
    let mut table = Table::new(header, 1, cells);
    for fallback in rows.iter().filter_map(|row| row.fallback) {
        table.note(format!("* For some jobs, {fallback}."));
    }
    if rows.iter().any(|row| row.engine == EngineKind::DsaModel) {
        table.note(
            "dsa-model is software on this CPU. Its figures say nothing about DSA's speed.".into(),
        );
    }
    table
}
