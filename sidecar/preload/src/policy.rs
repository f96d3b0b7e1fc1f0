//! Which calls are worth taking from the C library.

use memlane::settings::Settings;
use memlane_engine::{Engine, EngineChoice, EngineKind};

use crate::Operation;

/// Below this, the system calls that make a call safe cost more than any device saves.
const SMALLEST: usize = 64 << 10;

/// The smallest of a ladder of sizes that `holds` for.
fn first_size(holds: impl Fn(usize) -> bool) -> usize {
    let mut ladder = (0..16).flat_map(|step| [SMALLEST << step, (SMALLEST * 3 / 2) << step]);
    ladder.find(|&size| holds(size)).unwrap_or(usize::MAX)
}

/// The size from which a copy writes around the cache.
pub fn streams_from(engine: &Engine, settings: &Settings) -> usize {
    first_size(|size| !settings.copy_options(engine, size, true).inject)
}

/// The size from which each operation goes to the engine, in the order of [`Operation::ALL`].
pub fn gates(engine: &Engine, settings: &Settings) -> [usize; 4] {
    if let Some(threshold) = settings.offload_threshold {
        return [threshold.max(1); 4];
    }
    let has_device = match settings.engine {
        EngineChoice::Auto => engine.status().auto != EngineKind::Cpu,
        choice => choice != EngineChoice::Cpu,
    };
    if has_device {
        let options = settings.copy_options(engine, 0, true);
        return [first_size(|size| engine.offloads(size, &options)); 4];
    }
    // The CPU beats the C library by writing around the cache, which only pays once the data would
    // not have stayed there. A comparison writes nothing.
    let uncached = first_size(|size| !engine.fits_cache(size));
    Operation::ALL.map(|operation| match operation {
        Operation::Memcpy | Operation::Memmove | Operation::Memset => uncached,
        Operation::Memcmp => usize::MAX,
    })
}
