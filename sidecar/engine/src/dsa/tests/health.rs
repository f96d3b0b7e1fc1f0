//! Halts, timeouts, drains and recovery.

use super::*;
use crate::dsa::QueueState;

/// A queue that is given up on quickly. A probe may time out too, and is then repeated.
fn hasty(settings: &str, drain_timeout: Duration) -> Rig {
    let (timeout, retry) = (Duration::from_millis(300), Duration::from_millis(1));
    let rig = Rig::with(
        settings,
        DsaConfig {
            queues: named(&["wq0.0"]),
            timeout,
            drain_timeout,
            retry,
            ..patient()
        },
    );
    recovers(&rig);
    rig
}

fn recovers(rig: &Rig) {
    eventually("the queue is healthy", || rig.dsa.ready().is_ok());
}

#[test]
fn a_halt_is_noticed_long_before_the_timeout_and_the_queue_returns_after_a_reset() {
    for mode in ["shared", "dedicated"] {
        let config = DsaConfig {
            queues: named(&["wq0.0"]),
            timeout: Duration::from_secs(10),
            retry: Duration::from_millis(1),
            ..patient()
        };
        let rig = Rig::with(
            &format!("mode={mode},size=2,max-batch=1,halt-after=3,reset-ms=never"),
            config,
        );
        assert_eq!(
            declined(execute(&rig.dsa, &Buffers::new(64 * KIB).copies(8))),
            Fallback::DsaFailed
        );
        let status = rig.dsa.status();
        assert_eq!(
            (status.queues[0].state, &*status.problem.unwrap().code),
            (QueueState::Failed, "halted")
        );
        assert_eq!(rig.dsa.ready(), Err(Fallback::DsaUnusable));

        rig.device.resume();
        recovers(&rig);
        assert_copies(&rig.dsa, 64 * KIB, 8);
        assert_eq!(rig.queue().last_failure.unwrap().code, "halted");
    }
}

#[test]
fn status_shows_a_halt_that_no_job_has_met() {
    let machine = Machine::with(&["wq0.0"]);
    let dsa = machine.dsa();
    assert_eq!(dsa.ready(), Ok(Path::Enqcmd));
    machine.set("dsa0/state", "halted");
    assert_eq!(dsa.status().problem.unwrap().code, "halted");
    assert_eq!(dsa.ready(), Err(Fallback::DsaUnusable));
}

#[test]
fn a_record_that_never_comes_meets_a_deadline() {
    let rig = hasty("lost-records=1", GENEROUS);
    assert_eq!(
        declined(execute(&rig.dsa, &Buffers::new(4 * KIB).copies(1))),
        Fallback::DsaFailed
    );
    assert_eq!(rig.queue().last_failure.unwrap().code, "timeout");
}

#[test]
fn after_a_timeout_no_job_is_handed_back_until_the_queue_has_drained() {
    let rig = hasty("on", GENEROUS);
    let before = rig.device.tally().accepted;
    rig.device.pause();
    std::thread::scope(|scope| {
        let job = || {
            let buffers = Buffers::new(64 * KIB);
            let result = execute(&rig.dsa, &buffers.copies(1));
            assert!(
                buffers.are_equal(),
                "{result:?} came while the device still had work to do"
            );
        };
        let jobs = [scope.spawn(job), scope.spawn(job)];
        eventually("both are submitted", || {
            rig.device.tally().accepted == before + 2
        });
        eventually("the queue is retired", || {
            rig.queue().state == QueueState::Failed
        });
        std::thread::sleep(Duration::from_millis(100));
        let waiting = jobs.iter().all(|job| !job.is_finished());
        rig.device.resume();
        assert!(waiting);
    });
}

