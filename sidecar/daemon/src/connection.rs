//! One process's conversation with the sidecar. Nothing here ever waits on behalf of another process.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use memlane_wire::control::{self, Identity, ToProcess, ToSidecar, VERSIONS};
use memlane_wire::fork::LocalFd;
use memlane_wire::limits::CONTROL_BYTES;
use memlane_wire::{Code, Fault};
use rustix::net::SocketFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::RELEASE;
use crate::broker::{Member, Origin, ProcessId};
use crate::identity::{Caller, Gate};
use crate::node::SharedNode;
use crate::notice::Notice;

pub const CONNECTIONS: usize = 4096;
/// Messages that a process may leave unread, beyond its socket's buffer. There is room for every
/// channel that a new replica can be handed at once.
const BACKLOG: usize = 8192;
/// Bulk operations that run at once for a process. Its socket is not read while it wants more.
const ERRANDS: usize = 8;
const HELLO_PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(100);

type Socket = AsyncFd<OwnedFd>;
type Letter = (ToProcess, Vec<OwnedFd>);

/// The way to a process. Posting never blocks.
pub struct Outbox {
    letters: mpsc::Sender<Letter>,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct Signals {
    /// Kept out of the queue, where another process could otherwise pile them up.
    trim: Notify,
    overflow: Notify,
}

impl Outbox {
    pub fn post(&self, message: ToProcess, descriptors: Vec<OwnedFd>) {
        if message == ToProcess::Trim {
            self.signals.trim.notify_one();
        } else if self.letters.try_send((message, descriptors)).is_err() {
            self.signals.overflow.notify_one();
        }
    }
}

#[derive(Default)]
struct Notices {
    refused: Notice,
    dropped: Notice,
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
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    let notices = Arc::new(Notices::default());
    loop {
        let place = Arc::clone(&places)
            .acquire_owned()
            .await
            .map_err(io::Error::other)?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accepted = listener.async_io(Interest::READABLE, |fd| {
            Ok(rustix::net::accept_with(fd, flags)?)
        });
        match accepted.await.and_then(register) {
            Ok(socket) => {
                let (node, gate, notices) = (node.clone(), Arc::clone(&gate), Arc::clone(&notices));
                tokio::spawn(async move {
                    converse(socket, &node, &gate, &notices).await;
                    drop(place);
                });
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

/// Serves a client that the bridge runs for `identity`.
pub async fn host(socket: OwnedFd, node: SharedNode, identity: Identity, origin: Origin) {
    let member = Member {
        // No pod's uid has a slash, so these never share a local pod's quota.
        pod: format!("{}/{}", identity.namespace, identity.pod).into(),
        identity,
        pid: std::process::id(),
        serves: Some(Default::default()),
        version: VERSIONS.newest,
    };
    if let Ok(socket) = register(socket) {
        let (pid, notices) = (member.pid, Notices::default());
        attend(socket, &node, pid, Ok(member), Some(origin), &notices).await;
    }
}

async fn converse(socket: Socket, node: &SharedNode, gate: &Gate, notices: &Notices) {
    let Ok(caller) = Caller::of(socket.as_fd()) else {
        return;
    };
    let pid = caller.pid;
    if let Some(greeted) = greet(&socket, caller, gate).await {
        attend(socket, node, pid, greeted, None, notices).await;
    }
}

async fn attend(
    socket: Socket,
    node: &SharedNode,
    pid: u32,
    greeted: Result<Member, Fault>,
    origin: Option<Origin>,
    notices: &Notices,
) {
    let (letters, queue) = mpsc::channel(BACKLOG);
    let signals = Arc::new(Signals::default());
    let outbox = Outbox {
        letters,
        signals: Arc::clone(&signals),
    };

    let joined = greeted.and_then(|member| {
        let pod = member.identity.pod.clone();
        Ok((node.with(|node| node.join(member, outbox))?, pod))
    });
    let (process, pod) = match joined {
        Ok(joined) => joined,
        Err(fault) => {
            notices
                .refused
                .raise(format!("refused process {pid}: {fault}"));
            let _ = control::send(&socket, &ToProcess::Refused { fault }, &[]);
            return;
        }
    };

    if let Some(origin) = origin {
        node.with(|node| node.set_origin(process, origin));
    }
    tracing::debug!("{pod} connected");
    let ending = tokio::select! {
        ending = listen(&socket, node, process) => ending,
        Err(error) = speak(&socket, queue, &signals) => Err(error),
        () = signals.overflow.notified() => Err(io::Error::other("it does not read its socket")),
    };
    node.with(|node| node.disconnect(process));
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
    let hello = timeout(HELLO_PATIENCE, receive(socket))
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

async fn listen(socket: &Socket, node: &SharedNode, process: ProcessId) -> io::Result<()> {
    let errands = Arc::new(Semaphore::new(ERRANDS));
    while let Some((message, descriptors)) = receive(socket).await? {
        if let ToSidecar::Errand { errand } = message {
            let place = Arc::clone(&errands).acquire_owned().await;
            let work = node.clone().run_errand(process, errand, descriptors);
            tokio::spawn(async move {
                work.await;
                drop(place);
            });
            continue;
        }
        let descriptor = descriptors.first().map(AsFd::as_fd);
        node.with(|node| node.handle(process, message, descriptor))?;
        // Held across the yield, they would keep a segment from being freed.
        drop(descriptors);
        tokio::task::yield_now().await;
    }
    Ok(())
}

async fn receive(socket: &Socket) -> io::Result<Option<(ToSidecar, Vec<LocalFd>)>> {
    // The buffer is on the stack, so an idle connection does not own one.
    socket
        .async_io(Interest::READABLE, |fd| {
            control::receive(fd, &mut [0; CONTROL_BYTES])
        })
        .await
}

async fn speak(
    socket: &Socket,
    mut queue: mpsc::Receiver<Letter>,
    signals: &Signals,
) -> io::Result<Infallible> {
    loop {
        let (message, descriptors) = tokio::select! {
            biased;
            Some(letter) = queue.recv() => letter,
            () = signals.trim.notified() => (ToProcess::Trim, Vec::new()),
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
