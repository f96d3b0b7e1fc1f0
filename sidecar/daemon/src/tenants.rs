//! Shares the sidecar's own time and memory between pods, so that none can keep it from the rest.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Semaphore;

use crate::broker::PodKey;
use crate::limits::{POSTPONED_PER_POD, SET_UP_BURST, SET_UP_PERCENT, UNREAD_PER_POD};

/// One costly step, such as a replica meeting thousands of clients, must not silence a pod for long.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// What one pod's processes have in common.
pub struct Tenant {
    /// For what they ask themselves.
    pub set_up: Meter,
    /// For what servers and the relay ask because of their calls. It is a meter apart, so that a
    /// client cannot use up a server's time, nor a server a client's.
    pub on_behalf: Meter,
    pub postponed: Arc<Semaphore>,
    pub unread: Arc<Semaphore>,
    /// Held while a worker makes or maps pages for the pod, which leaves the others free.
    pub worker: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub struct Tenants(Mutex<BTreeMap<PodKey, Arc<Tenant>>>);

impl Tenants {
    pub fn of(&self, pod: &PodKey) -> Arc<Tenant> {
        let mut tenants = lock(&self.0);
        if let Some(tenant) = tenants.get(pod) {
            return Arc::clone(tenant);
        }
        // One that has gone is remembered until it has paid, or reconnecting would clear its debt.
        let now = Instant::now();
        tenants.retain(|_, tenant| {
            let owes = |meter: &Meter| *lock(&meter.paid_until) > now;
            Arc::strong_count(tenant) > 1 || owes(&tenant.set_up) || owes(&tenant.on_behalf)
        });
        let tenant = Arc::new(Tenant {
            set_up: Meter::new(SET_UP_BURST),
            on_behalf: Meter::new(SET_UP_BURST),
            postponed: Arc::new(Semaphore::new(POSTPONED_PER_POD)),
            unread: Arc::new(Semaphore::new(UNREAD_PER_POD)),
            worker: Default::default(),
        });
        tenants.insert(pod.clone(), Arc::clone(&tenant));
        tenant
    }
}

/// Holds work to [`SET_UP_PERCENT`] of a thread. It counts processor time rather than messages,
/// since one message can cost a thousand times another.
pub struct Meter {
    /// When the work done so far will have been earned.
    paid_until: Mutex<Instant>,
    /// How far ahead of the clock that may be.
    credit: Duration,
    queue: tokio::sync::Mutex<()>,
}

impl Meter {
    pub fn new(burst: Duration) -> Self {
        Self {
            paid_until: Mutex::new(Instant::now()),
            credit: time_to_earn(burst),
            queue: Default::default(),
        }
    }

    /// Whether work may start now, with none waiting before it.
    pub fn is_ready(&self) -> bool {
        self.queue.try_lock().is_ok() && self.delay(Instant::now()).is_zero()
    }

    /// Waits until work may start: first come, first served.
    pub async fn ready(&self) {
        if self.is_ready() {
            return;
        }
        let _place = self.queue.lock().await;
        let delay = self.delay(Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    /// Does `work` at once, and charges what it took.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = thread_time();
        let outcome = work();
        self.charge(thread_time().saturating_sub(before), Instant::now());
        outcome
    }

    pub fn charge(&self, cost: Duration, now: Instant) {
        let mut paid_until = lock(&self.paid_until);
        let owed = now.max(*paid_until) + time_to_earn(cost);
        *paid_until = owed.min(now + self.credit + LONGEST_WAIT);
    }

    /// How long the next work has to wait.
    pub fn delay(&self, now: Instant) -> Duration {
        lock(&self.paid_until).saturating_duration_since(now + self.credit)
    }
}

fn time_to_earn(cost: Duration) -> Duration {
    cost * 100 / SET_UP_PERCENT
}

fn thread_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(10);

    #[test]
    fn a_flood_gets_its_burst_and_then_its_percentage() {
        let (meter, start) = (Meter::new(SET_UP_BURST), Instant::now());
        let (mut now, mut worked) = (start, Duration::ZERO);
        while now < start + Duration::from_secs(100) {
            assert!(worked > SET_UP_BURST || meter.delay(now).is_zero());
            now += meter.delay(now) + STEP;
            worked += STEP;
            meter.charge(STEP, now);
        }
        let expected = SET_UP_BURST + Duration::from_secs(SET_UP_PERCENT.into());
        assert!(worked.abs_diff(expected) <= 3 * STEP, "{worked:?}");
    }

    #[test]
    fn one_costly_step_is_not_paid_for_ever() {
        let (meter, now) = (Meter::new(SET_UP_BURST), Instant::now());
        meter.charge(100 * SET_UP_BURST, now);
        assert_eq!(meter.delay(now), LONGEST_WAIT);
    }

    #[test]
    fn a_pod_keeps_its_debt_when_it_reconnects_and_no_other_pod_has_it() {
        let (tenants, later) = (Tenants::default(), Instant::now() + 3600 * SET_UP_BURST);
        let [flooder, other] = ["flooder", "other"].map(|uid| PodKey::new("home", uid));
        tenants.of(&flooder).set_up.charge(2 * SET_UP_BURST, later);
        assert!(tenants.of(&other).set_up.is_ready());
        assert!(!tenants.of(&flooder).set_up.is_ready());
        assert!(tenants.of(&flooder).on_behalf.is_ready());
    }
}
