//! Which queues are found and used, and what is said of the rest.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::dsa::{Limits, Mode, QueueState, Split};

/// Each queue's name, with its problem's code or `ok`.
fn verdicts(dsa: &Dsa) -> Vec<String> {
    let verdict = |queue: QueueStatus| {
        format!(
            "{} {}",
            queue.name,
            queue.problem.map_or("ok".into(), |p| p.code)
        )
    };
    dsa.status().queues.into_iter().map(verdict).collect()
}

#[test]
fn a_node_without_the_driver_or_a_device_says_so_plainly_and_raises_no_alarm() {
    let (bare, iaa_only) = (Machine::empty(), Machine::with(&["wq1.0"]));
    for (machine, code) in [(bare, "no-driver"), (iaa_only, "no-device")] {
        let dsa = Dsa::new(DsaConfig {
            model: None,
            ..machine.config("on")
        });
        let status = dsa.status();
        let problem = status.problem.unwrap();
        assert!(
            problem.code == code && problem.reason.contains("no DSA device") && !status.expected
        );
        assert_eq!(dsa.ready(), Err(Fallback::NoDsa));
    }
}

#[test]
fn queues_are_found_through_their_dsa_parents_whatever_else_is_on_the_bus() {
    let machine = Machine::with(&["wq0.0", "wq1.0", "wq12.3", "wq2.0"]);
    for stranger in [
        "dsa0/dsa!wq0.0/dev",
        "dsa0/engine0.0/group_id",
        "dsa!wq0.0/dev",
        "dsa0/wq0.0/file3/pid",
    ] {
        machine.set(stranger, "0");
    }
    assert_eq!(
        verdicts(&machine.dsa()),
        ["wq0.0 ok", "wq2.0 ok", "wq12.3 ok"]
    );
}

#[test]
fn limits_come_from_the_tree_and_the_model_holds_the_driver_to_them() {
    let machine = Machine::with(&["wq0.0"]);
    machine.set("wq0.0/max_transfer_size", "4096");
    let dsa = machine.dsa();
    assert_copies(&dsa, 256 * KIB, 1);
    let queue = dsa.status().queues.remove(0);
    let expected = Limits {
        mode: Mode::Shared,
        depth: 15,
        max_transfer: 4096,
        max_batch: 32,
        cache_control: true,
        operations: 0x003f_03ff,
        version: 0x100,
    };
    assert_eq!(
        (queue.limits, queue.numa_node, queue.errors),
        (Some(expected), None, 0)
    );
}

#[test]
fn an_older_kernels_formats_and_missing_attributes_are_no_obstacle() {
    let machine = Machine::with(&["wq0.0"]);
    machine.set("dsa0/op_cap", "0x1003f03ff 0x0 0x0 0x0");
    for optional in ["dsa0/version", "dsa0/numa_node", "wq0.0/max_batch_size"] {
        std::fs::remove_file(machine.attribute(optional)).unwrap();
    }
    assert_copies(&machine.dsa(), 64 * KIB, 4);
}

#[test]
fn each_skipped_queue_has_its_own_reason_and_spoils_no_other() {
    let machine = Machine::with(&[
        "wq0.0", "wq0.1", "wq0.2", "wq0.3", "wq0.4", "wq0.5", "wq2.0",
    ]);
    machine.set("wq0.0/state", "disabled");
    machine.set("wq0.1/type", "kernel");
    machine.set("wq0.2/mode", "dedicated");
    machine.set("wq0.3/threshold", "plenty");
    std::fs::remove_file(machine.node("wq0.4")).unwrap();
    machine.set("dsa2/state", "halted");
    let dsa = machine.dsa();
    let expected = [
        "wq0.0 not-enabled",
        "wq0.1 not-for-users",
        "wq0.2 dedicated",
        "wq0.3 unreadable",
        "wq0.4 no-node",
        "wq0.5 ok",
        "wq2.0 halted",
    ];
    assert_eq!(verdicts(&dsa), expected);
    assert_copies(&dsa, 2 * MIB, 1);
}

#[test]
fn only_named_queues_are_used_and_a_dedicated_one_only_if_named() {
    let machine = Machine::with(&["wq0.0", "wq0.1"]);
    machine.set("wq0.1/mode", "dedicated");
    let dsa = Dsa::new(DsaConfig {
        queues: named(&["wq0.1", "wq4.0"]),
        ..machine.config("on")
    });
    assert_eq!(verdicts(&dsa), ["wq0.1 ok", "wq4.0 no-such-queue"]);
    assert_eq!(dsa.ready(), Ok(Path::Movdir64b));
}

#[test]
fn a_missing_node_is_an_alarm_only_for_a_process_that_was_given_the_queue() {
    let machine = Machine::with(&["wq0.0"]);
    std::fs::remove_file(machine.node("wq0.0")).unwrap();
    assert_eq!(machine.dsa().ready(), Err(Fallback::NoDsa));
    let given = Dsa::new(DsaConfig {
        queues: named(&["wq0.0"]),
        ..machine.config("on")
    });
    assert_eq!(given.ready(), Err(Fallback::DsaUnusable));
}

#[test]
fn a_dedicated_queue_that_another_holds_is_in_use() {
    let rig = Rig::new("mode=dedicated");
    let second = Dsa::on(
        rig.model.clone(),
        DsaConfig {
            queues: named(&["wq0.0"]),
            ..patient()
        },
    );
    assert_eq!(verdicts(&second), ["wq0.0 in-use"]);
}

