//! A made-up sysfs, held in memory so that it needs no writable directory and leaves nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::settings::ModelSettings;

pub(super) struct Tree(BTreeMap<PathBuf, String>);

impl Tree {
    pub fn new(settings: &ModelSettings) -> Self {
        let mut tree = Self(BTreeMap::new());
        for node in 0..settings.nodes {
            let row: Vec<_> = (0..settings.nodes)
                .map(|to| if to == node { "10" } else { "21" })
                .collect();
            tree.add(
                &format!("devices/system/node/node{node}"),
                [("distance", row.join(" "))],
            );
        }
        for position in 0..settings.devices {
            // As on a real Xeon, IAA devices take the odd numbers.
            let node = position * settings.nodes / settings.devices;
            tree.add_device("dsa", 2 * position, node, settings);
            tree.add_device("iax", 2 * position + 1, node, settings);
        }
        tree
    }

    fn add_device(&mut self, kind: &str, number: u32, node: u32, settings: &ModelSettings) {
        let device = format!("bus/dsa/devices/{kind}{number}");
        // DSA 1.0, less the overlapping copies and the operations that are not modelled.
        let capabilities: u64 = 0x40_915f_0101 | u64::from(settings.cache_control) << 2;
        let operations: u32 = 0x0003_023d | u32::from(settings.batch_by_write) << 1;
        self.add(
            &device,
            [
                ("state", "enabled".into()),
                ("version", "0x100".into()),
                ("numa_node", node.to_string()),
                ("pasid_enabled", "1".into()),
                ("cmd_status", "0x0".into()),
                ("gen_cap", format!("{capabilities:#x}")),
                (
                    "op_cap",
                    format!("{}{operations:08x}", "00000000,".repeat(7)),
                ),
            ],
        );
        for index in 0..settings.queues {
            let attributes = [
                ("state", "enabled".into()),
                ("type", "user".into()),
                (
                    "mode",
                    if settings.dedicated {
                        "dedicated"
                    } else {
                        "shared"
                    }
                    .into(),
                ),
                ("size", settings.size.to_string()),
                (
                    "threshold",
                    if settings.dedicated { 0 } else { settings.size }.to_string(),
                ),
                ("block_on_fault", "0".into()),
                ("max_transfer_size", settings.max_transfer.to_string()),
                ("max_batch_size", settings.max_batch.to_string()),
            ];
            self.add(&format!("{device}/wq{number}.{index}"), attributes.clone());
            self.add(&format!("bus/dsa/devices/wq{number}.{index}"), attributes);
        }
    }

    fn add<const N: usize>(&mut self, directory: &str, attributes: [(&str, String); N]) {
        for (name, value) in attributes {
            self.0.insert(Path::new(directory).join(name), value + "\n");
        }
    }

    pub fn read(&self, attribute: &Path) -> io::Result<String> {
        Ok(self.0.get(attribute).ok_or(Errno::NOENT)?.clone())
    }

    pub fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let names: BTreeSet<_> = (self.0.keys())
            .filter_map(|path| path.strip_prefix(directory).ok()?.iter().next())
            .map(|name| name.to_string_lossy().into_owned())
            .collect();
        if names.is_empty() {
            Err(Errno::NOENT.into())
        } else {
            Ok(Vec::from_iter(names))
        }
    }
}
