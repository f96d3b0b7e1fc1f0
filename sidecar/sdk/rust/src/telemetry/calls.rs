//! Counting a call, at either end.

use memlane_engine::{EngineKind, Fallback};
use memlane_wire::control::ChannelInfo;
use memlane_wire::frame::Stamp;
use memlane_wire::tally::{
    Family, Label, Page, Row, SIZE_CLASSES, Series, calls, size_class, trial,
};

use super::{CopyTime, Telemetry, now, observe};
use crate::ErrorKind;
use crate::process::lock;
use crate::settings::Mode;
use crate::transport::Packed;
use crate::trial::Arm;

/// How many rows one end of a channel remembers. Finding any other takes a lock.
const REMEMBERED: usize = 64;

const ERROR_LABELS: [Label; 7] = [
    Label::Role,
    Label::Service,
    Label::Operation,
    Label::PeerNamespace,
    Label::PeerWorkload,
    Label::Path,
    Label::Overflow,
];
const FALLBACK_LABELS: [Label; 4] = [
    Label::Role,
    Label::Service,
    Label::Operation,
    Label::Overflow,
];

/// Who counts a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Party {
    Client(Mode),
    Server,
}

impl Default for Party {
    fn default() -> Self {
        Self::Client(Mode::Sync)
    }
}

impl Party {
    pub(super) fn role(self) -> &'static str {
        match self {
            Self::Client(_) => "client",
            Self::Server => "server",
        }
    }

    fn mode(self) -> &'static str {
        match self {
            Self::Client(mode) => mode.name(),
            Self::Server => "",
        }
    }
}

/// The payload that this side sent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sent {
    bytes: usize,
    /// `None` if it travelled in the ring; else the engine's code, which is 0 for no copy.
    engine: Option<u8>,
    injected: bool,
    fallback: u8,
    copy: CopyTime,
}

impl Sent {
    #[inline]
    pub(crate) fn inline(bytes: usize) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    /// A payload that waits on the heap for room.
    pub(crate) fn parked(bytes: usize) -> Self {
        Self {
            engine: Some(EngineKind::Cpu.code()),
            ..Self::inline(bytes)
        }
    }

    /// A message that still has its loan.
    #[inline]
    pub(crate) fn of(message: &Packed) -> Self {
        if message.loan.blocks.is_empty() {
            return Self::inline(message.bytes);
        }
        Self {
            bytes: message.bytes,
            engine: Some(message.journey.engine),
            injected: message.journey.injected,
            fallback: message.journey.fallback,
            copy: message.copy_time,
        }
    }

    fn engine(self) -> &'static str {
        self.engine.map_or("inline", |code| {
            EngineKind::from_code(code).map_or("in-place", EngineKind::name)
        })
    }
}

/// What is known of a call when it starts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Start {
    pub(crate) party: Party,
    arm: Option<Arm>,
    /// When it began, if it is timed.
    pub(crate) stamp: Stamp,
    /// When a client sent it, or a handler took it; 0 until then.
    pub(crate) handed_over: u64,
    /// The endpoint's calls in flight, with this one.
    pub(crate) in_flight: u32,
}

/// How a call ended.
#[derive(Clone, Copy)]
pub(crate) struct Ended {
    pub(crate) sent: Sent,
    pub(crate) received: usize,
    pub(crate) error: Option<ErrorKind>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    class: usize,
    engine: Option<u8>,
    party: Party,
}

/// The rows that one end of a channel has used lately.
#[derive(Default)]
pub(crate) struct Rows {
    known: Vec<(Shape, Box<[u8]>, Option<Row>)>,
    next_to_forget: usize,
}

impl Rows {
    /// The row for such a call on `channel`.
    #[inline]
    pub(crate) fn find(
        &mut self,
        telemetry: &Telemetry,
        channel: &ChannelInfo,
        party: Party,
        operation: &[u8],
        sent: &Sent,
    ) -> Option<Row> {
        telemetry.page()?;
        let shape = Shape {
            class: size_class(sent.bytes),
            engine: sent.engine,
            party,
        };
        let known = (self.known.iter()).find(|known| known.0 == shape && *known.1 == *operation);
        if let Some((.., row)) = known {
            return *row;
        }
        let row = telemetry.call_row(&channel.service, Some(channel), party, operation, sent);
        self.remember((shape, operation.into(), row));
        row
    }

    #[cold]
    fn remember(&mut self, entry: (Shape, Box<[u8]>, Option<Row>)) {
        if self.known.len() < REMEMBERED {
            return self.known.push(entry);
        }
        self.known[self.next_to_forget] = entry;
        self.next_to_forget = (self.next_to_forget + 1) % REMEMBERED;
    }
}

impl Telemetry {
    /// Notes the start of a call, which is timed if `stamp` gives a time.
    #[inline]
    pub(crate) fn start(&self, party: Party, stamp: impl FnOnce() -> Stamp) -> Start {
        Start {
            party,
            arm: self.arm(),
            stamp: self.page().map_or(Stamp::NONE, |_| stamp()),
            ..Start::default()
        }
    }

