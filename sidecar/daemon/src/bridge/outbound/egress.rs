//! Connections to this node's Envoy. Each carries one call at a time, over HTTP/1.1, which Envoy
//! moves two to three times faster than HTTP/2.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::AbortHandle;

use super::attempt::Tracked;
use crate::bridge::intake::BUFFER_BYTES;
use crate::bridge::{listener, lock};

const EGRESS_CONNECTIONS: usize = 1024;
const IDLE_CONNECTIONS: usize = 32;
/// Well within Envoy's own limit, so that it never closes one just as it is reused.
const IDLE: Duration = Duration::from_secs(30);

pub struct Egress {
    socket: PathBuf,
    /// Who may be listening there.
    users: [u32; 2],
    permits: Semaphore,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

/// Dropping it closes it, which cancels its call.
pub struct Connection {
    pub sender: SendRequest<Tracked>,
    task: AbortHandle,
    socket: OwnedFd,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Connection {
    /// A request written to a connection that had already closed could not be proved unsent.
    fn is_usable(&self, idle_since: Instant) -> bool {
        let mut watched = [PollFd::new(&self.socket, PollFlags::IN)];
        idle_since.elapsed() < IDLE && poll(&mut watched, Some(&Default::default())) == Ok(0)
    }
}

impl Egress {
    pub fn new(socket: PathBuf, users: [u32; 2]) -> Self {
        Self {
            socket,
            users,
            permits: Semaphore::new(EGRESS_CONNECTIONS),
            idle: Mutex::default(),
        }
    }

    pub async fn permit(&self) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire().await.ok()
    }

    /// A connection that is ready for a request.
    pub async fn connect(&self) -> Result<Connection, String> {
        loop {
            let Some((mut connection, since)) = lock(&self.idle).pop() else {
                break;
            };
            if connection.is_usable(since) && is_ready(&mut connection).await {
                return Ok(connection);
            }
        }
        self.open().await.map_err(|error| {
            let socket = self.socket.display();
            format!("this node's gateway does not answer at {socket} ({error})")
        })
    }

    /// Takes back a connection whose answer has been read to its end.
    pub fn keep(&self, connection: Connection) {
        let mut idle = lock(&self.idle);
        if idle.len() < IDLE_CONNECTIONS {
            idle.push((connection, Instant::now()));
        }
    }

    /// Lets go of the idle connections that are too old to use, or that Envoy has closed.
    pub fn tidy(&self) {
        lock(&self.idle).retain(|(connection, since)| connection.is_usable(*since));
    }

    async fn open(&self) -> Result<Connection, Box<dyn std::error::Error + Send + Sync>> {
        let stream = UnixStream::connect(&self.socket).await?;
        let uid = stream.peer_cred()?.uid();
        if !self.users.contains(&uid) {
            return Err(format!("uid {uid} listens there, and is not --gateway-uid").into());
        }
        listener::widen(&stream);
        let socket = stream.as_fd().try_clone_to_owned()?;
        let mut builder = Builder::new();
        builder.max_buf_size(BUFFER_BYTES).writev(true);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        Ok(Connection {
            sender,
            task: tokio::spawn(connection).abort_handle(),
            socket,
        })
    }
}

/// One that is still writing a request that was answered early is not worth waiting for.
async fn is_ready(connection: &mut Connection) -> bool {
    let ready = tokio::time::timeout(Duration::from_millis(10), connection.sender.ready());
    matches!(ready.await, Ok(Ok(())))
}
