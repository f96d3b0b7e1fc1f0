//! The client and the server of `memlane bench chain`. The driver in `bench/memlane_bench/chain.py`
//! starts both, and sends the client one line of JSON for each measurement.

mod operator;
mod workloads;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use memlane::transport::doorbells;
use memlane::{Chaining, Client, ConnectOptions, Error, ErrorKind, Request, Server, Value};
use serde::Deserialize;
use serde_json::json;

use operator::Matrix;
use workloads::{Machine, Workload};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SERVICE: &str = "bench";

#[derive(Deserialize)]
struct Turn {
    workload: Workload,
    seconds: f64,
    /// `None` for one call at a time.
    window: Option<usize>,
    /// The optimisation to switch off, if any.
    without: Option<String>,
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["server", threads] => serve(threads),
        ["client"] => obey(),
        _ => Err("this program is a part of `memlane bench chain`; run that".into()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("memlane-bench-chain: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn serve(threads: &str) -> Result<()> {
    let (threads, server) = (threads.parse()?, Server::bind(SERVICE)?);
    println!("\"ready\"");
    let stopping = server.clone();
    std::thread::spawn(move || {
        // The driver never writes, so this returns when it has gone.
        let _ = std::io::stdin().read_line(&mut String::new());
        stopping.stop();
    });
    server.serve(threads, handle);
    Ok(())
}

fn handle(request: Request) {
    let matrix = |value: &Value<memlane::View>| Matrix::try_from(value.buffer()?.to_vec()).ok();
    let operands = match request.message().value() {
        Value::List(pair) if pair.len() == 2 => matrix(&pair[0]).zip(matrix(&pair[1])),
        _ => None,
    };
    match (request.message().operation(), operands) {
        ("doorbells", _) => request.reply(doorbells().cast_signed()),
        (name, Some((a, b))) => {
            let result = operator::named(name)(&a, &b);
            request.reply(&result);
        }
        _ => request.fail(&Error::new(ErrorKind::HandlerError, "send two matrices")),
    }
}

fn obey() -> Result<()> {
    for line in std::io::stdin().lines() {
        println!("{}", measure(&serde_json::from_str(&line?)?)?);
    }
    Ok(())
}

fn measure(turn: &Turn) -> Result<serde_json::Value> {
    let keeps = |optimisation| turn.without.as_deref() != Some(optimisation);
    let chaining = Chaining {
        window: turn.window.unwrap_or(0),
        forwarding: keeps("forwarding"),
        out_of_order: keeps("out-of-order running"),
        packing: keeps("packing"),
        lazy_fetch: keeps("lazy fetch"),
    };
    let options = ConnectOptions::new().timeout(Duration::from_secs(60));
    let client = Client::connect_with(SERVICE, &options.chaining(chaining))?;
    let machine = turn
        .window
        .map_or(Machine::OneAtATime(&client), |_| Machine::Chained(&client));
    let inputs = Workload::inputs();
    let expected = turn.workload.run(&Machine::Local, &inputs)?;
    let run = || -> Result<()> {
        let is_right = turn.workload.run(&machine, &inputs)? == expected;
        is_right
            .then_some(())
            .ok_or("the calls gave another result than the same program run locally".into())
    };
    let both_ends = || -> Result<u64> {
        match client.call("doorbells", ())?.value() {
            Value::Int(server) => Ok(server.cast_unsigned() + doorbells()),
            _ => Err("the server did not count its doorbells".into()),
        }
    };

    run()?;
    let (rung, unfetched) = (both_ends()?, client.chain_counts().unfetched);
    let (start, mut calls) = (Instant::now(), 0);
    while calls == 0 || start.elapsed().as_secs_f64() < turn.seconds {
        run()?;
        calls += turn.workload.calls();
    }
    Ok(json!({
        "seconds": start.elapsed().as_secs_f64(),
        "calls": calls,
        "doorbells": both_ends()? - rung,
        "unfetched": client.chain_counts().unfetched - unfetched,
    }))
}
