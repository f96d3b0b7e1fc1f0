//! Runs one job on the queues chosen for it, until it is done or no device touches it any more.

use super::burst::{Burst, Trouble};
use super::cutter::{Cutter, descriptor_bytes};
use super::problem::Problem;
use super::results::{self, Verdict};
use crate::device::{DeviceError, Request};
use crate::{Fallback, Op, Outcome};

/// The most that a job has with one device at a time: about two milliseconds of its work.
const BURST_BYTES: usize = 64 << 20;

struct Transfer<'a> {
    cutter: Cutter<'a>,
    request: &'a Request<'a>,
    outcomes: &'a mut Vec<Outcome>,
    /// The bytes in one burst, chosen so that the lanes end together.
    share: u32,
    inject: bool,
    /// Once set, nothing more is sent.
    failure: Option<DeviceError>,
}

/// Returns whether writes went to the cache.
///
/// # Safety
/// As [`crate::Engine::run`].
pub(super) unsafe fn run(
    ops: &[Op],
    lanes: &mut [Option<Burst<'_>>],
    request: &Request<'_>,
    outcomes: &mut Vec<Outcome>,
) -> Result<bool, DeviceError> {
    let earlier = outcomes.len();
    // A seed is given to its operation's first descriptor.
    let unseeded = |outcome| {
        if outcome == Outcome::Equal {
            outcome
        } else {
            Outcome::Crc(0)
        }
    };
    outcomes.extend(ops.iter().filter_map(Op::initial_outcome).map(unseeded));
    let per_lane = descriptor_bytes(ops).div_ceil(lanes.len()).max(1);
    let share = per_lane
        .div_ceil(per_lane.div_ceil(BURST_BYTES))
        .next_multiple_of(4096);
    let mut transfer = Transfer {
        cutter: Cutter::new(
            ops,
            u32::try_from(earlier).expect("fewer than 2³² outcomes"),
        ),
        request,
        outcomes,
        share: u32::try_from(share).expect("at most a burst"),
        inject: request.inject
            && lanes
                .iter()
                .flatten()
                .all(|lane| lane.session.limits.cache_control),
        failure: None,
    };
    loop {
        for lane in lanes.iter_mut().flatten() {
            // SAFETY: the caller lends the buffers until this returns, and no lane is busy then.
            if let Err(trouble) = unsafe { transfer.step(lane) } {
                transfer.suffer(lane, trouble);
            }
        }
        let busy = lanes.iter_mut().flatten().filter(|lane| !lane.is_settled());
        let Some(oldest) = busy.max_by_key(|lane| lane.waited()) else {
            break;
        };
        if let Err(trouble) = oldest.wait(oldest.queue.config.patience()) {
            transfer.suffer(oldest, trouble);
        }
    }
    let Some(failure) = transfer.failure else {
        return Ok(transfer.inject);
    };
    outcomes.truncate(earlier);
    Err(failure)
}

impl Transfer<'_> {
    /// Does all that needs no waiting. The lane is then settled only if nothing is left for it.
    unsafe fn step(&mut self, lane: &mut Burst<'_>) -> Result<(), Trouble> {
        let (request, path) = (self.request, lane.session.route.path);
        loop {
            if self.failure.is_some() {
                lane.cancel_unsent();
            }
            lane.advance(|bytes| request.wait(path, bytes))?;
            if !lane.is_settled() {
                return Ok(());
            }
            // SAFETY: the caller lends the buffers.
            unsafe { self.review(lane) };
            if self.failure.is_none() && lane.is_empty() {
                // SAFETY: as above.
                unsafe { self.fill(lane) };
            }
            if lane.is_empty() {
                return Ok(());
            }
        }
    }

    unsafe fn fill(&mut self, lane: &mut Burst<'_>) {
        let limits = lane.session.limits;
        let mut left = self.share;
        while left > 0 && lane.has_room() {
            let Some((descriptor, tag)) = self.cutter.cut(left.min(limits.max_transfer)) else {
                break;
            };
            if !limits.supports(descriptor.opcode) {
                return self.decline(Fallback::DsaUnsupported);
            }
            left -= descriptor.size;
            // SAFETY: the caller lends the buffers.
            unsafe {
                lane.push(
                    if self.inject {
                        descriptor.injecting()
                    } else {
                        descriptor
                    },
                    tag,
                )
            };
        }
    }

    unsafe fn review(&mut self, lane: &mut Burst<'_>) {
        let (queue, epoch) = (lane.queue, lane.session.epoch);
        lane.review(|descriptor, tag, completion| {
            // SAFETY: the caller lends the buffers.
            match unsafe { results::judge(queue, descriptor, tag, completion, self.outcomes) } {
                Verdict::Done => {}
                // A copy that had to be resumed would spoil the latency model.
                Verdict::Again(..) if self.request.path.is_some() => {
                    self.decline(Fallback::DsaPageFaults)
                }
                Verdict::Again(descriptor, tag) => return Some((descriptor, tag)),
                Verdict::Hopeless(status) if status.is_page_fault() => {
                    self.decline(Fallback::DsaPageFaults)
                }
                Verdict::Hopeless(status) => {
                    queue.retire(epoch, Problem::failing(status));
                    self.decline(Fallback::DsaFailed);
                }
            }
            None
        });
    }

    fn decline(&mut self, reason: Fallback) {
        self.failure.get_or_insert(DeviceError::Declined(reason));
    }

    fn suffer(&mut self, lane: &Burst<'_>, trouble: Trouble) {
        match trouble {
            Trouble::Full => self.decline(Fallback::DsaBusy),
            Trouble::Drained(_) => self.decline(Fallback::DsaFailed),
            Trouble::Refused(problem) => {
                lane.queue.retire(lane.session.epoch, problem);
                self.decline(Fallback::DsaFailed);
            }
            Trouble::Stalled(problem) => {
                let text = format!("DSA queue {}: {}", lane.queue.name, problem.reason);
                self.failure = Some(DeviceError::Stalled(text));
            }
        }
    }
}
