//! Bulk operations and the cache, on the sidecar's memory and engine.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use memlane::bulk::{Bulk, Region};
use memlane::cache::{Block, Cache, CacheOptions, CopyPlan, State};
use memlane::{ConnectOptions, EngineChoice, EngineKind, ErrorKind, Fallback};
use memlane_wire::control::{self, ToProcess, ToSidecar, VERSIONS};
use memlane_wire::errand::{Errand, Operation};
use memlane_wire::segment::{self, Pages};
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{MIB, pattern};
use crate::support::metrics::{SCRAPED, Scrape};
use crate::support::{PATIENCE, Sidecar, eventually};

fn start(policy: &str) -> (Sidecar, ConnectOptions<'static>) {
    let sidecar = Sidecar::start(&[["--hugepages", "off"], SCRAPED].concat());
    sidecar.put("/v1/policies/default", policy);
    let options = ConnectOptions::new().socket(&sidecar.socket);
    (sidecar, options.timeout(PATIENCE))
}

fn shared(bulk: &Bulk, bytes: &[u8]) -> Region {
    let region = bulk.buffer(bytes.len()).unwrap();
    region.write(0, bytes).unwrap();
    region
}

#[track_caller]
fn assert_holds(region: &Region, bytes: &[u8]) {
    assert!(*region.view().unwrap() == *bytes);
}

#[test]
fn the_sidecar_makes_read_only_results_that_count_until_dropped() {
    let (sidecar, options) = start("{}");
    let bulk = Bulk::connect_with(&options).unwrap();
    let bytes = pattern(3 * MIB + 4, 1);
    let whole = shared(&bulk, &[&[0; 3][..], &bytes].concat());
    let (source, remote) = (whole.slice(3..).unwrap(), bulk.on_sidecar());
    let before = sidecar.status()["pool"]["usedBytes"].as_u64().unwrap();

    let copying = remote.copy(&source).unwrap();
    let copy = copying.wait().unwrap();
    assert_holds(&copy, &bytes);
    assert_eq!(copying.engine(), Some(EngineKind::Cpu));
    assert!(
        copy.write(0, &[1])
            .unwrap_err()
            .message
            .contains("read-only")
    );
    sidecar.await_status("/pool/usedBytes", before + 4 * MIB as u64);

    for twin in remote.dualcast(&copy).unwrap().wait().unwrap() {
        assert_holds(&twin, &bytes);
    }
    let mut swapped = bytes.clone();
    swapped.chunks_mut(4).for_each(<[u8]>::reverse);
    assert_holds(
        &remote.swap_bytes(&source, 4).unwrap().wait().unwrap(),
        &swapped,
    );
    assert_holds(&remote.fill(5, b"ab").unwrap().wait().unwrap(), b"ababa");
    assert_holds(&remote.fill(0, b"a").unwrap().wait().unwrap(), b"");
    let digits = shared(&bulk, b"123456789");
    assert_eq!(remote.crc32c(&digits, 0).unwrap().wait(), Ok(0xe306_9283));
    assert_eq!(remote.compare(&source, &copy).unwrap().wait(), Ok(None));
    source.write(2 * MIB, &[0xff]).unwrap();
    assert_eq!(
        remote.compare(&source, &copy).unwrap().wait(),
        Ok(Some(2 * MIB))
    );

    drop((copy, copying, digits));
    let live = || sidecar.status()["pool"]["usedBytes"].as_u64().unwrap();
    eventually("the results are freed", || {
        live() <= before + 2 * MIB as u64
    });
}

