//! A request in a handler's hands, and the one answer that it gets.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use memlane_wire::frame::Direction;

use super::Core;
use super::courier::{self, Parked};
use super::meter::Receipt;
use super::requests::{Caller, Desk, Taken};
use super::window::Answer;
use crate::pack::{self, Heading, Plan, Short};
use crate::process::Local;
use crate::telemetry::Sent;
use crate::transport::{BLOCK, Block, Link, Packed, Room, late_for_room, stalled};
use crate::{
    Buffer, CallOptions, Deadline, EngineChoice, Error, ErrorKind, Message, Payload, Result,
};

/// How long a handler's thread waits for the sidecar to make a segment.
const GROWTH_TIMEOUT: Duration = Duration::from_secs(5);

/// A call to answer. Dropping it unanswered fails the call with [`ErrorKind::HandlerError`].
#[derive(Debug)]
pub struct Request {
    message: Message,
    responder: Responder,
}

impl Request {
    /// `None` if the payload is malformed, in which case its sender has been dropped, or if its
    /// arguments make it too large, in which case the call has failed.
    #[inline]
    pub(super) fn open(
        Taken {
            parcel,
            arguments,
            withheld,
            desk,
            receipt,
            alone,
        }: Taken,
    ) -> Option<Self> {
        let (call, deadline) = (parcel.call(), parcel.deadline());
        let duty = Duty {
            desk,
            receipt,
            call,
            deadline,
            alone,
            chained: !parcel.is_plain(),
            withheld,
            discharged: false.into(),
        };
        let responder = Responder(Local::new(duty));
        let opened = if arguments.is_empty() {
            Message::open(parcel)
        } else {
            Message::open_chained(parcel, &arguments)
        };
        match opened {
            Ok(message) => Some(Self { message, responder }),
            Err(error) => {
                responder.fail(&error);
                None
            }
        }
    }

    /// What the caller sent.
    #[inline]
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The means to answer: buffers for a reply in place, and whether it is still wanted.
    pub fn responder(&self) -> &Responder {
        &self.responder
    }

    /// Splits the request, so that the message can be kept or dropped apart from the answer.
    #[inline]
    pub fn into_parts(self) -> (Message, Responder) {
        (self.message, self.responder)
    }

    /// Answers the call; see [`Responder::reply`].
    #[inline]
    pub fn reply<'a>(self, payload: impl Into<Payload<'a>>) {
        self.reply_with(payload, CallOptions::new());
    }

    /// As [`reply`](Self::reply), with metadata or another engine.
    #[inline]
    pub fn reply_with<'a>(self, payload: impl Into<Payload<'a>>, options: CallOptions<'_>) {
        // Memory is released before the answer, so that the caller's next request finds its block
        // free. A request that holds none can wait until the answer is on its way.
        let Self { message, responder } = self;
        let _kept = message.is_inline().then_some(message);
        responder.reply_with(payload, options);
    }

    /// Fails the call; see [`Responder::fail`].
    pub fn fail(self, error: &Error) {
        drop(self.message);
        self.responder.fail(error);
    }
}

/// The right, and the duty, to answer one call. It may move to any thread.
pub struct Responder(Local<Duty>);

struct Duty {
    desk: Arc<Desk>,
    receipt: Receipt,
    call: u64,
    deadline: Deadline,
    alone: bool,
    /// Whether other calls may wait for this one.
    chained: bool,
    /// As [`Taken::withheld`]. If not, a short reply goes before any bookkeeping.
    withheld: bool,
    discharged: Cell<bool>,
}

