//! Following a request whose payload is still being copied.

use std::time::Duration;

use memlane_wire::stream::Progress;

use super::{Message, View};
use crate::{Deadline, Error, ErrorKind, Result};

/// How long a copy may stand still before its sender counts as stalled.
const STALL: Duration = Duration::from_secs(10);
/// How often a waiting handler looks for a closed channel.
const WATCH: Duration = Duration::from_millis(20);

impl View {
    /// Waits until the first `len` bytes, or all if there are fewer, have arrived, and says how many
    /// have. Only a [streamed](crate::ConnectOptions::streaming) request ever waits.
    ///
    /// It fails with [`ErrorKind::PeerLost`] if the sender dies, and with
    /// [`ErrorKind::DeadlineExceeded`] at the call's deadline or after ten seconds without progress.
    pub fn wait_for(&self, len: usize) -> Result<usize> {
        let Some(mark) = self.parcel.mark() else {
            return Ok(self.len);
        };
        let (mut furthest, mut stalled) = (0, Deadline::after(STALL));
        loop {
            // Read before the mark, so that a sender's last step counts even if it then left.
            let gone = self.parcel.is_orphaned();
            let progress = mark.get();
            let arrived = self.share_of(progress);
            if arrived >= len.min(self.len) {
                return Ok(arrived);
            }
            match progress {
                Progress::Arrived(bytes) if !gone => {
                    if bytes > furthest {
                        (furthest, stalled) = (bytes, Deadline::after(STALL));
                    }
                }
                _ => {
                    let what =
                        "went away or gave up; drop the request, as its caller has failed too";
                    return Err(self.cut_short(ErrorKind::PeerLost, arrived, what));
                }
            }
            if stalled.min(self.parcel.deadline()).has_passed() {
                let what = "stalled, or passed the call's deadline; drop the request, and check that the caller gets CPU time";
                return Err(self.cut_short(ErrorKind::DeadlineExceeded, arrived, what));
            }
            mark.sleep(progress, WATCH);
        }
    }

    /// The bytes in pieces of `size`, each yielded once it has arrived. The last may be shorter, and
    /// an error from [`wait_for`](Self::wait_for) ends them.
    pub fn chunks(&self, size: usize) -> impl Iterator<Item = Result<Self>> + use<> {
        let (whole, size, mut failed) = (self.clone(), size.max(1), false);
        (0..self.len).step_by(size).map_while(move |at| {
            let len = size.min(whole.len - at);
            let arrived = (!failed).then(|| whole.wait_for(at + len))?;
            failed = arrived.is_err();
            Some(arrived.map(|_| Self {
                start: whole.start.wrapping_add(at),
                len,
                ..whole.clone()
            }))
        })
    }

    /// Whether none of it is still to be copied.
    #[inline]
    pub(super) fn has_arrived(&self) -> bool {
        self.parcel
            .mark()
            .is_none_or(|mark| self.share_of(mark.get()) == self.len)
    }

    /// How many of this view's bytes are there at `progress`.
    fn share_of(&self, progress: Progress) -> usize {
        match progress {
            _ if self.inline => self.len,
            Progress::Complete => self.len,
            Progress::Abandoned => 0,
            Progress::Arrived(bytes) => bytes.saturating_sub(self.position()).min(self.len),
        }
    }

    /// Where it starts among the message's extents, taken end to end.
    fn position(&self) -> usize {
        let mut before = 0;
        for part in (1..).map_while(|index| self.parcel.part(index)) {
            match self.start.addr().checked_sub(part.addr()) {
                Some(offset) if offset < part.len() => return before + offset,
                _ => before += part.len(),
            }
        }
        before
    }

    #[cold]
    fn cut_short(&self, kind: ErrorKind, arrived: usize, what: &str) -> Error {
        let caller = &self.parcel.channel().caller;
        let message = format!(
            "after {arrived} of {} bytes of a streamed request, {}/{} {what}",
            self.len, caller.namespace, caller.pod
        );
        Error::new(kind, message)
    }
}

impl Message {
    /// Whether all of the payload is there, as it always is unless the request is streamed.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.parcel()
            .mark()
            .is_none_or(|mark| mark.get() == Progress::Complete)
    }

    /// Waits until all of the payload has arrived; see [`View::wait_for`].
    #[inline]
    pub fn wait_complete(&self) -> Result<()> {
        let mut outcome = Ok(());
        if !self.is_complete() {
            self.value.for_each_buffer(&mut |view| {
                if outcome.is_ok() {
                    outcome = view.wait_for(view.len).map(drop);
                }
            });
        }
        outcome
    }
}
