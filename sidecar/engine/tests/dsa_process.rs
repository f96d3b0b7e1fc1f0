//! What the DSA driver does to its process: allocations, wake-ups and `fork`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use memlane_engine::dsa::{DsaConfig, QueueName};
use memlane_engine::{Buffer, Config, Engine, EngineKind, Op, Options};

/// Each test watches the whole process.
static ALONE: Mutex<()> = Mutex::new(());

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it only counts, and leaves the rest to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn config(settings: &str) -> DsaConfig {
    DsaConfig {
        queues: ["wq0.0", "wq2.0"]
            .into_iter()
            .map(QueueName::parse)
            .collect(),
        timeout: Duration::from_secs(600),
        ..DsaConfig::with_model(settings.parse().unwrap())
    }
}

fn engine(dsa: DsaConfig) -> Engine {
    Engine::new(Config {
        dsa,
        ..Config::default()
    })
}

/// Runs eight copies as one job. Returns the engine that did them, and the allocations it made.
fn copy(engine: &Engine) -> (EngineKind, usize) {
    const LEN: usize = 256 << 10;
    let (mut source, destination) = (Buffer::new(8 * LEN).unwrap(), Buffer::new(8 * LEN).unwrap());
    source.fill(3);
    let ops: [Op; 8] = std::array::from_fn(|n| Op::Copy {
        dst: destination.at(n * LEN),
        src: source.at(n * LEN),
        len: LEN,
    });
    let before = ALLOCATIONS.get();
    // SAFETY: both buffers outlive the call.
    let report = unsafe {
        engine.run(
            &ops,
            &Options {
                threads: Some(1),
                ..Options::default()
            },
        )
    }
    .unwrap();
    let allocations = ALLOCATIONS.get() - before;
    assert!(*destination == *source);
    (report.engine, allocations)
}

#[test]
fn routing_building_submitting_resuming_and_waiting_allocate_nothing() {
    let _alone = ALONE.lock();
    for settings in [
        "nodes=2",
        "mode=dedicated,max-transfer=16384",
        "portal=refused,batch=refused,size=2",
    ] {
        let engine = engine(config(settings));
        assert!(
            copy(&engine).1 > 0,
            "opening the queues allocates, so the counter works"
        );
        assert_eq!(copy(&engine), (EngineKind::DsaModel, 0), "{settings}");
    }
}

/// The state and context switches of each thread that the driver or the model started.
fn device_threads() -> Vec<String> {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses = threads
        .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("status")).ok());
    let telling = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
    let ours = statuses.filter(|status| status.starts_with("Name:\tdsa-"));
    ours.map(|status| status.lines().filter(telling).collect())
        .collect()
}

#[test]
fn an_idle_driver_and_model_never_wake_and_their_threads_end_with_the_engine() {
    let _alone = ALONE.lock();
    let engine = engine(config("on"));
    copy(&engine);
    let started = Instant::now();
    let in_time = || started.elapsed() < Duration::from_secs(60);
    loop {
        let before = device_threads();
        std::thread::sleep(Duration::from_millis(700));
        assert!(!before.is_empty() && in_time(), "{before:?}");
        if before == device_threads() && before.iter().all(|thread| thread.contains("sleeping")) {
            break;
        }
    }
    drop(engine);
    while !device_threads().is_empty() {
        assert!(in_time());
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn is_open(node: &Path) -> bool {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    descriptors
        .filter_map(|entry| entry.ok()?.path().read_link().ok())
        .any(|target| target == node)
}

#[test]
fn a_forked_child_holds_no_inherited_queue_and_reopens_its_own() {
    let _alone = ALONE.lock();
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    let (device, node) = (root.join("bus/dsa/devices/dsa0"), root.join("dsa/wq0.0"));
    let attributes = "state=enabled pasid_enabled=1 gen_cap=0x4 op_cap=0xf wq0.0/state=enabled wq0.0/type=user \
        wq0.0/mode=shared wq0.0/threshold=8 wq0.0/max_transfer_size=2097152";
    let files = attributes
        .split(' ')
        .filter_map(|pair| pair.split_once('='));
    for (path, value) in files
        .map(|(name, value)| (device.join(name), value))
        .chain([(node.clone(), "")])
    {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, value).unwrap();
    }
    let config = DsaConfig {
        queues: None,
        sysfs: Some(root.clone()),
        dev: Some(root),
        ..config("on")
    };
    let parent = engine(config.clone());
    assert!(copy(&parent).0 == EngineKind::DsaModel && is_open(&node));

    // SAFETY: no other thread holds a lock that the child needs, and the child ends in `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let checks = std::panic::AssertUnwindSafe(|| {
            assert!(!is_open(&node));
            assert_eq!(copy(&parent).0, EngineKind::Cpu);
            let own = engine(config);
            assert!(copy(&own).0 == EngineKind::DsaModel && is_open(&node));
        });
        let failed = std::panic::catch_unwind(checks).is_err();
        // SAFETY: ends the child without running the harness's exit code.
        unsafe { libc::_exit(failed.into()) };
    }
    let mut status = -1;
    // SAFETY: `status` is a valid place to write.
    let reaped = unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!((reaped, status), (child, 0));
    assert_eq!(copy(&parent).0, EngineKind::DsaModel);
    drop(parent);
    assert!(!is_open(&node));
}
