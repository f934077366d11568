//! Reads a stretch of the packet in blocks of 16 bytes.
//!
//! The blocks end where the stretch does, and the bytes before its start are masked off the first.
//! So any length takes the same code, and nothing past the packet's end is read.

use super::query::Query;
use crate::checksum::Sum;
use crate::hash::{BLOCK, Block, padding};
use crate::raw::{Frame, opaque, read};

/// The 16 bytes from `BLOCK - padding` on are the mask of a first block.
static MASKS: [[u8; BLOCK]; 2] = [[0; BLOCK], [0xff; BLOCK]];

/// The most bytes of a name.
pub(super) const MAX_NAME: usize = 256;

#[inline(always)]
fn masked(bytes: &[u8; BLOCK], len: usize) -> Block {
    // LLVM would subtract the padding from a pointer, which older verifiers take for unbounded.
    let kept = opaque(len.wrapping_sub(1)) % BLOCK + 1;
    let (block, mask): (Block, Block) = (read(bytes, 0), read(MASKS.as_flattened(), kept));
    [block[0] & mask[0], block[1] & mask[1]]
}

/// Shows `visit` each block and its offset, until it gives nothing. `len` is from 1 to `MAX`.
#[inline(always)]
pub(super) fn each<const MAX: usize>(
    frame: &mut Frame,
    start: usize,
    len: usize,
    mut visit: impl FnMut(usize, Block) -> Option<()>,
) -> Option<()> {
    let mut rest = frame.at(start - padding(len));
    visit(0, masked(rest.step()?, len))?;
    for at in (BLOCK..MAX).step_by(BLOCK) {
        if opaque(at) >= len {
            break;
        }
        visit(at, read(rest.step::<BLOCK>()?, 0))?;
    }
    Some(())
}

/// The sum of the blocks. Shift it by `len` for bytes that start at an even offset.
#[inline(always)]
pub(super) fn sum<const MAX: usize>(frame: &mut Frame, start: usize, len: usize) -> Option<Sum> {
    let mut sum = Sum::default();
    each::<MAX>(frame, start, len, |_, [first, second]| {
        sum += Sum::of(first) + Sum::of(second);
        Some(())
    })?;
    Some(sum.untracked().reduced())
}

/// Notes the name's first block and where the others lie, for [`each_of_name`].
#[inline(always)]
pub(super) fn find_name(frame: &mut Frame, query: &mut Query) -> Option<()> {
    let padding = padding(query.name_len());
    query.blocks = ((query.name_len() + padding) / BLOCK) as u8;
    query.second_block = (query.name() + BLOCK - padding) as u8;
    let mut first = frame.after((query.name() - padding) as u8);
    query.first_block = masked(first.peek()?, query.name_len());
    Some(())
}

/// Like [`each`] for the name, unrolled: that saves a fifth of the instructions for a block.
#[inline(always)]
pub(super) fn each_of_name(
    frame: &mut Frame,
    query: &Query,
    mut visit: impl FnMut(usize, Block) -> Option<()>,
) -> Option<()> {
    let (mut rest, blocks) = (frame.after(query.second_block), opaque(query.blocks.into()));
    visit(0, query.first_block)?;
    macro_rules! unrolled {
        ($($number:literal)*) => {$(
            if blocks <= $number {
                return Some(());
            }
            let block = rest.reborrow().beyond::<{ ($number - 1) * BLOCK }, [u8; BLOCK]>()?;
            visit($number * BLOCK, read(block, 0))?;
        )*};
    }
    unrolled!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    Some(())
}
