//! One process's conversation with the sidecar. Nothing here ever waits on behalf of another process.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use memlane_wire::control::{self, ChannelId, Identity, ToProcess, ToSidecar, VERSIONS};
use memlane_wire::fork::LocalFd;
use memlane_wire::limits::CONTROL_BYTES;
use memlane_wire::{Code, Fault};
use rustix::net::{RecvFlags, Shutdown, SocketFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::RELEASE;
use crate::broker::{Member, Origin, PodKey, ProcessId};
use crate::door::{Door, Place, Source};
use crate::identity::{Caller, Gate};
use crate::limits::{CONNECTION_COST, ERRANDS_PER_PROCESS, HELLO_PATIENCE, SET_UP_PERCENT};
use crate::node::SharedNode;
use crate::notice::Notice;
use crate::tenants::Tenant;

/// Channels named in one message, which keeps it well within its size.
const CHANNELS_PER_TRIM: usize = 1024;
const RETRY: Duration = Duration::from_millis(100);

type Socket = AsyncFd<OwnedFd>;
type Letter = (ToProcess, Vec<OwnedFd>, OwnedSemaphorePermit);

/// The way to a process. Posting never blocks.
pub struct Outbox {
    letters: mpsc::UnboundedSender<Letter>,
    /// What bounds the queue, together with those of the pod's other processes.
    unread: Arc<Semaphore>,
    signals: Arc<Signals>,
}

/// Trims are kept out of the queue, where another process could otherwise pile them up.
#[derive(Default)]
struct Signals {
    trim: Notify,
    trim_channels: Notify,
    channels: Mutex<BTreeSet<ChannelId>>,
    overflow: Notify,
}

impl Signals {
    fn channels(&self) -> MutexGuard<'_, BTreeSet<ChannelId>> {
        self.channels.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_trim(&self) -> ToProcess {
        let mut waiting = self.channels();
        let channels = std::iter::from_fn(|| waiting.pop_first());
        let channels = channels.take(CHANNELS_PER_TRIM).collect();
        if !waiting.is_empty() {
            self.trim_channels.notify_one();
        }
        ToProcess::TrimChannels { channels }
    }
}

impl Outbox {
    pub fn post(&self, message: ToProcess, descriptors: Vec<OwnedFd>) {
        match message {
            ToProcess::Trim => self.signals.trim.notify_one(),
            ToProcess::TrimChannels { channels } => {
                self.signals.channels().extend(channels);
                self.signals.trim_channels.notify_one();
            }
            message => match Arc::clone(&self.unread).try_acquire_owned() {
                Ok(place) => drop(self.letters.send((message, descriptors, place))),
                Err(_) => self.signals.overflow.notify_one(),
            },
        }
    }
}

#[derive(Default)]
struct Notices {
    refused: Notice,
    dropped: Notice,
    slowed: Notice,
}

/// Hands a non-blocking descriptor to the event loop.
pub fn register(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, and nothing here replaces it while it is registered.
    Ok(unsafe { AsyncFd::register(fd) }?)
}

/// Serves every process that connects to `listener`.
pub async fn accept(
    listener: OwnedFd,
    node: SharedNode,
    gate: Arc<Gate>,
) -> io::Result<Infallible> {
    let listener = register(listener)?;
    let door = Door::default();
    let notices = Arc::new(Notices::default());
    loop {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accepted = listener.async_io(Interest::READABLE, |fd| {
            Ok(rustix::net::accept_with(fd, flags)?)
        });
        match accepted.await {
            Ok(socket) => {
                if let Some((caller, place)) = receive_at_door(&socket, &door, &gate, &notices) {
                    let (gate, notices) = (Arc::clone(&gate), Arc::clone(&notices));
                    tokio::spawn(converse(socket, caller, place, node.clone(), gate, notices));
                }
            }
            Err(error) => {
                notices.refused.raise(format!(
                    "cannot accept a connection: {error}; check `ulimit -n`"
                ));
                sleep(RETRY).await;
            }
        }
        tokio::task::yield_now().await;
    }
}

/// Gives the connection a place, or refuses it.
fn receive_at_door(
    socket: &OwnedFd,
    door: &Door,
    gate: &Gate,
    notices: &Notices,
) -> Option<(Caller, Place)> {
    let caller = Caller::of(socket.as_fd()).ok()?;
    let place = door.enter(Source::of(caller.pid, gate.mode()));
    let place = place.map_err(|fault| refuse(socket, caller.pid, fault, notices));
    Some((caller, place.ok()?))
}

fn refuse(socket: &OwnedFd, pid: u32, fault: Fault, notices: &Notices) {
    (notices.refused).raise(format!("refused process {pid}: {fault}"));
    // Closing with a greeting unread would reset the connection, and hide the reason.
    let _ = rustix::net::shutdown(socket, Shutdown::Read);
    let _ = rustix::net::recv(socket, &mut [0; 1], RecvFlags::DONTWAIT);
    let _ = control::send(socket, &ToProcess::Refused { fault }, &[]);
}

/// Serves a client that the bridge runs for `identity`.
pub async fn host(socket: OwnedFd, node: SharedNode, identity: Identity, origin: Origin) {
    let member = Member {
        // No pod's uid has a slash, so these never share a local pod's quota.
        pod: PodKey::new(&identity.namespace, &format!("/{}", identity.pod)),
        identity,
        pid: std::process::id(),
        serves: Some(Default::default()),
        version: VERSIONS.newest,
    };
    if let Ok(socket) = register(socket) {
        attend(socket, &node, member, Some(origin), &Notices::default()).await;
    }
}

async fn converse(
    socket: OwnedFd,
    caller: Caller,
    mut place: Place,
    node: SharedNode,
    gate: Arc<Gate>,
    notices: Arc<Notices>,
) {
    let (pid, Ok(socket)) = (caller.pid, register(socket)) else {
        return;
    };
    match greet(&socket, caller, &gate).await {
        Some(Ok(member)) => {
            // A pod that connects too fast waits here, until its further arrivals are refused.
            let tenant = node.tenant(&member.pod);
            tenant.set_up.ready().await;
            tenant.set_up.charge(CONNECTION_COST, Instant::now());
            place.admit();
            attend(socket, &node, member, None, &notices).await;
        }
        Some(Err(fault)) => refuse(socket.get_ref(), pid, fault, &notices),
        None => {}
    }
}

async fn attend(
    socket: Socket,
    node: &SharedNode,
    member: Member,
    origin: Option<Origin>,
    notices: &Notices,
) {
    let (pid, pod) = (member.pid, member.identity.pod.clone());
    let tenant = node.tenant(&member.pod);
    let (letters, queue) = mpsc::unbounded_channel();
    let signals = Arc::new(Signals::default());
    let outbox = Outbox {
        letters,
        unread: Arc::clone(&tenant.unread),
        signals: Arc::clone(&signals),
    };
    let process = match (tenant.set_up).run(|| node.with(|node| node.join(member, outbox))) {
        Ok(process) => process,
        Err(fault) => return refuse(socket.get_ref(), pid, fault, notices),
    };

    if let Some(origin) = origin {
        node.with(|node| node.set_origin(process, origin));
    }
    tracing::debug!("{pod} connected");
    let slowed = || {
        notices.slowed.raise(format!(
            "{pod} is held to {SET_UP_PERCENT}% of the sidecar's set-up time; it should keep its \
             clients, and not make new ones"
        ));
    };
    let ending = tokio::select! {
        ending = listen(&socket, node, process, &tenant, slowed) => ending,
        Err(error) = speak(&socket, queue, &signals) => Err(error),
        () = signals.overflow.notified() => Err(io::Error::other("it does not read its sockets")),
    };
    (tenant.set_up).run(|| node.with(|node| node.disconnect(process)));
    match ending {
        Err(error)
            if !matches!(
                error.kind(),
                io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
            ) =>
        {
            notices.dropped.raise(format!("dropped {pod}: {error}"));
        }
        _ => tracing::debug!("{pod} disconnected"),
    }
}

/// `None` if the peer went away or said nothing, as a check for a live socket does.
async fn greet(socket: &Socket, caller: Caller, gate: &Gate) -> Option<Result<Member, Fault>> {
    let hello = timeout(
        HELLO_PATIENCE,
        socket.async_io(Interest::READABLE, receive_now),
    )
    .await
    .ok()?
    .transpose()?;
    let Ok((
        ToSidecar::Hello {
            versions,
            release,
            workload,
        },
        _,
    )) = hello
    else {
        let message =
            format!("sidecar {RELEASE} did not understand the greeting; use an SDK of its release");
        return Some(Err(Fault::new(Code::VersionMismatch, message)));
    };
    let Some(version) = VERSIONS.agree(versions) else {
        let older = if versions.newest < VERSIONS.oldest {
            "SDK"
        } else {
            "sidecar"
        };
        let message = format!(
            "SDK {release:.40} speaks protocols {} to {}, and sidecar {RELEASE} speaks {} to {}; upgrade the {older}",
            versions.oldest, versions.newest, VERSIONS.oldest, VERSIONS.newest,
        );
        return Some(Err(Fault::new(Code::VersionMismatch, message)));
    };
    Some(gate.identify(caller, &workload, version).await)
}

async fn listen(
    socket: &Socket,
    node: &SharedNode,
    process: ProcessId,
    tenant: &Tenant,
    slowed: impl Fn(),
) -> io::Result<()> {
    let errands = Arc::new(Semaphore::new(ERRANDS_PER_PROCESS));
    let meter = &tenant.set_up;
    loop {
        let mut readable = socket.readable().await?;
        if !meter.is_ready() {
            slowed();
            meter.ready().await;
        }
        let Ok(received) = readable.try_io(|socket| meter.run(|| receive_now(socket.get_ref())))
        else {
            continue;
        };
        let Some((message, descriptors)) = received? else {
            return Ok(());
        };
        if let ToSidecar::Errand { errand } = message {
            let place = Arc::clone(&errands).acquire_owned().await;
            let work = node.clone().run_errand(process, errand, descriptors);
            tokio::spawn(async move {
                work.await;
                drop(place);
            });
            continue;
        }
        if let Some(message) = node.take_on_behalf(process, message) {
            let descriptor = descriptors.first().map(AsFd::as_fd);
            meter.run(|| node.with(|node| node.handle(process, message, descriptor)))?;
        }
        // Held across the yield, they would keep a segment from being freed.
        drop(descriptors);
        tokio::task::yield_now().await;
    }
}

fn receive_now(socket: &OwnedFd) -> io::Result<Option<(ToSidecar, Vec<LocalFd>)>> {
    // The buffer is on the stack, so an idle connection does not own one.
    control::receive(socket, &mut [0; CONTROL_BYTES])
}

async fn speak(
    socket: &Socket,
    mut queue: mpsc::UnboundedReceiver<Letter>,
    signals: &Signals,
) -> io::Result<Infallible> {
    loop {
        let (message, descriptors) = tokio::select! {
            biased;
            Some((message, descriptors, _)) = queue.recv() => (message, descriptors),
            () = signals.trim.notified() => (ToProcess::Trim, Vec::new()),
            () = signals.trim_channels.notified() => (signals.next_trim(), Vec::new()),
        };
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        loop {
            match control::send(socket, &message, &descriptors) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => break sent?,
            }
            // No event tells when this user's descriptors in flight drop below their limit.
            if let Ok(ready) = timeout(RETRY, socket.writable()).await {
                ready?.clear_ready();
            }
        }
    }
}
