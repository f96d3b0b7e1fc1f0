//! Finds queues and reads their limits. It only ever reads: configuring is an operator's job.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::descriptor::Opcode;
use super::host::Host;
use super::problem::Problem;

const BUS: &str = "bus/dsa/devices";
const NODES: &str = "devices/system/node";
/// The bit of `gen_cap` that permits the cache-control flag on writes to memory.
const CACHE_CONTROL_CAPABILITY: u64 = 1 << 2;

/// Whether other processes may use a queue at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", schemars(rename = "DsaQueueMode"))]
pub enum Mode {
    /// Many processes; a full queue says so.
    Shared,
    /// One process, which must count its own entries.
    Dedicated,
}

/// A queue's name, `wqDEVICE.INDEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueName {
    pub(super) device: u32,
    pub(super) index: u32,
}

impl QueueName {
    /// Parses a name such as `wq0.1`.
    pub fn parse(name: &str) -> Option<Self> {
        let (device, index) = name.strip_prefix("wq")?.split_once('.')?;
        Some(Self {
            device: device.parse().ok()?,
            index: index.parse().ok()?,
        })
    }

    pub(super) fn device_name(self) -> String {
        format!("dsa{}", self.device)
    }

    fn device_directory(self) -> PathBuf {
        Path::new(BUS).join(self.device_name())
    }

    fn directory(self) -> PathBuf {
        self.device_directory().join(self.to_string())
    }
}

impl std::fmt::Display for QueueName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "wq{}.{}", self.device, self.index)
    }
}

/// What sysfs says of an enabled user queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schema", schemars(rename = "DsaQueueLimits"))]
pub struct Limits {
    /// Shared or dedicated.
    pub mode: Mode,
    /// Submissions that may be outstanding: the size, or a shared queue's threshold.
    pub depth: u32,
    /// The most bytes in one descriptor.
    pub max_transfer: u32,
    /// The most descriptors in one batch.
    pub max_batch: u32,
    /// Whether writes can be steered to the cache.
    pub cache_control: bool,
    /// One bit for each opcode below 32 that the queue accepts.
    pub operations: u32,
    /// The device's hardware version, 0x100 for DSA 1.0.
    pub version: u32,
}

impl Limits {
    pub(super) fn supports(&self, opcode: Opcode) -> bool {
        self.operations & (1 << opcode as u8) != 0
    }
}

/// One directory's attributes.
struct Attributes<'a> {
    host: &'a dyn Host,
    directory: PathBuf,
}

impl<'a> Attributes<'a> {
    /// The device's, and the queue's.
    fn of(host: &'a dyn Host, name: QueueName) -> [Self; 2] {
        [name.device_directory(), name.directory()].map(|directory| Self { host, directory })
    }

    fn parsed<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, Problem> {
        let path = self.directory.join(name);
        let unreadable = |why: String| Problem::unreadable(&path.to_string_lossy(), &why);
        let text = self
            .host
            .read(&path)
            .map_err(|error| unreadable(error.to_string()))?;
        parse(text.trim()).ok_or_else(|| unreadable(format!("unexpected value {:?}", text.trim())))
    }

    fn text(&self, name: &str) -> Result<String, Problem> {
        self.parsed(name, |text| Some(text.to_owned()))
    }