impl Responder {
    /// `len` bytes of shared memory to build this reply in. It fails rather than wait for the caller
    /// to make room; a private reply can still be sent then.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        let duty = self.0.get()?;
        let (core, arena) = (duty.core()?, &duty.desk.arena);
        let block = core.hub.wait(Deadline::after(GROWTH_TIMEOUT), BLOCK, |_| {
            arena.reserve(len).settled(len)
        });
        Ok(Buffer::new(
            arena,
            block.unwrap_or_else(|| Err(late_for_room(len, None)))?,
            len,
        ))
    }

    /// Whether the answer is no longer wanted: the caller cancelled, timed out or went away.
    pub fn is_cancelled(&self) -> bool {
        let Ok((duty, core)) = self.0.get().and_then(|duty| Ok((duty, duty.core()?))) else {
            return true;
        };
        duty.deadline.has_passed()
            || !core.hub.peek(|state| {
                duty.caller(&state.links)
                    .is_some_and(|caller| caller.wants(duty.call))
            })
    }

    /// Answers the call. No private buffer is read after this returns, and it never waits for the
    /// caller. If the reply cannot be sent, or the deadline has passed, the caller gets that error in
    /// its place.
    #[inline]
    pub fn reply<'a>(self, payload: impl Into<Payload<'a>>) {
        self.reply_with(payload, CallOptions::new());
    }

    /// As [`reply`](Self::reply), with metadata or another engine.
    #[inline]
    pub fn reply_with<'a>(self, payload: impl Into<Payload<'a>>, options: CallOptions<'_>) {
        if let Ok(duty) = self.0.get()
            && !duty.fail_if_late()
        {
            let payload = payload.into();
            if options.has_metadata() || !duty.reply_short(&payload) {
                let packed = duty.pack(&payload, &options).transpose();
                drop(payload);
                duty.discharge(packed);
            }
        }
    }

    /// Fails the call with `error`, usually a `HandlerError` or an `UnknownOperation`.
    pub fn fail(self, error: &Error) {
        if let Ok(duty) = self.0.get()
            && !duty.fail_if_late()
        {
            duty.discharge(Some(Err(error.clone())));
        }
    }
}

impl Duty {
    fn core(&self) -> Result<Arc<Core>> {
        self.desk
            .core
            .upgrade()
            .ok_or_else(|| Error::new(ErrorKind::Unavailable, "the server has stopped"))
    }

