//! The Internet checksum (RFC 1071), which is a sum modulo 65535 in either byte order.

use core::ops::{Add, AddAssign};

/// An unfinished sum of little-endian 16-bit words.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Sum(u64);

impl Sum {
    /// Of up to eight bytes, the first of them lowest.
    #[inline(always)]
    pub const fn of(word: u64) -> Self {
        Self((word & 0xffff_ffff) + (word >> 32))
    }

    /// Of a 16-bit number in network order.
    #[inline(always)]
    pub const fn of_number(number: usize) -> Self {
        Self((number as u64) << 8)
    }

    /// The sum of the same bytes once they are moved by `distance`.
    #[inline(always)]
    #[must_use]
    pub const fn moved(self, distance: usize) -> Self {
        Self(self.0 << ((distance & 1) * 8))
    }

    /// Whether the summed bytes hold a correct checksum.
    #[inline(always)]
    pub const fn is_whole(self) -> bool {
        // Times the inverse of 65535, its multiples and no other numbers come out small.
        self.0.wrapping_mul(0xfffe_fffe_fffe_ffff) <= u64::MAX / 0xffff
    }

    #[inline(always)]
    pub const fn folded(self) -> u16 {
        let sum = Self::of(self.0).0;
        let sum = (sum & 0xffff) + (sum >> 16);
        let sum = (sum & 0xffff) + (sum >> 16);
        (sum + (sum >> 16)) as u16
    }

    /// The bytes of a checksum field. Never zero, which in UDP means that there is none.
    #[inline(always)]
    pub const fn field(self) -> [u8; 2] {
        match !self.folded() {
            0 => [0xff; 2],
            checksum => checksum.to_le_bytes(),
        }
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