    /// The row for a call. It has no `channel` if it never reached a replica.
    #[cold]
    pub(crate) fn call_row(
        &self,
        service: &str,
        channel: Option<&ChannelInfo>,
        party: Party,
        operation: &[u8],
        sent: &Sent,
    ) -> Option<Row> {
        let mut series = Series::new(Family::Calls)
            .with(Label::Role, party.role())
            .with(Label::Mode, party.mode())
            .with(Label::Service, service)
            .with(Label::Operation, &String::from_utf8_lossy(operation))
            .with(Label::SizeClass, SIZE_CLASSES[size_class(sent.bytes)]);
        if let Some(channel) = channel {
            let peer = match party {
                Party::Client(_) => &channel.server,
                Party::Server => &channel.caller,
            };
            let path = if self.is_gateway {
                "gateway"
            } else {
                channel.delivery.name()
            };
            series = series
                .with(Label::PeerNamespace, &peer.namespace)
                .with(Label::PeerWorkload, &peer.workload)
                .with(Label::Path, path)
                .with(Label::Engine, sent.engine());
        }
        self.row(series)
    }

    /// Counts a call that has just ended.
    #[inline]
    pub(crate) fn count(&self, row: Option<Row>, start: &Start, ended: &Ended) {
        let (Some(page), Some(row)) = (self.page(), row) else {
            return;
        };
        page.add(row, calls::COUNT, 1);
        page.add(row, calls::SENT, ended.sent.bytes as u64);
        page.add(row, calls::RECEIVED, ended.received as u64);
        if start.stamp.weight() > 0
            || start.arm.is_some()
            || ended.sent.engine.is_some()
            || ended.error.is_some()
        {
            self.count_rest(page, row, start, ended);
        }
    }

    /// All that most small calls do without.
    #[inline(never)]
    fn count_rest(&self, page: &Page, row: Row, start: &Start, ended: &Ended) {
        let Ended { sent, error, .. } = ended;
        let weight = start.stamp.weight();
        let duration = (weight > 0).then(|| time(page, row, start, sent.copy.took));
        if sent.injected {
            page.add(row, calls::INJECTED, 1);
        }
        let CopyTime { took, predicted } = sent.copy;
        if predicted > 0 {
            page.add(row, calls::MEASURED, took);
            page.add(row, calls::PREDICTED, predicted);
            page.add(row, calls::PREDICTION_ERROR, took.abs_diff(predicted));
        }
        if let Some(reason) = Fallback::from_code(sent.fallback) {
            let cause = (Label::Fallback, reason.name());
            self.count_beside(row, Family::Fallbacks, &FALLBACK_LABELS, cause);
        }
        if let Some(error) = error {
            let cause = (Label::Error, &*format!("{error:?}"));
            self.count_beside(row, Family::Errors, &ERROR_LABELS, cause);
        }
        if let Some(row) = (start.arm).and_then(|arm| self.trial_row(arm, start.party, sent.bytes))
        {
            page.add(row, trial::COUNT, 1);
            page.add(row, trial::BYTES, (sent.bytes + ended.received) as u64);
            if error.is_some() {
                page.add(row, trial::ERRORS, 1);
            }
            if let Some(duration) = duration {
                observe(page, row, trial::DURATION, duration, weight);
            }
        }
    }

    /// Adds one to the series of `family` that has these of `row`'s labels, and `cause`.
    #[cold]
    fn count_beside(&self, row: Row, family: Family, kept: &[Label], cause: (Label, &str)) {
        let series = lock(&self.index).series[&row].narrowed(family, kept);
        let series = match series.get(Label::Overflow) {
            Some(_) => series,
            None => series.with(cause.0, cause.1),
        };
        self.add(self.row(series), 0, 1);
    }

    fn trial_row(&self, arm: Arm, party: Party, bytes: usize) -> Option<Row> {
        let class = size_class(bytes);
        let rows = &self.trial_rows[usize::from(arm.0)][usize::from(party == Party::Server)];
        *rows[class].get_or_init(|| {
            let series = Series::new(Family::Trial)
                .with(Label::Arm, &arm.0.to_string())
                .with(Label::Role, party.role())
                .with(Label::SizeClass, SIZE_CLASSES[class]);
            self.row(series)
        })
    }
}

/// Records a timed call and its phases, and returns its duration.
fn time(page: &Page, row: Row, start: &Start, copy: u64) -> u64 {
    let (end, weight) = (now(), start.stamp.weight());
    let began = start.stamp.nanos().min(end);
    let handed_over = match start.handed_over {
        0 => end,
        at => at.clamp(began, end),
    };
    let (before, after) = (handed_over - began, end - handed_over);
    // A client copies before it hands the call over, and a server after its handler.
    let (queue, service) = match start.party {
        Party::Client(_) => (before.saturating_sub(copy), after),
        Party::Server => (before, after.saturating_sub(copy)),
    };
    let duration = end - began;
    observe(page, row, calls::DURATION, duration, weight);
    observe(page, row, calls::QUEUE, queue, weight);
    observe(page, row, calls::COPY, duration - queue - service, weight);
    observe(page, row, calls::SERVICE, service, weight);
    page.add(row, calls::CONCURRENCY, u64::from(start.in_flight) * weight);
    duration
}
