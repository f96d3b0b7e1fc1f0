//! The engine behind the preload library. `shim/` replaces `memcpy` and its kin, loads this into a
//! process that copies a lot, and decides what each call can safely do.

mod offloader;
mod policy;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::time::Duration;

use offloader::Offloader;

// Many images have no libgcc_s.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// How soon a change of policy or calibration reaches the gates.
const REFRESH: Duration = Duration::from_millis(200);

/// `enum operation` in shim.h.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
enum Operation {
    Memcpy,
    Memmove,
    Memset,
    Memcmp,
}

impl Operation {
    const ALL: [Self; 4] = [Self::Memcpy, Self::Memmove, Self::Memset, Self::Memcmp];

    fn name(self) -> &'static str {
        ["memcpy", "memmove", "memset", "memcmp"][self as usize]
    }
}

/// `struct call` in shim.h.
#[repr(C)]
struct Call {
    operation: Operation,
    restrained: bool,
    fill: u8,
    first: *mut u8,
    second: *const u8,
    size: usize,
    same: usize,
}

/// `struct link` in shim.h.
#[repr(C)]
struct Link {
    gates: [AtomicUsize; Operation::ALL.len()],
    engine: AtomicPtr<Offloader>,
    run: AtomicPtr<()>,
    offloads_everything: bool,
}

/// Starts an engine for this process, and keeps it under the workload's policy. It returns only if
/// that fails.
#[unsafe(no_mangle)]
extern "C" fn memlane_offload_serve_v1(link: &'static Link) {
    let _ = catch_unwind(AssertUnwindSafe(|| {
        let Ok(offloader) = Offloader::start(link) else {
            return;
        };
        let offloader = &*Box::leak(Box::new(offloader));
        link.run.store(run as *mut (), Relaxed);
        offloader.follow_policy();
        link.engine
            .store(std::ptr::from_ref(offloader).cast_mut(), Release);
        // The first policy is due at any moment.
        let mut pause = Duration::from_millis(1);
        loop {
            std::thread::sleep(pause);
            pause = REFRESH.min(pause * 2);
            offloader.follow_policy();
        }
    }));
}

/// A panic here ends the process, because `memcpy` has no way to fail.
///
/// # Safety
/// The call's buffers are valid, as the C function demands.
unsafe extern "C" fn run(offloader: &Offloader, call: &mut Call) -> bool {
    // SAFETY: the caller's promise.
    unsafe { offloader.run(call) }
}
