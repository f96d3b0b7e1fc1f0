//! Every metric's name, which is public and permanent. `docs/telemetry.md` lists them too.

use super::model::{Instrument, Kind};

macro_rules! instruments {
    ($($constant:ident: $kind:ident $name:literal in $unit:literal, $help:literal;)+) => {
        $(pub static $constant: Instrument = Instrument {
            name: $name,
            kind: Kind::$kind,
            unit: $unit,
            help: $help,
        };)+

        #[test]
        fn the_manual_lists_every_metric() {
            let manual = include_str!("../../../../docs/telemetry.md");
            $(assert!(manual.contains(concat!("`", $name, "`")), $name);)+
        }
    };
}

instruments! {
    CALLS: Counter "memlane.calls" in "{call}",
        "Calls that have ended, well or badly";
    ERRORS: Counter "memlane.call.errors" in "{call}",
        "Calls that failed";
    SENT: Counter "memlane.call.sent" in "By",
        "Payload bytes that this side sent";
    RECEIVED: Counter "memlane.call.received" in "By",
        "Payload bytes that this side received";
    DURATION: Histogram "memlane.call.duration" in "s",
        "Time from a call's start to its answer";
    PHASE: Histogram "memlane.call.phase.duration" in "s",
        "Time in one phase of a call";
    CONCURRENCY: Histogram "memlane.call.concurrency" in "{call}",
        "Calls in flight when one starts";
    MAPPED: Counter "memlane.map.calls" in "{call}",
        "Calls whose mode the policy picked";
    INJECTED: Counter "memlane.copy.injected" in "{copy}",
        "Copies that went through the cache";
    FALLBACKS: Counter "memlane.copy.fallbacks" in "{copy}",
        "Copies that missed their engine";
    MEASURED: Counter "memlane.copy.measured" in "s",
        "Time of the copies that had a prediction";
    PREDICTED: Counter "memlane.copy.predicted" in "s",
        "Time that the calibration predicted for them";
    PREDICTION_ERROR: Counter "memlane.copy.prediction_error" in "s",
        "Absolute error of those predictions";
    SNAPSHOTS: Counter "memlane.snapshots" in "{copy}",
        "The sidecar's copies for isolated delivery";
    SNAPSHOT_SIZE: Counter "memlane.snapshot.size" in "By",
        "Bytes that the sidecar copied";
    WORK: Counter "memlane.work" in "{operation}",
        "Operations other than calls";
    WORK_SIZE: Counter "memlane.work.size" in "By",
        "Bytes of operations other than calls";
    WORK_TIME: Counter "memlane.work.time" in "s",
        "Time of operations other than calls";
    CPU: Counter "memlane.cpu.time" in "s",
        "CPU time of the workload's connected processes";
    PROCESSES: Gauge "memlane.processes" in "{process}",
        "Connected processes";
    ACTIVE: Gauge "memlane.calls.active" in "{call}",
        "Calls in flight";
    QUEUED: Gauge "memlane.calls.queued" in "{call}",
        "Calls not yet sent, or not yet started";
    MEMORY: Gauge "memlane.memory.usage" in "By",
        "Shared memory charged to the workload's pods";
    QUOTA: Gauge "memlane.memory.quota" in "By",
        "The largest quota of any of its pods";
    QUOTA_USED: Gauge "memlane.memory.quota_utilization" in "1",
        "Share of the quota in its fullest account";
    FREE_BLOCK: Gauge "memlane.memory.largest_free_block" in "By",
        "Largest payload that needs no new segment";
    SETTING: Gauge "memlane.setting" in "{process}",
        "Processes under one value of one setting";
    TRIAL_CALLS: Counter "memlane.trial.calls" in "{call}",
        "Calls that began in one arm of a trial";
    TRIAL_ERRORS: Counter "memlane.trial.errors" in "{call}",
        "An arm's calls that failed";
    TRIAL_SIZE: Counter "memlane.trial.size" in "By",
        "An arm's payload bytes, in both directions";
    TRIAL_DURATION: Histogram "memlane.trial.duration" in "s",
        "Duration of an arm's calls";
    TRIAL_CPU: Counter "memlane.trial.cpu.time" in "s",
        "CPU time that processes spent in an arm";
    TRIAL_WALL: Counter "memlane.trial.wall.time" in "s",
        "Time in an arm, summed over processes";
    POOL: Gauge "memlane.pool.usage" in "By",
        "Payload segments that the kernel has not freed";
    POOL_LIMIT: Gauge "memlane.pool.limit" in "By",
        "The ceiling on payload segments";
    POOL_FREE_BLOCK: Gauge "memlane.pool.largest_free_block" in "By",
        "Largest segment that the pool allows now";
    HUGEPAGES: Gauge "memlane.pool.hugepages.free" in "By",
        "The node's free hugepages";
    HUGEPAGE_FALLBACKS: Counter "memlane.pool.hugepages.fallbacks" in "{segment}",
        "Segments that got ordinary pages";
    CHANNELS: Gauge "memlane.channels" in "{channel}",
        "Open channels";
    DSA_HEALTHY: Gauge "memlane.dsa.queue.healthy" in "{queue}",
        "Whether a DSA queue takes work";
    DSA_OCCUPANCY: Gauge "memlane.dsa.queue.occupancy" in "{descriptor}",
        "Descriptors in a DSA queue";
    DSA_CAPACITY: Gauge "memlane.dsa.queue.capacity" in "{descriptor}",
        "Descriptors that a DSA queue takes";
    DSA_DESCRIPTORS: Counter "memlane.dsa.queue.descriptors" in "{descriptor}",
        "Descriptors that the sidecar submitted";
    DSA_FULL: Counter "memlane.dsa.queue.full" in "{descriptor}",
        "Its submissions that found no room";
    DSA_ERRORS: Counter "memlane.dsa.queue.errors" in "{descriptor}",
        "Its descriptors that failed";
    SIDECAR_CPU: Counter "memlane.sidecar.cpu.time" in "s",
        "The sidecar's CPU time";
    EXPORT_FAILURES: Counter "memlane.export.failures" in "{export}",
        "Exports that the collector did not take";
}
