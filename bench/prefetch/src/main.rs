//! Measures the query in each configuration, in turns, and prints JSON. The driver in
//! `bench/memlane_bench/prefetch.py` starts the sidecar and this program.

mod query;

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use memlane::bulk::Bulk;
use memlane::cache::{Block, Cache, Topology};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::json;

use query::Query;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The first turn warms up, and is not counted.
const TURNS: usize = 8;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("memlane-bench-prefetch: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let sizes: Vec<usize> = (std::env::args().skip(1).flat_map(|size| size.parse())).collect();
    let [column, chunk] = sizes[..] else {
        return Err("this program is a part of `memlane bench prefetch`; run that".into());
    };
    let (bulk, cache, topology) = (Bulk::connect()?, Cache::connect()?, Topology::detect());
    let (local, fast) = cache.nodes()?;
    stay_on(&topology, local)?;
    let others = topology.nodes.iter().filter(|node| node.id != local);
    let far = others.filter(|node| node.has_memory && !node.cpus.is_empty());
    let far = far
        .map(|node| node.id)
        .min_by_key(|&id| topology.distance(local, id));
    let far = far.unwrap_or(local);

    let make = |node, seed| make_column(&bulk.node(node), column, chunk, seed);
    let (a, b) = (make(local, 1)?, make(local, 2)?);
    let (far_b, fast_b) = (make(far, 2)?, make(fast, 2)?);
    let queries = [
        ("no prefetching", &b, None),
        ("prefetching, columns together", &b, Some(&cache)),
        ("prefetching, columns apart", &far_b, Some(&cache)),
        ("already in fast memory", &fast_b, None),
    ];
    let expected = query::reference(&a, &b);
    let mut measured = queries.map(|_| Vec::new());
    for _ in 0..TURNS {
        for (&(name, b, cache), measured) in queries.iter().zip(&mut measured) {
            let started = Instant::now();
            let answer = Query { a: &a, b, cache }.run()?;
            measured.push((started.elapsed().as_secs_f64(), answer.hit_rate));
            if answer.sum != expected {
                return Err(format!("{name} gave {}, not {expected}", answer.sum).into());
            }
            cache.map(|cache| empty(cache, b)).transpose()?;
        }
    }
    let runs = queries.iter().zip(measured).map(|(query, mut measured)| {
        let counted = &mut measured[1..];
        counted.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (seconds, hit_rate) = counted[counted.len() / 2];
        json!({"name": query.0, "seconds": seconds, "hitRate": hit_rate})
    });
    let report = json!({
        "runs": runs.collect::<Vec<_>>(),
        "sum": expected,
        "nodes": {"local": local, "far": far, "fast": fast},
        "hitNanoseconds": hit_nanoseconds(&cache, &a[0])?,
    });
    println!("{report}");
    Ok(())
}

/// Keeps this thread, and those that it starts, on the CPUs of `node`.
fn stay_on(topology: &Topology, node: u32) -> Result<()> {
    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    let own = |cpu: &usize| allowed.is_set(*cpu) && topology.node_of_cpu(*cpu).unwrap_or(0) == node;
    (0..CpuSet::MAX_CPU)
        .filter(own)
        .for_each(|cpu| chosen.set(cpu));
    Ok(sched_setaffinity(None, &chosen)?)
}

/// A column of seeded numbers, in chunks.
fn make_column(bulk: &Bulk, len: usize, chunk: usize, seed: u64) -> Result<Vec<Block>> {
    let (region, mut state) = (bulk.buffer(len)?, seed);
    for at in (0..len).step_by(chunk) {
        let values = (0..chunk / 8).flat_map(|_| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            ((state >> 33) % query::VALUES).to_ne_bytes()
        });
        region.write(at, &values.collect::<Vec<_>>())?;
    }
    // SAFETY: the region keeps the bytes, and nothing writes them again.
    let whole = unsafe { Block::from_raw(region.as_ptr(), len, Arc::new(region)) };
    Ok(((0..len)
        .step_by(chunk)
        .filter_map(|at| whole.get(at..at + chunk)))
    .collect())
}

/// Waits for copies that the query outran, so that they do not run into the next turn.
fn empty(cache: &Cache, column: &[Block]) -> memlane::Result<()> {
    for chunk in column {
        cache
            .weak_access(chunk)?
            .map(|entry| entry.wait().map(drop))
            .transpose()?;
    }
    cache.clear().map(drop)
}

/// The time to find one of a thousand entries, take its bytes and drop the handle.
fn hit_nanoseconds(cache: &Cache, source: &Block) -> Result<f64> {
    const ROUNDS: u32 = 200;
    let blocks: Vec<_> = (0..1000)
        .filter_map(|at| source.get(at * 4096..(at + 1) * 4096))
        .collect();
    for block in &blocks {
        let entry = cache.access(block)?;
        entry.wait()?;
        if !entry.weak_wait() {
            return Err(format!("a block was not cached: {:?}", entry.state()).into());
        }
    }
    let mut turns = [0.0; TURNS];
    for turn in &mut turns {
        let started = Instant::now();
        for block in (0..ROUNDS).flat_map(|_| &blocks) {
            black_box(cache.access(block)?.bytes());
        }
        *turn = (started.elapsed() / ROUNDS).as_secs_f64() * 1e9 / blocks.len() as f64;
    }
    turns.sort_by(f64::total_cmp);
    Ok(turns[TURNS / 2])
}
