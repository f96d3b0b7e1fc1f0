//! iceoryx2's request-response, with both sides spinning, on its single-threaded IPC service.

use std::hint::spin_loop;
use std::os::unix::ffi::OsStrExt;

use iceoryx2::port::client::Client;
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::request_response::PortFactory;

use crate::Result;
use crate::stamp::{self, Request};
use crate::worker::{self, Subject};

type Service = PortFactory<ipc::Service, Request, (), u64, ()>;

pub fn serve(directory: &std::path::Path) -> Result<()> {
    let server = open(directory)?.server_builder().create()?;
    worker::announce_ready()?;
    loop {
        match server.receive()? {
            Some(request) => request.send_copy(stamp::digest(request.payload()))?,
            None => spin_loop(),
        }
    }
}

pub struct Caller(Client<ipc::Service, Request, (), u64, ()>);

impl Caller {
    pub fn connect(directory: &std::path::Path) -> Result<Self> {
        Ok(Self(open(directory)?.client_builder().create()?))
    }
}

impl Subject for Caller {
    fn call(&mut self, stamp: u64) -> Result<bool> {
        let request = stamp::request(stamp);
        let pending = self.0.send_copy(request)?;
        loop {
            match pending.receive() {
                Ok(Some(reply)) => return Ok(*reply == stamp::digest(&request)),
                Ok(None) => spin_loop(),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// Its files go in `directory`, and its segments take that name, so that the driver can remove them.
fn open(directory: &std::path::Path) -> Result<Service> {
    set_log_level(LogLevel::Error);
    let name = directory.file_name().ok_or("the directory has no name")?;
    let mut config = Config::default();
    config.global.prefix = FileName::new(name.as_bytes())?;
    config
        .global
        .set_root_path(&Path::new(directory.as_os_str().as_bytes())?);
    let node = NodeBuilder::new()
        .config(&config)
        .signal_handling_mode(SignalHandlingMode::Disabled)
        .create::<ipc::Service>()?;
    let service = node
        .service_builder(&"bench".try_into()?)
        .request_response::<Request, u64>()
        // The smallest limits leave it the fewest connections to scan.
        .max_clients(1)
        .max_servers(1)
        .max_active_requests_per_client(1)
        .max_loaned_requests(1)
        .max_response_buffer_size(1)
        .open_or_create()?;
    Ok(service)
}
