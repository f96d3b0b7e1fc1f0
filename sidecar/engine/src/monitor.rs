//! The cheapest way that this processor has to wait for a store to one cache line.

use serde::{Deserialize, Serialize};

/// The instruction that the polling phase of a wait uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum WaitInstruction {
    /// Intel's UMONITOR and UMWAIT.
    Umwait,
    /// AMD's MONITORX and MWAITX.
    Mwaitx,
    /// The processor's spin-loop hint.
    Pause,
}

impl WaitInstruction {
    /// The best that CPUID offers. A hypervisor may hide both monitors.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        return x86::detect();
        #[cfg(not(target_arch = "x86_64"))]
        Self::Pause
    }

    /// Idles for a few microseconds at most, and less if `line` is written. `pending` is asked
    /// after the monitor is armed, because a store just before that would go unseen. `self` must
    /// come from [`Self::detect`].
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub(crate) fn pause(self, line: *const u8, pending: impl Fn() -> bool) {
        match self {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: CPUID lists the instructions, and callers pass the address of a live atomic.
            Self::Umwait => unsafe { x86::umwait(line, pending) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Self::Mwaitx => unsafe { x86::mwaitx(line, pending) },
            _ => {
                for _ in 0..8 {
                    if !pending() {
                        break;
                    }
                    std::hint::spin_loop();
                }
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::{__cpuid_count, _rdtsc};
    use std::sync::atomic::{AtomicU8, Ordering};

    use super::WaitInstruction;

    /// The longest single wait, in TSC ticks: about 4 µs.
    const TICKS: u64 = 10_000;

    pub fn detect() -> WaitInstruction {
        const KNOWN: [WaitInstruction; 3] = [
            WaitInstruction::Umwait,
            WaitInstruction::Mwaitx,
            WaitInstruction::Pause,
        ];
        // CPUID traps in a VM, so it is asked once. Not a `OnceLock`: a fork could inherit it held.
        static FOUND: AtomicU8 = AtomicU8::new(u8::MAX);
        if let Some(&found) = KNOWN.get(usize::from(FOUND.load(Ordering::Relaxed))) {
            return found;
        }
        #[allow(
            unused_unsafe,
            reason = "CPUID is a safe function only in newer toolchains"
        )]
        // SAFETY: every x86-64 processor has CPUID.
        let cpuid = |leaf| unsafe { __cpuid_count(leaf, 0) };
        let index = if cpuid(0).eax >= 7 && cpuid(7).ecx & (1 << 5) != 0 {
            0
        } else if cpuid(0x8000_0001).ecx & (1 << 29) != 0 {
            1
        } else {
            2
        };
        FOUND.store(index, Ordering::Relaxed);
        KNOWN[usize::from(index)]
    }

    /// # Safety
    /// The processor has WAITPKG, and `line` is readable.
    pub unsafe fn umwait(line: *const u8, pending: impl Fn() -> bool) {
        /// C0.1, the lighter of the two states, which wakes sooner.
        const STATE: u32 = 1;
        // SAFETY: the caller's promise. Neither instruction writes memory.
        unsafe {
            asm!("umonitor {}", in(reg) line, options(nostack, preserves_flags));
            if pending() {
                let until = _rdtsc().wrapping_add(TICKS);
                asm!("umwait ecx", in("ecx") STATE, in("rax") until, in("rdx") until >> 32, options(nostack));
            }
        }
    }

    /// # Safety
    /// The processor has MONITORX, and `line` is readable.
    pub unsafe fn mwaitx(line: *const u8, pending: impl Fn() -> bool) {
        const NO_C_STATE: u32 = 0xf0;
        const USE_TIMER: u32 = 1 << 1;
        // SAFETY: the caller's promise. LLVM reserves RBX, so the timeout is swapped in and out.
        unsafe {
            asm!("monitorx", in("rax") line, in("ecx") 0, in("edx") 0, options(nostack));
            if pending() {
                asm!(
                    "xchg rbx, rsi", "mwaitx", "xchg rbx, rsi",
                    in("rsi") TICKS, in("eax") NO_C_STATE, in("ecx") USE_TIMER, options(nostack),
                );
            }
        }
    }
}
