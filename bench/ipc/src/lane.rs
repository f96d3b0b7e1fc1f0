//! memlane's Rust SDK. The sidecar's policy, which the driver sets, makes both sides spin.

use std::time::Duration;

use memlane::{Client, ConnectOptions, Server, View};

use crate::worker::{self, Subject};
use crate::{Result, stamp};

const SERVICE: &str = "bench";
const OPERATION: &str = "call";

pub fn serve() -> Result<()> {
    let server = Server::bind(SERVICE)?;
    worker::announce_ready()?;
    server.serve(1, |request| {
        let bytes = request.message().data().and_then(View::frozen);
        let digest = stamp::digest(bytes.unwrap_or_default());
        request.reply(&digest.to_ne_bytes());
    });
    Ok(())
}

pub struct Caller(Client);

impl Caller {
    pub fn connect() -> Result<Self> {
        let options = ConnectOptions::new().timeout(Duration::from_secs(60));
        Ok(Self(Client::connect_with(SERVICE, &options)?))
    }
}

impl Subject for Caller {
    fn call(&mut self, stamp: u64) -> Result<bool> {
        let request = stamp::request(stamp);
        let reply = self.0.call(OPERATION, &request)?;
        Ok(reply.data().and_then(View::frozen) == Some(&stamp::digest(&request).to_ne_bytes()))
    }
}
