//! All access through raw pointers, in shapes that the verifier can follow.

use core::marker::PhantomData;
use core::ptr;

use bytemuck::Pod;
use network_types::eth::EthHdr;
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};
use network_types::udp::UdpHdr;
use network_types::vlan::VlanHdr;

/// The longest frame that is answered: a query of 512 bytes, its headers and some padding.
pub const MAX_FRAME: usize = 608;
/// Bounds every offset into a query or a reply: the verifier gives a packet pointer a range only if
/// its offset is known to stay below `MAX_PACKET_OFF`.
const OFFSET_MASK: usize = 0x7ff;

/// Hides from LLVM what it knows of a value. The verifier accepts a variable offset only if it has
/// seen that very register bounded, and LLVM drops or rewrites a check that it can prove. On a loop's
/// counter, it also stops LLVM from unrolling the loop or counting with a pointer.
///
/// x86's JIT drops the move. Empty assembly would give two line records one instruction offset, which
/// the kernel's `check_btf_line` refuses.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    #[cfg(target_arch = "bpf")]
    {
        let mut value = value;
        // SAFETY: the move does nothing.
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(pure, nomem, nostack)) };
        value
    }
    #[cfg(not(target_arch = "bpf"))]
    value
}

/// Stops LLVM from moving a computation down to its use, past a helper call or a branch. Its inputs
/// would stay live until then, and be spilled to the stack.
#[inline(always)]
pub fn compute_now(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    {
        let mut value = value;
        // SAFETY: the move does nothing.
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
        value
    }
    #[cfg(not(target_arch = "bpf"))]
    value
}

/// Makes later code load `place` from memory again, so that no register carries its values on.
///
/// The verifier tracks registers but not a map's contents. So `states_equal` finds the paths that
/// meet here alike, and it checks what follows once. LLVM also forgets what it knew of the values,
/// and so keeps the bounds checks on them. Without any of these barriers, the verifier refuses the
/// full path for adding an unbounded number to a map value's pointer (`check_reg_sane_offset`).
#[inline(always)]
pub fn reload_barrier<T>(place: &mut T) {
    let place = ptr::from_mut(place);
    // SAFETY: the jump does nothing.
    #[cfg(target_arch = "bpf")]
    unsafe {
        core::arch::asm!("goto +0 /* {} */", in(reg) place, options(nostack));
    }
    let _ = place;
}

/// Reads, exactly once, a word that the agent may be writing, like the kernel's `READ_ONCE`.
#[inline(always)]
pub fn read_once(word: &u64) -> u64 {
    // SAFETY: a reference is valid and aligned.
    unsafe { ptr::read_volatile(word) }
}

/// `BPF_XADD`. The BPF target has no atomic types that can add.
#[cfg(target_arch = "bpf")]
#[inline(always)]
pub fn atomic_add(word: &mut u64, count: i64) {
    // SAFETY: a reference is valid and aligned.
    unsafe {
        core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) word, in(reg) count, options(nostack));
    }
}

/// A `T` at any address.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Unaligned<T>(pub T);

/// Reads a `T` at a constant offset. The read is volatile, so LLVM neither hoists it nor keeps the
/// value in a register for a later read.
#[inline(always)]
pub fn read<T: Pod>(bytes: &[u8], at: usize) -> T {
    let place = bytes[at..at + size_of::<T>()].as_ptr();
    // SAFETY: the bytes are there, and any bytes are a `T`.
    unsafe { place.cast::<Unaligned<T>>().read_volatile() }.0
}

/// Reads, exactly once, the `T` that starts `offset` bytes into `from`.
#[inline(always)]
pub fn load<T: Pod, F: Pod>(from: &F, offset: usize) -> Option<T> {
    let offset = opaque(offset);
    if offset > const { size_of::<F>() - size_of::<T>() } {
        return None;
    }
    let place = ptr::from_ref(from).wrapping_byte_add(offset);
    // SAFETY: the bytes lie within `from`, and any bytes are a `T`.
    Some(unsafe { place.cast::<Unaligned<T>>().read_volatile() }.0)
}

/// Writes `value` at `offset` bytes into `to`.
#[inline(always)]
pub fn store<T: Pod, F: Pod>(to: &mut F, offset: usize, value: T) -> Option<()> {
    let offset = opaque(offset);
    if offset > const { size_of::<F>() - size_of::<T>() } {
        return None;
    }
    let place = ptr::from_mut(to).wrapping_byte_add(offset);
    // SAFETY: the bytes lie within `to`, and any bytes are an `F`.
    unsafe { place.cast::<T>().write_unaligned(value) };
    Some(())
}

/// A type that can be laid over a packet.
///
/// # Safety
///
/// The type has no padding and an alignment of 1, and any bytes are a value of it.
pub unsafe trait Wire {}

macro_rules! wire {
    ($($header:ty),*) => {$(
        const _: () = assert!(align_of::<$header>() == 1);
        // SAFETY: the header is a C struct of plain integers, and unaligned as just asserted.
        unsafe impl Wire for $header {}
    )*};
}
wire!(
    Unaligned<EthHdr>,
    Unaligned<VlanHdr>,
    Ipv4Hdr,
    Ipv6Hdr,
    UdpHdr
);

