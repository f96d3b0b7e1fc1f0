//! Up to a page of descriptors on one queue, from submission to the last record.
//!
//! Nothing here allocates or locks until something has gone wrong.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::descriptor::{Completion, Descriptor, Record, Status};
use super::pages::{Lease, MEMBERS, Tag};
use super::problem::Problem;
use super::queue::{Queue, Refusal, Session};
use super::sysfs;
use crate::wait::Wait;
use crate::{Polling, Strategy};

/// The pause between attempts on a full queue.
pub(super) const BACK_OFF: Duration = Duration::from_micros(20);

/// Why a burst ended early. It is then empty.
#[derive(Debug)]
pub(super) enum Trouble {
    /// The queue had no room for too long.
    Full,
    /// The kernel would not submit, and the device has nothing. The queue is still open.
    Refused(Problem),
    /// The queue failed, and has let go of the burst's memory.
    Drained(Problem),
    /// The queue failed, and may still touch the burst's memory.
    Stalled(Problem),
}

pub(super) struct Burst<'a> {
    pub queue: &'a Arc<Queue>,
    pub session: Session,
    page: Lease<'a>,
    /// Members `..settled` are finished, `settled..sent` are with the device, `sent..len` wait.
    settled: usize,
    sent: usize,
    len: usize,
    /// Whether the members went as one batch descriptor.
    batched: bool,
    /// The wait for the members that are with the device.
    wait: Option<Wait>,
    /// Since when nothing has moved, and how many records were written by then.
    stuck: Option<(Instant, usize)>,
}

impl<'a> Burst<'a> {
    /// `None` while other jobs have all of the queue's pages.
    pub fn new(queue: &'a Arc<Queue>, session: Session) -> Option<Self> {
        let page = queue.pages.get()?.lease()?;
        Some(Self {
            queue,
            session,
            page,
            settled: 0,
            sent: 0,
            len: 0,
            batched: false,
            wait: None,
            stuck: None,
        })
    }

