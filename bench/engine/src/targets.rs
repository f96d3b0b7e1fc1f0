//! What the CPU engine promises with default settings. Each is measured against its own baseline.

use std::hint::black_box;
use std::time::{Duration, Instant};

use memlane_engine::{Calibration, Engine, EngineChoice, Options};
use serde::Serialize;

use crate::Result;
use crate::rig::{self, Rig, Timing};
use crate::table::Table;

const MIB: usize = 1 << 20;
pub const LARGE: usize = 120 * MIB;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    name: &'static str,
    unit: &'static str,
    bound: Bound,
    /// `None` if the target needs a second CPU and there is none.
    figure: Option<f64>,
    pub met: Option<bool>,
}

fn target(name: &'static str, unit: &'static str, bound: Bound, figure: Option<f64>) -> Target {
    let met = figure.map(|figure| match bound {
        Bound::AtLeast(least) => figure >= least,
        Bound::AtMost(most) => figure <= most,
    });
    Target {
        name,
        unit,
        bound,
        figure,
        met,
    }
}

pub fn measure(rig: &mut Rig, engine: &Engine, calibration: &Calibration) -> Result<Vec<Target>> {
    use Bound::{AtLeast, AtMost};
    rig.budget *= 10;
    let parallel = engine.status().cpu.workers > 1;
    let speed_up = |[engine, memcpy]: [Timing; 2]| memcpy.p50_ns / engine.p50_ns;
    let large = parallel
        .then(|| beside_memcpy(rig, engine, LARGE).map(speed_up))
        .transpose()?;
    let medium = speed_up(beside_memcpy(rig, engine, MIB)?);
    let [small, small_memcpy] = beside_memcpy(rig, engine, 64)?;
    let overlap = parallel.then(|| overlap(rig, engine)).transpose()?;
    let handed_over = handed_over(rig, engine)?;
    Ok(vec![
        target("120 MiB, against memcpy", "x", AtLeast(1.4), large),
        target(
            "120 MiB by submit, against run",
            "x",
            AtLeast(0.9),
            Some(handed_over),
        ),
        target("1 MiB, against memcpy", "x", AtLeast(0.95), Some(medium)),
        target(
            "64 B, time added to memcpy",
            " ns",
            AtMost(10.0),
            Some(small.p50_ns - small_memcpy.p50_ns),
        ),
        target(
            "submit beside equal work, against run then work",
            "x",
            AtLeast(1.5),
            overlap,
        ),
        target(
            "1 MiB's time, as a share of another tenant's 119 MiB",
            "%",
            AtMost(10.0),
            Some(fair_share(rig, engine)?),
        ),
        target("CPU when idle", "%", AtMost(0.5), Some(idle_percent())),
        target(
            "calibration",
            " s",
            AtMost(2.0),
            Some(calibration.elapsed_ms as f64 / 1e3),
        ),
    ])
}

fn defaults(engine: &Engine, bytes: usize) -> Options {
    Options {
        engine: EngineChoice::Cpu,
        inject: engine.fits_cache(bytes),
        ..Options::default()
    }
}

fn beside_memcpy(rig: &mut Rig, engine: &Engine, bytes: usize) -> Result<[Timing; 2]> {
    let copies = rig.copies(bytes, 1);
    let mut run = rig::run(engine, &copies, defaults(engine, bytes), |_| {});
    rig.checked(bytes, |_| run(1))?;
    rig.time(bytes, [&mut run, &mut rig::memcpy(&copies)])
}

/// The workers alone, as in the sidecar, should match a caller that copies with them.
fn handed_over(rig: &mut Rig, engine: &Engine) -> Result<f64> {
    let (copies, options) = (rig.copies(LARGE, 1), defaults(engine, LARGE));
    let mut submit = |_| {
        Ok(rig::submit(engine, copies.clone(), &options)
            .recv()?
            .map(drop)?)
    };
    rig.checked(LARGE, |_| submit(1))?;
    let [run, submit] = rig.time(
        LARGE,
        [&mut rig::run(engine, &copies, options, |_| {}), &mut submit],
    )?;
    Ok(run.p50_ns / submit.p50_ns)
}

