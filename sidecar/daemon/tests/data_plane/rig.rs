//! A sidecar, and servers whose handlers the tests can hold up.

use std::thread::JoinHandle;

use memlane::{
    Client, ConnectOptions, Delivery, Error, ErrorKind, Message, Request, Server, Value,
};

use crate::support::{PATIENCE, Sidecar};

pub const MIB: usize = 1 << 20;
pub const SERVICE: &str = "echo";

pub struct Rig {
    pub sidecar: Sidecar,
    pub delivery: Delivery,
}

/// Runs `test` once with each delivery, under a policy with these further lines.
pub fn each_delivery(policy: &str, test: impl Fn(&mut Rig)) {
    each_delivery_with(&[], policy, test);
}

/// As [`each_delivery`], with more flags for the sidecar.
pub fn each_delivery_with(flags: &[&str], policy: &str, test: impl Fn(&mut Rig)) {
    for delivery in [Delivery::Shared, Delivery::Isolated] {
        println!("with {} delivery", delivery.name());
        let sidecar = Sidecar::start(&[&["--hugepages", "off"], flags].concat());
        sidecar.put(
            "/v1/policies/default",
            &format!("delivery: {}\n{policy}", delivery.name()),
        );
        test(&mut Rig { sidecar, delivery });
    }
}

impl Rig {
    pub fn options(&self) -> ConnectOptions<'static> {
        ConnectOptions::new()
            .socket(&self.sidecar.socket)
            .timeout(PATIENCE)
    }

    /// A replica that receives only when the test does.
    pub fn bind(&self) -> Server {
        Server::bind_with(SERVICE, &self.options()).unwrap()
    }

    /// A replica that runs [`handle`] on a thread of its own.
    pub fn serve(&self) -> Serving {
        let server = self.bind();
        let worker = server.clone();
        Serving {
            server,
            thread: Some(std::thread::spawn(move || worker.serve(1, handle))),
        }
    }

    pub fn connect(&self) -> Client {
        Client::connect_with(SERVICE, &self.options()).unwrap()
    }

    pub fn pool(&self, key: &str) -> u64 {
        self.sidecar.status()["pool"][key].as_u64().unwrap()
    }
}

pub struct Serving {
    pub server: Server,
    thread: Option<JoinHandle<()>>,
}

impl Serving {
    pub fn join(mut self) {
        self.thread.take().unwrap().join().unwrap();
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.server.stop();
    }
}

pub fn handle(request: Request) {
    let (message, responder) = request.into_parts();
    match (
        message.operation().to_owned().as_str(),
        message.into_value(),
    ) {
        ("echo", value) => responder.reply(value),
        ("make", Value::Int(len)) => responder.reply(pattern(usize::try_from(len).unwrap(), 1)),
        ("panic", _) => panic!("as asked"),
        (other, _) => responder.fail(&Error::new(ErrorKind::UnknownOperation, other)),
    }
}

/// `len` bytes that differ from those of any other seed, and from page to page.
pub fn pattern(len: usize, seed: u8) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|byte| seed.wrapping_add(byte)).collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

pub fn bytes(message: &Message) -> Vec<u8> {
    message.data().unwrap().to_vec()
}

/// The payload that asks `make` for `len` bytes.
pub fn size(len: usize) -> i64 {
    i64::try_from(len).unwrap()
}
