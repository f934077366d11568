//! The values of the hash maps, which are keyed by the hash of a whole name.
//!
//! The kernel reuses a replaced element while other CPUs may still read it. So each value has a
//! seal: a hash of its shape, its stem and its data, which the responder checks on what it read.

use bytemuck::{Pod, Zeroable};

use crate::hash::{Seal, padded_word};

/// The longest DNS message that is sent, in bytes.
pub const MAX_REPLY: usize = 1232;

/// In `records`. With the kernel's own header it fills an allocation of 192 bytes.
pub type Record = Addresses<80, 4, 1>;
/// In `large_records`, for a name that doesn't fit a [`Record`]. No reply has room for more
/// addresses.
pub type LargeRecord = Addresses<256, 76, 43>;
/// In `pointers`: a PTR answer of the usual size.
pub type Pointer = Prebuilt<80, 96>;
/// In `answers`: SRV for a few pods, and PTR that doesn't fit a [`Pointer`]. It takes 512 bytes.
pub type Answer = Prebuilt<112, 320>;
/// In `large_answers`: what doesn't fit an [`Answer`].
pub type LargeAnswer = Prebuilt<256, 1200>;

/// A bit that differs for A, AAAA, SRV and PTR, whose numbers are 1, 28, 33 and 12.
#[inline(always)]
pub const fn type_bit(kind: u16) -> u16 {
    1 << ((kind >> 2) % 16)
}

/// The key in `answers` and `large_answers`, where one name may have several types.
#[inline(always)]
pub const fn answer_key(hash: u64, kind: u16) -> u64 {
    hash ^ kind as u64
}

/// A name as text, and where its stem ends.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    /// With dots between the labels, in lower case, at most 253 bytes.
    pub full: &'a str,
    pub stem: &'a str,
}

impl Name<'_> {
    fn extent(&self) -> Extent {
        Extent {
            stem_len: self.stem.len() as u8,
            stem_labels: self.stem.split('.').count() as u8,
        }
    }

    /// The name, cut short with dots if it is too long. bpftool prints `i8` as text, up to a zero.
    fn text<const N: usize>(&self) -> [i8; N] {
        let mut text = [0; N];
        let len = self.full.len().min(N - 1);
        text[..len].copy_from_slice(&self.full.as_bytes()[..len]);
        if len < self.full.len() {
            text[len - 3..len].fill(b'.');
        }
        text.map(u8::cast_signed)
    }

    fn seal(&self, shape: u64) -> Seal {
        let mut seal = Seal::new(shape);
        for word in self.stem.as_bytes().chunks(8) {
            seal.add(padded_word(word));
        }
        seal
    }
}

/// The size of a stem. If a query's text and its count of labels both match, none of its labels
/// contains a dot.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    pub stem_len: u8,
    pub stem_labels: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct AddressShape {
    pub extent: Extent,
    /// How many addresses the name has, which may be more than the record holds.
    pub ipv4_count: u8,
    pub ipv6_count: u8,
    /// Not zero if the record is incomplete, and the whole one is in `large_records`.
    pub large: u16,
    /// The [`type_bit`]s of the queries that pass, as the audit has set them aside.
    pub set_aside: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct Addresses<const NAME: usize, const IPV4: usize, const IPV6: usize> {
    pub name: [i8; NAME],
    pub ipv4: [[u8; 4]; IPV4],
    pub ipv6: [[u8; 16]; IPV6],
    pub shape: AddressShape,
    pub ipv4_seal: u32,
    pub ipv6_seal: u32,
}

impl<const NAME: usize, const IPV4: usize, const IPV6: usize> Addresses<NAME, IPV4, IPV6> {
    /// Keeps as much as fits, and sets `shape.large` if that isn't everything.
    pub fn new(name: Name, ipv4: &[[u8; 4]], ipv6: &[[u8; 16]], set_aside: u16) -> Self {
        let whole = name.full.len() < NAME && ipv4.len() <= IPV4 && ipv6.len() <= IPV6;
        let shape = AddressShape {
            extent: name.extent(),
            ipv4_count: ipv4.len().min(255) as u8,
            ipv6_count: ipv6.len().min(255) as u8,
            large: u16::from(!whole),
            set_aside,
        };
        let sealed = |addresses: &[u8], step| {
            let mut seal = name.seal(bytemuck::must_cast(shape));
            for word in addresses.chunks(step) {
                seal.add(padded_word(word));
            }
            seal.half()
        };
        Self {
            name: name.text(),
            ipv4: core::array::from_fn(|index| ipv4.get(index).copied().unwrap_or_default()),
            ipv6: core::array::from_fn(|index| ipv6.get(index).copied().unwrap_or_default()),
            shape,
            ipv4_seal: sealed(ipv4.as_flattened(), 4),
            ipv6_seal: sealed(ipv6.as_flattened(), 8),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PrebuiltShape {
    pub extent: Extent,
    pub answers: u8,
    pub additional: u8,
    pub body_len: u32,
}

/// Records in wire form, ready to follow the question.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Prebuilt<const NAME: usize, const BODY: usize> {
    pub name: [i8; NAME],
    pub shape: PrebuiltShape,
    pub seal: u64,
    pub body: [u8; BODY],
}

impl<const NAME: usize, const BODY: usize> Prebuilt<NAME, BODY> {
    /// Gives nothing if the name or the records don't fit.
    pub fn new(name: Name, answers: usize, additional: usize, records: &[u8]) -> Option<Self> {
        let mut body = [0; BODY];
        body.get_mut(..records.len())?.copy_from_slice(records);
        let shape = PrebuiltShape {
            extent: name.extent(),
            answers: answers.try_into().ok()?,
            additional: additional.try_into().ok()?,
            body_len: records.len() as u32,
        };
        let mut seal = name.seal(bytemuck::must_cast(shape));
        for word in records.chunks(8) {
            seal.add(padded_word(word));
        }
        (name.full.len() < NAME).then(|| Self {
            name: name.text(),
            shape,
            seal: seal.whole(),
            body,
        })
    }
}

// No padding: every byte that goes to the kernel is set.
const _: () = assert!(size_of::<Record>() == 128);
const _: () = assert!(size_of::<LargeRecord>() == 256 + 76 * 4 + 43 * 16 + 16);
