//! Calibration of a GPU: its work size, its cost, and whether it beats the CPU.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::{Bench, Data, KIB, MIB, SCRATCH, fit, sizes};
use crate::calibration::Tuning;
use crate::device::{Device, DeviceError, Request};
use crate::gpu::{Gpu, gains_from};
use crate::{EngineKind, GpuFit, Op, Path, PathFit, Polling, WorkSize};

/// The time for measuring, once the driver has compiled the kernels.
const BUDGET: Duration = Duration::from_secs(2);
/// The copy that work sizes are compared on.
const TRIAL: usize = 4 * MIB;

pub(super) fn calibrate(mut bench: Bench, gpu: &Gpu, tuning: &Tuning) -> Option<(PathFit, GpuFit)> {
    gpu.ready().ok()?;
    let stalled = Cell::new(false);
    let request = Request {
        inject: false,
        path: Some(Path::Opencl),
        polling: Polling::default(),
        tuning,
    };
    let copy = |size, op: &Op| {
        let ops = std::slice::from_ref(op);
        // SAFETY: the buffers outlive the call, and are leaked after a stall.
        let result = unsafe { gpu.execute_sized(ops, &request, size, &mut Vec::new()) };
        stalled.set(stalled.get() || matches!(result, Err(DeviceError::Stalled(_))));
        result.is_ok()
    };
    let fits = measure(&mut bench, gpu.kind(), &copy);
    if stalled.get() {
        std::mem::forget(bench);
        return None;
    }
    fits
}

fn measure(
    bench: &mut Bench,
    kind: EngineKind,
    copy: &dyn Fn(WorkSize, &Op) -> bool,
) -> Option<(PathFit, GpuFit)> {
    // A driver may compile a kernel again for each shape of launch.
    for size in WorkSize::CANDIDATES {
        copy(
            size,
            &bench.next_copy(TRIAL.min(bench.src.len()), Data::Cold),
        );
    }
    bench.deadline = Instant::now() + BUDGET;
    let bench = &*bench;
    let timed = WorkSize::CANDIDATES.into_iter().filter_map(|size| {
        let [ns] = bench.time(TRIAL, Data::Cold, [&|op| copy(size, op)])?;
        Some((size, ns))
    });
    let (work_size, _) = timed.min_by(|a, b| a.1.total_cmp(&b.1))?;

    let (on_gpu, on_cpu) = (|op: &Op| copy(work_size, op), bench.cpu(None, false));
    let samples = bench.samples(sizes(64 * KIB, 16 * MIB, 4), &on_gpu);
    let mut path = fit(kind, Path::Opencl, samples)?;
    // Past this size a launch is less than half of the time.
    let amortised = |&bytes: &usize| path.ns_per_byte * bytes as f64 >= path.fixed_ns;
    path.threshold_bytes = sizes(64 * KIB, 4 * MIB, 2)
        .find(amortised)
        .unwrap_or(8 * MIB);

    // A gain needs every size up to the largest, and the CPU at its best for each.
    let race = |len| {
        let (alone, streaming) = (bench.cpu(Some(1), true), bench.cpu(Some(1), false));
        let [gpu, a, b, c] = bench.time(len, Data::Cold, [&on_gpu, &on_cpu, &alone, &streaming])?;
        Some((len, [gpu, a.min(b).min(c)]))
    };
    let lens = sizes(MIB, SCRATCH.min(bench.src.len()), 4);
    let races = lens.map(race).collect::<Option<Vec<_>>>();
    let gains = races.and_then(|races| gains_from(&races));
    let gains_from_bytes = gains.filter(|_| kind == EngineKind::Gpu);
    Some((
        path,
        GpuFit {
            work_size,
            gains_from_bytes,
        },
    ))
}
