//! shmipc, on one thread at each end, with eventfd wake-ups and slices that hold a whole request,
//! so that the server reads it in place.

use std::os::unix::net::SocketAddr;
use std::path::Path;

use shmipc::Listener;
use shmipc::buffer::BufferReader;
use shmipc::config::{Config, SizePercentPair};
use shmipc::consts::MemMapType;
use shmipc::session::{SessionManager, SessionManagerConfig};
use shmipc::stream::Stream;
use shmipc::transport::{DefaultUnixConnect, DefaultUnixListen};
use tokio::runtime::{Builder, Runtime};

use crate::Result;
use crate::request::{self, Reading, Request};
use crate::worker::{self, Subject};

const REPLY_BYTES: usize = 8;

pub fn serve(directory: &Path, size: usize) -> Result<()> {
    runtime()?.block_on(async {
        let (address, config) = (address(directory)?, config(size)?);
        let mut listener = Listener::new(DefaultUnixListen, address, config).await?;
        worker::announce_ready()?;
        let mut stream = listener.accept().await?;
        loop {
            let reply = request::digest(&stream.read_exact_bytes(size).await?);
            stream.recv_buf().release_previous_read();
            send(&mut stream, &reply.to_ne_bytes()).await?;
        }
    })
}

pub struct Caller {
    stream: Stream,
    _sessions: SessionManager<DefaultUnixConnect>,
    runtime: Runtime,
    request: Request,
    reading: Reading,
}

impl Caller {
    pub fn connect(directory: &Path, size: usize) -> Result<Self> {
        let runtime = runtime()?;
        let config = SessionManagerConfig::new()
            .with_config(config(size)?.with_v4_eventfd())
            .with_session_num(1);
        let connecting = SessionManager::new(config, DefaultUnixConnect, address(directory)?);
        let sessions = runtime.block_on(connecting)?;
        Ok(Self {
            stream: sessions.get_stream()?,
            _sessions: sessions,
            runtime,
            request: Request::new(size),
            reading: Reading::Stamps,
        })
    }
}

impl Subject for Caller {
    fn call(&mut self, stamp: u64) -> Result<bool> {
        let expected = self.request.restamp(stamp, self.reading).to_ne_bytes();
        self.runtime.block_on(async {
            send(&mut self.stream, self.request.bytes()).await?;
            let is_right = *self.stream.read_exact_bytes(REPLY_BYTES).await? == expected;
            self.stream.recv_buf().release_previous_read();
            Ok(is_right)
        })
    }

    fn read(&mut self, reading: Reading) {
        self.reading = reading;
    }
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> Result<()> {
    stream.reserve(bytes.len())?.copy_from_slice(bytes);
    stream.flush(false).await?;
    if stream.fallback_state() {
        return Err("shmipc ran out of shared memory, and fell back to its socket".into());
    }
    Ok(())
}

fn config(size: usize) -> Result<Config> {
    // A list never gives out its last slice, so two is the fewest, which is kindest to the cache.
    let capacity = (size * 5 / 2).max(1 << 20);
    let slices = |size, percent| SizePercentPair { size, percent };
    Ok(Config {
        mem_map_type: MemMapType::MemMapTypeMemFd,
        share_memory_buffer_cap: capacity.try_into()?,
        buffer_slice_sizes: vec![slices(32, 1), slices(size.try_into()?, 99)],
        initialize_timeout: std::time::Duration::from_secs(60),
        ..Config::default()
    })
}

fn address(directory: &Path) -> Result<SocketAddr> {
    Ok(SocketAddr::from_pathname(directory.join("shmipc.sock"))?)
}

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}
