//! The thread that waits on a client's behalf when the application does not: for futures, and for
//! calls that are queued behind a full channel. It starts on first need, and parks when not needed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::Duration;

use super::calls::Calls;
use crate::process::{lock, spawn};
use crate::transport::{BLOCK, Hub, State};
use crate::{Deadline, Result};

/// How often every call's deadline is checked, which is too much work for each event.
const REVIEW: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Watcher {
    thread: Mutex<Option<Thread>>,
    stopping: Arc<AtomicBool>,
}

impl Watcher {
    pub(super) fn rouse(&self, hub: &Arc<Hub<Calls>>) -> Result<()> {
        let mut thread = lock(&self.thread);
        match &*thread {
            Some(thread) => thread.unpark(),
            None => {
                let (hub, stopping) = (Arc::clone(hub), Arc::clone(&self.stopping));
                *thread = Some(
                    spawn("memlane-watcher", move || run(&hub, &stopping))?
                        .thread()
                        .clone(),
                );
            }
        }
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, Relaxed);
        lock(&self.thread).iter().for_each(Thread::unpark);
    }
}

fn run(hub: &Hub<Calls>, stopping: &AtomicBool) {
    let mut next_review = Deadline::now();
    loop {
        if next_review.has_passed() {
            hub.update(|State { role, links, .. }| role.review_all(None, links));
            next_review = Deadline::after(REVIEW);
        }
        let wakers = hub.wait(next_review, BLOCK, |State { role, links, .. }| {
            let unneeded = role.watched == 0 && !role.is_congested(links);
            (unneeded || !role.to_wake.is_empty()).then(|| std::mem::take(&mut role.to_wake))
        });
        match wakers {
            Some(wakers) if !wakers.is_empty() => wakers.into_iter().for_each(Waker::wake),
            Some(_) if stopping.load(Relaxed) => return,
            Some(_) => thread::park(),
            None => {}
        }
    }
}