// SAFETY: the array is plain bytes.
unsafe impl<const N: usize> Wire for [u8; N] {}
// SAFETY: the array is plain bytes.
unsafe impl<const N: usize> Wire for [[u8; 8]; N] {}
// SAFETY: both fields are `Wire`, and nothing lies between them.
unsafe impl<A: Wire, B: Wire> Wire for Pair<A, B> {}

/// Two adjacent parts of a packet, which then share one bounds check.
#[repr(C)]
pub struct Pair<A, B>(pub A, pub B);

/// The bytes of a packet from some point on.
pub struct Frame<'a> {
    start: usize,
    end: usize,
    bytes: PhantomData<&'a mut [u8]>,
}

impl<'a> From<&'a mut [u8]> for Frame<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        let range = bytes.as_mut_ptr_range();
        // SAFETY: the slice is borrowed for as long as the frame lives.
        unsafe { Self::new(range.start as usize, range.end as usize) }
    }
}

impl<'a> Frame<'a> {
    /// # Safety
    ///
    /// The bytes between these addresses are the caller's alone for `'a`.
    #[inline(always)]
    pub unsafe fn new(start: usize, end: usize) -> Self {
        Self {
            // `data` and `data_end` are declared `u32`, and the verifier rewrites their loads to give
            // pointers. It refuses the 32-bit arithmetic that LLVM would otherwise do on them.
            start: opaque(start),
            end: opaque(end),
            bytes: PhantomData,
        }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        // Without `opaque`, LLVM moves later arithmetic onto `data_end`, which the verifier forbids.
        opaque(self.end.wrapping_sub(self.start))
    }

    /// The bytes from `offset` on.
    #[inline(always)]
    pub fn at(&mut self, offset: usize) -> Frame<'_> {
        Frame {
            start: opaque(self.start + (opaque(offset) & OFFSET_MASK)),
            end: self.end,
            bytes: PhantomData,
        }
    }

    /// Drops a label of `len` bytes, and its length byte.
    #[inline(always)]
    pub fn skip_label(&mut self, len: u8) {
        self.start = opaque(self.start + usize::from(len)) + 1;
    }

    /// Moves `len` bytes from `offset` to the start. `len` is from 8 to `MAX`.
    #[inline(always)]
    pub fn move_to_front<const MAX: usize>(&mut self, offset: usize, len: usize) -> Option<()> {
        let last = self.at(offset + len - 8).word()?;
        // The two frames overlap, but no two references to them are ever alive together.
        let (start, end) = (self.at(offset).start, self.end);
        let mut from = Frame {
            start,
            end,
            bytes: PhantomData,
        };
        let mut to = self.at(0);
        for index in 0..MAX / 8 {
            if opaque(index * 8 + 8) > len {
                break;
            }
            let word = from.word()?;
            *to.step()? = word.to_le_bytes();
        }
        *self.at(len - 8).take()? = last.to_le_bytes();
        Some(())
    }

    /// Copies as many bytes as there are and fit, and returns their number. XDP has had a helper for
    /// this only since Linux 5.18.
    #[inline(always)]
    pub fn copy_to<const N: usize>(mut self, to: &mut [u8; N]) -> usize {
        let mut len = 0;
        while let (Some(place), Some([byte])) = (to.get_mut(opaque(len)), self.take::<[u8; 1]>()) {
            *place = *byte;
            self.start = opaque(self.start);
            len += 1;
        }
        len
    }

    /// The `T` at the front, without advancing.
    #[inline(always)]
    pub fn peek<T: Wire>(&mut self) -> Option<&mut T> {
        if self.start + size_of::<T>() > self.end {
            core::hint::cold_path();
            return None;
        }
        // SAFETY: the bytes lie within the frame, which stays borrowed, and any bytes are a `T`.
        // The assertion saves a test of the `Option`.
        unsafe {
            core::hint::assert_unchecked(self.start != 0);
            Some(&mut *(self.start as *mut T))
        }
    }

    /// Splits a `T` off the front.
    #[inline(always)]
    pub fn take<T: Wire>(&mut self) -> Option<&'a mut T> {
        let taken = ptr::from_mut(self.peek::<T>()?);
        self.start += size_of::<T>();
        // SAFETY: `peek` checked it, and the frame no longer covers it.
        Some(unsafe { &mut *taken })
    }

    /// Splits eight bytes off the front, the first of them lowest.
    #[inline(always)]
    pub fn word(&mut self) -> Option<u64> {
        self.step().map(|bytes| u64::from_le_bytes(*bytes))
    }

    /// Like [`take`](Self::take), for loops. LLVM would index from a later pointer with negative
    /// offsets, for which the verifier has proved no range.
    #[inline(always)]
    pub fn step(&mut self) -> Option<&'a mut [u8; 8]> {
        let taken = self.take();
        self.start = opaque(self.start);
        taken
    }
}
