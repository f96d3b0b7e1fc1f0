//! The engine's public behaviour on the CPU.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use memlane_engine::conformance::{self, Suite};
use memlane_engine::{
    Buffer, Calibration, Config, Engine, EngineChoice, EngineKind, Fallback, Kernel, Op, Options,
    Path, Report,
};

const MIB: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

fn engine(cpus: usize) -> Engine {
    Engine::new(Config {
        cpus: Some(cpus),
        ..Config::default()
    })
}

fn on_cpu() -> Options {
    Options {
        engine: EngineChoice::Cpu,
        ..Options::default()
    }
}

/// Copies `len` bytes with `run`, and checks them.
fn copy(engine: &Engine, len: usize, options: &Options) -> Report {
    let (src, mut dst) = (vec![7u8; len], vec![0u8; len]);
    let op = Op::Copy {
        dst: dst.as_mut_ptr(),
        src: src.as_ptr(),
        len,
    };
    // SAFETY: both buffers outlive the call.
    let report = unsafe { engine.run(&[op], options) }.unwrap();
    assert!(dst == src);
    report
}

/// Submits a fill of a new buffer, which `done` is given.
fn submit(
    engine: &Engine,
    len: usize,
    options: &Options,
    done: impl FnOnce(Buffer) + Send + 'static,
) {
    let buffer = Buffer::new(len).unwrap();
    let op = Op::Fill {
        dst: buffer.at(0),
        pattern: u64::MAX,
        len,
    };
    let done = Box::new(move |result: Result<Report, _>| {
        result.unwrap();
        done(buffer);
    });
    // SAFETY: the callback owns the buffer.
    unsafe { engine.submit(vec![op], options, done) };
}

fn conforms(kernel: Kernel, seed: u64, operations: usize) {
    if !Kernel::supported().any(|supported| supported == kernel) {
        // `eprintln!` would be captured, and never shown.
        let message = format!("cannot run the {} kernel: needs hardware\n", kernel.name());
        std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes()).unwrap();
        return;
    }
    let engine = Engine::new(Config {
        cpus: Some(4),
        kernel: Some(kernel),
        ..Config::default()
    });
    assert_eq!(engine.status().cpu.kernel, kernel);
    let suite = Suite {
        engine: EngineChoice::Cpu,
        seed,
        operations,
        allow_fallback: false,
    };
    for case in conformance::run(&engine, &suite) {
        assert_eq!(case.failure, None, "{}", case.name);
        assert!(case.operations > 0, "{}", case.name);
    }
}

#[test]
fn the_avx512_kernel_conforms() {
    conforms(Kernel::Avx512, 1, 3000);
}

#[test]
fn the_avx2_kernel_conforms() {
    conforms(Kernel::Avx2, 2, 3000);
}

#[test]
fn the_portable_kernel_conforms() {
    conforms(Kernel::Portable, 3, 10_000);
}

#[test]
fn a_small_copy_stays_on_the_calling_thread() {
    let engine = engine(4);
    assert!(!engine.offloads(MIB, &on_cpu()));
    assert_eq!(copy(&engine, MIB, &on_cpu()).threads, 1);
    assert_eq!(engine.status().cpu.started_workers, 0);
    assert!(engine.offloads(
        MIB,
        &Options {
            threshold: Some(MIB),
            ..on_cpu()
        }
    ));
}

#[test]
fn threads_default_to_four_and_never_exceed_the_cpus() {
    for (cpus, wanted, threads) in [
        (64, None, 4),
        (2, None, 2),
        (64, Some(6), 6),
        (2, Some(6), 2),
        (2, Some(0), 1),
    ] {
        let engine = engine(cpus);
        assert_eq!(
            copy(
                &engine,
                16 * MIB,
                &Options {
                    threads: wanted,
                    ..on_cpu()
                }
            )
            .threads,
            threads
        );
        assert_eq!(
            engine.status().cpu.started_workers,
            threads - 1,
            "the caller is one of them"
        );
    }
}

#[test]
fn the_report_says_whether_the_copy_went_through_the_cache() {
    let can_bypass = Kernel::supported().any(|kernel| kernel != Kernel::Portable);
    for len in [MIB, 16 * MIB] {
        assert!(
            copy(
                &engine(2),
                len,
                &Options {
                    inject: true,
                    ..on_cpu()
                }
            )
            .injected
        );
        assert_eq!(copy(&engine(2), len, &on_cpu()).injected, !can_bypass);
    }
}

#[test]
fn a_missing_engine_copies_on_the_cpu_and_says_so() {
    for len in [64, 16 * MIB] {
        let report = copy(
            &engine(2),
            len,
            &Options {
                engine: EngineChoice::Gpu,
                ..on_cpu()
            },
        );
        assert_eq!(
            (report.engine, report.fallback),
            (EngineKind::Cpu, Some(Fallback::NoGpu))
        );
        assert_eq!(copy(&engine(2), len, &on_cpu()).fallback, None);
    }
}

#[test]
fn a_tenants_jobs_complete_in_order_on_an_engine_thread() {
    let (engine, (sender, receiver)) = (engine(4), mpsc::channel());
    for index in 0..200 {
        let sender = sender.clone();
        let len = if index % 10 == 0 { MIB } else { 100 };
        submit(
            &engine,
            len,
            &Options {
                threshold: Some(0),
                ..on_cpu()
            },
            move |_| {
                sender.send((index, std::thread::current().id())).unwrap();
            },
        );
    }
    for expected in 0..200 {
        let (index, thread) = receiver.recv_timeout(PATIENCE).unwrap();
        assert_eq!(index, expected);
        assert_ne!(thread, std::thread::current().id());
    }
}