    fn heading<'a>(&self, metadata: &'a [u8], overrides: u8) -> Heading<'a> {
        Heading {
            direction: Direction::Reply,
            deadline: self.deadline,
            operation: "",
            metadata,
            overrides,
        }
    }

    /// A handler that saw the deadline pass may have stopped early, and a busy caller would take
    /// what it gave for an answer.
    #[inline]
    fn fail_if_late(&self) -> bool {
        let is_late = self.deadline.has_passed();
        if is_late {
            let message =
                "the deadline passed while the handler ran; give the call a longer timeout";
            self.discharge(Some(Err(Error::new(ErrorKind::DeadlineExceeded, message))));
        }
        is_late
    }

    /// Answers by the short way, if the payload qualifies.
    #[inline]
    fn reply_short(&self, payload: &Payload<'_>) -> bool {
        let Desk {
            core,
            outbound,
            arena,
            ..
        } = &*self.desk;
        let Some(mut short) = Short::new(payload, arena, self.heading(&[], 0)) else {
            return false;
        };
        if self.withheld {
            self.discharge(Some(Ok(short.to_packed())));
            return true;
        }
        short.preface.set_number(self.call);
        outbound.send_short(&short.preface, short.data);
        self.discharged.set(true);
        match core.upgrade() {
            Some(core) if self.chained => {
                core.answer_chained(outbound, self.call, Answer::Sent(short.to_packed()))
            }
            Some(core) => core.finish(outbound, self.call),
            None => {}
        }
        self.count(Ok(Sent::inline(short.data.len())));
        true
    }

    #[inline]
    fn count(&self, answer: Result<Sent, ErrorKind>) {
        (self.desk.meter).count(self.desk.outbound.info(), &self.receipt, answer);
    }

    fn caller<'a>(&self, links: &'a [Link<Caller>]) -> Option<&'a Caller> {
        (self.desk.outbound.serial().place(links)).map(|at| &links[at].peer)
    }

    /// Sends `answer`; `None` if the courier has it.
    #[inline]
    fn discharge(&self, answer: Option<Result<Packed>>) {
        self.discharged.set(true);
        if let (Some(answer), Ok(core)) = (answer, self.core()) {
            let sent = answer.as_ref().map(Sent::of).map_err(|error| error.code);
            if self.chained {
                core.answer_chained(&self.desk.outbound, self.call, Answer::Due(answer));
            } else {
                core.answer(&self.desk.outbound, self.call, answer);
            }
            self.count(sent);
        }
    }

    #[inline(never)]
    fn pack(&self, payload: &Payload<'_>, options: &CallOptions<'_>) -> Result<Option<Packed>> {
        let core = self.core()?;
        let (engine, metadata) = (core.session.engine(), options.encoded_metadata()?);
        let heading = self.heading(&metadata, options.overrides());
        let plan = Plan::new(payload, &self.desk.arena)?;
        if !plan.arguments.is_empty() {
            let message = "a reply cannot hold a pending result; wait for it, and send its value";
            return Err(Error::new(ErrorKind::InvalidPayload, message));
        }
        let Some(len) = plan.draft.block_len() else {
            return plan.pack_inline(heading, engine).map(Some);
        };
        let (settings, packed_len) = (
            core.session.settings().overridden(heading.overrides),
            plan.draft.packed_len(),
        );
        let copy_options = settings.copy_options(engine, packed_len, self.alone);

        if let Some(block) = self.reserve_in_turn(&core, len)? {
            let ops = plan.copies(block.start());
            // SAFETY: the operations read the borrowed payload and write the new block.
            return unsafe {
                pack::fill(
                    plan.draft.seal(heading, Some(block)),
                    &ops,
                    engine,
                    &copy_options,
                )
            }
            .map(Some);
        }
        // The handler may reuse its buffers as soon as this returns, so the reply waits as a copy.
        let mut packed = vec![0; packed_len];
        let on_cpu = memlane_engine::Options {
            engine: EngineChoice::Cpu,
            ..copy_options
        };
        // SAFETY: the operations read the borrowed payload and write `packed`, which spans them.
        unsafe { engine.run(&plan.copies(packed.as_mut_ptr()), &on_cpu) }.map_err(stalled)?;
        let sent = Sent::parked(plan.draft.bytes());
        let reply = Parked {
            call: self.call,
            deadline: self.deadline,
            metadata,
            overrides: options.overrides(),
            draft: plan.draft,
            packed,
        };
        courier::park(&core, &self.desk.outbound, len, reply)?;
        self.count(Ok(sent));
        Ok(None)
    }

    /// A block for this reply; `None` if it has to wait for room, or behind replies that do.
    fn reserve_in_turn(&self, core: &Core, len: usize) -> Result<Option<Block>> {
        let room = core
            .hub
            .wait(Deadline::after(GROWTH_TIMEOUT), BLOCK, |state| {
                let Some(caller) = self.caller(&state.links) else {
                    return Some(Err(Error::new(ErrorKind::PeerLost, "the caller has gone")));
                };
                match caller
                    .parked
                    .is_empty()
                    .then(|| self.desk.arena.reserve(len))
                {
                    Some(Room::Ready(block)) => Some(Ok(Some(block))),
                    Some(Room::Growing) => None,
                    Some(Room::Refused(refusal)) if refusal.is_final() => {
                        Some(Err(refusal.error(len, "")))
                    }
                    Some(Room::Refused(_)) | None => Some(Ok(None)),
                }
            });
        room.unwrap_or(Ok(None))
    }
}

impl Drop for Duty {
    #[inline]
    fn drop(&mut self) {
        if !self.discharged.get() && !self.fail_if_late() {
            let cause = if std::thread::panicking() {
                "panicked"
            } else {
                "dropped the request without answering"
            };
            self.discharge(Some(Err(Error::new(
                ErrorKind::HandlerError,
                format!("the handler {cause}; see the server's log"),
            ))));
        }
    }
}

impl std::fmt::Debug for Responder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Responder")
    }
}
