//! What the model pretends to be, and what goes wrong with it.

use std::str::FromStr;
use std::time::Duration;

/// The model's settings, parsed from `on` or a list such as `devices=4,page-faults=0.1`.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelSettings {
    pub(super) devices: u32,
    pub(super) queues: u32,
    pub(super) nodes: u32,
    pub(super) dedicated: bool,
    pub(super) size: u32,
    pub(super) max_transfer: u32,
    pub(super) max_batch: u32,
    pub(super) cache_control: bool,
    pub(super) portal: bool,
    pub(super) batch_by_write: bool,
    pub(super) sva: bool,
    pub(super) seed: u64,
    pub(super) rates: Rates,
    /// Each device halts once, on meeting this many data descriptors.
    pub(super) halt_after: Option<u64>,
    /// Each device stops answering on meeting this many, and its queues no longer drain.
    pub(super) hang_after: Option<u64>,
    /// How long a halt or a hang lasts; `None` is for ever.
    pub(super) reset: Option<Duration>,
}

/// Probabilities, per descriptor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Rates {
    pub page_faults: f64,
    pub errors: f64,
    pub lost_records: f64,
    pub halts: f64,
    /// That other processes have filled a shared queue.
    pub busy: f64,
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            devices: 2,
            queues: 1,
            nodes: 1,
            dedicated: false,
            size: 16,
            max_transfer: 2 << 20,
            max_batch: 32,
            cache_control: true,
            portal: true,
            batch_by_write: true,
            sva: true,
            seed: 1,
            rates: Rates::default(),
            halt_after: None,
            hang_after: None,
            reset: Some(Duration::from_millis(100)),
        }
    }
}

const KEYS: &str = "devices, queues, nodes, mode, size, max-transfer, max-batch, cache-control, \
    portal, batch, sva, seed, page-faults, errors, lost-records, halts, busy, halt-after, \
    hang-after, reset-ms";

impl FromStr for ModelSettings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut settings = Self::default();
        for setting in text
            .split(',')
            .map(str::trim)
            .filter(|&setting| setting != "on")
        {
            let (key, value) = setting.split_once('=').ok_or_else(|| {
                format!("{setting:?} is not on, off or KEY=VALUE; the keys are {KEYS}")
            })?;
            settings
                .set(key, value)
                .map_err(|expected| format!("in {setting:?}, expected {expected}"))?;
        }
        Ok(settings)
    }
}

impl ModelSettings {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "devices" => self.devices = within(value, 1, 8)?,
            "queues" => self.queues = within(value, 1, 8)?,
            "nodes" => self.nodes = within(value, 1, 8)?,
            "mode" => self.dedicated = either(value, "dedicated", "shared")?,
            "size" => self.size = within(value, 1, 128)?,
            "max-transfer" => self.max_transfer = power_of_two(value, 1 << 31)?,
            "max-batch" => self.max_batch = power_of_two(value, 1024)?,
            "cache-control" => self.cache_control = either(value, "on", "off")?,
            "portal" => self.portal = either(value, "allowed", "refused")?,
            "batch" => self.batch_by_write = either(value, "allowed", "refused")?,
            "sva" => self.sva = either(value, "on", "off")?,
            "seed" => self.seed = within(value, 0, u64::MAX)?,
            "page-faults" => self.rates.page_faults = within(value, 0.0, 1.0)?,
            "errors" => self.rates.errors = within(value, 0.0, 1.0)?,
            "lost-records" => self.rates.lost_records = within(value, 0.0, 1.0)?,
            "halts" => self.rates.halts = within(value, 0.0, 1.0)?,
            "busy" => self.rates.busy = within(value, 0.0, 1.0)?,
            "halt-after" => self.halt_after = Some(within(value, 1, u64::MAX)?),
            "hang-after" => self.hang_after = Some(within(value, 1, u64::MAX)?),
            "reset-ms" if value == "never" => self.reset = None,
            "reset-ms" => {
                let millis = within(value, 0, 3_600_000).map_err(|range| range + ", or never")?;
                self.reset = Some(Duration::from_millis(millis));
            }
            _ => return Err(format!("one of the keys {KEYS}")),
        }
        Ok(())
    }
}

fn within<T>(value: &str, least: T, most: T) -> Result<T, String>
where
    T: FromStr + PartialOrd + std::fmt::Display,
{
    let number = value
        .parse()
        .ok()
        .filter(|number| *number >= least && *number <= most);
    number.ok_or_else(|| format!("a number from {least} to {most}"))
}

fn power_of_two(value: &str, most: u32) -> Result<u32, String> {
    let number = within(value, 1, most)
        .ok()
        .filter(|number| number.is_power_of_two());
    number.ok_or_else(|| format!("a power of two up to {most}"))
}

fn either(value: &str, yes: &str, no: &str) -> Result<bool, String> {
    if value == yes || value == no {
        Ok(value == yes)
    } else {
        Err(format!("{yes} or {no}"))
    }
}