#[test]
fn a_drain_that_stalls_fails_the_job_so_that_its_buffers_are_quarantined() {
    let rig = hasty("hang-after=1,reset-ms=never", Duration::from_millis(50));
    let buffers = Buffers::new(64 * KIB);
    let result = execute(&rig.dsa, &buffers.copies(1));
    assert!(
        matches!(&result, Err(DeviceError::Stalled(cause)) if cause.contains("wq0.0")),
        "{result:?}"
    );
    assert_eq!(
        (rig.queue().state, &*rig.queue().problem.unwrap().code),
        (QueueState::Stalled, "stalled")
    );

    assert!(!buffers.are_equal());
    rig.device.resume();
    recovers(&rig);
    assert!(
        buffers.are_equal(),
        "the late write is why they are quarantined"
    );
    assert_copies(&rig.dsa, 64 * KIB, 1);
}

#[test]
fn one_halted_device_leaves_the_other_in_use() {
    let config = DsaConfig {
        timeout: Duration::from_secs(10),
        ..patient()
    };
    let rig = Rig::with("halt-after=1,reset-ms=never", config);
    assert_eq!(
        declined(execute(&rig.dsa, &Buffers::new(4 * KIB).copies(1))),
        Fallback::DsaFailed
    );
    let status = rig.dsa.status();
    let healthy = status
        .queues
        .iter()
        .filter(|queue| queue.state == QueueState::Healthy);
    assert_eq!((healthy.count(), status.problem), (1, None));
    assert_eq!(rig.dsa.ready(), Ok(Path::Enqcmd));
}

#[test]
fn a_kernel_that_refuses_sva_is_explained_although_sysfs_looks_perfect() {
    let rig = Rig::new("sva=off");
    let problem = rig.queue().problem.unwrap();
    assert_eq!(problem.code, "sva-disabled");
    assert!(problem.remedy.contains("CVE-2025-71089"));
    assert_eq!(rig.dsa.ready(), Err(Fallback::DsaUnusable));
}

#[test]
fn a_queue_that_opens_but_completes_no_no_op_is_not_usable() {
    // No model: the real open() and write(), on a file that swallows descriptors.
    let machine = Machine::with(&["wq0.0"]);
    let timeout = Duration::from_millis(40);
    let dsa = Dsa::new(DsaConfig {
        model: None,
        portal: false,
        timeout,
        retry: GENEROUS,
        ..machine.config("on")
    });
    assert_eq!(dsa.ready(), Err(Fallback::DsaUnusable));
    assert_eq!(dsa.status().problem.unwrap().code, "timeout");
    let written = std::fs::read(machine.node("wq0.0")).unwrap();
    assert_eq!(
        (written.len(), &written[..8]),
        (64, &[0, 0, 0, 0, 0x0c, 0, 0, 0][..])
    );
}

#[test]
fn a_real_node_that_can_be_neither_mapped_nor_written_says_both() {
    let machine = Machine::with(&["wq0.0"]);
    std::fs::remove_file(machine.node("wq0.0")).unwrap();
    std::os::unix::fs::symlink("/dev/full", machine.node("wq0.0")).unwrap();
    let queue = Dsa::new(DsaConfig {
        model: None,
        ..machine.config("on")
    })
    .status()
    .queues
    .remove(0);
    assert_eq!(queue.problem.unwrap().code, "write-refused");
    assert!(queue.portal_refused.is_some());
}

#[test]
fn a_real_portal_is_one_shared_page_that_is_unmapped_on_close() {
    use crate::dsa::host::Host;

    let machine = Machine::with(&["wq0.0"]);
    let kernel = crate::dsa::kernel::Kernel {
        sysfs: PathBuf::new(),
        dev: machine.0.path().join("dev"),
    };
    let mapping = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines()
            .find(|line| line.ends_with(machine.node("wq0.0").to_str().unwrap()))
            .map(str::to_owned)
    };
    let mut file = kernel.open("wq0.0").unwrap();
    let usable = file.map_portal(crate::dsa::Mode::Shared).is_ok();
    assert_eq!(usable, crate::dsa::instructions::has_enqcmd());
    let line = mapping().unwrap();
    let bounds: Vec<_> = line
        .split(['-', ' '])
        .take(2)
        .map(|at| u64::from_str_radix(at, 16).unwrap())
        .collect();
    assert!(
        bounds[1] - bounds[0] == rustix::param::page_size() as u64 && line.contains("w-s"),
        "{line}"
    );
    drop(file);
    assert_eq!(mapping(), None);
}
