//! A request in a handler's hands, and the one answer that it gets.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use memlane_wire::frame::Direction;

use super::Core;
use super::courier::{self, Parked};
use super::requests::{Caller, Taken};
use crate::pack::{self, Heading, Plan};
use crate::process::Local;
use crate::transport::{Arena, BLOCK, Block, Link, Outbound, Packed, Room, late_for_room, stalled};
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
    /// `None` if the payload is malformed, in which case its sender has been dropped.
    #[inline]
    pub(super) fn open(
        core: &Arc<Core>,
        Taken {
            parcel,
            outbound,
            arena,
            alone,
        }: Taken,
    ) -> Option<Self> {
        let (call, deadline) = (parcel.call(), parcel.deadline());
        let duty = Duty {
            core: Arc::clone(core),
            outbound,
            arena,
            call,
            deadline,
            alone,
            discharged: false.into(),
        };
        let responder = Responder(Local::new(duty));
        Some(Self {
            message: Message::open(parcel).ok()?,
            responder,
        })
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
        self.into_responder().reply_with(payload, options);
    }

    /// Fails the call; see [`Responder::fail`].
    pub fn fail(self, error: &Error) {
        self.into_responder().fail(error);
    }

    /// Releases the request before the answer, so that the caller's next one finds its block free.
    #[inline]
    fn into_responder(self) -> Responder {
        drop(self.message);
        self.responder
    }
}

/// The right, and the duty, to answer one call. It may move to any thread.
pub struct Responder(Local<Duty>);

struct Duty {
    core: Arc<Core>,
    outbound: Arc<Outbound>,
    arena: Arc<Arena>,
    call: u64,
    deadline: Deadline,
    alone: bool,
    discharged: Cell<bool>,
}

impl Responder {
    /// `len` bytes of shared memory to build this reply in. It fails rather than wait for the caller
    /// to make room; a private reply can still be sent then.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        let Duty { core, arena, .. } = self.0.get()?;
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
        let Ok(duty) = self.0.get() else { return true };
        duty.deadline.has_passed()
            || !duty.core.hub.peek(|state| {
                duty.caller(&state.links)
                    .is_some_and(|caller| caller.wants(duty.call))
            })
    }

    /// Answers the call. No private buffer is read after this returns, and it never waits for the
    /// caller. If the reply cannot be sent, the caller gets that error in its place.
    #[inline]
    pub fn reply<'a>(self, payload: impl Into<Payload<'a>>) {
        self.reply_with(payload, CallOptions::new());
    }

    /// As [`reply`](Self::reply), with metadata or another engine.
    #[inline]
    pub fn reply_with<'a>(self, payload: impl Into<Payload<'a>>, options: CallOptions<'_>) {
        if let Ok(duty) = self.0.get() {
            let payload = payload.into();
            let packed = duty.pack(&payload, &options).transpose();
            drop(payload);
            duty.discharge(packed);
        }
    }

    /// Fails the call with `error`, usually a `HandlerError` or an `UnknownOperation`.
    pub fn fail(self, error: &Error) {
        if let Ok(duty) = self.0.get() {
            duty.discharge(Some(Err(error.clone())));
        }
    }
}

impl Duty {
    fn caller<'a>(&self, links: &'a [Link<Caller>]) -> Option<&'a Caller> {
        links
            .iter()
            .find(|link| link.id() == self.outbound.info().id)
            .map(|link| &link.peer)
    }

    /// Sends `answer`; `None` if the courier has it.
    #[inline]
    fn discharge(&self, answer: Option<Result<Packed>>) {
        self.discharged.set(true);
        if let Some(answer) = answer {
            self.core.answer(&self.outbound, self.call, answer);
        }
    }

    #[inline]
    fn pack(&self, payload: &Payload<'_>, options: &CallOptions<'_>) -> Result<Option<Packed>> {
        let (engine, metadata) = (self.core.session.engine(), options.encoded_metadata()?);
        let heading = Heading {
            direction: Direction::Reply,
            deadline: self.deadline,
            operation: "",
            metadata: &metadata,
        };
        let plan = Plan::new(payload, &self.arena)?;
        let Some(len) = plan.draft.block_len() else {
            return plan.pack_inline(heading, engine).map(Some);
        };
        let (settings, packed_len) = (
            options.over(self.core.session.settings()),
            plan.draft.packed_len(),
        );
        let copy_options = settings.copy_options(engine, packed_len, self.alone);

        if let Some(block) = self.reserve_in_turn(len)? {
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
        let reply = Parked {
            call: self.call,
            deadline: self.deadline,
            metadata,
            settings,
            draft: plan.draft,
            packed,
        };
        courier::park(&self.core, &self.outbound, len, reply).map(|()| None)
    }

    /// A block for this reply; `None` if it has to wait for room, or behind replies that do.
    fn reserve_in_turn(&self, len: usize) -> Result<Option<Block>> {
        let room = self
            .core
            .hub
            .wait(Deadline::after(GROWTH_TIMEOUT), BLOCK, |state| {
                let Some(caller) = self.caller(&state.links) else {
                    return Some(Err(Error::new(ErrorKind::PeerLost, "the caller has gone")));
                };
                match caller.parked.is_empty().then(|| self.arena.reserve(len)) {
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
        if !self.discharged.get() {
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
