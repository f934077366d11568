//! The Internet checksum (RFC 1071), which is a sum modulo 65535 in either byte order.

use core::ops::{Add, AddAssign};

/// An unfinished sum of little-endian 16-bit words.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Sum(u64);

impl Sum {
    /// The sum of up to eight bytes, the first of them lowest.
    #[inline(always)]
    pub const fn of(word: u64) -> Self {
        Self((word & 0xffff_ffff) + (word >> 32))
    }

    /// The sum of a few words, with three operations for each.
    #[inline(always)]
    pub fn of_all<const N: usize>(words: [u64; N]) -> Self {
        let (mut whole, mut high) = (0u64, 0);
        for word in words {
            whole = whole.wrapping_add(word);
            high += word >> 32;
        }
        Self(whole.wrapping_sub(high << 32) + high)
    }

    /// Applies [`untracked`](crate::raw::untracked) to the sum.
    #[inline(always)]
    #[must_use]
    pub fn untracked(self) -> Self {
        Self(crate::raw::untracked(self.0))
    }

    /// The sum of bytes that start at an even offset.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let words = bytes.chunks(8).map(crate::hash::padded_word);
        words.fold(Self(0), |sum, word| sum + Self::of(word))
    }

    /// The sum of a 16-bit number in network order.
    #[inline(always)]
    pub const fn of_number(number: usize) -> Self {
        Self((number as u64) << 8)
    }

    /// The sum of the same bytes at an offset of `distance`. An odd offset swaps each pair.
    #[inline(always)]
    #[must_use]
    pub const fn shifted(self, distance: usize) -> Self {
        Self(self.0 << ((distance & 1) * 8))
    }

    /// The same sum in 33 bits. A sum of many words needs this before it is shifted.
    #[inline(always)]
    #[must_use]
    pub const fn reduced(self) -> Self {
        Self::of(self.0)
    }

    /// Whether the summed bytes hold a correct checksum.
    #[inline(always)]
    pub const fn verifies(self) -> bool {
        self.folded() == 0xffff
    }

    /// The sum in 16 bits, with 0xffff for zero, if it is above 0 and below 2^47.
    #[inline(always)]
    pub const fn folded(self) -> u16 {
        // The factor is 1/65535 as a binary fraction, so the product repeats the remainder.
        (self.0.wrapping_mul(0x0001_0001_0001_0001) >> 48) as u16
    }

    /// The checksum field for this sum, little-endian. Never zero, which in UDP means that there is
    /// none.
    #[inline(always)]
    pub const fn field(self) -> u16 {
        Self((0xffff << 31) - self.0).folded()
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Sum {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

#[cfg(test)]
mod tests {
    use super::Sum;

    #[test]
    fn folding_gives_the_remainder_at_both_ends_of_its_range() {
        let top = 0xffff << 31;
        for sum in (1..200_000).chain(top - 200_000..top) {
            let remainder = (sum - 1) % 0xffff + 1;
            assert_eq!(u64::from(Sum(sum).folded()), remainder);
            let field = u64::from(Sum(sum).field());
            assert!(field != 0 && (field + remainder) % 0xffff == 0);
        }
    }
}