    /// Counts saturate: a queue may allow more than a descriptor's 32-bit field can ask for.
    fn count(&self, name: &str, least: u32) -> Result<u32, Problem> {
        self.parsed(name, |text| {
            let count = u32::try_from(text.parse::<u64>().ok()?).unwrap_or(u32::MAX);
            (count >= least).then_some(count)
        })
    }
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// The lowest word of `op_cap` or `op_config`. Linux 6.1 and later print comma-separated words,
/// highest first; earlier kernels print space-separated ones, lowest first.
fn operation_bits(text: &str) -> Option<u32> {
    let word = match text.rsplit_once(',') {
        Some((_, lowest)) => lowest,
        None => text.split(' ').next()?,
    };
    u32::try_from(hexadecimal(word)? & u64::from(u32::MAX)).ok()
}

/// Every queue of every DSA device, enabled or not. IAA devices share the bus, the numbering and
/// the `wq` prefix, so queues are found through their parents.
pub(super) fn queues(host: &dyn Host) -> Result<Vec<QueueName>, Problem> {
    let entries = host
        .list(Path::new(BUS))
        .map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => Problem::no_driver(),
            _ => Problem::unreadable(BUS, &error.to_string()),
        })?;
    let is_device = |name: &&String| {
        name.strip_prefix("dsa")
            .is_some_and(|n| n.parse::<u32>().is_ok())
    };
    let devices: Vec<_> = entries.iter().filter(is_device).collect();
    if devices.is_empty() {
        return Err(Problem::no_device());
    }
    let mut queues: Vec<_> = devices
        .into_iter()
        .flat_map(|device| host.list(&Path::new(BUS).join(device)).unwrap_or_default())
        .filter_map(|name| QueueName::parse(&name))
        .collect();
    queues.sort();
    Ok(queues)
}

/// Reads a queue's limits, or the first reason why it cannot work.
pub(super) fn inspect(host: &dyn Host, name: QueueName) -> Result<Limits, Problem> {
    if host.list(&name.directory()).is_err() {
        queues(host)?;
        return Err(Problem::no_such_queue());
    }
    let [device, queue] = Attributes::of(host, name);
    // First, because it explains why a queue could not be enabled.
    if device.count("pasid_enabled", 0)? == 0 {
        return Err(Problem::no_pasid());
    }
    if let Some(problem) = outage(host, name) {
        return Err(problem);
    }
    let kind = queue.text("type")?;
    if kind != "user" {
        return Err(Problem::not_for_users(&kind));
    }
    let mode = queue.parsed("mode", |text| match text {
        "shared" => Some(Mode::Shared),
        "dedicated" => Some(Mode::Dedicated),
        _ => None,
    })?;
    // Only some hardware can restrict the operations of one queue.
    let permitted = queue
        .parsed("op_config", operation_bits)
        .unwrap_or(u32::MAX);
    Ok(Limits {
        mode,
        depth: queue.count(
            if mode == Mode::Shared {
                "threshold"
            } else {
                "size"
            },
            1,
        )?,
        max_transfer: queue.count("max_transfer_size", 1)?,
        max_batch: queue.count("max_batch_size", 0).unwrap_or(0),
        cache_control: device.parsed("gen_cap", hexadecimal)? & CACHE_CONTROL_CAPABILITY != 0,
        operations: device.parsed("op_cap", operation_bits)? & permitted,
        version: device
            .parsed("version", |text| hexadecimal(text)?.try_into().ok())
            .unwrap_or(0),
    })
}

/// Says so if the queue or its device is not running.
pub(super) fn outage(host: &dyn Host, name: QueueName) -> Option<Problem> {
    let [device, queue] = Attributes::of(host, name);
    [(&device, "the device"), (&queue, "the queue")]
        .into_iter()
        .find_map(
            |(attributes, what)| match attributes.text("state").as_deref() {
                Ok("enabled") => None,
                Ok("halted") => Some(Problem::halted()),
                Ok(_) => Some(Problem::not_enabled(
                    what,
                    device.parsed("cmd_status", hexadecimal).ok(),
                )),
                Err(problem) => Some(problem.clone()),
            },
        )
}

/// The NUMA node of a queue's device, unless the firmware names none.
pub(super) fn numa_node(host: &dyn Host, name: QueueName) -> Option<u32> {
    let [device, _] = Attributes::of(host, name);
    device.count("numa_node", 0).ok()
}

/// How far each online node is from `node`, in the firmware's units.
pub(super) fn distances(host: &dyn Host, node: u32) -> Vec<(u32, u32)> {
    let mut nodes: Vec<u32> = (host.list(Path::new(NODES)).unwrap_or_default().iter())
        .filter_map(|name| name.strip_prefix("node")?.parse().ok())
        .collect();
    nodes.sort_unstable();
    let row = host
        .read(&Path::new(NODES).join(format!("node{node}/distance")))
        .unwrap_or_default();
    let distances = row
        .split_whitespace()
        .map_while(|distance| distance.parse().ok());
    nodes.into_iter().zip(distances).collect()
}
