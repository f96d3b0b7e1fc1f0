//! memlane. The driver's sidecar has a policy that makes both sides spin.

use std::time::Duration;

use memlane::{Client, ConnectOptions, Message, Server, View};

use crate::request::{Reading, Request};
use crate::worker::{self, Mode, Subject};
use crate::{Result, stamp};

const SERVICE: &str = "bench";
pub const OPERATION: &str = "call";

pub fn serve(digest: impl Fn(&[u8]) -> u64) -> Result<()> {
    let server = Server::bind(SERVICE)?;
    worker::announce_ready()?;
    while let Some(request) = server.receive() {
        // SAFETY: a client waits for its reply, and writes nothing meanwhile.
        let bytes = (request.message().data()).map(|view| unsafe { view.as_slice() });
        let reply = digest(bytes.unwrap_or_default());
        request.reply(&reply.to_ne_bytes());
    }
    Ok(())
}

pub fn connect() -> Result<Client> {
    let options = ConnectOptions::new().timeout(Duration::from_secs(60));
    Ok(Client::connect_with(SERVICE, &options)?)
}

pub fn says(reply: &Message, digest: u64) -> bool {
    reply.data().and_then(View::frozen) == Some(&digest.to_ne_bytes())
}

/// Sends the 64 bytes that iceoryx2 does.
pub struct SmallCaller {
    client: Client,
    mode: Mode,
}

impl SmallCaller {
    pub fn connect() -> Result<Self> {
        Ok(Self {
            client: connect()?,
            mode: Mode::Sync,
        })
    }
}

impl Subject for SmallCaller {
    fn call(&mut self, stamp: u64) -> Result<bool> {
        let request = stamp::request(stamp);
        let reply = match self.mode {
            Mode::Async => self.client.submit(OPERATION, request.to_vec())?.wait()?,
            _ => self.client.call(OPERATION, &request)?,
        };
        Ok(says(&reply, stamp::digest(&request)))
    }

    fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
    }
}

/// Sends a private array.
pub struct ArrayCaller {
    client: Client,
    request: Request,
    reading: Reading,
}

impl ArrayCaller {
    pub fn connect(size: usize) -> Result<Self> {
        Ok(Self {
            client: connect()?,
            request: Request::new(size),
            reading: Reading::Stamps,
        })
    }
}

impl Subject for ArrayCaller {
    fn call(&mut self, stamp: u64) -> Result<bool> {
        let expected = self.request.restamp(stamp, self.reading);
        let reply = self.client.call(OPERATION, self.request.bytes())?;
        Ok(says(&reply, expected))
    }

    fn read(&mut self, reading: Reading) {
        self.reading = reading;
    }
}