    pub fn has_room(&self) -> bool {
        let limit = if self.session.route.batches {
            self.session.limits.max_batch as usize
        } else {
            MEMBERS
        };
        self.len < limit.min(MEMBERS)
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether every member has ended.
    pub fn is_settled(&self) -> bool {
        self.settled == self.len
    }

    /// For how long the present wait has run.
    pub fn waited(&self) -> Option<Duration> {
        self.pending().and(self.wait.as_ref()).map(Wait::elapsed)
    }

    /// Adds a member, before any is sent.
    ///
    /// # Safety
    /// The descriptor's buffers stay valid until the burst has settled or drained; after
    /// [`Trouble::Stalled`], for ever.
    pub unsafe fn push(&mut self, descriptor: Descriptor, tag: Tag) {
        debug_assert_eq!(self.sent, 0);
        self.page.set(self.len, descriptor, tag);
        self.len += 1;
    }

    /// Forgets the members that have not been sent.
    pub fn cancel_unsent(&mut self) {
        self.len = self.sent;
    }

    fn pending(&self) -> Option<&Record> {
        let record = || {
            if self.batched {
                self.page.batch_record()
            } else {
                self.page.record(self.settled)
            }
        };
        (self.settled < self.sent).then(record)
    }

    /// Counts `members` more as ended, and frees their entries.
    fn settle(&mut self, members: usize) {
        self.queue.vacate(
            &self.session,
            if self.batched {
                members.min(1)
            } else {
                members
            },
        );
        self.settled += members;
        self.stuck = None;
    }

    /// Notes what has completed, and sends what there is room for. `pace` starts the wait for a
    /// number of bytes.
    pub fn advance(&mut self, pace: impl Fn(usize) -> Wait) -> Result<(), Trouble> {
        while self.pending().is_some_and(|record| record.read().is_some()) {
            self.settle(if self.batched { self.len } else { 1 });
        }
        if self.sent == self.len {
            return Ok(());
        }
        let sent = match self.send() {
            Ok(0) => return Ok(()),
            Ok(sent) => sent,
            Err(Refusal::Retired) => return Err(self.abandon(None)),
            Err(Refusal::Kernel(error)) if self.pending().is_none() => {
                self.clear();
                return Err(Trouble::Refused(Problem::refused(&error)));
            }
            Err(Refusal::Kernel(error)) => return Err(self.abandon(Some(Problem::refused(&error)))),
        };
        if self.pending().is_none() {
            self.stuck = None;
        }
        self.sent += sent;
        self.queue
            .counters
            .descriptors
            .fetch_add(sent as u64, Relaxed);
        let outstanding = &self.page.list()[self.settled..self.sent];
        self.wait = Some(pace(
            outstanding.iter().map(|member| member.size as usize).sum(),
        ));
        Ok(())
    }

    /// Returns how many members went.
    fn send(&mut self) -> Result<usize, Refusal> {
        let members = &self.page.list()[self.sent..self.len];
        self.batched = self.session.route.batches && self.len > 1;
        if !self.batched {
            // SAFETY: `push` vouched for the buffers, and the page is orphaned if left in use.
            return unsafe { self.queue.submit(&self.session, members) };
        }
        let count = u32::try_from(members.len()).expect("a page of members");
        let mut batch = Descriptor::batch(members.as_ptr().expose_provenance() as u64, count);
        batch.report_to(self.page.batch_record());
        // SAFETY: as above.
        let batches = unsafe { self.queue.submit(&self.session, &[batch]) }?;
        self.queue
            .counters
            .batches
            .fetch_add(batches as u64, Relaxed);
        Ok(batches * members.len())
    }

    /// Waits a while for a record or, for at most `room_limit` in all, for room.
    pub fn wait(&mut self, room_limit: Duration) -> Result<(), Trouble> {
        let config = &self.queue.config;
        let (Some(record), Some(wait)) = (self.pending(), &self.wait) else {
            if self
                .stuck
                .get_or_insert_with(|| (Instant::now(), 0))
                .0
                .elapsed()
                > room_limit
            {
                self.clear();
                return Err(Trouble::Full);
            }
            std::thread::sleep(BACK_OFF);
            return Ok(());
        };
        if wait.for_status(&record.status, wait.elapsed() + config.patience()) {
            return Ok(());
        }
        if !self.queue.health.is_live(self.session.epoch) {
            return Err(self.abandon(None));
        }
        if let Some(outage) = sysfs::outage(&*self.queue.host, self.queue.name) {
            return Err(self.abandon(Some(outage)));
        }
        // The clock is read before the records: this thread may be stopped in between.
        let now = Instant::now();
        let written = (0..self.sent)
            .filter(|&at| self.page.record(at).read().is_some())
            .count();
        match self.stuck {
            _ if record.read().is_some() => {}
            Some((since, before)) if before == written => {
                if now - since > config.timeout {
                    return Err(self.abandon(Some(Problem::timed_out(config.timeout))));
                }
            }
            _ => self.stuck = Some((now, written)),
        }
        Ok(())
    }

    /// Work cannot be cancelled, so the queue is closed, which drains it.
    fn abandon(&mut self, cause: Option<Problem>) -> Trouble {
        if let Some(cause) = cause {
            self.queue.retire(self.session.epoch, cause);
        }
        let quiet = self.pending().is_none() || self.queue.await_drain(self.session.epoch);
        if !quiet {
            self.page.orphan();
        }
        self.settle(self.sent - self.settled);
        self.clear();
        let cause = self.queue.health.last_failure();
        if quiet {
            Trouble::Drained(cause)
        } else {
            Trouble::Stalled(Problem::stalled(&cause))
        }
    }

    fn clear(&mut self) {
        (self.settled, self.sent, self.len, self.stuck) = (0, 0, 0, None);
    }

    /// Shows each member of a settled burst to `judge`, and keeps those that it returns for
    /// sending again.
    pub fn review(
        &mut self,
        mut judge: impl FnMut(Descriptor, Tag, Completion) -> Option<(Descriptor, Tag)>,
    ) {
        debug_assert!(self.is_settled());
        let ended = self.len;
        self.clear();
        for at in 0..ended {
            let (descriptor, tag) = self.page.member(at);
            let completion = self
                .page
                .record(at)
                .read()
                .unwrap_or_else(|| self.unattempted());
            if let Some((descriptor, tag)) = judge(descriptor, tag, completion) {
                self.page.set(self.len, descriptor, tag);
                self.len += 1;
            }
        }
    }

    /// The outcome of a member that its batch never reached.
    fn unattempted(&self) -> Completion {
        let status = match self
            .page
            .batch_record()
            .read()
            .map(|batch| batch.status.code())
        {
            Some(Status::BATCH_LIST_FAULT) => Status::PAGE_FAULT,
            None | Some(Status::SUCCESS) => Status::BATCH_MEMBER_FAILED,
            Some(status) => status,
        };
        Completion {
            status,
            differs: false,
            completed: 0,
            crc: 0,
        }
    }

    /// Sends the members and waits for them all, for probes and checks.
    pub fn run(&mut self) -> Result<Vec<Completion>, Trouble> {
        let polling = Polling {
            strategy: Strategy::Block,
            ..Polling::default()
        };
        loop {
            self.advance(|_| Wait::begin(&polling, Duration::ZERO, Duration::ZERO))?;
            if self.is_settled() {
                break;
            }
            self.wait(self.queue.config.timeout)?;
        }
        let mut completions = Vec::new();
        self.review(|_, _, completion| {
            completions.push(completion);
            None
        });
        Ok(completions)
    }
}

impl Drop for Burst<'_> {
    /// Only a panic leaves work outstanding.
    fn drop(&mut self) {
        if self.pending().is_some() {
            self.page.orphan();
        }
    }
}

impl Trouble {
    pub fn into_problem(self) -> Problem {
        match self {
            Self::Full => Problem::always_full(),
            Self::Refused(problem) | Self::Drained(problem) | Self::Stalled(problem) => problem,
        }
    }
}
