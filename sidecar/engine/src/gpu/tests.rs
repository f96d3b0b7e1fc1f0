//! The tests that are ignored need PoCL, which `make test-gpu` installs and names in the environment.

use rustix::mm::{MprotectFlags, mprotect};

use super::api::{DEVICE_TYPE_CPU, DEVICE_TYPE_GPU};
use super::choice::Description;
use super::*;
use crate::conformance::{self, Suite};
use crate::dsa::DsaConfig;
use crate::{Buffer, Calibration, Config, Engine, EngineChoice, Options, Report};

const MIB: usize = 1 << 20;

fn engine(gpu: GpuConfig) -> Engine {
    let sysfs = Some("/nonexistent".into());
    Engine::new(Config {
        gpu,
        dsa: DsaConfig {
            sysfs,
            ..DsaConfig::default()
        },
        ..Config::default()
    })
}

fn model() -> GpuConfig {
    GpuConfig {
        usage: GpuUse::Model,
        ..GpuConfig::from_env()
    }
}

/// A `/dev` in which a GPU seems to be.
fn with_device_node(config: GpuConfig) -> (tempfile::TempDir, GpuConfig) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("dri")).unwrap();
    std::fs::write(directory.path().join("dri/renderD128"), "").unwrap();
    let dev = directory.path().into();
    (
        directory,
        GpuConfig {
            dev,
            usage: GpuUse::Auto,
            ..config
        },
    )
}

fn claiming_a_gain(from: usize, work_size: WorkSize) -> Calibration {
    let gpu = Some(GpuFit {
        work_size,
        gains_from_bytes: Some(from),
    });
    Calibration {
        gpu,
        ..Calibration::default()
    }
}

/// Copies from read-only memory, as a received payload is, and checks the result.
fn copy(engine: &Engine, choice: EngineChoice, len: usize) -> Report {
    let (mut src, dst) = (
        Buffer::new(len + 4096).unwrap(),
        Buffer::new(len + 4096).unwrap(),
    );
    fastrand::Rng::with_seed(1).fill(&mut src[..]);
    let options = Options {
        engine: choice,
        ..Options::default()
    };
    let op = Op::Copy {
        dst: dst.at(3),
        src: src.at(70),
        len,
    };
    // SAFETY: the pages are the source's own, and the copy lies in the buffers.
    let report = unsafe {
        mprotect(src.at(0).cast(), src.len(), MprotectFlags::READ).unwrap();
        engine.run(&[op], &options).unwrap()
    };
    assert!(dst[3..][..len] == src[70..][..len]);
    report
}

fn route(engine: &Engine, choice: EngineChoice, len: usize) -> (EngineKind, Option<Fallback>) {
    let report = copy(engine, choice, len);
    (report.engine, report.fallback)
}

#[test]
fn without_a_device_node_no_library_is_looked_for() {
    let nothing = GpuConfig {
        library: "/no/such.so".into(),
        dev: "/nonexistent".into(),
        ..GpuConfig::default()
    };
    let (_directory, seeming) = with_device_node(nothing.clone());
    for (config, cause) in [(nothing, "no GPU's device node"), (seeming, "/no/such.so")] {
        let engine = engine(config);
        engine.fingerprint();
        assert_eq!(
            route(&engine, EngineChoice::Auto, 2 * MIB),
            (EngineKind::Cpu, None)
        );
        let before = engine.status().gpu.problem.unwrap_or_default();
        assert!(
            !before.contains("such.so"),
            "only a job for the GPU loads it"
        );
        assert_eq!(
            route(&engine, EngineChoice::Gpu, 2 * MIB),
            (EngineKind::Cpu, Some(Fallback::NoGpu))
        );
        assert!(engine.status().gpu.problem.unwrap().contains(cause));
    }
}

#[test]
fn only_hardware_that_shares_the_hosts_memory_counts_as_a_gpu() {
    let flaw = |name: &str, kinds, shares_host_memory| {
        let (name, little_endian) = (name.into(), true);
        Description {
            name,
            kinds,
            shares_host_memory,
            little_endian,
        }
        .flaw(&GpuUse::Auto)
    };
    assert_eq!(flaw("Iris Xe", DEVICE_TYPE_GPU, true), None);
    assert_eq!(
        flaw("A100", DEVICE_TYPE_GPU, false),
        Some("has memory of its own")
    );
    assert_eq!(
        flaw("all kinds", DEVICE_TYPE_GPU | DEVICE_TYPE_CPU, true),
        Some("runs on the CPU")
    );
    assert_eq!(
        flaw("llvmpipe (LLVM 19)", DEVICE_TYPE_GPU, true),
        Some("runs on the CPU")
    );
    assert_eq!(flaw("FPGA", 1 << 3, true), Some("is no GPU"));
}

