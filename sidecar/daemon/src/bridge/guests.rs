//! The clients that the bridge runs for callers who are not on this node's sidecar. Each joins the
//! broker as a process of its own, so access rules and quotas apply to it as to any other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memlane::proxy::{Forwarded, Proxy};
use memlane::telemetry::Telemetry;
use memlane::transport::{Packed, RETRY, Room};
use memlane::{Deadline, Error, ErrorKind, Identity};
use memlane_engine::Engine;
use memlane_wire::socket;
use tokio::runtime::Handle;
use tokio::time::sleep;

use super::intake::Place;
use super::lock;
use crate::broker::Origin;
use crate::connection;
use crate::names::Qualified;
use crate::node::SharedNode;

/// Each costs two threads.
const GUESTS: usize = 1024;
const CALLS_PER_GUEST: usize = 1024;
const IDLE: Duration = Duration::from_secs(60);
/// How often to look for what comes within a millisecond or so: a channel, or a segment.
pub const GLANCE: Duration = Duration::from_millis(1);
/// How long an unmodified client's call waits for a replica that has just gone, as an SDK's does.
const REPLICA_PATIENCE: Duration = Duration::from_secs(10);
/// Another node can do better than wait, so it only gets time for a channel that is on its way.
const PEER_PATIENCE: Duration = Duration::from_millis(100);
const CHANNEL_PATIENCE: Duration = Duration::from_secs(5);

/// Who calls what, and from where.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Visit {
    pub caller: Identity,
    pub service: Qualified,
    pub origin: Origin,
}

type Table = Mutex<HashMap<Visit, (Arc<Proxy>, Instant)>>;

pub struct Guests {
    node: SharedNode,
    node_runtime: Handle,
    engine: Engine,
    table: Arc<Table>,
}

/// One call's hold on a client.
pub struct Guest {
    proxy: Arc<Proxy>,
    /// Whether it took memory for a request that it has not sent.
    uploading: bool,
}

impl Guests {
    pub fn new(node: SharedNode, node_runtime: Handle, engine: Engine) -> Self {
        Self {
            node,
            node_runtime,
            engine,
            table: Arc::default(),
        }
    }

    pub fn len(&self) -> usize {
        lock(&self.table).len()
    }

    /// A client that has a channel to a replica, or why there is none. Nothing has been sent.
    pub async fn admit(&self, visit: &Visit) -> Result<Guest, Error> {
        let prospect = || {
            self.node
                .look(|node| (node.broker()).prospect(&visit.service, &visit.caller, visit.origin))
        };
        let known = lock(&self.table).get_mut(visit).map(|(proxy, used)| {
            *used = Instant::now();
            Arc::clone(proxy)
        });
        // A service that this caller has not reached lately is more likely mistyped than moving.
        let proxy = known.map_or_else(|| prospect().and_then(|()| self.open(visit)), Ok)?;
        if Arc::strong_count(&proxy) > CALLS_PER_GUEST {
            let message = format!(
                "{} already has {CALLS_PER_GUEST} calls to {} under way on this node; make fewer at once",
                visit.caller.pod, visit.service
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let start = Instant::now();
        // The client may not have heard yet that a refusal is over, so only the broker's counts.
        while !proxy.is_ready().unwrap_or(false) {
            let waited = start.elapsed();
            match prospect() {
                Ok(()) if waited < CHANNEL_PATIENCE => sleep(GLANCE.max(waited / 8)).await,
                Ok(()) => {
                    let message = format!(
                        "no channel to {} could be opened; see `memlane status`",
                        visit.service
                    );
                    // A limit on rings or connections passes, unlike a body that is too large.
                    proxy.is_ready().map_err(|error| match error.code {
                        ErrorKind::QuotaExceeded => {
                            Error::new(ErrorKind::Unavailable, error.message)
                        }
                        _ => error,
                    })?;
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
                Err(error)
                    if error.code == ErrorKind::Unavailable
                        && visit.origin == Origin::Gateway
                        && waited < REPLICA_PATIENCE =>
                {
                    sleep(RETRY).await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Guest {
            proxy,
            uploading: false,
        })
    }

    fn open(&self, visit: &Visit) -> Result<Arc<Proxy>, Error> {
        let mut table = lock(&self.table);
        if let Some((proxy, _)) = table.get(visit) {
            return Ok(Arc::clone(proxy));
        }
        if table.len() >= GUESTS {
            let idle = (table.iter()).filter(|(_, (proxy, _))| Arc::strong_count(proxy) == 1);
            let oldest = idle.min_by_key(|(_, (_, used))| *used).ok_or_else(|| {
                let message =
                    format!("this node's bridge is busy with {GUESTS} callers; try again");
                Error::new(ErrorKind::Unavailable, message)
            })?;
            let oldest = oldest.0.clone();
            table.remove(&oldest);
        }
        let (patience, telemetry) = match visit.origin {
            Origin::Gateway => (REPLICA_PATIENCE, Telemetry::of_gateway()),
            Origin::Peer { .. } => (PEER_PATIENCE, Telemetry::off()),
        };
        let (node, runtime) = (self.node.clone(), self.node_runtime.clone());
        let (caller, origin) = (visit.caller.clone(), visit.origin);
        let dial = move || {
            let (near, far) = socket::pair()?;
            runtime.spawn(connection::host(far, node.clone(), caller.clone(), origin));
            Ok(near)
        };
        let service = visit.service.to_string();
        let proxy = Arc::new(Proxy::open(
            &service,
            patience,
            self.engine.clone(),
            telemetry,
            dial,
        )?);
        if table.is_empty() {
            tokio::spawn(close_idle(Arc::clone(&self.table)));
        }
        table.insert(visit.clone(), (Arc::clone(&proxy), Instant::now()));
        Ok(proxy)
    }
}

/// Runs for as long as there are guests, so that an idle bridge has no timer.
async fn close_idle(table: Arc<Table>) {
    loop {
        sleep(IDLE / 4).await;
        let mut table = lock(&table);
        table.retain(|_, (proxy, used)| {
            if Arc::strong_count(proxy) > 1 {
                *used = Instant::now();
            }
            used.elapsed() < IDLE
        });
        if table.is_empty() {
            return;
        }
    }
}

/// Why a request has no memory.
pub enum NoPlace {
    /// It can never fit.
    TooLarge(Error),
    /// It did not fit in time.
    Busy(Error),
}

impl Guest {
    /// Memory for a request of `len` bytes. While others are in the way, it waits until `limit`.
    pub async fn place(&mut self, len: usize, limit: Deadline) -> Result<Place, NoPlace> {
        self.uploading = true;
        loop {
            match self.proxy.arena().reserve(len) {
                // SAFETY: that is the size that was reserved.
                Room::Ready(block) => return Ok(unsafe { Place::new(block, len) }),
                Room::Growing => sleep(GLANCE).await,
                Room::Refused(refusal) if refusal.is_final() => {
                    return Err(NoPlace::TooLarge(refusal.error(len, "")));
                }
                Room::Refused(refusal) if limit.has_passed() => {
                    return Err(NoPlace::Busy(refusal.error(len, "")));
                }
                Room::Refused(_) => sleep(RETRY).await,
            }
        }
    }

    /// Starts the call. The guest must be kept until it ends, to count it.
    pub fn send(&mut self, request: Packed, deadline: Deadline) -> Result<Forwarded, Error> {
        self.uploading = false;
        self.proxy.send(request, deadline)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // Merely announcing a size must not keep that much of the pool.
        if self.uploading {
            self.proxy.arena().give_back(true);
        }
    }
}