/// Arithmetic, not a wait for the clock: it must take longer if the copy shares its core.
fn work(rounds: usize) {
    (0..rounds).fold(1usize, |state, round| {
        black_box(state.rotate_left(5) ^ round)
    });
}

fn overlap(rig: &mut Rig, engine: &Engine) -> Result<f64> {
    const BYTES: usize = 24 * MIB;
    const PROBE: usize = 1 << 20;
    let (copies, options) = (
        rig.copies(BYTES, 1),
        Options {
            threads: Some(1),
            ..defaults(engine, BYTES)
        },
    );
    let mut run = rig::run(engine, &copies, options, |_| {});
    let mut probe = |_| {
        work(PROBE);
        Ok(())
    };
    let [copy, probe] = rig.time(BYTES, [&mut run, &mut probe])?;
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "a positive count"
    )]
    let rounds = (PROBE as f64 * copy.p50_ns / probe.p50_ns) as usize;

    let mut together = |_| {
        let done = rig::submit(engine, copies.clone(), &options);
        work(rounds);
        done.recv()??;
        Ok(())
    };
    rig.checked(BYTES, |_| together(1))?;
    let [apart, together] = rig.time(
        BYTES,
        [&mut |_| run(1).map(|()| work(rounds)), &mut together],
    )?;
    Ok(apart.p50_ns / together.p50_ns)
}

/// A small job is submitted just after another tenant's large one.
fn fair_share(rig: &mut Rig, engine: &Engine) -> Result<f64> {
    let mut shares = Vec::new();
    for _ in 0..15 {
        let mut large = rig.copies(MIB, LARGE / MIB);
        let small = large.split_off(large.len() - 1);
        shares.push(rig.checked(LARGE, |_| {
            let started = Instant::now();
            let large = rig::submit(
                engine,
                large,
                &Options {
                    tenant: 1,
                    ..defaults(engine, LARGE)
                },
            );
            let (sender, small_done) = std::sync::mpsc::channel();
            // Timed in the callback: with every CPU copying, this thread may wake late.
            let done = Box::new(move |result| drop(sender.send((result, started.elapsed()))));
            // SAFETY: the rig's operations lie within its buffers, which are never unmapped.
            unsafe {
                engine.submit(
                    small,
                    &Options {
                        tenant: 2,
                        ..defaults(engine, MIB)
                    },
                    done,
                )
            };
            large.recv()??;
            let (large_time, (result, small_time)) = (started.elapsed(), small_done.recv()?);
            result?;
            Ok(100.0 * small_time.div_duration_f64(large_time))
        })?);
    }
    shares.sort_by(f64::total_cmp);
    Ok(shares[shares.len() / 2])
}

fn idle_percent() -> f64 {
    const IDLE: Duration = Duration::from_millis(300);
    let before = rig::cpu_time();
    std::thread::sleep(IDLE);
    100.0 * (rig::cpu_time() - before).div_duration_f64(IDLE)
}

pub fn table(targets: &[Target]) -> Table {
    let cells = targets.iter().map(
        |&Target {
             name,
             unit,
             bound,
             figure,
             met,
         }| {
            let bound = match bound {
                Bound::AtLeast(least) => format!("at least {least}{unit}"),
                Bound::AtMost(most) => format!("at most {most}{unit}"),
            };
            let verdict = met.map_or("needs two CPUs", |met| if met { "met" } else { "MISSED" });
            [
                name.into(),
                bound,
                figure.map_or("-".into(), |figure| format!("{figure:.2}{unit}")),
                verdict.into(),
            ]
        },
    );
    Table::new(["CPU ENGINE", "TARGET", "MEASURED", ""], 2, cells)
}
