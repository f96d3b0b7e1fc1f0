//! Why a queue is not in use, and what an operator can do about it.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::descriptor::Status;

/// A reason with its remedy, as status and `memlane check` show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "DsaProblem"))]
pub struct Problem {
    /// A stable name for the kind of problem, such as `halted`.
    pub code: String,
    /// What happened.
    pub reason: String,
    /// What to do about it.
    pub remedy: String,
}

const ENABLE_SVA: &str = "enable VT-d in the firmware and boot with intel_iommu=on,sm_on; a \
    virtual machine also needs a virtual IOMMU with scalable mode";
const REPORT: &str = "the queue is retried; if this repeats, look for idxd and DMAR lines in \
    the kernel log and report them with the output of `memlane check dsa`";

impl Problem {
    fn new(code: &str, reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            reason: reason.into(),
            remedy: remedy.into(),
        }
    }

    /// Whether the queue is simply not this process's, which is no cause for alarm.
    pub(super) fn is_absence(&self) -> bool {
        let absences = [
            "switched-off",
            "no-driver",
            "no-device",
            "not-enabled",
            "not-for-users",
            "dedicated",
            "no-node",
        ];
        absences.contains(&self.code.as_str())
    }

    pub(super) fn bad_setting(variable: &str, complaint: &str) -> Self {
        let remedy = format!("correct or unset {variable}, and restart the process");
        Self::new("bad-setting", format!("{variable}: {complaint}"), remedy)
    }

    pub(super) fn switched_off() -> Self {
        let reason = "MEMLANE_DSA_QUEUES gives this process no DSA queue";
        Self::new(
            "switched-off",
            reason,
            "name queues in MEMLANE_DSA_QUEUES, or unset it",
        )
    }

    pub(super) fn no_driver() -> Self {
        Self::new(
            "no-driver",
            "this node has no DSA device, or its idxd driver is not loaded",
            "on a Xeon with DSA, run `modprobe idxd`; elsewhere use `engine: auto` or `cpu`",
        )
    }

    pub(super) fn no_device() -> Self {
        Self::new(
            "no-device",
            "the idxd driver is loaded, but this node has no DSA device",
            "enable DSA in the firmware, or use `engine: auto` or `cpu`",
        )
    }

    pub(super) fn no_usable_queue(first: Option<(&str, &Self)>) -> Self {
        let Some((queue, problem)) = first else {
            return Self::not_enabled("every DSA queue", None);
        };
        let reason = format!("no DSA queue is usable; {queue}: {}", problem.reason);
        Self::new(&problem.code, reason, &problem.remedy)
    }

    pub(super) fn no_such_queue() -> Self {
        let remedy = "name a queue that `accel-config list` shows in MEMLANE_DSA_QUEUES";
        Self::new(
            "no-such-queue",
            "no DSA device has a queue of this name",
            remedy,
        )
    }

    pub(super) fn unreadable(attribute: &str, complaint: &str) -> Self {
        let reason = format!("cannot read the sysfs attribute {attribute}: {complaint}");
        Self::new(
            "unreadable",
            reason,
            "use Linux 5.18 or later, with sysfs mounted",
        )
    }

    pub(super) fn no_pasid() -> Self {
        let reason = "the device cannot share a process's addresses (pasid_enabled is 0)";
        Self::new("no-pasid", reason, ENABLE_SVA)
    }

    /// `cmd_status` is the device's answer to the last attempt to enable something on it.
    pub(super) fn not_enabled(what: &str, cmd_status: Option<u64>) -> Self {
        const CONFIGURE: &str = "configure and enable a user queue with accel-config";
        let Some(status) = cmd_status.filter(|&status| status != 0) else {
            return Self::new("not-enabled", format!("{what} is disabled"), CONFIGURE);
        };
        let (meaning, remedy) = match status {
            0x8003_0000 => (
                "the queue has no group",
                "give it a group that has an engine",
            ),
            0x8004_0000 => ("the queue has no name", "set its name after its type"),
            0x8005_0000 | 0x800c_0000 => ("shared queues need PASID support", ENABLE_SVA),
            0x8006_0000 => (
                "the shared queue has no threshold",
                "set one, from 1 to its size",
            ),
            0x800d_0000 => ("no queue is configured", CONFIGURE),
            0x800e_0000 => (
                "the queue has no size",
                "set its size while the device is disabled",
            ),
            0x8011_0000 => ("user queues need shared virtual addressing", ENABLE_SVA),
            0x8020_0000 => (
                "the queue's driver name is wrong",
                "set its driver_name to `user`",
            ),
            _ => ("see the kernel log", CONFIGURE),
        };
        let reason = format!(
            "{what} is disabled; the device's last command failed with {status:#x}: {meaning}"
        );
        Self::new("not-enabled", reason, remedy)
    }

    pub(super) fn not_for_users(kind: &str) -> Self {
        let reason = format!("the queue's type is `{kind}`, so it has no device node");
        Self::new("not-for-users", reason, "configure a queue of type `user`")
    }

    pub(super) fn dedicated_unasked() -> Self {
        let reason = "the queue is dedicated, and opening it would lock its owner out";
        let remedy = "name it in MEMLANE_DSA_QUEUES if it is meant for this process";
        Self::new("dedicated", reason, remedy)
    }

    pub(super) fn open_failed(error: &io::Error) -> Self {
        let (code, remedy) = match Errno::from_io_error(error) {
            Some(Errno::NOENT) => (
                "no-node",
                "in a pod, ask for a queue with the memlane.io/dsa annotation; in another \
                 container, pass /dev/dsa in",
            ),
            Some(Errno::ACCESS) => (
                "node-forbidden",
                "let this user read and write the node under /dev/dsa; for a non-root pod, set \
                 device_ownership_from_security_context = true in containerd or CRI-O",
            ),
            Some(Errno::PERM) => (
                "device-not-allowed",
                "have the container runtime grant the device: mounting its node is not enough",
            ),
            Some(Errno::BUSY) => (
                "in-use",
                "a dedicated queue serves one process: give this one its own, or a shared queue",
            ),
            Some(Errno::OPNOTSUPP) => (
                "sva-disabled",
                "this kernel refuses shared virtual addressing, as those with only the first fix \
                 for CVE-2025-71089 do on x86: run one that restores it",
            ),
            _ => ("open-failed", REPORT),
        };
        Self::new(
            code,
            format!("cannot open the queue's device node: {error}"),
            remedy,
        )
    }

    pub(super) fn out_of_resources(error: &io::Error) -> Self {
        let reason = format!("cannot get memory or a thread for the queue: {error}");
        Self::new(
            "out-of-resources",
            reason,
            "raise the process's memory and thread limits",
        )
    }

    pub(super) fn halted() -> Self {
        let remedy = "the queue is retried once the kernel has reset the device; if it stays \
            halted or disabled, read the kernel log and configure the device again";
        Self::new("halted", "the device halted", remedy)
    }

    pub(super) fn timed_out(after: Duration) -> Self {
        Self::new(
            "timeout",
            format!("a descriptor did not complete within {after:?}"),
            REPORT,
        )
    }

    pub(super) fn failing(status: Status) -> Self {
        Self::new(
            "failing",
            format!("descriptors fail with status {status:?}"),
            REPORT,
        )
    }

    pub(super) fn refused(error: &io::Error) -> Self {
        let reason = format!("the kernel refused to submit a descriptor by write(): {error}");
        let remedy = "use a kernel whose idxd driver has write() (6.10, or one patched for \
            CVE-2024-21823), or let the process map the portal with CAP_SYS_RAWIO";
        Self::new("write-refused", reason, remedy)
    }

    pub(super) fn always_full() -> Self {
        let remedy = "raise the shared queue's threshold, or give it fewer users";
        Self::new("full", "the queue had no room even for a no-op", remedy)
    }

    pub(super) fn stalled(cause: &Self) -> Self {
        let reason = format!("{}, and closing the queue has not drained it", cause.reason);
        let remedy = "buffers that the device may still write are quarantined; reset the device \
            or restart the node";
        Self::new("stalled", reason, remedy)
    }

    pub(super) fn forked() -> Self {
        let reason = "the queues belong to the process that this one was forked from";
        Self::new("forked", reason, "make a new engine in the child")
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.reason, self.remedy)
    }
}

impl std::error::Error for Problem {}