#[test]
fn a_write_during_the_sidecars_copy_lands_after_it() {
    let (sidecar, options) = start("{}");
    let bulk = Bulk::connect_with(&options).unwrap();
    let source = shared(&bulk, &[1; 100]);
    let signal = |signal| kill_process(Pid::from_child(&sidecar.process), signal).unwrap();

    signal(Signal::STOP);
    let copying = bulk.on_sidecar().copy(&source).unwrap();
    bulk.fill(&source.slice(..50).unwrap(), &[2]).unwrap();
    source.write(49, &[3, 3]).unwrap();
    let mut seen = [0; 4];
    source.read(48, &mut seen).unwrap();
    assert_eq!(seen, [2, 3, 3, 1]);
    assert_eq!(source.wait(Duration::ZERO), Ok(false));
    signal(Signal::CONT);

    assert_holds(&copying.wait().unwrap(), &[1; 100]);
    assert_holds(&source.slice(48..52).unwrap(), &seen);
    for (kind, operation) in [
        ("bulk", "fill"),
        ("bulk_sidecar", "copy"),
        ("bulk_hazard", "read"),
        ("bulk_hazard", "write"),
    ] {
        let labels = format!("kind={kind} operation={operation}");
        Scrape::awaiting(&sidecar, "work_total", &labels, 1);
    }
}

#[test]
fn an_errand_fails_with_its_sidecar_and_the_next_one_is_served() {
    let (mut sidecar, options) = start("{}");
    let bulk = Bulk::connect_with(&options).unwrap();
    let source = shared(&bulk, &[1; 100]);
    let kept = bulk.on_sidecar().copy(&source).unwrap().wait().unwrap();
    kill_process(Pid::from_child(&sidecar.process), Signal::STOP).unwrap();
    let lost = bulk.on_sidecar().copy(&source).unwrap();
    source.write(0, &[2]).unwrap();
    sidecar.kill();
    assert_eq!(lost.wait().unwrap_err().code, ErrorKind::Unavailable);
    assert_eq!(source.view().unwrap()[0], 2);

    sidecar.restart();
    sidecar.await_status("/pool/usedBytes", 4 * MIB);
    assert_eq!(
        sidecar.status()["pods"][0]["accounts"][0]["account"],
        "workspace"
    );
    assert_eq!(
        bulk.on_sidecar().compare(&source, &kept).unwrap().wait(),
        Ok(Some(0))
    );
}

#[test]
fn what_cannot_be_done_is_refused_with_its_cause() {
    let (_sidecar, options) = start("memory: {quota: 4Mi}");
    let (bulk, other) = [(); 2]
        .map(|()| Bulk::connect_with(&options).unwrap())
        .into();
    let (a, b) = (bulk.track(vec![0u8; 12]), bulk.track(vec![0u32; 3]));
    let (head, tail) = (a.slice(..8).unwrap(), a.slice(4..).unwrap());
    let view = b.view().unwrap();
    for (error, cause) in [
        (
            bulk.copy(&a, &head.slice(..0).unwrap()).err(),
            "12 bytes and another 0",
        ),
        (bulk.copy(&head, &tail).err(), "overlaps"),
        (bulk.dualcast([&a, &a], &b).err(), "overlaps"),
        (bulk.copy(&b, &a).err(), "view"),
        (other.copy(&a, &b).err(), "another Bulk"),
        (bulk.fill(&a, b"abc").err(), "1, 2, 4 or 8"),
        (
            bulk.fill(&bulk.track_read_only([0u8; 4]), b"a").err(),
            "read-only",
        ),
        (bulk.swap_bytes(&a, &b, 8).err(), "divides"),
        (bulk.swap_bytes(&a, &b, 0).err(), "2, 4, 8 or 16"),
        (bulk.on_sidecar().copy(&a).err(), "private"),
        (a.read(usize::MAX, &mut [0; 2]).err(), "not within"),
        (a.slice(5..=12).err(), "not within"),
    ] {
        let error = error.unwrap_or_else(|| panic!("nothing said {cause:?}"));
        assert_eq!(error.code, ErrorKind::InvalidPayload);
        assert!(error.message.contains(cause), "{error}");
    }
    drop(view);
    bulk.copy(&b, &a).unwrap().wait().unwrap();

    let all = bulk.buffer(4 * MIB).unwrap();
    let copy = bulk.on_sidecar().copy(&all).unwrap();
    for error in [
        bulk.buffer(5 * MIB).err(),
        bulk.buffer(MIB).err(),
        copy.wait().err(),
    ] {
        assert_eq!(error.unwrap().code, ErrorKind::QuotaExceeded);
    }
    let fill = bulk.engine(EngineChoice::Dsa).fill(&all, &[1]).unwrap();
    fill.wait().unwrap();
    assert_eq!(fill.fallback(), Some(Fallback::NoDsa));
}

