//! What the benchmark shares with its own programs.
//!
//! The frames that the feeders hand to programs lie one after the other in pages, each after a byte
//! with its length.
#![no_std]

use bytemuck::{Pod, Zeroable};

const PAGE: u32 = 1 << 14;
/// The most that a frame and its length take.
pub const ROOM: usize = 256;

/// A page has spare room at its end, for a frame that starts at its last offset.
pub type Page = [u8; PAGE as usize + ROOM];

/// The page of a position, and the offset within it.
#[inline]
pub const fn place(position: u32) -> (u32, usize) {
    (position / PAGE, (position % PAGE) as usize)
}

/// The position of the next frame.
#[inline]
pub const fn after(position: u32, len: u8) -> u32 {
    position + 1 + len as u32
}

pub const CLIENT_PORT: u16 = 4000;
/// A datagram of this length has the XDP client start a chain of queries, which keep its large buffer.
pub const STARTER_LEN: usize = 1400;
pub const MAX_CLIENT_QUERIES: usize = 1024;

/// One of the XDP client's queries. Its place in the map is its id.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ClientQuery {
    pub len: u32,
    /// The last four bytes of the right reply: the pod's address, or a reflection's type and class.
    pub ending: [u8; 4],
    /// The frame after its two Ethernet addresses.
    pub rest: [u8; ROOM],
}

/// One turn of the XDP client. Times are nanoseconds of the monotonic clock.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ClientTurn {
    pub queries: u64,
    /// The count of answers that a right reply has.
    pub answers: u64,
    pub span: u64,
    pub started: u64,
    /// Zero until the span is over. From then on the client sends nothing.
    pub ended: u64,
    pub next: u64,
    pub right: u64,
    pub wrong: u64,
}
