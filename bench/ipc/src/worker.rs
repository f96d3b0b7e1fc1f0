//! This end of the driver's protocol, which `bench/memlane_bench/ipc/worker.py` describes.

use std::io::{self, Read};
use std::time::{Duration, Instant};
use std::{process, thread};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::request::Reading;

const MAX_CALLS: usize = 200_000;

/// Something to time.
pub trait Subject {
    /// Carries `stamp` once, and returns whether it arrived.
    fn call(&mut self, stamp: u64) -> Result<bool>;

    /// Takes what the server is to read from now on, where there is a choice.
    fn read(&mut self, _reading: Reading) {}

    /// Chooses how the calls that follow are made, where there is more than one way.
    fn set_mode(&mut self, _mode: Mode) {}

    /// How a request travels, where there is more than one way.
    fn path(&mut self) -> Result<Option<Path>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Sync,
    /// `submit`, and then `wait`.
    Async,
    /// A bare copy by `memcpy` on every core, and not by the engine.
    Memcpy,
}

#[derive(Serialize)]
pub struct Path {
    pub delivery: Option<&'static str>,
    pub engine: Option<&'static str>,
    pub copies: u8,
    pub page_size: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Command {
    Samples,
    Path,
    #[serde(untagged)]
    Turn {
        seconds: f64,
        calls: usize,
        reading: Reading,
        mode: Mode,
    },
}

/// Follows the driver's commands until it goes.
pub fn obey(mut subject: impl Subject) -> Result<()> {
    let mut latencies = Vec::with_capacity(MAX_CALLS);
    let mut stamp = 0;
    answer(&"ready")?;
    for line in io::stdin().lines() {
        match serde_json::from_str(&line?)? {
            Command::Samples => answer(&latencies)?,
            Command::Path => answer(&subject.path()?)?,
            Command::Turn {
                seconds,
                calls,
                reading,
                mode,
            } => {
                subject.read(reading);
                subject.set_mode(mode);
                latencies.clear();
                let started = Instant::now();
                let end = started + Duration::try_from_secs_f64(seconds)?;
                // One reading of the clock ends a call and starts the next.
                let mut now = started;
                while latencies.len() < MAX_CALLS && (latencies.len() < calls || now < end) {
                    stamp += 1;
                    if !subject.call(stamp)? {
                        return Err(format!("call {stamp} got a wrong reply").into());
                    }
                    let before = std::mem::replace(&mut now, Instant::now());
                    latencies.push((now - before).as_nanos());
                }
                answer(&(now - started).as_secs_f64())?;
            }
        }
    }
    Ok(())
}

/// For a server: tells the driver that a client can connect, and exits when the driver goes.
pub fn announce_ready() -> Result<()> {
    thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        process::exit(0);
    });
    answer(&"ready")
}

pub fn answer(message: &impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(message)?);
    Ok(())
}
