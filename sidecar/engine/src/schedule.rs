//! Which span a free thread takes next. Plain data: the pool supplies the threads and the lock.
//!
//! Each tenant has a *lane*. The lane that has been served the fewest bytes goes next, and within
//! a lane jobs start and complete in the order they came.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::job::{Cursor, Job, Span};
use crate::wait::Latch;
use crate::{Error, Report};

/// Receives a submitted job's result.
pub(crate) type Done = Box<dyn FnOnce(Result<Report, Error>) + Send>;

/// How a job's end is announced.
pub(crate) enum Finish {
    Call(Done),
    Wake(Arc<Latch>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneId {
    Tenant(u64),
    /// A thread inside `run`, which must not queue behind its tenant's submitted jobs.
    Caller(u64),
}

pub(crate) struct Entry {
    pub job: Arc<Job>,
    pub finish: Finish,
    cursor: Cursor,
    /// Spans that are claimed and not yet released.
    running: usize,
}

struct Lane {
    id: LaneId,
    served: u64,
    entries: VecDeque<Entry>,
    /// How many entries at the front have no span left to claim.
    claimed: usize,
    /// Workers that hold a span of this lane.
    workers: usize,
    /// A thread is calling back, so no other may: that would lose the order.
    completing: bool,
}

impl Lane {
    /// How many more workers the lane could use.
    fn vacancies(&self) -> usize {
        let caller = usize::from(matches!(self.id, LaneId::Caller(_)));
        let next = self.entries.get(self.claimed);
        next.map_or(0, |entry| {
            entry.job.threads().saturating_sub(self.workers + caller)
        })
    }

    fn claim(&mut self, by_worker: bool) -> Option<Claim> {
        let entry = self.entries.get_mut(self.claimed)?;
        let span = entry.job.claim(&mut entry.cursor);
        entry.running += 1;
        self.claimed += usize::from(entry.job.ends_at(entry.cursor));
        self.workers += usize::from(by_worker);
        self.served += span.bytes() as u64;
        Some(Claim {
            lane: self.id,
            job: Arc::clone(&entry.job),
            span,
            by_worker,
        })
    }
}

/// A span that one thread must run and then release.
pub(crate) struct Claim {
    pub lane: LaneId,
    pub job: Arc<Job>,
    pub span: Span,
    by_worker: bool,
}

#[derive(Default)]
pub(crate) struct Schedule {
    lanes: Vec<Lane>,
}

impl Schedule {
    fn lane(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lanes.iter_mut().find(|lane| lane.id == id)
    }

    pub fn push(&mut self, id: LaneId, job: Arc<Job>, finish: Finish) {
        // A lane that had nothing waiting starts level with the busy ones: idling earns no credit.
        let busy = self
            .lanes
            .iter()
            .filter(|lane| lane.claimed < lane.entries.len());
        let level = busy.map(|lane| lane.served).min().unwrap_or(0);
        let entry = Entry {
            job,
            finish,
            cursor: Cursor::default(),
            running: 0,
        };
        match self.lane(id) {
            Some(lane) => {
                if lane.claimed == lane.entries.len() {
                    lane.served = level;
                }
                lane.entries.push_back(entry);
            }
            None => {
                let entries = VecDeque::from([entry]);
                self.lanes.push(Lane {
                    id,
                    served: level,
                    entries,
                    claimed: 0,
                    workers: 0,
                    completing: false,
                });
            }
        }
    }

    /// How many more workers could be given a span.
    pub fn vacancies(&self) -> usize {
        self.lanes.iter().map(Lane::vacancies).sum()
    }

    /// The next span for a worker.
    pub fn claim(&mut self) -> Option<Claim> {
        let open = self.lanes.iter_mut().filter(|lane| lane.vacancies() > 0);
        open.min_by_key(|lane| lane.served)?.claim(true)
    }

    /// The next span for the thread that owns a [`LaneId::Caller`].
    pub fn claim_own(&mut self, id: LaneId) -> Option<Claim> {
        self.lane(id)?.claim(false)
    }

    pub fn release(&mut self, claim: &Claim) {
        let Some(lane) = self.lane(claim.lane) else {
            return;
        };
        lane.workers -= usize::from(claim.by_worker);
        if let Some(entry) = lane
            .entries
            .iter_mut()
            .find(|entry| Arc::ptr_eq(&entry.job, &claim.job))
        {
            entry.running -= 1;
        }
    }

    /// Takes the lane's oldest job if it has finished. The taker calls back and then
    /// [`Self::completed`]; until then the lane yields no other.
    pub fn take_finished(&mut self, id: LaneId) -> Option<Entry> {
        let lane = self.lane(id)?;
        if lane.completing || lane.claimed == 0 || lane.entries[0].running > 0 {
            return None;
        }
        lane.completing = true;
        lane.claimed -= 1;
        lane.entries.pop_front()
    }

    pub fn completed(&mut self, id: LaneId) {
        if let Some(lane) = self.lane(id) {
            lane.completing = false;
        }
        self.lanes
            .retain(|lane| lane.completing || !lane.entries.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Op;
    use crate::cpu::Writer;

    const MIB: usize = 1 << 20;

    /// A job that is scheduled but never run.
    fn job(len: usize, threads: usize) -> Arc<Job> {
        let op = Op::Copy {
            dst: std::ptr::null_mut(),
            src: std::ptr::null(),
            len,
        };
        Arc::new(Job::new(&[op], Writer::CACHED, threads, Err(None)))
    }

    /// Serves `spans` spans with one worker, and returns each tenant's bytes.
    fn serve(schedule: &mut Schedule, spans: usize) -> [usize; 2] {
        let mut served = [0; 2];
        for _ in 0..spans {
            let claim = schedule.claim().unwrap();
            served[usize::from(claim.lane == LaneId::Tenant(1))] += claim.span.bytes();
            schedule.release(&claim);
        }
        served
    }

    #[test]
    fn a_small_job_does_not_wait_for_another_tenants_large_one() {
        let mut schedule = Schedule::default();
        schedule.push(
            LaneId::Tenant(0),
            job(500 * MIB, 1),
            Finish::Wake(Arc::default()),
        );
        serve(&mut schedule, 100);
        schedule.push(LaneId::Tenant(1), job(MIB, 1), Finish::Wake(Arc::default()));
        assert_eq!(serve(&mut schedule, 2), [MIB, MIB]);
        assert!(schedule.take_finished(LaneId::Tenant(1)).is_some());
    }

    #[test]
    fn tenants_get_equal_bytes_whatever_their_job_sizes_and_past() {
        let mut schedule = Schedule::default();
        schedule.push(
            LaneId::Tenant(0),
            job(500 * MIB, 1),
            Finish::Wake(Arc::default()),
        );
        serve(&mut schedule, 100);
        for _ in 0..1000 {
            schedule.push(
                LaneId::Tenant(1),
                job(MIB / 16, 1),
                Finish::Wake(Arc::default()),
            );
        }
        let [large, small] = serve(&mut schedule, 500);
        assert!(large.abs_diff(small) <= MIB, "{large} against {small}");
    }

    #[test]
    fn a_tenant_never_has_more_workers_than_its_jobs_allow() {
        let mut schedule = Schedule::default();
        for _ in 0..3 {
            schedule.push(
                LaneId::Tenant(0),
                job(1000, 2),
                Finish::Wake(Arc::default()),
            );
        }
        let claims: Vec<Claim> = std::iter::from_fn(|| schedule.claim()).collect();
        assert_eq!(claims.len(), 2);
    }

    #[test]
    fn a_job_that_finishes_early_completes_after_the_one_before_it() {
        let (mut schedule, lane) = (Schedule::default(), LaneId::Tenant(0));
        schedule.push(lane, job(1000, 2), Finish::Wake(Arc::default()));
        schedule.push(lane, job(1000, 2), Finish::Wake(Arc::default()));
        let claims = [schedule.claim().unwrap(), schedule.claim().unwrap()];
        schedule.release(&claims[1]);
        assert!(schedule.take_finished(lane).is_none());
        schedule.release(&claims[0]);
        for claim in &claims {
            assert!(Arc::ptr_eq(
                &schedule.take_finished(lane).unwrap().job,
                &claim.job
            ));
            assert!(schedule.take_finished(lane).is_none());
            schedule.completed(lane);
        }
        assert!(schedule.lanes.is_empty());
    }
}
