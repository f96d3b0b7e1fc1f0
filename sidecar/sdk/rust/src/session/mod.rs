//! A process's one connection to a sidecar, which its clients and servers share.
//!
//! The session remembers every endpoint, channel and segment of the process. That record is what it
//! presents when the sidecar comes back, and calls go on without it meanwhile.

pub(crate) mod errands;
mod keeper;
mod record;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use memlane_engine::{Config, Engine};
use memlane_wire::control::{ChannelId, ChannelInfo, EndpointId, Handle, Purpose, ToSidecar};
use memlane_wire::fork::LocalFd;
use memlane_wire::lane::Lane;
use memlane_wire::segment::Segment;
use rustix::event::{EventfdFlags, eventfd};

use crate::process::{Local, PerProcess, lock, short_of, spawn};
use crate::settings::Settings;
use crate::telemetry::Telemetry;
use crate::transport::{Arena, Ending, Grant, Ledger, Refusal, Supplier};
use crate::{Error, ErrorKind, Result};
use record::Record;
pub(crate) use record::Side;

/// What the sidecar, or its absence, means for an endpoint.
pub(crate) enum Notice {
    /// It is registered, under this full name.
    Registered(String),
    /// Why it is not registered, or has no channel; `None` when that no longer holds.
    Obstacle(Option<Error>),
    /// An obstacle that fails calls at once.
    Barred(Error),
    /// It will never be registered.
    Rejected(Error),
    /// A new channel, with its socket and this end's ring.
    Channel(Box<ChannelInfo>, LocalFd, Lane),
    Drain(ChannelId),
    Revoke(ChannelId, Error),
    /// Time to look after its channels and idle memory.
    Tick(Tidy),
    /// The clients of these channels are short of room for replies.
    Trim(BTreeSet<ChannelId>),
}

/// Which unused segments to give back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tidy {
    /// None: the sidecar is away, and could not replace them.
    Nothing,
    Idle,
    /// All, because someone is short of room.
    Unused,
}

impl Tidy {
    pub(crate) fn apply(self, arena: &Arena) {
        if self != Self::Nothing {
            arena.give_back(self == Self::Unused);
        }
    }
}

/// A client or a replica. It hears from the session's thread, which then holds no lock.
pub(crate) trait Endpoint: Send + Sync {
    fn notice(&self, notice: Notice);
}

/// Connects a session that lives in the sidecar itself.
pub(crate) type Dial = Box<dyn Fn() -> std::io::Result<std::os::fd::OwnedFd> + Send + Sync>;

/// What the session shares with its thread.
struct Shared {
    socket: PathBuf,
    dial: Option<Dial>,
    engine: Engine,
    telemetry: Arc<Telemetry>,
    settings: Mutex<Settings>,
    settings_revision: AtomicU64,
    record: Mutex<Record>,
    wake: LocalFd,
    stopping: AtomicBool,
}

impl Shared {
    fn wake(&self) {
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    /// Changes the record. What that leaves unsent is left to the session's thread.
    fn edit<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        let mut record = lock(&self.record);
        let result = change(&mut record);
        if !record.flush() {
            self.wake();
        }
        result
    }
}

/// Stops the thread when the last endpoint and the last mapped segment are gone.
struct Running(Arc<Shared>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stopping.store(true, Relaxed);
        self.0.wake();
    }
}

pub(crate) struct Session {
    shared: Arc<Shared>,
    _running: Local<Running>,
    /// Held by each request whose memory will come back without the application's help.
    in_flight: Arc<()>,
}

type Sessions = Mutex<HashMap<PathBuf, Weak<Session>>>;

impl Session {
    /// This process's session with the sidecar at `socket`, which need not be running yet.
    pub(crate) fn with(socket: &Path) -> Result<Arc<Self>> {
        static SESSIONS: LazyLock<PerProcess<Sessions>> =
            LazyLock::new(|| PerProcess::new(Mutex::default()));
        let mut sessions = lock(SESSIONS.get_or_make(|| Ok(Mutex::default()))?);
        if let Some(session) = sessions.get(socket).and_then(Weak::upgrade) {
            return Ok(session);
        }
        let session = Self::start(
            socket,
            Engine::new(Config::from_env()),
            Telemetry::from_env(),
            None,
        )?;
        sessions.retain(|_, session| session.strong_count() > 0);
        sessions.insert(socket.into(), Arc::downgrade(&session));
        Ok(session)
    }

