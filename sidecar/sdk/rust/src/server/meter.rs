//! Where a replica's calls meet its telemetry.

use std::sync::{Arc, Mutex};

use memlane_wire::control::ChannelInfo;
use smallvec::SmallVec;

use crate::ErrorKind;
use crate::process::lock;
use crate::telemetry::{Ended, Party, Rows, Sent, Start, Telemetry, now};
use crate::transport::Parcel;

/// Counts the calls of one channel, even after it has closed.
pub(super) struct Meter {
    telemetry: Arc<Telemetry>,
    rows: Mutex<Rows>,
}

/// What is kept of a request until it is answered.
pub(super) struct Receipt {
    start: Start,
    operation: SmallVec<[u8; 16]>,
    bytes: usize,
}

impl Meter {
    pub(super) fn new(telemetry: &Arc<Telemetry>) -> Self {
        Self {
            telemetry: Arc::clone(telemetry),
            rows: Mutex::default(),
        }
    }

    /// A handler takes `request`, as one of `in_flight` calls. It is timed if its caller timed it.
    #[inline]
    pub(super) fn take(&self, request: &Parcel, in_flight: usize) -> Receipt {
        let mut start = self.telemetry.start(Party::Server, || request.stamp());
        if start.stamp.weight() > 0 {
            start.handed_over = now();
            start.in_flight = u32::try_from(in_flight).unwrap_or(u32::MAX);
        }
        Receipt {
            start,
            operation: SmallVec::from_slice(request.operation_bytes()),
            bytes: request.bytes(),
        }
    }

    /// Counts a call that has just been answered.
    #[inline]
    pub(super) fn count(
        &self,
        channel: &ChannelInfo,
        receipt: &Receipt,
        answer: Result<Sent, ErrorKind>,
    ) {
        let telemetry = &*self.telemetry;
        if telemetry.page().is_none() {
            return;
        }
        let ended = Ended {
            sent: answer.unwrap_or_default(),
            received: receipt.bytes,
            error: answer.err(),
        };
        let operation = &receipt.operation;
        let row = lock(&self.rows).find(telemetry, channel, Party::Server, operation, &ended.sent);
        telemetry.count(row, &receipt.start, &ended);
    }

    /// Counts a request that no handler will get.
    #[cold]
    pub(super) fn count_dropped(&self, request: &Parcel, why: ErrorKind) {
        self.count(request.channel(), &self.take(request, 1), Err(why));
    }
}
