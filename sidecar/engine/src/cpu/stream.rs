//! Copies with non-temporal stores, which skip reading the destination and leave the cache alone.

use std::arch::x86_64::{
    _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256, _mm512_loadu_si512, _mm512_stream_si512,
};
use std::ptr;

const LINE: usize = 64;

pub fn fence() {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_sfence() }
}

/// # Safety
/// As [`ptr::copy_nonoverlapping`], on a processor with AVX-512F.
#[target_feature(enable = "avx512f")]
pub unsafe fn copy_avx512(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the caller's promise; `by_lines` passes whole lines with an aligned destination.
    unsafe {
        by_lines(dst, src, len, |dst, src| {
            _mm512_stream_si512(dst.cast(), _mm512_loadu_si512(src.cast()));
        });
    }
}

/// # Safety
/// As [`ptr::copy_nonoverlapping`], on a processor with AVX2.
#[target_feature(enable = "avx2")]
pub unsafe fn copy_avx2(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the caller's promise; `by_lines` passes whole lines with an aligned destination.
    unsafe {
        by_lines(dst, src, len, |dst, src| {
            let low = _mm256_loadu_si256(src.cast());
            let high = _mm256_loadu_si256(src.add(32).cast());
            _mm256_stream_si256(dst.cast(), low);
            _mm256_stream_si256(dst.add(32).cast(), high);
        });
    }
}

/// Calls `line` for each whole cache line of the destination, and copies the ragged ends plainly.
///
/// # Safety
/// As [`ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn by_lines(dst: *mut u8, src: *const u8, len: usize, line: impl Fn(*mut u8, *const u8)) {
    let mut at = (dst.addr().wrapping_neg() % LINE).min(len);
    // SAFETY: every offset stays within `len`.
    unsafe {
        ptr::copy_nonoverlapping(src, dst, at);
        while len - at >= LINE {
            line(dst.add(at), src.add(at));
            at += LINE;
        }
        ptr::copy_nonoverlapping(src.add(at), dst.add(at), len - at);
    }
}