    pub(crate) fn start(
        socket: &Path,
        engine: Engine,
        telemetry: Telemetry,
        dial: Option<Dial>,
    ) -> Result<Arc<Self>> {
        let wake = LocalFd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map_err(|error| short_of("a descriptor", &error))?;
        let shared = Arc::new(Shared {
            socket: socket.into(),
            dial,
            engine,
            telemetry: Arc::new(telemetry),
            settings: Mutex::default(),
            settings_revision: AtomicU64::new(0),
            record: Mutex::default(),
            wake,
            stopping: AtomicBool::new(false),
        });
        let running = Local::new(Running(Arc::clone(&shared)));
        let session = Arc::new(Self {
            shared: Arc::clone(&shared),
            _running: running,
            in_flight: Arc::default(),
        });
        let weak = Arc::downgrade(&session);
        spawn("memlane-session", move || keeper::run(&shared, &weak))?;
        Ok(session)
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.shared.engine
    }

    #[inline]
    pub(crate) fn telemetry(&self) -> &Arc<Telemetry> {
        &self.shared.telemetry
    }

    #[inline]
    pub(crate) fn settings(&self) -> Settings {
        *lock(&self.shared.settings)
    }

    /// A number that changes after the way to wait has.
    #[inline]
    pub(crate) fn settings_revision(&self) -> u64 {
        self.shared.settings_revision.load(Relaxed)
    }

    pub(crate) fn in_flight_token(&self) -> Arc<()> {
        Arc::clone(&self.in_flight)
    }

    /// Whether any request of this process still has memory to give back.
    pub(crate) fn has_requests_in_flight(&self) -> bool {
        Arc::strong_count(&self.in_flight) > 1
    }

    pub(crate) fn register(
        &self,
        id: EndpointId,
        side: Side,
        service: &str,
        endpoint: Weak<dyn Endpoint>,
    ) {
        self.shared
            .edit(|record| record.register(id, side, service, endpoint));
        // If the sidecar is away, the thread tells the new endpoint why.
        self.shared.wake();
    }

    /// Fails, with the reason, while no sidecar has welcomed this process.
    pub(crate) fn presence(&self) -> Result<()> {
        lock(&self.shared.record).presence()
    }

    pub(crate) fn draining(&self, id: EndpointId) {
        self.shared.edit(|record| record.draining(id));
    }

    pub(crate) fn leave(&self, id: EndpointId) {
        self.shared.edit(|record| record.leave(id));
    }

    pub(crate) fn closed(&self, endpoint: EndpointId, channel: ChannelId, ending: &Ending) {
        if let Some(violation) = ending.violation() {
            tracing::warn!(channel, violation, "dropped a peer that broke the protocol");
        }
        self.shared
            .edit(|record| record.closed(endpoint, channel, ending.violation()));
    }

    /// The source of segments for `purpose`.
    pub(crate) fn supplier(self: &Arc<Self>, purpose: Purpose) -> impl Supplier + use<> {
        Account {
            session: Arc::clone(self),
            purpose,
        }
    }
}

/// Refuses a name too long to send. The sidecar judges the rest.
pub(crate) fn check_service(name: &str) -> Result<&str> {
    const LONGEST: usize = 1024;
    if name.len() <= LONGEST {
        return Ok(name);
    }
    let message = format!(
        "a service's name of {} bytes is too long; use `name` or `namespace/name`",
        name.len()
    );
    Err(Error::new(ErrorKind::InvalidPayload, message))
}

/// A new endpoint's name, which no other process can guess.
pub(crate) fn new_endpoint_id() -> Result<EndpointId> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(|error| short_of("random bytes", &error))?;
    Ok(EndpointId::from_ne_bytes(bytes))
}

impl Ledger for Session {
    fn hold(&self, segment: &Arc<Segment>) -> Handle {
        self.shared.edit(|record| record.hold(segment))
    }

    fn retire(&self, handle: Handle) {
        self.shared.edit(|record| record.retire(handle));
    }

    fn release(&self, handle: Handle) {
        self.shared.edit(|record| record.release(handle));
    }
}

struct Account {
    session: Arc<Session>,
    purpose: Purpose,
}

impl Supplier for Account {
    fn request(&self, needed: usize, wanted: usize, grant: Grant) -> Result<(), Refusal> {
        let (purpose, needed, wanted) = (self.purpose, needed as u64, wanted as u64);
        self.session.shared.edit(|record| {
            let handle = record.await_segment(purpose, grant)?;
            record.tell(ToSidecar::Allocate {
                handle,
                purpose,
                needed,
                wanted,
            });
            Ok(())
        })
    }
}
