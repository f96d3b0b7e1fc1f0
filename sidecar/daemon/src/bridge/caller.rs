//! What HTTP and gRPC calls have in common: who makes them, and how they reach a replica.

use std::sync::Arc;
use std::time::Duration;

use hyper::HeaderMap;
use memlane::proxy::{self, Outcome};
use memlane::transport::{Loan, Packed};
use memlane::{Deadline, Error, ErrorKind, Identity, Message, Value};
use memlane_engine::EngineKind;
use memlane_wire::frame::{self, Direction, Envelope, Journey};
use memlane_wire::limits::{INLINE_BYTES, INLINE_MANIFEST_BYTES, METADATA_BYTES, OPERATION_BYTES};
use memlane_wire::manifest::{self, Slot};

use super::forms::{self, Form};
use super::guests::{Guest, NoPlace, Visit};
use super::intake::{Intake, Place, Trouble};
use super::{Context, headers, record, until};
use crate::broker::Origin;
use crate::names::{self, Qualified};

/// How long a request with no deadline waits for room.
const ROOM_PATIENCE: Duration = Duration::from_secs(30);
/// Strings and numbers are decoded on the heap, unlike buffers.
const REPLY_MANIFEST_BYTES: usize = 16 << 20;
/// The first guess at a body of unknown length.
const FIRST_GUESS: usize = 128 << 10;

/// Why a call failed, in more detail than [`ErrorKind`] where HTTP and gRPC have a status for it.
#[derive(Debug)]
pub enum Refusal {
    Call(Error),
    Unauthenticated(String),
    Upload(Trouble),
    /// The request would fit, but not now.
    Busy(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

impl From<Trouble> for Refusal {
    fn from(trouble: Trouble) -> Self {
        Self::Upload(trouble)
    }
}

impl Refusal {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Call(Error::new(ErrorKind::InvalidPayload, message))
    }

    /// Its name as the protocol spells it, and its text.
    pub fn describe(self) -> (String, String) {
        let error = match self {
            Self::Unauthenticated(message) => return ("unauthenticated".into(), message),
            Self::Upload(trouble) => trouble.error(),
            Self::Call(error) | Self::Busy(error) => error,
        };
        let name = serde_json::json!(error.code);
        (name.as_str().unwrap_or_default().into(), error.message)
    }
}

/// Who Envoy says that the caller is. Outside a cluster, the sidecar's own user need not say.
pub fn identify(headers: &HeaderMap, is_own_user: bool) -> Result<Identity, Refusal> {
    let said = |part| headers::single(headers, &format!("x-memlane-caller-{part}"));
    let [namespace, account, pod, workload] =
        ["namespace", "service-account", "pod", "workload"].map(said);
    let (namespace, account) = match (namespace?, account?) {
        (Some(namespace), Some(account)) if !account.is_empty() => (namespace, account),
        (None, None) if is_own_user => ("default", ""),
        _ => {
            let message = "the call has no identity; send it through the gateway, with a ServiceAccount token";
            return Err(Refusal::Unauthenticated(message.into()));
        }
    };
    let unnamed = if account.is_empty() { "http" } else { account };
    let (pod, workload) = (pod?.unwrap_or(unnamed), workload?.unwrap_or(unnamed));
    let identity = Identity::new(namespace, workload, pod, account);
    check(&identity).map_err(Refusal::invalid)?;
    Ok(identity)
}

pub fn check(identity: &Identity) -> Result<(), String> {
    let account = Some(&identity.service_account).filter(|name| !name.is_empty());
    [&identity.namespace, &identity.workload, &identity.pod]
        .into_iter()
        .chain(account)
        .try_for_each(|name| names::check(name))
}

/// Everything about a call but its payload.
pub struct Call {
    pub caller: Identity,
    pub service: Qualified,
    pub operation: String,
    pub metadata: Vec<(String, String)>,
    pub deadline: Deadline,
}

impl Call {
    /// Checks access, reads the payload into shared memory, and waits for the reply.
    pub async fn make(
        self,
        context: &Context,
        form: Form,
        intake: &mut Intake,
    ) -> Result<Message, Refusal> {
        if !(1..=OPERATION_BYTES).contains(&self.operation.len()) {
            let message = format!("an operation's name has 1 to {OPERATION_BYTES} bytes");
            return Err(Refusal::invalid(message));
        }
        let pairs = self.metadata.iter().map(|(key, value)| (&**key, &**value));
        let metadata = frame::encode_metadata(pairs).ok_or_else(|| {
            Refusal::invalid(format!(
                "the metadata is over {METADATA_BYTES} bytes; put large values in the payload"
            ))
        })?;
        let visit = Visit {
            caller: self.caller,
            service: self.service,
            origin: Origin::Gateway,
        };
        let heading = Envelope {
            direction: Direction::Request,
            deadline: record::deadline_on_wire(self.deadline),
            operation: &self.operation,
            metadata: &metadata,
            manifest: None,
            extents: &[],
            inline_len: 0,
        };
        let call = async {
            let mut upload = Upload {
                guest: context.guests.admit(&visit).await?,
                context,
                deadline: self.deadline,
            };
            let request = upload.request(heading, form, intake).await?;
            Ok::<_, Refusal>(upload.guest.send(request, self.deadline)?.await)
        };
        let outcome = until(self.deadline, call).await.ok_or_else(|| {
            let message = format!(
                "{} did not answer before the call's deadline; allow a longer timeout, or add replicas",
                visit.service
            );
            Error::new(ErrorKind::DeadlineExceeded, message)
        })?;
        match outcome? {
            Outcome::Reply(reply) if proxy::manifest_len(&reply) > REPLY_MANIFEST_BYTES => {
                let message = format!(
                    "the reply has over {} MiB of strings and numbers; return them as bytes or arrays",
                    REPLY_MANIFEST_BYTES >> 20
                );
                Err(Error::new(ErrorKind::HandlerError, message).into())
            }
            Outcome::Reply(reply) => Ok(proxy::decode(reply)?),
            Outcome::Failed(error) => Err(error.into()),
            Outcome::NotTaken(why) => Err(Error::new(ErrorKind::Unavailable, why.message).into()),
        }
    }
}

/// A payload's one buffer.
enum Data {
    Inline(Vec<u8>),
    /// The place, and how much of it is filled.
    Placed(Place, usize),
}

impl Data {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Placed(place, len) => &place.bytes()[..*len],
        }
    }
}