#[test]
fn a_gain_must_be_clear_and_hold_at_every_larger_size() {
    let (win, narrow, loss) = ([1.0, 2.0], [1.0, 1.1], [2.0, 1.0]);
    assert_eq!(
        gains_from(&[(1, win), (2, loss), (3, win), (4, win)]),
        Some(3)
    );
    assert_eq!(gains_from(&[(1, win), (2, narrow)]), None);
    assert_eq!(gains_from(&[]), None);
}

#[test]
#[ignore = "needs PoCL: make test-gpu"]
fn pocl_passes_the_conformance_suite() {
    let engine = engine(model());
    assert_eq!(
        route(&engine, EngineChoice::Gpu, 2 * MIB),
        (EngineKind::GpuModel, None),
        "{:?}",
        engine.status().gpu
    );
    let suite = Suite {
        engine: EngineChoice::Gpu,
        seed: 1,
        operations: 1000,
        allow_fallback: false,
    };
    for case in conformance::run(&engine, &suite) {
        assert_eq!(case.failure, None, "{}", case.name);
    }
}

#[test]
#[ignore = "needs PoCL: make test-gpu"]
fn pocl_copies_with_every_work_size_and_past_one_buffers_limit() {
    let engine = engine(model());
    let absurd = WorkSize {
        group: 0,
        bytes_per_item: 0,
    };
    for size in WorkSize::CANDIDATES.into_iter().chain([absurd]) {
        engine.set_calibration(claiming_a_gain(MIB, size));
        assert_eq!(
            copy(&engine, EngineChoice::Gpu, MIB + 5000).engine,
            EngineKind::GpuModel
        );
    }
    assert_eq!(
        copy(&engine, EngineChoice::Gpu, 65 * MIB).engine,
        EngineKind::GpuModel
    );
}

#[test]
#[ignore = "needs PoCL: make test-gpu"]
fn pocl_is_calibrated_as_a_model_that_never_gains() {
    let engine = engine(model());
    // A machine too busy to finish leaves the GPU out, so ask again.
    let calibration = std::iter::repeat_with(|| engine.calibrate())
        .take(10)
        .find(|found| found.gpu.is_some());
    let calibration = calibration.unwrap();
    assert_eq!(
        calibration.fit(Path::Opencl).unwrap().engine,
        EngineKind::GpuModel
    );
    assert_eq!(calibration.gpu.unwrap().gains_from_bytes, None);
    assert!(calibration.fingerprint.ends_with("gpu-model"));
}

#[test]
#[ignore = "needs PoCL: make test-gpu"]
fn pocl_is_never_taken_for_a_gpu_whatever_the_calibration_claims() {
    let (_directory, beside_a_gpu) = with_device_node(model());
    for config in [model(), beside_a_gpu.clone()] {
        let engine = engine(config);
        engine.set_calibration(claiming_a_gain(MIB, WorkSize::CANDIDATES[0]));
        assert_eq!(
            route(&engine, EngineChoice::Auto, 2 * MIB),
            (EngineKind::Cpu, None)
        );
        assert_eq!(engine.status().auto, EngineKind::Cpu);
    }
    let engine = engine(beside_a_gpu);
    assert_eq!(
        copy(&engine, EngineChoice::Gpu, 2 * MIB).fallback,
        Some(Fallback::NoGpu)
    );
    assert!(
        engine
            .status()
            .gpu
            .problem
            .unwrap()
            .contains("runs on the CPU")
    );
}

#[test]
#[ignore = "needs PoCL: make test-gpu"]
fn pocl_posing_as_a_gpu_is_picked_only_where_it_gains_and_until_it_fails() {
    let engine = engine(GpuConfig {
        poses_as_gpu: true,
        ..model()
    });
    assert_eq!(
        route(&engine, EngineChoice::Auto, 4 * MIB),
        (EngineKind::Cpu, None)
    );
    assert_eq!(engine.status().gpu.device, None, "nothing was loaded");

    engine.set_calibration(claiming_a_gain(4 * MIB, WorkSize::CANDIDATES[0]));
    assert_eq!(engine.status().auto, EngineKind::Gpu);
    assert_eq!(
        route(&engine, EngineChoice::Auto, 2 * MIB),
        (EngineKind::Cpu, None)
    );
    assert_eq!(
        route(&engine, EngineChoice::Auto, 4 * MIB),
        (EngineKind::Gpu, None)
    );

    engine.gpu().give_up(&"it was reset");
    assert_eq!(
        route(&engine, EngineChoice::Auto, 4 * MIB),
        (EngineKind::Cpu, Some(Fallback::GpuFailed))
    );
    assert_eq!(engine.status().auto, EngineKind::Cpu);
}
