//! The keyed hash of names, which also seals records.
//!
//! What is hashed is a name's stem: its wire form without the cluster's domain, or without `arpa`.

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// The mark that ends a stem. No folded byte has this value.
pub const END: u64 = 0x40;

/// Lowers the case of eight bytes at once. It also changes `@[\]^_` and bytes from 0xc0 to 0xdf, but
/// never into a letter, a digit, a dash or a label's length, so a match with those is exact.
#[inline(always)]
pub const fn fold(word: u64) -> u64 {
    word | ((word >> 1) & 0x2020_2020_2020_2020)
}

/// The word that ends a stem of `len` bytes, from the up to seven bytes that are left over.
#[inline(always)]
pub const fn last_word(rest: u64, len: usize) -> u64 {
    fold(rest) | END << (len % 8 * 8)
}

/// The words of a stem, as they are hashed and as the fast table holds them.
pub fn stem_words(stem: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, rest) = stem.as_chunks();
    let whole = whole.iter().map(|word| fold(u64::from_le_bytes(*word)));
    whole.chain([last_word(padded_word(rest), stem.len())])
}

/// Up to eight bytes as a little-endian word, padded with zeros.
pub fn padded_word(bytes: &[u8]) -> u64 {
    let add = |word, byte: &u8| word << 8 | u64::from(*byte);
    bytes.iter().rev().fold(0, add)
}

/// The hash of a stem's words.
#[inline(always)]
pub fn hash(seed: u64, words: impl IntoIterator<Item = u64>) -> u64 {
    let mut hasher = Hasher::new(seed);
    for word in words {
        hasher.add(word);
    }
    hasher.finish()
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Hasher {
    seed: u64,
    state: u64,
}

impl Hasher {
    #[inline(always)]
    pub const fn new(seed: u64) -> Self {
        Self { seed, state: seed }
    }

    #[inline(always)]
    pub const fn add(&mut self, word: u64) {
        // Only the last line depends on the previous word, so the CPU mixes several words in
        // parallel.
        let word = (word ^ self.seed).wrapping_mul(MULTIPLIER);
        let word = word ^ (word >> 32);
        self.state = self.state.wrapping_add(word).wrapping_mul(MULTIPLIER);
    }

    /// The hash. Its high bits are the best mixed, so tables index by those.
    #[inline(always)]
    pub const fn finish(self) -> u64 {
        self.state
    }

    /// The hash's high half, which fits in a record.
    #[inline(always)]
    pub const fn seal(self) -> u32 {
        (self.state >> 32) as u32
    }
}
