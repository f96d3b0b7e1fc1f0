//! How descriptors reach a queue.

use super::*;
use crate::dsa::{Split, submission_costs};

#[test]
fn each_mode_of_queue_takes_its_own_instruction() {
    for (mode, path) in [("shared", Path::Enqcmd), ("dedicated", Path::Movdir64b)] {
        let rig = Rig::new(&format!("mode={mode}"));
        let writes = rig.device.tally().writes;
        assert_copies(&rig.dsa, 64 * KIB, 1);
        assert_eq!(rig.queue().path, Some(path));
        assert_eq!(rig.device.tally().writes, writes);
        assert_eq!(rig.dsa.paths(), [path, Path::Write]);
    }
}

#[test]
fn a_refused_mapping_falls_back_to_write_and_status_names_the_path() {
    let rig = Rig::new("portal=refused");
    assert_copies(&rig.dsa, 64 * KIB, 1);
    let queue = rig.queue();
    assert_eq!((queue.path, queue.problem), (Some(Path::Write), None));
    assert!(queue.portal_refused.unwrap().contains("not permitted"));
    assert_eq!(rig.dsa.paths(), [Path::Write]);
}

#[test]
fn several_copies_go_out_as_one_batch_descriptor() {
    // The kernel's refusal of batches by write() does not reach the portal.
    for settings in ["on", "portal=refused", "batch=refused"] {
        let rig = Rig::new(settings);
        let before = rig.device.tally();
        assert_copies(&rig.dsa, 512 * KIB, 8);
        let after = rig.device.tally();
        assert_eq!(
            (
                after.accepted - before.accepted,
                after.batches - before.batches
            ),
            (1, 1),
            "{settings}"
        );
    }
}

#[test]
fn where_batches_are_refused_several_copies_go_out_as_one_write() {
    let rig = Rig::new("portal=refused,batch=refused");
    let before = rig.device.tally();
    assert_copies(&rig.dsa, 512 * KIB, 8);
    let after = rig.device.tally();
    assert_eq!(
        (
            after.writes - before.writes,
            after.accepted - before.accepted
        ),
        (1, 8)
    );
    assert!(!rig.queue().batches);
}

#[test]
fn transfers_and_batches_stay_within_the_queues_limits() {
    for (max_batch, batches) in [(1, 0), (4, 4)] {
        let rig = Rig::new(&format!("max-transfer=16384,max-batch={max_batch}"));
        assert_copies(&rig.dsa, 256 * KIB + 1, 1);
        assert_eq!(
            (
                rig.device.tally().data_descriptors,
                rig.device.tally().invalid
            ),
            (17, 0)
        );
        assert_eq!(rig.queue().batch_descriptors.saturating_sub(2), batches);
    }
}

/// Starts `threads` copies against a paused device, and lets it go once `held` is true.
fn crowd(rig: &Rig, threads: usize, held: impl Fn() -> bool) {
    rig.device.pause();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| assert_copies(&rig.dsa, 160 * KIB, 10));
        }
        eventually("the queue is full", held);
        rig.device.resume();
    });
}

#[test]
fn short_writes_and_eagain_lose_no_descriptor() {
    let rig = Rig::new("portal=refused,batch=refused,size=4");
    crowd(&rig, 2, || {
        let tally = rig.device.tally();
        tally.short_writes > 0 && tally.retried > tally.short_writes
    });
    assert_eq!(rig.device.tally().data_descriptors, 20);
}

#[test]
fn a_full_shared_queue_is_backpressure_for_many_threads() {
    let rig = Rig::new("size=2");
    crowd(&rig, 40, || rig.device.tally().retried > 0);
    assert_eq!(rig.device.tally().data_descriptors, 400);
    let queue = rig.queue();
    assert!(queue.queue_full > 0 && queue.failures == 0);
}

#[test]
fn a_dedicated_queue_is_never_overfilled_by_either_path() {
    for path in [
        "portal=allowed",
        "max-batch=1",
        "portal=refused,batch=refused",
    ] {
        let rig = Rig::new(&format!("mode=dedicated,size=3,{path}"));
        crowd(&rig, 8, || rig.queue().queue_full >= 8);
        assert_eq!(
            (
                rig.device.tally().dropped,
                rig.device.tally().data_descriptors
            ),
            (0, 80)
        );
    }
}

