//! Every interleaving of the cache's races. Loom fails a model on a deadlock; the first five are the
//! ones that section 5.1 of Fürst's thesis meets.
#![cfg(loom)]

use std::sync::Arc;
use std::time::Duration;

use loom::sync::Mutex;
use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use loom::thread;
use memlane_engine::cache::{Block, Cache, Declined, Entry, Fill, State, Store};

const SOURCE: [u8; 4] = [1, 2, 3, 4];

#[derive(Clone, Copy)]
enum Fate {
    Copied,
    Fails,
    Dropped,
}

/// Each copy runs on a thread of its own, as on a device.
#[derive(Clone, Default)]
struct Device {
    started: Arc<AtomicUsize>,
    short_of_memory: Arc<AtomicBool>,
    /// Holds fills back for the test to finish, in place of a thread.
    held: Option<Arc<Mutex<Vec<Fill<Self>>>>>,
}

impl Store for Device {
    type Plan = Fate;

    fn start(&self, fill: Fill<Self>) -> Result<(), Box<Declined<Self>>> {
        if self.short_of_memory.load(SeqCst) {
            return Err(Box::new(Declined::Later(fill)));
        }
        self.started.fetch_add(1, SeqCst);
        match &self.held {
            Some(held) => held.lock().unwrap().push(fill),
            None => drop(thread::spawn(move || run(fill))),
        }
        Ok(())
    }
}

fn run(fill: Fill<Device>) {
    let copy = block(fill.source().bytes());
    match fill.plan {
        Fate::Copied => fill.finish(Ok(copy)),
        Fate::Fails => fill.finish(Err("the device failed".into())),
        Fate::Dropped => drop(fill),
    }
}

fn block(bytes: &[u8]) -> Block {
    let owner = Arc::new(bytes.to_vec());
    // SAFETY: the vector is never changed.
    unsafe { Block::from_raw(owner.as_ptr(), owner.len(), owner) }
}

struct Rig {
    device: Device,
    cache: Cache<Device>,
    source: Block,
}

impl Rig {
    fn access(&self, fate: Fate) -> Entry {
        self.cache.access(&self.source, 0, || fate)
    }

    /// Waits, and says whether the bytes then came from a copy.
    fn read(&self, entry: &Entry) -> bool {
        assert!(entry.wait(Duration::MAX));
        assert_eq!(entry.bytes(), SOURCE);
        entry.bytes().as_ptr() != self.source.bytes().as_ptr()
    }
}

fn model(hold_fills: bool, test: impl Fn(&Arc<Rig>) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let device = Device {
            held: hold_fills.then(Arc::default),
            ..Device::default()
        };
        test(&Arc::new(Rig {
            cache: Cache::new(device.clone(), usize::MAX),
            device,
            source: block(&SOURCE),
        }));
    });
}

fn beside<T: 'static>(rig: &Arc<Rig>, work: fn(&Rig) -> T) -> thread::JoinHandle<T> {
    let rig = Arc::clone(rig);
    thread::spawn(move || work(&rig))
}

#[test]
fn others_get_the_copy_although_its_first_asker_never_waits() {
    model(false, |rig| {
        let _never_waited_for = rig.access(Fate::Copied);
        let other = beside(rig, |rig| rig.read(&rig.access(Fate::Copied)));
        assert!(other.join().unwrap());
    });
}

#[test]
fn a_wait_that_begins_before_the_copy_is_submitted_ends() {
    model(false, |rig| {
        let early = beside(rig, |rig| {
            let found = rig.cache.find(&rig.source, 0);
            found.is_none_or(|entry| rig.read(&entry))
        });
        drop(rig.access(Fate::Copied));
        assert!(early.join().unwrap());
    });
}

#[test]
fn the_loser_of_a_race_to_add_an_entry_shares_the_winners_one_copy() {
    model(false, |rig| {
        let rival = beside(rig, |rig| rig.read(&rig.access(Fate::Copied)));
        assert!(rig.read(&rig.access(Fate::Copied)));
        assert!(rival.join().unwrap());
        assert_eq!(rig.device.started.load(SeqCst), 1);
    });
}

#[test]
fn a_copy_that_fails_or_is_lost_leaves_every_waiter_with_the_source() {
    for fate in [Fate::Fails, Fate::Dropped] {
        model(false, move |rig| {
            let entry = rig.access(fate);
            let (shared, second) = (Arc::clone(rig), entry.clone());
            let other = thread::spawn(move || shared.read(&second));
            assert!(!rig.read(&entry));
            assert!(!other.join().unwrap());
            assert!(matches!(entry.state(), State::Failed(_)));
            assert_eq!(rig.cache.stats().entries, 0);
        });
    }
}

#[test]
fn a_waiter_that_comes_while_another_sees_the_end_does_not_miss_it() {
    model(false, |rig| {
        let entry = rig.access(Fate::Copied);
        let second = beside(rig, |rig| rig.read(&rig.access(Fate::Copied)));
        assert!(rig.read(&entry));
        assert!(second.join().unwrap());
    });
}

#[test]
fn memory_that_arrives_while_a_fill_is_being_queued_is_not_missed() {
    model(false, |rig| {
        rig.device.short_of_memory.store(true, SeqCst);
        let sidecar = beside(rig, |rig| {
            rig.device.short_of_memory.store(false, SeqCst);
            rig.cache.resume();
        });
        assert!(rig.read(&rig.access(Fate::Copied)));
        sidecar.join().unwrap();
    });
}

#[test]
fn a_copy_that_ends_after_its_invalidation_is_never_read() {
    model(true, |rig| {
        let entry = rig.access(Fate::Copied);
        let device = beside(rig, |rig| {
            let held = rig.device.held.as_ref().unwrap();
            let fill = held.lock().unwrap().pop().unwrap();
            run(fill);
        });
        assert_eq!(rig.cache.invalidate(&rig.source.addresses()), 1);
        assert!(!rig.read(&entry));
        device.join().unwrap();
        assert_eq!(entry.state(), State::Invalidated);
    });
}
