//! The machine's NUMA nodes, as sysfs describes them.

use std::fs;
use std::path::Path;

/// One NUMA node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// The kernel's number for it.
    pub id: u32,
    /// Its CPUs. Empty for a node that is only memory.
    pub cpus: Vec<usize>,
    /// Whether it has memory.
    pub has_memory: bool,
    /// The firmware's distance to each node, in the order of [`Topology::nodes`].
    pub distances: Vec<u32>,
    /// Read bandwidth from its nearest CPUs in MB/s, where the firmware's HMAT gives it.
    pub bandwidth: Option<u64>,
}

/// The machine's NUMA nodes. Empty on a kernel without NUMA.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// The online nodes, by rising number.
    pub nodes: Vec<Node>,
}

impl Topology {
    /// Reads this machine's nodes.
    pub fn detect() -> Self {
        Self::read(Path::new("/sys/devices/system/node"))
    }

    /// Reads the nodes under a sysfs directory.
    pub fn read(root: &Path) -> Self {
        let text = |name: &str| fs::read_to_string(root.join(name)).unwrap_or_default();
        let with_memory = parse_list(&text("has_memory"));
        let nodes = parse_list(&text("online")).into_iter().filter_map(|id| {
            let attribute = |name: &str| text(&format!("node{id}/{name}"));
            let bandwidth = attribute("access0/initiators/read_bandwidth")
                .trim()
                .parse()
                .ok();
            Some(Node {
                id: id.try_into().ok()?,
                cpus: parse_list(&attribute("cpulist")),
                has_memory: with_memory.contains(&id),
                distances: attribute("distance")
                    .split_whitespace()
                    .flat_map(str::parse)
                    .collect(),
                bandwidth: bandwidth.filter(|&bandwidth| bandwidth > 0),
            })
        });
        Self {
            nodes: nodes.collect(),
        }
    }

    /// The node that `cpu` belongs to.
    pub fn node_of_cpu(&self, cpu: usize) -> Option<u32> {
        self.nodes
            .iter()
            .find(|node| node.cpus.contains(&cpu))
            .map(|node| node.id)
    }

    /// The firmware's distance between two nodes: 10 within one, more between two.
    pub fn distance(&self, from: u32, to: u32) -> Option<u32> {
        let index = |id| self.nodes.iter().position(|node| node.id == id);
        self.nodes[index(from)?].distances.get(index(to)?).copied()
    }

    /// The high-bandwidth memory nearest to `from`. That is a node with memory and no CPU, unless
    /// the firmware rates it no faster than ordinary memory, as it does CXL and persistent memory.
    pub fn nearest_hbm(&self, from: u32) -> Option<u32> {
        let ordinary = self.nodes.iter().filter(|node| !node.cpus.is_empty());
        let ordinary = ordinary.filter_map(|node| node.bandwidth).max();
        let candidates = self.nodes.iter().filter(|node| {
            let faster = node
                .bandwidth
                .zip(ordinary)
                .is_none_or(|(own, ordinary)| own > ordinary);
            node.has_memory && node.cpus.is_empty() && faster
        });
        candidates
            .map(|node| node.id)
            .min_by_key(|&id| self.distance(from, id).unwrap_or(u32::MAX))
    }
}

/// Parses the kernel's list format, such as `0-3,8`.
fn parse_list(text: &str) -> Vec<usize> {
    let ranges = text.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets, each with a node that has no CPU. Node 1 is offline.
    fn two_sockets(far_memory_bandwidth: Option<u64>) -> Topology {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let file = root.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        };
        write("online", "0,2-4");
        write("has_memory", "0,2-4");
        let nodes = [
            (0, "0-1,4", "10 21 13 23"),
            (2, "2-3", "21 10 23 13"),
            (3, "", "13 23 10 23"),
            (4, "", "23 13 23 10"),
        ];
        for (id, cpus, distances) in nodes {
            write(&format!("node{id}/cpulist"), cpus);
            write(&format!("node{id}/distance"), distances);
            if let Some(far) = far_memory_bandwidth {
                let bandwidth = if cpus.is_empty() { far } else { 250_000 };
                write(
                    &format!("node{id}/access0/initiators/read_bandwidth"),
                    &bandwidth.to_string(),
                );
            }
        }
        Topology::read(root.path())
    }

    #[test]
    fn cpus_and_distances_survive_a_gap_in_node_numbers() {
        let topology = two_sockets(None);
        assert_eq!(
            [4, 3, 5].map(|cpu| topology.node_of_cpu(cpu)),
            [Some(0), Some(2), None]
        );
        assert_eq!(
            [2, 3, 1].map(|to| topology.distance(0, to)),
            [Some(21), Some(13), None]
        );
    }

    #[test]
    fn each_socket_gets_its_own_hbm() {
        for topology in [two_sockets(None), two_sockets(Some(800_000))] {
            assert_eq!(
                [0, 2].map(|from| topology.nearest_hbm(from)),
                [Some(3), Some(4)]
            );
        }
    }

    #[test]
    fn slow_memory_without_cpus_is_not_hbm() {
        assert_eq!(two_sockets(Some(30_000)).nearest_hbm(0), None);
    }
}
