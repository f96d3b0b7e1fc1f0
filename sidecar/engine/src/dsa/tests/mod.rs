//! The driver against the model, against made-up trees on disk, and against the system's headers.

mod discovery;
mod faults;
mod health;
mod layout;
mod submission;

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::model::{self, Model};
use super::{Dsa, DsaConfig, QueueName, QueueStatus};
use crate::calibration::Tuning;
use crate::device::{Device, DeviceError, Request};
use crate::{Buffer, Calibration, Fallback, Op, Outcome, Path, Polling};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// No test waits this long unless it is broken.
const GENEROUS: Duration = Duration::from_secs(120);

fn patient() -> DsaConfig {
    DsaConfig {
        timeout: GENEROUS,
        drain_timeout: GENEROUS,
        ..DsaConfig::default()
    }
}

fn named(names: &[&str]) -> Option<Vec<QueueName>> {
    names.iter().map(|name| QueueName::parse(name)).collect()
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < GENEROUS, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A source and a destination, both resident.
struct Buffers {
    source: Buffer,
    destination: Buffer,
}

impl Buffers {
    fn new(len: usize) -> Self {
        let (mut source, mut destination) = (Buffer::new(len).unwrap(), Buffer::new(len).unwrap());
        let period: Vec<u8> = (1..=251).collect();
        source
            .chunks_mut(251)
            .for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
        destination.fill(0xff);
        Self {
            source,
            destination,
        }
    }

    /// The whole copy, as `count` operations.
    fn copies(&self, count: usize) -> Vec<Op> {
        let len = self.source.len() / count;
        let copy = |n| Op::Copy {
            dst: self.destination.at(n * len),
            src: self.source.at(n * len),
            len,
        };
        (0..count).map(copy).collect()
    }

    fn are_equal(&self) -> bool {
        *self.source == *self.destination
    }
}

fn execute_by(
    dsa: &Dsa,
    ops: &[Op],
    inject: bool,
    path: Option<Path>,
) -> Result<(Vec<Outcome>, bool), DeviceError> {
    let tuning = Tuning::new(&Calibration::default());
    let request = Request {
        inject,
        path,
        polling: Polling::default(),
        tuning: &tuning,
    };
    let mut outcomes = Vec::new();
    // SAFETY: tests keep their buffers until the model has let go of them.
    let injected = unsafe { dsa.execute(ops, &request, &mut outcomes) }?;
    Ok((outcomes, injected))
}

fn execute(dsa: &Dsa, ops: &[Op]) -> Result<Vec<Outcome>, DeviceError> {
    execute_by(dsa, ops, false, None).map(|(outcomes, _)| outcomes)
}

#[track_caller]
fn assert_copies(dsa: &Dsa, len: usize, count: usize) {
    let buffers = Buffers::new(len);
    execute(dsa, &buffers.copies(count)).unwrap();
    assert!(buffers.are_equal());
}

#[track_caller]
fn declined<T: std::fmt::Debug>(result: Result<T, DeviceError>) -> Fallback {
    match result {
        Err(DeviceError::Declined(reason)) => reason,
        other => panic!("expected the job to be declined, but got {other:?}"),
    }
}

/// The driver on the model's first device, whose insides the test can see.
struct Rig {
    dsa: Dsa,
    model: Arc<Model>,
    device: Arc<model::Device>,
}

impl Rig {
    fn new(settings: &str) -> Self {
        Self::with(
            settings,
            DsaConfig {
                queues: named(&["wq0.0"]),
                ..patient()
            },
        )
    }

    fn with(settings: &str, mut config: DsaConfig) -> Self {
        let settings = config.model.insert(settings.parse().unwrap()).clone();
        let model = Arc::new(Model::new(settings, None));
        let dsa = Dsa::on(model.clone(), config);
        dsa.status();
        Self {
            dsa,
            device: model.device(0),
            model,
        }
    }

    fn queue(&self) -> QueueStatus {
        self.dsa.status().queues.remove(0)
    }
}

/// A sysfs and a `/dev` on disk, laid out as the kernel lays them out. Nodes are plain files.
struct Machine(tempfile::TempDir);

impl Machine {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A machine with these shared queues. Those of odd devices belong to IAA.
    fn with(queues: &[&str]) -> Self {
        let machine = Self::empty();
        for queue in queues {
            let number = QueueName::parse(queue).unwrap().device;
            let device = format!(
                "{}{number}",
                if number.is_multiple_of(2) {
                    "dsa"
                } else {
                    "iax"
                }
            );
            let op_cap = format!("{}00000001,003f03ff", "00000000,".repeat(6));
            for (name, value) in [
                ("state", "enabled"),
                ("version", "0x100"),
                ("numa_node", "-1"),
                ("pasid_enabled", "1"),
                ("gen_cap", "0x40915f0107"),
                ("op_cap", &op_cap),
            ] {
                machine.set(&format!("{device}/{name}"), value);
            }
            for (name, value) in [
                ("state", "enabled"),
                ("type", "user"),
                ("mode", "shared"),
                ("size", "16"),
                ("threshold", "15"),
                ("max_transfer_size", "2097152"),
                ("max_batch_size", "32"),
            ] {
                machine.set(&format!("{device}/{queue}/{name}"), value);
            }
            std::os::unix::fs::symlink(format!("{device}/{queue}"), machine.attribute(queue))
                .unwrap();
            write(&machine.node(queue), "");
        }
        machine
    }

    fn attribute(&self, name: &str) -> PathBuf {
        self.0.path().join("sys/bus/dsa/devices").join(name)
    }

    fn node(&self, queue: &str) -> PathBuf {
        self.0.path().join("dev/dsa").join(queue)
    }

    fn set(&self, attribute: &str, value: &str) {
        write(&self.attribute(attribute), &format!("{value}\n"));
    }

    /// The model, behind this machine's tree and nodes.
    fn config(&self, settings: &str) -> DsaConfig {
        DsaConfig {
            sysfs: Some(self.0.path().join("sys")),
            dev: Some(self.0.path().join("dev")),
            model: Some(settings.parse().unwrap()),
            ..patient()
        }
    }

    fn dsa(&self) -> Dsa {
        Dsa::new(self.config("on"))
    }
}

fn write(path: &FilePath, text: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}