#[test]
fn an_errand_that_no_sdk_would_send_is_refused() {
    let (sidecar, options) = start("{}");
    let bulk = Bulk::connect_with(&options).unwrap();
    let region = bulk.buffer(64).unwrap();
    let start = region.as_ptr().addr();
    let (ours, _) = segment::locate(&(start..start + 64)).unwrap().unwrap();
    let unsealed = segment::create("memlane-workspace", 2 * MIB, Pages::Ordinary).unwrap();

    let socket = memlane_wire::socket::connect(&sidecar.socket).unwrap();
    let ask = |message: ToSidecar, attached: &[_]| {
        control::send(&socket, &message, attached).unwrap();
        let mut answer = None;
        eventually("the sidecar answers", || {
            answer = control::receive::<ToProcess>(&socket, &mut [0; 1 << 16]).ok();
            answer.is_some()
        });
        answer.flatten().unwrap().0
    };
    let (release, workload) = Default::default();
    let hello = ToSidecar::Hello {
        versions: VERSIONS,
        release,
        workload,
    };
    ask(hello, &[]);

    let (ours, unsealed) = (ours.as_fd(), unsealed.as_fd());
    for (operation, len, offsets, attached) in [
        (Operation::Copy, 64, vec![2 * MIB as u64 - 63], vec![ours]),
        (Operation::Copy, 64, vec![u64::MAX], vec![ours]),
        (Operation::Copy, 64, vec![0], vec![unsealed]),
        (Operation::Copy, 64, vec![0], vec![]),
        (Operation::Copy, 64, vec![], vec![]),
        (Operation::Copy, 0, vec![0], vec![ours]),
        (Operation::Compare, 64, vec![0], vec![ours]),
        (Operation::SwapBytes { width: 3 }, 63, vec![0], vec![ours]),
        (Operation::SwapBytes { width: 4 }, 63, vec![0], vec![ours]),
        (Operation::Unknown, 64, vec![0], vec![ours]),
    ] {
        let errand = Errand {
            handles: [1, 2],
            operation,
            len,
            offsets,
            node: None,
            overrides: 0,
        };
        let answer = ask(ToSidecar::Errand { errand }, &attached);
        assert!(
            matches!(&answer, ToProcess::ErrandFailed { fault, .. } if fault.code == ErrorKind::InvalidPayload),
            "{operation:?}: {answer:?}"
        );
    }
    sidecar.await_status("/pool/usedBytes", 2 * MIB);
}

fn blocks<const N: usize>(len: usize) -> [Block; N] {
    let all = memlane::cache::block(pattern(N * len, 7));
    std::array::from_fn(|at| all.get(at * len..(at + 1) * len).unwrap())
}

/// Accesses the block and waits. Whether its bytes came from a copy.
fn fetch(cache: &Cache, block: &Block) -> bool {
    let entry = cache.access(block).unwrap();
    let bytes = entry.wait().unwrap();
    assert!(bytes == block.bytes());
    bytes.as_ptr() != block.bytes().as_ptr()
}

fn cached(cache: &Cache, blocks: &[Block]) -> Vec<bool> {
    let is_there = |block| cache.weak_access(block).unwrap().is_some();
    blocks.iter().map(is_there).collect()
}

#[test]
fn many_threads_share_one_copy_made_as_the_policies_say() {
    let (_sidecar, options) = start("{}");
    let placed = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&placed);
    let policies = CacheOptions::new().placement(move |access| {
        counter.fetch_add(1, Relaxed);
        access.caller_node
    });
    let cache = Cache::connect_with(policies, &options).unwrap();
    let ([block], together) = (blocks(8 * MIB), Barrier::new(8));
    assert!(cache.weak_access(&block).unwrap().is_none());
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                together.wait();
                assert!(fetch(&cache, &block));
            });
        }
    });
    let stats = cache.stats().unwrap();
    assert_eq!((stats.copies, stats.entries, stats.bytes), (1, 1, 8 * MIB));
    assert_eq!(placed.load(Relaxed), 9);

    let by_sidecar = CacheOptions::new().copy(|_, _| CopyPlan::default().on_sidecar());
    let cache = Cache::connect_with(by_sidecar, &options).unwrap();
    let bulk = Bulk::connect_with(&options).unwrap();
    let region = shared(&bulk, b"in shared memory");
    // SAFETY: the region keeps the bytes, and nothing writes them.
    let source = unsafe { Block::from_raw(region.as_ptr(), region.len(), Arc::new(region)) };
    assert!(fetch(&cache, &source));
    let private = cache.access(&block).unwrap();
    assert!(private.wait().unwrap() == block.bytes());
    assert!(matches!(private.state(), State::Failed(why) if why.contains("private")));
}

