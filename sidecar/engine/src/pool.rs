//! The engine's threads. They start on first need and sleep in the kernel when idle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::job::Job;
use crate::schedule::{Done, Finish, LaneId, Schedule};
use crate::wait::{Latch, Wait};

/// No caller's code runs under the engine's locks, so poisoning carries no information.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Worker {
    thread: Pid,
    alarm: Latch,
    /// The affinity to return to, when the worker was woken with a narrower one.
    affinity: Mutex<Option<CpuSet>>,
}

impl Worker {
    /// Keeps the next wake-up off the calling thread's CPU. When the other CPUs are busy for a
    /// moment, as with a server that is still spinning, the scheduler puts a woken thread beside
    /// its waker. The two then take turns until the load balancer notices.
    fn steer_away(&self) {
        let Ok(usual) = sched_getaffinity(Some(self.thread)) else {
            return;
        };
        let (mut elsewhere, here) = (usual, sched_getcpu());
        if here < CpuSet::MAX_CPU {
            elsewhere.unset(here);
        }
        if elsewhere.count() > 0 && sched_setaffinity(Some(self.thread), &elsewhere).is_ok() {
            *lock(&self.affinity) = Some(usual);
        }
    }

    fn sleep(&self) {
        self.alarm.take();
        if let Some(usual) = lock(&self.affinity).take() {
            // This fails only if the cpuset has changed, and then the kernel has set a new mask.
            let _ = sched_setaffinity(None, &usual);
        }
    }
}

#[derive(Default)]
struct State {
    schedule: Schedule,
    idle: Vec<Arc<Worker>>,
    /// As the latest job gave it.
    capacity: Capacity,
    started: usize,
    /// Workers that have been woken or started, and have not yet looked at the schedule.
    waking: usize,
    /// Numbers the lanes of calling threads.
    runs: u64,
    closed: bool,
}

#[derive(Default)]
pub(crate) struct Pool {
    state: Mutex<State>,
}

/// How many workers may be awake, and on how many CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capacity {
    pub workers: usize,
    pub cpus: usize,
}

impl Pool {
    pub fn started(&self) -> usize {
        lock(&self.state).started
    }

    /// Makes sure that there is a thread to call back on.
    pub fn ensure_started(self: &Arc<Self>) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.started == 0 {
            self.start_worker(&mut state)
        } else {
            Ok(())
        }
    }

    /// Queues a job. [`Self::ensure_started`] must have succeeded.
    ///
    /// # Safety
    /// As [`crate::Engine::submit`].
    pub unsafe fn submit(self: &Arc<Self>, tenant: u64, job: Job, done: Done, capacity: Capacity) {
        let mut state = lock(&self.state);
        state
            .schedule
            .push(LaneId::Tenant(tenant), Arc::new(job), Finish::Call(done));
        state.capacity = capacity;
        self.recruit(state, 1);
    }

    /// Runs a job on the calling thread and whichever workers arrive in time. `wait` is given the
    /// size of the caller's last span, and paces the wait for the workers' last ones.
    ///
    /// # Safety
    /// As [`crate::Engine::run`].
    pub unsafe fn run(
        self: &Arc<Self>,
        job: &Arc<Job>,
        capacity: Capacity,
        wait: impl FnOnce(usize) -> Wait,
    ) {
        let finished = Arc::new(Latch::default());
        let mut state = lock(&self.state);
        state.runs += 1;
        let lane = LaneId::Caller(state.runs);
        state
            .schedule
            .push(lane, Arc::clone(job), Finish::Wake(Arc::clone(&finished)));
        state.capacity = capacity;
        self.recruit(state, 1);

        let mut last_span = 0;
        let mut state = lock(&self.state);
        while let Some(claim) = state.schedule.claim_own(lane) {
            drop(state);
            // SAFETY: the caller's promise, and the schedule gives out each span once.
            unsafe { job.execute(claim.span) };
            last_span = claim.span.bytes();
            state = lock(&self.state);
            state.schedule.release(&claim);
        }
        drop(self.complete(state, lane));
        if !finished.is_set() {
            wait(last_span).for_latch(&finished);
        }
    }

    /// Lets the workers exit once every queued job is done.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        state.waking += state.idle.len();
        state.idle.drain(..).for_each(|worker| worker.alarm.set());
    }

    /// Wakes or starts workers for the schedule's vacancies. `callers` is 1 on a caller's thread
    /// and 0 on a worker's.
    fn recruit(self: &Arc<Self>, mut state: MutexGuard<'_, State>, callers: usize) {
        let awake = state.started - state.idle.len();
        let free_cpus = state.capacity.cpus.saturating_sub(awake + callers);
        let vacancies = state.schedule.vacancies().saturating_sub(state.waking);
        // A worker that must share the caller's CPU could preempt it before `submit` returns. So
        // that one is left for the first worker to wake, which also keeps the two apart.
        let wanted = vacancies
            .min(state.capacity.workers.saturating_sub(awake))
            .min(free_cpus.max(1));
        let staying = state.idle.len().saturating_sub(wanted);
        let woken = state.idle.split_off(staying);
        state.waking += woken.len();
        for _ in woken.len()..wanted {
            // At a limit on threads, those that exist do the work.
            let _ = self.start_worker(&mut state);
        }
        drop(state);
        for worker in woken {
            if free_cpus > 0 {
                worker.steer_away();
            }
            worker.alarm.set();
        }
    }

    fn start_worker(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let pool = Arc::clone(self);
        thread::Builder::new()
            .name("memlane-copy".into())
            .spawn(move || pool.work())?;
        state.started += 1;
        state.waking += 1;
        Ok(())
    }

    fn work(self: &Arc<Self>) {
        let worker = Arc::new(Worker {
            thread: gettid(),
            alarm: Latch::default(),
            affinity: Mutex::new(None),
        });
        loop {
            let mut state = lock(&self.state);
            state.waking -= 1;
            while let Some(claim) = state.schedule.claim() {
                self.recruit(state, 0);
                // SAFETY: whoever queued the job vouches for its buffers until it completes, and
                // the schedule gives out each span once.
                unsafe { claim.job.execute(claim.span) };
                state = lock(&self.state);
                state.schedule.release(&claim);
                state = self.complete(state, claim.lane);
            }
            if state.closed {
                state.started -= 1;
                return;
            }
            state.idle.push(Arc::clone(&worker));
            drop(state);
            worker.sleep();
        }
    }

    /// Announces the lane's finished jobs, with the lock released.
    fn complete<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        lane: LaneId,
    ) -> MutexGuard<'a, State> {
        while let Some(entry) = state.schedule.take_finished(lane) {
            drop(state);
            match entry.finish {
                Finish::Wake(latch) => latch.set(),
                // The panic hook has reported a panic; other tenants still need this thread.
                Finish::Call(done) => {
                    drop(catch_unwind(AssertUnwindSafe(|| done(entry.job.finish()))))
                }
            }
            state = lock(&self.state);
            state.schedule.completed(lane);
        }
        state
    }
}
