//! Which queues a process uses, and how. SDKs and the sidecar read the same variables.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::model::ModelSettings;
use super::problem::Problem;
use super::sysfs::QueueName;

/// How a large job is spread over devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", schemars(rename = "DsaSplit"))]
pub enum Split {
    /// Between the device nearest the source and the one nearest the destination.
    #[default]
    PushPull,
    /// Not at all: whole jobs go to each device in turn.
    RoundRobin,
    /// Over every device.
    All,
}

/// The driver's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct DsaConfig {
    /// The queues that this process may use. `None` means every shared queue that it can open,
    /// and never a dedicated one, which would lock its rightful owner out.
    pub queues: Option<Vec<QueueName>>,
    /// How a large job is spread over devices.
    pub split: Split,
    /// Whether to try mapping portals. Without, descriptors go by `write()`.
    pub portal: bool,
    /// The most devices that one job is spread over.
    pub max_devices: usize,
    /// How long a queue may go without completing any of a job's descriptors.
    pub timeout: Duration,
    /// How long a failed queue may take to drain before its jobs' buffers are quarantined.
    pub drain_timeout: Duration,
    /// How soon a failed queue is tried again. The delay doubles while it keeps failing.
    pub retry: Duration,
    /// Stands in for `/sys`.
    pub sysfs: Option<PathBuf>,
    /// Stands in for `/dev`.
    pub dev: Option<PathBuf>,
    /// Runs on the device model in place of hardware.
    pub model: Option<ModelSettings>,
    /// A setting that could not be understood. It turns DSA off, and shows in status.
    pub invalid: Option<Problem>,
}

impl Default for DsaConfig {
    fn default() -> Self {
        Self {
            queues: None,
            split: Split::default(),
            portal: true,
            max_devices: usize::MAX,
            timeout: Duration::from_secs(2),
            drain_timeout: Duration::from_secs(2),
            retry: Duration::from_millis(500),
            sysfs: None,
            dev: None,
            model: None,
            invalid: None,
        }
    }
}

type Setter = fn(&mut DsaConfig, &str) -> Result<(), String>;

const VARIABLES: [(&str, Setter); 8] = [
    ("MEMLANE_DSA_MODEL", |config, value| {
        config.model = if value == "off" {
            None
        } else {
            Some(value.parse()?)
        };
        Ok(())
    }),
    // What came with a pod's slot. A queue that the pod asked for is named in the next, and wins.
    ("MEMLANE_DSA_DEFAULT_QUEUES", set_queues),
    ("MEMLANE_DSA_QUEUES", set_queues),
    ("MEMLANE_DSA_SPLIT", |config, value| {
        config.split = match value {
            "push-pull" => Split::PushPull,
            "round-robin" => Split::RoundRobin,
            "all" => Split::All,
            _ => return Err(format!("{value:?} is not push-pull, round-robin or all")),
        };
        Ok(())
    }),
    ("MEMLANE_DSA_SUBMIT", |config, value| {
        config.portal = match value {
            "auto" => true,
            "write" => false,
            _ => return Err(format!("{value:?} is not auto or write")),
        };
        Ok(())
    }),
    ("MEMLANE_DSA_TIMEOUT_MS", |config, value| {
        let millis = value
            .parse()
            .ok()
            .filter(|millis| (1..=600_000).contains(millis));
        let millis = millis.ok_or(format!("{value:?} is not a whole number from 1 to 600000"))?;
        config.timeout = Duration::from_millis(millis);
        config.drain_timeout = config.timeout;
        Ok(())
    }),
    ("MEMLANE_DSA_SYSFS", |config, value| {
        config.sysfs = Some(value.into());
        Ok(())
    }),
    ("MEMLANE_DSA_DEV", |config, value| {
        config.dev = Some(value.into());
        Ok(())
    }),
];

impl DsaConfig {
    /// Reads the `MEMLANE_DSA_*` variables. An empty one counts as unset.
    pub fn from_env() -> Self {
        Self::from_variables(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    /// The defaults, on the device model.
    pub fn with_model(settings: ModelSettings) -> Self {
        Self {
            model: Some(settings),
            ..Self::default()
        }
    }

    /// How long a job waits for room, and how often a late one looks for a halt.
    pub(super) fn patience(&self) -> Duration {
        self.timeout / 40
    }

    pub(super) fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let mut config = Self::default();
        for (name, set) in VARIABLES {
            if let Some(value) = lookup(name).filter(|value| !value.trim().is_empty())
                && let Err(complaint) = set(&mut config, value.trim())
            {
                config
                    .invalid
                    .get_or_insert(Problem::bad_setting(name, &complaint));
            }
        }
        config
    }
}

fn set_queues(config: &mut DsaConfig, list: &str) -> Result<(), String> {
    config.queues = Some(queue_names(list)?);
    Ok(())
}

fn queue_names(list: &str) -> Result<Vec<QueueName>, String> {
    if list == "none" {
        return Ok(Vec::new());
    }
    let parse = |name: &str| {
        QueueName::parse(name.trim()).ok_or(format!(
            "{name:?} is not a queue's name; expected a list like wq0.0,wq2.0, or none"
        ))
    };
    let mut names = list.split(',').map(parse).collect::<Result<Vec<_>, _>>()?;
    names.sort();
    names.dedup();
    Ok(names)
}
