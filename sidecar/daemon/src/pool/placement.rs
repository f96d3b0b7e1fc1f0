//! Which NUMA node a segment comes from.

use memlane_engine::numa::Topology;

use crate::broker::Order;
use crate::policy::Placement;

/// `None` when there is nothing to choose.
pub fn choose(topology: &Topology, order: &Order) -> Result<Option<u32>, String> {
    let node_of = |pid| {
        let node = last_cpu(pid).and_then(|cpu| topology.node_of_cpu(cpu));
        node.ok_or_else(|| {
            format!(
                "cannot see where process {pid} runs; run the sidecar in the host's PID namespace"
            )
        })
    };
    if let Some(node) = order.node {
        // Asking a machine for the only node that it has needs no privilege.
        let is_only = topology.nodes.iter().all(|other| other.id == node);
        return Ok((!is_only).then_some(node));
    }
    match order.placement {
        Placement::Hbm => topology
            .nearest_hbm(node_of(order.sender_pid).unwrap_or(0))
            .map(Some)
            .ok_or_else(|| {
                "a policy asks for hbm, and this machine has no high-bandwidth memory; set \
             memory.placement to local"
                    .to_owned()
            }),
        _ if topology.nodes.len() < 2 => Ok(None),
        Placement::Local => node_of(order.sender_pid).map(Some),
        Placement::Receiver => node_of(order.receiver_pid.unwrap_or(order.sender_pid)).map(Some),
    }
}

/// The CPU that the process's main thread last ran on.
fn last_cpu(pid: u32) -> Option<usize> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // Field 2 is the program's name, which may hold anything; the CPU is field 39.
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name)
        .ok()?
        .split_whitespace()
        .nth(39 - 3)?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

    use super::*;

    #[test]
    fn the_cpu_of_a_pinned_thread_is_found() {
        let allowed = sched_getaffinity(None).unwrap();
        let cpu = (0..CpuSet::MAX_CPU)
            .rfind(|cpu| allowed.is_set(*cpu))
            .unwrap();
        let pinned = std::thread::Builder::new()
            .name("odd) 1 2".into())
            .spawn(move || {
                let mut only = CpuSet::new();
                only.set(cpu);
                sched_setaffinity(None, &only).unwrap();
                last_cpu(gettid().as_raw_nonzero().get().unsigned_abs())
            });
        assert_eq!(pinned.unwrap().join().unwrap(), Some(cpu));
    }
}
