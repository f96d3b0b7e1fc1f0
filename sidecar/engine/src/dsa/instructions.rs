//! The two instructions that store a descriptor to a device's portal.
//!
//! Neither is ordered with earlier stores, so each follows a store fence: the device must see the
//! data and the cleared record before it sees the descriptor.

pub(super) use arch::{enqcmd, has_enqcmd, has_movdir64b, movdir64b};

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::naked_asm;
    use std::arch::x86_64::__cpuid_count;

    use crate::dsa::descriptor::Descriptor;

    #[allow(
        unused_unsafe,
        reason = "CPUID is a safe function only in newer compilers"
    )]
    fn extended_feature(ecx_bit: u32) -> bool {
        // SAFETY: every x86-64 processor has CPUID, and leaf 7 is read only where it exists.
        unsafe { __cpuid_count(0, 0).eax >= 7 && __cpuid_count(7, 0).ecx & (1 << ecx_bit) != 0 }
    }

    pub fn has_movdir64b() -> bool {
        extended_feature(28)
    }

    pub fn has_enqcmd() -> bool {
        extended_feature(29)
    }

    // Both are naked so that a test can compare the very bytes that run with the assembler's.

    /// Posts to a dedicated queue, which drops the descriptor without a word if it is full.
    ///
    /// # Safety
    /// The processor has the instruction, and `portal` is a 64-byte slot of a mapped portal.
    #[unsafe(naked)]
    pub unsafe extern "sysv64" fn movdir64b(portal: *mut u8, descriptor: &Descriptor) {
        naked_asm!("sfence", "movdir64b rdi, [rsi]", "ret")
    }

    /// Offers to a shared queue, and returns whether it had room.
    ///
    /// # Safety
    /// As for [`movdir64b`].
    #[unsafe(naked)]
    pub unsafe extern "sysv64" fn enqcmd(portal: *mut u8, descriptor: &Descriptor) -> bool {
        naked_asm!("sfence", "enqcmd rdi, [rsi]", "setnz al", "ret")
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    use crate::dsa::descriptor::Descriptor;

    pub fn has_movdir64b() -> bool {
        false
    }

    pub fn has_enqcmd() -> bool {
        false
    }

    pub unsafe fn movdir64b(_portal: *mut u8, _descriptor: &Descriptor) {
        unreachable!("no portal is mapped on a processor without MOVDIR64B")
    }

    pub unsafe fn enqcmd(_portal: *mut u8, _descriptor: &Descriptor) -> bool {
        unreachable!("no portal is mapped on a processor without ENQCMD")
    }
}
