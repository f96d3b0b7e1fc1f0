//! Where a client's calls meet its telemetry.

use memlane_wire::frame::{self, Stamp};
use memlane_wire::tally::{Family, Label, Row, Series};

use super::Client;
use super::calls::{Calls, Key};
use super::core::Core;
use super::routing::Replica;
use crate::settings::Mode;
use crate::telemetry::{Ended, Levels, Party, Sampler, Sent, Start, Telemetry, now};
use crate::transport::{Link, Packed};
use crate::{Error, Result};

/// What is kept of one call until it is counted.
#[derive(Clone, Copy, Default)]
pub(super) struct Meter {
    start: Start,
    sent: Sent,
    /// `None` until a replica has the call.
    row: Option<Row>,
}

impl Meter {
    /// A call of `bytes` starts now.
    #[inline]
    pub(super) fn start(telemetry: &Telemetry, sampler: &Sampler, bytes: usize) -> Self {
        Self {
            start: telemetry.start(Party::default(), || sampler.sample(bytes, now)),
            ..Self::default()
        }
    }

    /// A call from the network starts now. It is timed for its replica, even if not counted here.
    pub(super) fn forwarded(telemetry: &Telemetry) -> Self {
        let mut start = telemetry.start(Party::Client(Mode::Async), || Stamp::NONE);
        start.stamp = Stamp::new(now(), 1);
        Self {
            start,
            ..Self::default()
        }
    }

    pub(super) fn set_mode(&mut self, mode: Mode) {
        self.start.party = Party::Client(mode);
    }

    #[inline]
    pub(super) fn set_in_flight(&mut self, calls: u32) {
        self.start.in_flight = calls;
    }

    /// A short call is sent as it starts. Returns the stamp for its frame.
    #[inline]
    pub(super) fn sending_short(&mut self, bytes: usize) -> Stamp {
        (self.sent, self.start.handed_over) = (Sent::inline(bytes), self.start.stamp.nanos());
        self.start.stamp
    }

    /// Stamps `message`, which is about to be sent.
    #[inline]
    pub(super) fn sending(&mut self, message: &mut Packed) {
        self.sent = Sent::of(message);
        let mut stamp = self.start.stamp;
        if stamp.weight() > 0 {
            self.start.handed_over = now();
            stamp = stamp.at(self.start.handed_over);
        }
        frame::set_stamp(&mut message.frame, stamp);
    }

    /// Finds the call's row once `frame` is on its way, which overlaps with the replica's work.
    #[inline]
    pub(super) fn sent(&mut self, telemetry: &Telemetry, link: &mut Link<Replica>, frame: &[u8]) {
        let (channel, operation) = (link.outbound.info(), frame::operation(frame));
        self.row =
            (link.peer.rows).find(telemetry, channel, self.start.party, operation, &self.sent);
    }
}

impl Calls {
    /// Counts a call whose outcome, the size of its reply or an error, has just been settled.
    #[inline]
    pub(super) fn count(&mut self, key: Key, outcome: Result<usize, &Error>) {
        self.in_flight -= 1;
        let (telemetry, call) = (self.session.telemetry(), &self.slots[key].call);
        if telemetry.page().is_none() {
            return;
        }
        let Meter { start, sent, row } = &call.meter;
        let row = row.or_else(|| {
            let (operation, sent) = (
                frame::operation(&call.message.frame),
                Sent::of(&call.message),
            );
            telemetry.call_row(&self.service, None, start.party, operation, &sent)
        });
        let ended = Ended {
            sent: *sent,
            received: outcome.unwrap_or(0),
            error: outcome.err().map(|error| error.code),
        };
        telemetry.count(row, start, &ended);
    }

    pub(super) fn report_levels(&self) {
        if self.registered && self.ended.is_none() {
            let levels = Levels {
                active: self.in_flight as usize,
                queued: self.outbox.len(),
                largest_free_block: self.arena.largest_free_block(),
            };
            (self.session.telemetry()).report(
                self.endpoint,
                Party::default(),
                &self.service,
                levels,
            );
        }
    }
}

impl Core {
    fn service(&self) -> String {
        self.hub.update_quietly(|state| state.role.service.clone())
    }

    /// Counts a call that failed before it could be queued.
    #[cold]
    pub(super) fn count_refused(&self, operation: &str, mode: Mode, error: &Error) {
        let (telemetry, party) = (self.session.telemetry(), Party::Client(mode));
        let ended = Ended {
            sent: Sent::default(),
            received: 0,
            error: Some(error.code),
        };
        let operation = operation.as_bytes();
        let row = telemetry.call_row(&self.service(), None, party, operation, &ended.sent);
        telemetry.count(row, &telemetry.start(party, || Stamp::NONE), &ended);
    }
}

impl Client {
    /// Counts a call of a `map` that follows the policy.
    #[doc(hidden)]
    pub fn count_mapped(&self) {
        let Ok(core) = self.core() else {
            return;
        };
        let telemetry = core.session.telemetry();
        let row = core.mapped.get_or_init(|| {
            telemetry.row(Series::new(Family::Mapped).with(Label::Service, &core.service()))
        });
        telemetry.add(*row, 0, 1);
    }
}