struct Upload<'a> {
    guest: Guest,
    context: &'a Context,
    deadline: Deadline,
}

impl Upload<'_> {
    async fn request(
        &mut self,
        heading: Envelope<'_>,
        form: Form,
        intake: &mut Intake,
    ) -> Result<Packed, Refusal> {
        // Room comes first, since looking at any of the body invites all of it.
        let early = match intake.remaining() {
            Some(len) if len > INLINE_BYTES && form != Form::Json => Some(self.place(len).await?),
            _ => None,
        };
        let (value, len) = forms::read_header(form, intake).await?;
        let data = match (len, intake.remaining()) {
            (Some(stated), Some(len)) if stated > len => return Err(Trouble::Short.into()),
            (Some(stated), Some(len)) if stated < len => return Err(Trouble::Long.into()),
            (Some(len), _) | (None, Some(len)) => self.read(intake, len, early).await?,
            (None, None) => self.read_to_end(intake).await?,
        };
        intake.expect_end().await?;
        forms::check(form, data.bytes()).map_err(Refusal::invalid)?;
        self.pack(heading, &value, data).await
    }

    async fn place(&mut self, len: usize) -> Result<Place, Refusal> {
        // Just before the deadline, so that the error can name the cause.
        let left = self.deadline.remaining();
        let patience = left.map_or(ROOM_PATIENCE, |left| left.mul_f32(0.9));
        let place = self.guest.place(len, Deadline::after(patience)).await;
        place.map_err(|no_place| match no_place {
            NoPlace::TooLarge(error) => Refusal::Call(error),
            NoPlace::Busy(error) => Refusal::Busy(error),
        })
    }

    async fn read(
        &mut self,
        intake: &mut Intake,
        len: usize,
        early: Option<Place>,
    ) -> Result<Data, Refusal> {
        let mut place = match early {
            _ if len <= INLINE_BYTES => return Ok(Data::Inline(intake.read(len).await?)),
            Some(place) => place,
            None => self.place(len).await?,
        };
        (intake.fill(&mut place, 0..len, &self.context.engine)).await?;
        Ok(Data::Placed(place, len))
    }

    /// Blocks are contiguous, so a body of unknown length moves to a larger one when it fills its own.
    async fn read_to_end(&mut self, intake: &mut Intake) -> Result<Data, Refusal> {
        let engine = &self.context.engine;
        let (mut place, mut len) = (self.place(FIRST_GUESS).await?, 0);
        loop {
            let size = place.bytes().len();
            len = intake.fill_up_to(&mut place, len..size, engine).await?;
            if !intake.has_more().await? {
                return Ok(Data::Placed(place, len));
            }
            // What is in the way may be this very body, so it does not wait long.
            let larger = self
                .guest
                .place(2 * size, Deadline::after(ROOM_PATIENCE / 30));
            let mut larger = larger.await.map_err(|no_place| {
                let (NoPlace::TooLarge(error) | NoPlace::Busy(error)) = no_place;
                let message = format!(
                    "a body of unknown length needs up to three times its size, so send Content-Length; {error}"
                );
                Error::new(error.code, message)
            })?;
            for (index, piece) in place.bytes().chunks(FIRST_GUESS).enumerate() {
                larger.write(index * FIRST_GUESS, piece, engine);
                tokio::task::coop::consume_budget().await;
            }
            place = larger;
        }
    }

    async fn pack(
        &mut self,
        heading: Envelope<'_>,
        value: &Value<()>,
        data: Data,
    ) -> Result<Packed, Refusal> {
        let (bytes, mut manifest) = (data.bytes().len(), Vec::new());
        let slot = Slot {
            part: usize::from(matches!(data, Data::Placed(..))),
            offset: 0,
            len: bytes,
        };
        manifest::encode(value, &mut manifest, |()| slot).map_err(Refusal::invalid)?;
        let mut journey = Journey::default();
        (journey.engine, journey.copies, journey.injected) = (EngineKind::Cpu.code(), 1, true);
        let (mut places, mut inline) = (Vec::new(), Vec::new());
        match data {
            Data::Inline(bytes) => inline = bytes,
            Data::Placed(place, len) => {
                journey.injected = place.is_cached();
                places.push((place.into_block(), len));
            }
        }
        let spills = manifest.len() > INLINE_MANIFEST_BYTES;
        if spills {
            let mut place = self.place(manifest.len()).await?;
            place.write(0, &manifest, &self.context.engine);
            places.push((place.into_block(), manifest.len()));
        }
        let extents = places.iter().map(|(block, len)| block.extent(0, *len));
        let envelope = Envelope {
            manifest: (!spills).then_some(&manifest),
            extents: &extents.collect::<Vec<_>>(),
            inline_len: inline.len(),
            ..heading
        };
        Ok(Packed {
            frame: record::with_inline(&envelope, &inline),
            loan: Loan {
                blocks: (places.into_iter().map(|(block, _)| Arc::new(block))).collect(),
                in_flight: None,
            },
            journey,
            bytes: bytes + if spills { manifest.len() } else { 0 },
            ..Packed::default()
        })
    }
}
