//! How the engine divides work between a device and the CPU, shown on the DSA model.

use std::sync::mpsc;
use std::time::Duration;

use memlane_engine::dsa::DsaConfig;
use memlane_engine::{
    Buffer, Config, Dim, Engine, EngineChoice, EngineKind, Error, Fallback, Op, Options, Outcome,
    Report,
};

const MIB: usize = 1 << 20;

fn engine(dsa: DsaConfig) -> Engine {
    Engine::new(Config {
        dsa,
        cpus: Some(2),
        ..Config::default()
    })
}

fn model(settings: &str) -> DsaConfig {
    DsaConfig::with_model(settings.parse().unwrap())
}

/// A resident source and destination. They are leaked, because a device may stall.
fn buffers(len: usize) -> [&'static Buffer; 2] {
    [(1..=251).collect(), vec![0; 4096]].map(|period: Vec<u8>| {
        let mut buffer = Buffer::new(len).unwrap();
        buffer.copy_from_slice(&period.repeat(len.div_ceil(period.len()))[..len]);
        &*Box::leak(Box::new(buffer))
    })
}

fn submit(engine: &Engine, ops: Vec<Op>, choice: EngineChoice) -> Result<Report, Error> {
    let (sender, receiver) = mpsc::channel();
    let options = Options {
        engine: choice,
        ..Options::default()
    };
    // SAFETY: every buffer is leaked.
    unsafe {
        engine.submit(
            ops,
            &options,
            Box::new(move |result| sender.send(result).unwrap()),
        )
    };
    receiver.recv_timeout(Duration::from_secs(120)).unwrap()
}

#[test]
fn each_choice_takes_its_engine_and_explains_any_other() {
    use EngineChoice::{Auto, Cpu, Dsa};
    let none = DsaConfig {
        queues: Some(Vec::new()),
        ..DsaConfig::default()
    };
    let patient = |settings| DsaConfig {
        timeout: Duration::from_secs(60),
        ..model(settings)
    };
    let [healthy, broken, none] = [patient("on"), patient("sva=off"), none].map(engine);
    let [src, dst] = buffers(MIB);
    for (engine, choice, len, kind, fallback) in [
        (&healthy, Auto, MIB, EngineKind::DsaModel, None),
        (&healthy, Auto, 20_000, EngineKind::Cpu, None),
        (&healthy, Cpu, MIB, EngineKind::Cpu, None),
        (
            &healthy,
            Dsa,
            20_000,
            EngineKind::Cpu,
            Some(Fallback::BelowThreshold),
        ),
        (
            &broken,
            Auto,
            MIB,
            EngineKind::Cpu,
            Some(Fallback::DsaUnusable),
        ),
        (&none, Auto, MIB, EngineKind::Cpu, None),
        (&none, Dsa, 64, EngineKind::Cpu, Some(Fallback::NoDsa)),
    ] {
        let ops = vec![Op::Copy {
            dst: dst.at(0),
            src: src.at(0),
            len,
        }];
        let options = Options {
            engine: choice,
            ..Options::default()
        };
        // SAFETY: both buffers are leaked.
        let ran = unsafe { engine.run(&ops, &options) }.unwrap();
        for report in [ran, submit(engine, ops, choice).unwrap()] {
            assert_eq!(
                (report.engine, report.fallback),
                (kind, fallback),
                "{choice}, {len} bytes"
            );
        }
        assert_eq!(engine.offloads(len, &options), kind == EngineKind::DsaModel);
    }
}

#[test]
fn only_a_job_that_is_mostly_strided_leaves_the_device() {
    let engine = engine(DsaConfig {
        timeout: Duration::from_secs(60),
        ..model("on")
    });
    let [src, dst] = buffers(4 * MIB);
    let gather = |at, len, stride| Op::Gather {
        dst: dst.at(at),
        src: src.at(0),
        item: 8,
        dims: vec![Dim { len, stride }],
    };
    let fallback = |ops| submit(&engine, ops, EngineChoice::Auto).unwrap().fallback;
    assert_eq!(
        fallback(vec![gather(0, MIB / 8, 16)]),
        Some(Fallback::Strided)
    );
    assert_eq!(
        fallback(vec![gather(0, MIB / 8, 8), gather(MIB, 2, 16)]),
        None
    );
    assert!(dst[..MIB] == src[..MIB]);
    assert_eq!(dst[MIB..MIB + 16], [&src[..8], &src[16..24]].concat());
}

#[test]
fn the_cpu_finishes_a_job_whose_device_halts_after_the_first_span() {
    // A span is 32 MiB, or 16 of the model's descriptors.
    let halting = model("devices=1,halt-after=18,reset-ms=never");
    let engine = engine(DsaConfig {
        drain_timeout: Duration::from_secs(60),
        ..halting
    });
    let ([src, dst], len) = (buffers(70 * MIB), 70 * MIB);
    let op = Op::CopyCrc {
        dst: dst.at(0),
        src: src.at(0),
        len,
        seed: 7,
    };
    let report = submit(&engine, vec![op], EngineChoice::Auto).unwrap();
    assert_eq!(
        (report.engine, report.fallback),
        (EngineKind::Cpu, Some(Fallback::DsaFailed))
    );
    assert_eq!(
        report.outcomes,
        [Outcome::Crc(crc32c::crc32c_append(7, src))]
    );
    assert!(dst[..] == src[..]);
}

#[test]
fn a_stall_fails_its_job_and_the_next_one_runs_on_the_cpu() {
    let brief = Duration::from_millis(300);
    let engine = engine(DsaConfig {
        drain_timeout: brief,
        ..model("devices=1,hang-after=1,reset-ms=never")
    });
    let copy = || {
        let [src, dst] = buffers(MIB);
        submit(
            &engine,
            vec![Op::Copy {
                dst: dst.at(0),
                src: src.at(0),
                len: MIB,
            }],
            EngineChoice::Auto,
        )
    };
    assert!(matches!(copy(), Err(Error::Stalled(_))));
    assert_eq!(copy().unwrap().fallback, Some(Fallback::DsaUnusable));
}
