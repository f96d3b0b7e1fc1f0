//! The bridge between shared memory and the network, which Envoy stands in front of.
//!
//! Inbound, it calls replicas as a client under each caller's identity: for unmodified clients
//! (`http`, `grpc`) and for other nodes (`peer`). `outbound`, it is the far end of a client's channel
//! when the service has no replica here. It has threads of its own, and takes the node's lock only
//! to read from the broker.

mod caller;
mod forms;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod grpc;
mod guests;
mod headers;
mod http;
mod intake;
mod listener;
mod outbound;
mod outflow;
mod peer;
mod record;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use memlane::Deadline;
use memlane_engine::Engine;
use rustix::net::SocketType;
use tokio::runtime::{Builder, Handle, Runtime};

use self::guests::Guests;
use self::listener::Door;
pub use self::outbound::Outbound;
use crate::api::{BridgeStatus, IdentityMode};
use crate::flags::Serve;
use crate::listen::{Audience, Claim, listen};
use crate::node::SharedNode;
use crate::notice::Notice;

/// Each moves a few GB/s, which is more than one network link brings.
const WORKERS: usize = 4;
/// Threads that write large replies as JSON. They start on demand and end when idle.
const JSON_WRITERS: usize = 32;

/// What the bridge's parts share.
pub struct Context {
    engine: Engine,
    guests: Guests,
    /// The sidecar's own user, and Envoy's.
    users: [u32; 2],
    /// Whether a caller that names nobody is the sidecar's own user.
    is_local: bool,
    sockets: [Option<PathBuf>; 3],
    retries: AtomicU64,
    problems: Notice,
}

/// The bridge's sockets, claimed before it starts.
pub struct Doors(Vec<(Door, PathBuf, OwnedFd, Claim)>);

/// The running bridge. Dropping it stops it.
pub struct Bridge {
    pub context: Arc<Context>,
    runtime: Option<Runtime>,
    _claims: Vec<Claim>,
}

impl Doors {
    pub fn open(flags: &Serve) -> Result<Self, String> {
        let audience = (flags.bridge.gateway_uid).map_or(Audience::Owner, |_| Audience::Everyone);
        let open = |door, path: &Path| {
            let (socket, claim) = listen(path, SocketType::STREAM, audience)?;
            let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
            Ok::<_, String>((door, path, socket, claim))
        };
        let mut doors = Vec::new();
        if let Some(path) = &flags.bridge.peer_socket {
            doors.push(open(Door::Peers, path)?);
        }
        if let Some(path) = &flags.bridge.http_socket {
            doors.push(open(Door::Clients, path)?);
        } else if flags.identity == IdentityMode::Local && flags.user.is_none() {
            // Nobody asked for this one, so it does not keep the sidecar from starting.
            let path = flags.sockets.socket().with_file_name("http.sock");
            match open(Door::Clients, &path) {
                Ok(door) => doors.push(door),
                Err(why) => tracing::warn!("HTTP calls are off: {why}, with --http-socket"),
            }
        }
        Ok(Self(doors))
    }

    fn path(&self, wanted: Door) -> Option<PathBuf> {
        let found = self.0.iter().find(|(door, ..)| *door == wanted);
        found.map(|(_, path, ..)| path.clone())
    }
}

impl Bridge {
    /// Call it from the node's runtime.
    pub fn start(
        flags: &Serve,
        doors: Doors,
        node: &SharedNode,
        engine: Engine,
    ) -> std::io::Result<Self> {
        let own = rustix::process::geteuid().as_raw();
        let egress = flags.bridge.egress_socket.as_ref();
        let egress = egress.map(std::path::absolute).transpose()?;
        let context = Arc::new(Context {
            guests: Guests::new(node.clone(), Handle::current(), engine.clone()),
            engine,
            users: [own, flags.bridge.gateway_uid.unwrap_or(own)],
            is_local: flags.identity == IdentityMode::Local,
            sockets: [
                doors.path(Door::Clients),
                doors.path(Door::Peers),
                egress.clone(),
            ],
            retries: AtomicU64::new(0),
            problems: Notice::default(),
        });
        let mut bridge = Self {
            context: Arc::clone(&context),
            runtime: None,
            _claims: Vec::new(),
        };
        if doors.0.is_empty() && egress.is_none() {
            return Ok(bridge);
        }

        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread()
            .enable_all()
            .worker_threads(cores.min(WORKERS))
            .max_blocking_threads(JSON_WRITERS)
            .thread_name("memlane-bridge")
            .build()?;
        let runtime = bridge.runtime.insert(runtime).handle().clone();
        let _inside = runtime.enter();
        for (door, _, socket, claim) in doors.0 {
            let socket = tokio::net::UnixListener::from_std(socket.into())?;
            runtime.spawn(listener::serve(socket, door, Arc::clone(&context)));
            bridge._claims.push(claim);
        }
        if let Some(egress) = egress {
            let outbound = Outbound::start(context, node.clone(), egress)?;
            node.with(|node| node.attach_bridge(outbound));
        }
        Ok(bridge)
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Context {
    pub fn status(&self) -> BridgeStatus {
        let shown = |path: &Option<PathBuf>| Some(path.as_ref()?.display().to_string());
        let [http_socket, peer_socket, egress_socket] = self.sockets.each_ref().map(shown);
        BridgeStatus {
            http_socket,
            peer_socket,
            egress_socket,
            clients: self.guests.len(),
            retries: self.retries.load(Relaxed),
            last_problem: self.problems.last(),
        }
    }
}

/// `None` if the deadline came first.
async fn until<T>(deadline: Deadline, work: impl Future<Output = T>) -> Option<T> {
    match deadline.remaining() {
        Some(time) => tokio::time::timeout(time, work).await.ok(),
        None => Some(work.await),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