#[test]
fn only_pressure_evicts_and_never_an_entry_that_is_held() {
    let (sidecar, options) = start("{}");
    let cache = Cache::connect_with(CacheOptions::new().capacity(3000), &options).unwrap();
    let blocks: [_; 5] = blocks(1000);
    let held = cache.access(&blocks[0]).unwrap();
    assert!(blocks[..3].iter().all(|block| fetch(&cache, block)));
    assert_eq!(cache.stats().unwrap().evictions, 0);

    assert!(fetch(&cache, &blocks[1]) && fetch(&cache, &blocks[3]));
    assert_eq!(cached(&cache, &blocks), [true, true, false, true, false]);

    let _also_held = [1, 3].map(|at| cache.access(&blocks[at]).unwrap());
    let left_out = cache.access(&blocks[4]).unwrap();
    assert!(matches!(left_out.state(), State::Failed(why) if why.contains("capacity")));
    assert_eq!(left_out.bytes().as_ptr(), blocks[4].bytes().as_ptr());
    assert!(held.weak_wait());
    for (labels, count) in [
        ("operation=evict", 1),
        ("outcome=failed", 1),
        ("operation=copy", 5),
    ] {
        Scrape::awaiting(
            &sidecar,
            "work_total",
            &format!("kind=cache {labels}"),
            count,
        );
    }
}

#[test]
fn a_cache_streams_through_its_quota_and_gives_way_to_buffers() {
    let (_sidecar, options) = start("memory: {quota: 8Mi}");
    let cache = Cache::connect_with(CacheOptions::new(), &options).unwrap();
    assert!(
        blocks::<12>(2 * MIB)
            .iter()
            .all(|block| fetch(&cache, block))
    );
    assert!(cache.stats().unwrap().evictions >= 8);

    let [huge] = blocks(9 * MIB);
    assert!(!fetch(&cache, &huge));
    assert_ne!(cache.stats().unwrap().entries, 0);

    let bulk = Bulk::connect_with(&options).unwrap();
    eventually("the cache makes room", || bulk.buffer(8 * MIB).is_ok());
    assert_eq!(cache.stats().unwrap().entries, 0);
}

#[test]
fn invalidation_flushing_and_clearing_each_spare_what_they_should() {
    let (_sidecar, options) = start("{}");
    let cache = Cache::connect_with(CacheOptions::new(), &options).unwrap();
    let blocks: [_; 4] = blocks(100);
    assert!(blocks.iter().all(|block| fetch(&cache, block)));
    let [stale, held] = [1, 3].map(|at| cache.access(&blocks[at]).unwrap());
    let old_copy = stale.bytes();

    let boundary = blocks[1].addresses().start;
    assert_eq!(cache.invalidate(boundary - 1..boundary + 100), Ok(2));
    assert_eq!(cached(&cache, &blocks), [false, false, true, true]);
    assert_eq!(stale.state(), State::Invalidated);
    assert_eq!(stale.bytes().as_ptr(), blocks[1].bytes().as_ptr());

    assert_eq!(cache.flush(), Ok(1));
    assert_eq!(cached(&cache, &blocks), [false, false, false, true]);
    assert_eq!(cache.clear(), Ok(1));
    assert!(fetch(&cache, &blocks[0]) && fetch(&cache, &blocks[2]));
    drop(cache);
    assert!(held.weak_wait() && held.bytes() == blocks[3].bytes());
    assert_eq!(old_copy, blocks[1].bytes());
}
