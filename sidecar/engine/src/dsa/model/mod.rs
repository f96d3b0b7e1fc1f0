//! A software model of DSA and of its kernel driver, for machines that have neither.
//!
//! It takes the same 64 bytes as the hardware, on threads of its own, and writes real completion
//! records. It decodes descriptors and reads sysfs with its own code and constants, so that it
//! cannot share a mistake with the driver. Its speed says nothing about DSA's.

mod decode;
mod device;
mod dice;
mod execute;
mod file;
mod memory;
mod settings;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::io::Errno;

use self::decode::Rules;
pub(super) use self::device::Device;
use self::file::ModelFile;
pub use self::settings::ModelSettings;
use self::tree::Tree;
use super::fork::Origin;
use super::host::{Host, QueueFile};
use super::kernel::Kernel;

/// Where the model's devices are described.
enum Description {
    MadeUp(Tree),
    /// A tree on disk, whose device nodes must really open.
    Given(Kernel),
}

pub(super) struct Model {
    settings: ModelSettings,
    description: Description,
    devices: Mutex<BTreeMap<u32, Arc<Device>>>,
}

impl Model {
    pub fn new(settings: ModelSettings, given: Option<Kernel>) -> Self {
        let description = given.map_or_else(
            || Description::MadeUp(Tree::new(&settings)),
            Description::Given,
        );
        Self {
            settings,
            description,
            devices: Mutex::default(),
        }
    }

    pub fn device(&self, number: u32) -> Arc<Device> {
        let mut devices = self.devices.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Arc::new(Device::new(number, &self.settings));
        Arc::clone(devices.entry(number).or_insert_with(new))
    }

    fn rules(&self, device: u32, queue: &str) -> Option<Rules> {
        let read = |name: &str| {
            let text = self
                .read(Path::new(&format!("bus/dsa/devices/dsa{device}/{name}")))
                .ok()?;
            Some(text.trim().to_owned())
        };
        let number = |name: &str| read(&format!("{queue}/{name}"))?.parse::<usize>().ok();
        let mask = |name: &str| {
            let text = read(name)?;
            let digits = text.split(' ').next()?.replace("0x", "");
            u32::from_str_radix(digits.get(digits.len().saturating_sub(8)..)?, 16).ok()
        };
        let dedicated = read(&format!("{queue}/mode"))? == "dedicated";
        let operations = mask("op_cap")? & mask(&format!("{queue}/op_config")).unwrap_or(!0);
        Some(Rules {
            dedicated,
            capacity: number(if dedicated { "size" } else { "threshold" })?,
            max_transfer: number("max_transfer_size")?,
            max_batch: number("max_batch_size").unwrap_or(0),
            block_on_fault: number("block_on_fault") == Some(1),
            cache_control: mask("gen_cap")? & 0b100 != 0,
            operations,
        })
    }
}

impl Host for Model {
    fn read(&self, attribute: &Path) -> io::Result<String> {
        let device = attribute.to_str().and_then(|path| {
            path.strip_prefix("bus/dsa/devices/dsa")?
                .strip_suffix("/state")?
                .parse()
                .ok()
        });
        if device.is_some_and(|number| self.device(number).is_halted()) {
            return Ok("halted\n".into());
        }
        match &self.description {
            Description::MadeUp(tree) => tree.read(attribute),
            Description::Given(kernel) => kernel.read(attribute),
        }
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        match &self.description {
            Description::MadeUp(tree) => tree.list(directory),
            Description::Given(kernel) => kernel.list(directory),
        }
    }

    fn open(&self, queue: &str) -> io::Result<Box<dyn QueueFile>> {
        let node = match &self.description {
            Description::MadeUp(_) => None,
            Description::Given(kernel) => Some(kernel.open_node(queue)?),
        };
        let numbers = queue
            .strip_prefix("wq")
            .and_then(|numbers| numbers.split_once('.'));
        let (number, index) = numbers
            .and_then(|(device, index)| Some((device.parse().ok()?, index.parse().ok()?)))
            .ok_or(Errno::NOENT)?;
        let mut rules = self.rules(number, queue).ok_or(Errno::NXIO)?;
        if !self.settings.sva {
            return Err(Errno::OPNOTSUPP.into());
        }
        // A kernel that refuses batches hides their bit, but the hardware still has them.
        let may_write_batches = self.settings.batch_by_write && rules.operations & 0b10 != 0;
        rules.operations |= 0b10;
        let device = self.device(number);
        Ok(Box::new(ModelFile {
            client: device.attach(index, rules)?,
            device,
            may_map: self.settings.portal,
            may_write_batches,
            mapped: false,
            origin: Origin::here(),
            _node: node,
        }))
    }
}