#[test]
fn a_node_that_a_non_root_user_may_not_open_names_the_runtime_setting() {
    let machine = Machine::with(&["wq0.0"]);
    std::fs::set_permissions(machine.0.path(), PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::set_permissions(machine.node("wq0.0"), PermissionsExt::from_mode(0o000)).unwrap();
    let as_nobody = || {
        // SAFETY: this changes only how this thread and its children see files.
        unsafe { libc::setfsuid(65534) };
        machine.dsa().status().queues.remove(0)
    };
    let queue = std::thread::scope(|scope| scope.spawn(as_nobody).join().unwrap());
    let problem = queue.problem.unwrap();
    assert_eq!(
        (&*problem.code, queue.portal_refused),
        ("node-forbidden", None)
    );
    assert!(
        problem
            .remedy
            .contains("device_ownership_from_security_context")
    );
}

#[test]
fn a_device_without_pasids_is_blamed_before_its_disabled_queue() {
    let machine = Machine::with(&["wq0.0"]);
    machine.set("dsa0/pasid_enabled", "0");
    machine.set("wq0.0/state", "disabled");
    assert_eq!(verdicts(&machine.dsa()), ["wq0.0 no-pasid"]);
}

#[test]
fn the_status_of_a_failed_enable_is_decoded() {
    for (status, words) in [
        ("0x80110000", "sm_on"),
        ("0x80200000", "driver_name"),
        ("0x14", "0x14"),
    ] {
        let machine = Machine::with(&["wq0.0"]);
        machine.set("wq0.0/state", "disabled");
        machine.set("dsa0/cmd_status", status);
        let said = machine.dsa().status().problem.unwrap().to_string();
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_queue_that_is_enabled_later_comes_into_use() {
    let machine = Machine::with(&["wq0.0"]);
    machine.set("wq0.0/state", "disabled");
    let dsa = Dsa::new(DsaConfig {
        retry: Duration::from_millis(1),
        ..machine.config("on")
    });
    assert_eq!(dsa.status().queues[0].state, QueueState::Skipped);
    machine.set("wq0.0/state", "enabled");
    eventually("the queue is used", || dsa.ready().is_ok());
}

#[test]
fn not_even_a_halt_makes_the_driver_write_to_sysfs() {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    let machine = Machine::with(&["wq0.0"]);
    machine.set("../drivers/idxd/unbind", "");
    let changes = inotify::init(CreateFlags::NONBLOCK).unwrap();
    for directory in ["dsa0", "dsa0/wq0.0", "../drivers/idxd"] {
        inotify::add_watch(
            &changes,
            machine.attribute(directory),
            WatchFlags::CLOSE_WRITE,
        )
        .unwrap();
    }
    let dsa = Dsa::new(DsaConfig {
        timeout: Duration::from_secs(10),
        ..machine.config("halt-after=1,reset-ms=never")
    });
    assert_eq!(
        declined(execute(&dsa, &Buffers::new(4 * KIB).copies(1))),
        Fallback::DsaFailed
    );
    drop(dsa);
    assert_eq!(
        rustix::io::read(&changes, &mut [0; 512]),
        Err(rustix::io::Errno::AGAIN)
    );
}

fn from(variables: &[(&str, &str)]) -> DsaConfig {
    DsaConfig::from_variables(|name| {
        let suffix = name.strip_prefix("MEMLANE_DSA_")?;
        variables
            .iter()
            .find(|(key, _)| *key == suffix)
            .map(|(_, value)| value.to_string())
    })
}

#[test]
fn a_queue_that_was_asked_for_replaces_the_one_that_came_with_the_slot() {
    let slot = ("DEFAULT_QUEUES", "wq0.0");
    assert_eq!(from(&[slot]), from(&[("QUEUES", "wq0.0")]));
    let asked = ("QUEUES", "wq2.1");
    assert_eq!(from(&[slot, asked]), from(&[asked]));
}

#[test]
fn the_environment_configures_the_driver() {
    assert_eq!(
        from(&[("MODEL", "off"), ("QUEUES", "")]),
        DsaConfig::default()
    );
    assert_eq!(from(&[("QUEUES", "none")]).queues, Some(Vec::new()));
    let config = from(&[
        ("QUEUES", "wq2.0, wq0.1"),
        ("SPLIT", "all"),
        ("SUBMIT", "write"),
        ("MODEL", "on"),
    ]);
    let expected = DsaConfig {
        queues: named(&["wq0.1", "wq2.0"]),
        split: Split::All,
        portal: false,
        ..DsaConfig::with_model(Default::default())
    };
    assert_eq!(config, expected);
}

#[test]
fn a_bad_setting_turns_dsa_off_and_shows_in_status() {
    for (variable, value, words) in [
        ("QUEUES", "../../null", "wq0.0,wq2.0"),
        ("SPLIT", "both", "push-pull"),
        ("SUBMIT", "mmap", "auto or write"),
        ("TIMEOUT_MS", "0", "from 1 to"),
        ("MODEL", "yes", "KEY=VALUE"),
        ("MODEL", "colour=red", "page-faults"),
        ("MODEL", "errors=NaN", "from 0 to 1"),
        ("MODEL", "max-transfer=1000", "power of two"),
    ] {
        let dsa = Dsa::new(from(&[(variable, value)]));
        let said = dsa.status().problem.unwrap().to_string();
        assert!(
            [variable, value, words]
                .iter()
                .all(|part| said.contains(part)),
            "{said}"
        );
        assert_eq!(dsa.ready(), Err(Fallback::DsaUnusable));
    }
}
