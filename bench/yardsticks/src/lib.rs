//! How the benchmark lays out the frames that it feeds to programs: each after a byte with its
//! length, one after the other, in pages.
#![no_std]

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
