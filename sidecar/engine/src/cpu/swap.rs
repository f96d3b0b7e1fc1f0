//! Reverses the bytes of each element while copying.

use std::mem::MaybeUninit;

use super::{BLOCK, Writer, blocks};
use crate::Width;

/// # Safety
/// As [`std::ptr::copy_nonoverlapping`], and `len` is a multiple of `width`.
pub(super) unsafe fn copy(writer: Writer, dst: *mut u8, src: *const u8, len: usize, width: Width) {
    let mut staged = MaybeUninit::<[u8; BLOCK]>::uninit();
    let staged = staged.as_mut_ptr().cast::<u8>();
    for (at, len) in blocks(len) {
        // SAFETY: the caller's promise, for one block, which also fits in `staged`.
        unsafe {
            if writer.injects() {
                reverse(dst.add(at), src.add(at), len, width);
            } else {
                reverse(staged, src.add(at), len, width);
                writer.copy(dst.add(at), staged, len);
            }
        }
    }
}

unsafe fn reverse(dst: *mut u8, src: *const u8, len: usize, width: Width) {
    /// The baseline instruction set has no byte shuffle.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn shuffled(dst: *mut u8, src: *const u8, len: usize, width: Width) {
        // SAFETY: the caller's promise.
        unsafe { by_width(dst, src, len, width) }
    }

    // SAFETY: the caller's promise, and AVX2 is used only where the processor has it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return shuffled(dst, src, len, width);
        }
        by_width(dst, src, len, width);
    }
}

#[inline(always)]
unsafe fn by_width(dst: *mut u8, src: *const u8, len: usize, width: Width) {
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            Width::Two => map(dst, src, len, u16::swap_bytes),
            Width::Four => map(dst, src, len, u32::swap_bytes),
            Width::Eight => map(dst, src, len, u64::swap_bytes),
            Width::Sixteen => map(dst, src, len, u128::swap_bytes),
        }
    }
}

#[inline(always)]
unsafe fn map<T>(dst: *mut u8, src: *const u8, len: usize, change: impl Fn(T) -> T) {
    let (dst, src) = (dst.cast::<T>(), src.cast::<T>());
    for at in 0..len / size_of::<T>() {
        // SAFETY: the element lies within both buffers, and any bits are an integer.
        unsafe {
            dst.add(at)
                .write_unaligned(change(src.add(at).read_unaligned()));
        }
    }
}
