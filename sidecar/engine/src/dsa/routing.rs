//! Which devices take a job.
//!
//! One device moves about 30 GiB/s, less than memory can. Anatol Fürst's thesis, "Data Movement in
//! Heterogeneous Memories with Intel Data Streaming Accelerator", found that more than two, at the
//! source's and the destination's nodes, gain little.

use super::config::Split;

/// Smaller jobs gain less from a second device than its descriptors cost.
pub(super) const SPLIT_BYTES: usize = 1 << 20;
/// The most devices that one job uses.
pub(super) const MAX_LANES: usize = 16;

/// A device that could take the job.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub device: usize,
    /// NUMA distances.
    pub to_source: u32,
    pub to_destination: u32,
}

/// Of the candidates that tie for the least `distance`, the one whose turn it is.
fn nearest(
    candidates: impl Iterator<Item = Candidate> + Clone,
    distance: fn(&Candidate) -> u32,
    turn: usize,
) -> Option<Candidate> {
    let least = candidates
        .clone()
        .map(|candidate| distance(&candidate))
        .min()?;
    let mut tied = candidates.filter(|candidate| distance(candidate) == least);
    tied.nth(turn % tied.clone().count().max(1))
}

/// Calls `take` with each device chosen, the most suitable first. `turn` counts jobs.
pub(super) fn choose(
    split: Split,
    candidates: impl Iterator<Item = Candidate> + Clone,
    large: bool,
    turn: usize,
    mut take: impl FnMut(usize),
) {
    let distance: fn(&Candidate) -> u32 = match split {
        Split::RoundRobin => |_| 0,
        Split::PushPull | Split::All => |candidate| candidate.to_destination,
    };
    let Some(first) = nearest(candidates.clone(), distance, turn) else {
        return;
    };
    take(first.device);
    let others = candidates.filter(|other| other.device != first.device);
    match split {
        Split::All if large => others.for_each(|other| take(other.device)),
        Split::PushPull if large => {
            let second = nearest(others, |candidate| candidate.to_source, turn);
            // A device far from both ends would only load the links between sockets.
            if let Some(second) = second.filter(|second| second.to_source <= first.to_source) {
                take(second.device);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The devices chosen, where device `n` is on node `nodes[n]`.
    fn chosen(
        split: Split,
        nodes: &[u32],
        from: u32,
        to: u32,
        large: bool,
        turn: usize,
    ) -> Vec<usize> {
        let distance = |a: u32, b: u32| 10 + 11 * a.abs_diff(b);
        let candidates = nodes.iter().enumerate().map(|(device, &node)| Candidate {
            device,
            to_source: distance(node, from),
            to_destination: distance(node, to),
        });
        let mut devices = Vec::new();
        choose(split, candidates, large, turn, |device| {
            devices.push(device)
        });
        devices
    }

    #[test]
    fn push_pull_takes_the_destinations_device_and_the_sources() {
        assert_eq!(
            chosen(Split::PushPull, &[0, 1, 2, 3], 0, 3, true, 0),
            [3, 0]
        );
    }

    #[test]
    fn push_pull_within_a_node_takes_two_local_devices_and_never_a_remote_one() {
        assert_eq!(
            chosen(Split::PushPull, &[0, 0, 1, 1], 1, 1, true, 0),
            [2, 3]
        );
        assert_eq!(chosen(Split::PushPull, &[0, 1], 1, 1, true, 0), [1]);
    }

    #[test]
    fn memory_on_a_node_without_devices_gets_the_nearest() {
        assert_eq!(chosen(Split::PushPull, &[0, 3], 4, 4, true, 0), [1]);
    }

    #[test]
    fn small_jobs_take_turns_among_the_devices_near_the_destination() {
        let turns = [0, 1, 2].map(|turn| chosen(Split::PushPull, &[0, 1, 1], 0, 1, false, turn));
        assert_eq!(turns, [[1], [2], [1]]);
    }

    #[test]
    fn round_robin_gives_whole_jobs_to_each_device_in_turn() {
        let turns = [0, 1, 2].map(|turn| chosen(Split::RoundRobin, &[0, 1], 0, 0, true, turn));
        assert_eq!(turns, [[0], [1], [0]]);
    }

    #[test]
    fn all_takes_every_device_for_a_large_job_only() {
        assert_eq!(chosen(Split::All, &[0, 1, 2], 1, 1, true, 0), [1, 0, 2]);
        assert_eq!(chosen(Split::All, &[0, 1, 2], 1, 1, false, 0), [1]);
    }
}
