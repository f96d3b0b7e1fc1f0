//! Joins the CRC-32Cs of parts that were computed apart.
//!
//! The `crc32c` crate can do this too, but builds its matrices anew on every call.

/// Multiplies polynomials modulo CRC-32C's, with x⁰ in the top bit.
const fn multiply(mut a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    while a != 0 {
        product ^= b * (a >> 31);
        (a, b) = (a << 1, (b >> 1) ^ (0x82f6_3b78 * (b & 1)));
    }
    product
}

/// What the CRC of a part adds, by XOR, to the CRC of a whole that has `beyond` more bytes.
pub fn shift(mut crc: u32, mut beyond: usize) -> u32 {
    /// x to the power of 8 × 2ⁿ.
    static SHIFTS: [u32; usize::BITS as usize] = {
        let mut shifts = [1 << 23; usize::BITS as usize];
        let mut n = 1;
        while n < shifts.len() {
            shifts[n] = multiply(shifts[n - 1], shifts[n - 1]);
            n += 1;
        }
        shifts
    };
    while beyond != 0 {
        crc = multiply(crc, SHIFTS[beyond.trailing_zeros() as usize]);
        beyond &= beyond - 1;
    }
    crc
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shift_agrees_with_the_crc32c_crate() {
        for beyond in [0, 1, 9, 4096, (2 << 20) + 7, 5 << 30] {
            let expected = crc32c::crc32c_combine(0xe306_9283, 0, beyond);
            assert_eq!(super::shift(0xe306_9283, beyond), expected);
        }
    }
}
