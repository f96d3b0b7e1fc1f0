//! The server and the clients of `memlane bench clients`.

use std::hint::black_box;
use std::io;
use std::time::Instant;

use memlane::{Client, Deadline};
use serde::Deserialize;

use crate::worker::answer;
use crate::{Result, lane, stamp};

/// Calls start at once, and those that end between the two times, on the monotonic clock, count.
/// There is always one call.
#[derive(Deserialize)]
struct Turn {
    bytes: usize,
    /// How many steps the handler computes, after it has read the request.
    steps: u64,
    count_from: f64,
    until: f64,
}

pub fn serve() -> Result<()> {
    lane::serve(|request| {
        let steps = request.first_chunk().copied().map_or(0, u64::from_ne_bytes);
        let digest = stamp::digest(request);
        black_box((0..steps).fold(digest, |state, _| state.wrapping_mul(state) ^ (state >> 7)));
        digest
    })
}

/// Answers with the seconds that it took to connect and make a first call of `bytes`, and then with
/// the calls of each turn.
pub fn call(bytes: usize) -> Result<()> {
    let mut request = vec![1; bytes];
    let started = Instant::now();
    let client = lane::connect()?;
    call_once(&client, &mut request, 0, 0)?;
    answer(&started.elapsed().as_secs_f64())?;

    let mut stamp = 0;
    for line in io::stdin().lines() {
        let turn: Turn = serde_json::from_str(&line?)?;
        let request = (request.get_mut(..turn.bytes)).ok_or("the turn's request is too long")?;
        let mut calls = 0u64;
        loop {
            stamp += 1;
            call_once(&client, request, turn.steps, stamp)?;
            let ended = Deadline::now()
                .monotonic()
                .unwrap_or_default()
                .as_secs_f64();
            if ended >= turn.until {
                break;
            }
            calls += u64::from(ended >= turn.count_from);
        }
        answer(&calls)?;
    }
    Ok(())
}

/// The request is `steps`, `stamp`, and then bytes of 1.
fn call_once(client: &Client, request: &mut [u8], steps: u64, stamp: u64) -> Result<()> {
    let [first, second, rest @ ..] = request.as_chunks_mut::<8>().0 else {
        return Err("a request has at least 16 bytes".into());
    };
    (*first, *second) = (steps.to_ne_bytes(), stamp.to_ne_bytes());
    let ones = u64::from_ne_bytes([1; 8]).wrapping_mul(rest.len() as u64);
    let expected = ones.wrapping_add(steps).wrapping_add(stamp);
    if !lane::says(&client.call(lane::OPERATION, &*request)?, expected) {
        return Err(format!("call {stamp} got a wrong reply").into());
    }
    Ok(())
}