#[test]
fn a_queue_that_stays_full_hands_the_job_back_and_stays_healthy() {
    let config = DsaConfig {
        queues: named(&["wq0.0"]),
        timeout: Duration::from_secs(8),
        ..patient()
    };
    let rig = Rig::with("size=1", config);
    let accepted = rig.device.tally().accepted;
    rig.device.pause();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_copies(&rig.dsa, 4 * KIB, 1));
        eventually("the queue is full", || {
            rig.device.tally().accepted > accepted
        });
        let result = execute(&rig.dsa, &Buffers::new(4 * KIB).copies(1));
        rig.device.resume();
        assert_eq!(declined(result), Fallback::DsaBusy);
    });
    assert_eq!(rig.queue().failures, 0);
}

#[test]
fn injection_sets_cache_control_only_on_writes_and_only_where_the_device_has_it() {
    for (settings, inject, flagged) in [
        ("on", true, 1),
        ("on", false, 0),
        ("cache-control=off", true, 0),
    ] {
        let rig = Rig::new(settings);
        let buffers = Buffers::new(4 * KIB);
        let mut ops = buffers.copies(1);
        ops.push(Op::Crc {
            src: buffers.source.at(0),
            len: 9,
            seed: 0,
        });
        let (_, injected) = execute_by(&rig.dsa, &ops, inject, None).unwrap();
        assert_eq!(
            (u64::from(injected), rig.device.tally().injected),
            (flagged, flagged)
        );
        assert_eq!(rig.device.tally().invalid, 0);
    }
}

#[test]
fn a_dualcast_is_one_descriptor_if_aligned_and_two_moves_if_not() {
    for (offset, descriptors) in [(8192, 1), (8193, 2)] {
        let rig = Rig::new("on");
        let Buffers {
            source,
            destination,
        } = Buffers::new(16 * KIB);
        let op = Op::Dualcast {
            dst1: destination.at(0),
            dst2: destination.at(offset),
            src: source.at(0),
            len: 5000,
        };
        execute(&rig.dsa, &[op]).unwrap();
        assert!(
            destination[..5000] == source[..5000]
                && destination[offset..][..5000] == source[..5000]
        );
        assert_eq!(rig.device.tally().data_descriptors, descriptors);
    }
}

#[test]
fn a_large_copy_is_shared_evenly_by_the_devices_that_the_split_names() {
    for (split, max_devices, shares) in [
        (Split::PushPull, usize::MAX, [0, 0, 2, 2]),
        (Split::RoundRobin, usize::MAX, [0, 0, 0, 4]),
        (Split::All, usize::MAX, [1, 1, 1, 1]),
        (Split::All, 2, [0, 0, 2, 2]),
    ] {
        let rig = Rig::with(
            "devices=4",
            DsaConfig {
                split,
                max_devices,
                ..patient()
            },
        );
        assert_copies(&rig.dsa, 4 * MIB, 1);
        let mut bytes = [0, 2, 4, 6].map(|device| rig.model.device(device).tally().bytes);
        bytes.sort_unstable();
        assert_eq!(bytes, shares.map(|mib| mib << 20), "{split:?}");
    }
}

#[test]
fn a_copy_goes_to_the_device_on_its_memorys_node() {
    let rig = Rig::with("devices=8,nodes=8", patient());
    let buffers = Buffers::new(64 * KIB);
    let node =
        crate::numa::node_of_address(buffers.destination.at(0)).or_else(crate::numa::current_node);
    for _ in 0..8 {
        execute(&rig.dsa, &buffers.copies(1)).unwrap();
    }
    assert_eq!(
        rig.model.device(2 * node.unwrap()).tally().data_descriptors,
        8
    );
}

#[test]
fn submitting_takes_no_lock() {
    for settings in ["on", "mode=dedicated", "portal=refused,batch=refused"] {
        let rig = Rig::new(settings);
        std::thread::scope(|scope| {
            // This is the driver's only lock.
            let held = rig.dsa.queues().next().unwrap().health.history();
            let job = scope.spawn(|| {
                rig.dsa.ready().unwrap();
                assert_copies(&rig.dsa, 512 * KIB, 8);
            });
            eventually("the job ends", || job.is_finished());
            drop(held);
        });
    }
}

#[test]
fn submission_costs_cover_each_path_alone_and_together() {
    let costs = submission_costs(DsaConfig {
        model: Some("batch=refused".parse().unwrap()),
        ..patient()
    });
    let rows: Vec<_> = costs
        .iter()
        .map(|cost| {
            (
                cost.engine.name(),
                cost.path,
                cost.descriptors,
                cost.batched,
            )
        })
        .collect();
    let expected = [
        (Path::Enqcmd, 1, false),
        (Path::Enqcmd, 32, true),
        (Path::Write, 1, false),
        (Path::Write, 16, false),
    ];
    assert_eq!(
        rows,
        expected.map(|(path, count, batched)| ("dsa-model", path, count, batched))
    );
}