#[test]
fn a_callback_may_submit_again_and_drop_the_last_engine() {
    fn chain(engine: Engine, left: usize, finished: mpsc::Sender<()>) {
        match left {
            0 => finished.send(()).unwrap(),
            _ => submit(&engine.clone(), 100, &on_cpu(), move |_| {
                chain(engine, left - 1, finished)
            }),
        }
    }
    let (sender, receiver) = mpsc::channel();
    chain(engine(1), 100, sender);
    receiver.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_panic_in_a_callback_stops_no_other_job() {
    let (engine, (sender, receiver)) = (engine(1), mpsc::channel());
    submit(&engine, 100, &on_cpu(), |_| panic!("a caller's bug"));
    submit(&engine, 100, &on_cpu(), move |buffer| {
        sender.send(buffer).unwrap()
    });
    assert_eq!(receiver.recv_timeout(PATIENCE).unwrap()[..], [0xff; 100]);
}

#[test]
fn run_finishes_while_every_worker_is_held_up() {
    let (engine, (release, held)) = (engine(2), mpsc::channel::<()>());
    let (held, (entered, inside)) = (
        std::sync::Arc::new(std::sync::Mutex::new(held)),
        mpsc::channel(),
    );
    for tenant in 0..2 {
        let (held, entered) = (held.clone(), entered.clone());
        submit(&engine, 100, &Options { tenant, ..on_cpu() }, move |_| {
            entered.send(()).unwrap();
            held.lock().unwrap().recv().unwrap_err();
        });
        inside.recv_timeout(PATIENCE).unwrap();
    }
    assert_eq!(copy(&engine, 16 * MIB, &on_cpu()).threads, 2);
    drop(release);
}

#[test]
fn dropping_the_engine_finishes_its_jobs_and_then_ends_its_threads() {
    let (engine, (sender, receiver)) = (engine(2), mpsc::channel());
    submit(&engine, 32 * MIB, &on_cpu(), move |buffer| {
        sender.send((buffer, rustix::thread::gettid())).unwrap()
    });
    drop(engine);
    let (buffer, thread) = receiver.recv_timeout(PATIENCE).unwrap();
    assert!(buffer[..] == vec![0xff; 32 * MIB]);
    let deadline = Instant::now() + PATIENCE;
    while std::fs::exists(format!("/proc/self/task/{}", thread.as_raw_nonzero())).unwrap() {
        assert!(Instant::now() < deadline, "a worker outlived its engine");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_woken_worker_gets_its_whole_affinity_back() {
    let (engine, (sender, receiver)) = (engine(2), mpsc::channel());
    let affinity = || rustix::thread::sched_getaffinity(None).unwrap();
    for _ in 0..20 {
        let sender = sender.clone();
        submit(&engine, 100, &on_cpu(), move |_| {
            sender.send(affinity()).unwrap()
        });
        assert_eq!(receiver.recv_timeout(PATIENCE).unwrap(), affinity());
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_calibration_survives_json_and_is_tied_to_its_hardware() {
    let engine = engine(2);
    let calibration = engine.calibrate();
    assert!(
        calibration
            .fit(Path::Workers)
            .is_none_or(|fit| fit.threshold_bytes > MIB)
    );
    assert!(
        calibration
            .paths
            .iter()
            .all(|fit| fit.samples.len() >= 3 && fit.fit_error.is_finite())
    );
    let stored: Calibration =
        serde_json::from_str(&serde_json::to_string(&calibration).unwrap()).unwrap();
    assert!(engine.is_current(&stored));
    assert!(!engine.is_current(&Calibration::default()));
    assert!(!engine.is_current(&Calibration {
        version: 0,
        ..stored.clone()
    }));
    assert!(!self::engine(3).is_current(&stored));
}

#[test]
fn a_calibration_sets_the_crossovers_unless_its_figures_are_impossible() {
    for (ns_per_byte, taken) in [(0.05, true), (-1.0, false), (1e300, false)] {
        let calibration = serde_json::json!({
            "version": 1, "fingerprint": "", "cacheCrossoverBytes": 1000, "sleepOvershootNs": 0, "elapsedMs": 0,
            "paths": [{
                "engine": "cpu", "path": "workers", "fixedNs": 0.0, "nsPerByte": ns_per_byte,
                "fitError": 0.0, "thresholdBytes": 100 * MIB, "samples": [],
            }],
        });
        let engine = engine(2);
        engine.set_calibration(serde_json::from_value(calibration).unwrap());
        assert_eq!(
            [1000, 1001].map(|bytes| engine.fits_cache(bytes)),
            [true, false]
        );
        assert_eq!(engine.offloads(99 * MIB, &on_cpu()), !taken);
    }
}

#[test]
fn names_and_codes_round_trip() {
    for kind in EngineKind::ALL {
        assert_eq!(EngineKind::from_code(kind.code()), Some(kind));
        assert_eq!(serde_json::to_value(kind).unwrap(), kind.name());
    }
    for fallback in Fallback::ALL {
        assert!((1..=15).contains(&fallback.code()));
        assert_eq!(Fallback::from_code(fallback.code()), Some(fallback));
        assert_eq!(serde_json::to_value(fallback).unwrap(), fallback.name());
    }
    assert_eq!(
        (EngineKind::from_code(0), Fallback::from_code(0)),
        (None, None)
    );
    assert_eq!("dsa".parse(), Ok(EngineChoice::Dsa));
    let refused = "fpga".parse::<EngineChoice>().unwrap_err();
    assert_eq!(
        refused.to_string(),
        "unknown engine \"fpga\": use auto, cpu, dsa or gpu"
    );
}
