//! The helpers of each hook, behind the responder's one interface.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{__sk_buff, BPF_F_MARK_MANGLED_0, TC_ACT_SHOT, TC_ACT_UNSPEC, xdp_action};
use aya_ebpf::helpers::{
    bpf_redirect, bpf_redirect_peer, bpf_skb_change_tail, bpf_skb_load_bytes, bpf_xdp_adjust_head,
    bpf_xdp_adjust_tail, bpf_xdp_load_bytes,
};
use aya_ebpf::programs::{TcContext, XdpContext};
use dnsxdp_ebpf::checksum::Sum;
use dnsxdp_ebpf::layout::{Interface, Outcome, Role};
use dnsxdp_ebpf::raw::{Frame, MAX_FRAME};
use dnsxdp_ebpf::responder::{Hook, Transport};

const PACKET_HOST: u32 = 0;

/// What an entry point needs of a hook besides the responder's part.
pub trait Entry: Hook + EbpfContext {
    type Verdict;
    const PASS: Self::Verdict;
    const DROP: Self::Verdict;

    /// Returns the verdict that sends the packet back where it came from.
    fn send_back(&self, interface: Interface) -> Self::Verdict;

    /// On an interface with both hooks, whether this one counts a query with this outcome.
    fn accounts_for(outcome: Outcome) -> bool;

    /// Fills `to` from the packet.
    fn copy_out(&self, offset: usize, to: &mut [u8]) -> bool;
}

/// Loads a field of the context. Helpers change the fields, and the verifier allows only a load at a
/// constant offset from the unmodified context pointer (`check_ptr_off_reg`). So the read is
/// volatile.
macro_rules! field {
    ($context:expr, $name:ident) => {
        // SAFETY: the kernel passes a valid context.
        unsafe { (&raw const (*$context).$name).read_volatile() }
    };
}

pub struct Xdp(pub XdpContext);

impl Hook for Xdp {
    #[inline(always)]
    fn frame(&mut self) -> Frame<'_> {
        let (start, end) = (field!(self.0.ctx, data), field!(self.0.ctx, data_end));
        // SAFETY: the packet is this program's, and can't move while `self` is borrowed.
        unsafe { Frame::new(start as usize, end as usize) }
    }

    #[inline(always)]
    fn interface(&self) -> u32 {
        field!(self.0.ctx, ingress_ifindex)
    }

    /// XDP can't pull fragments in. A query that continues in one looks truncated, and passes.
    #[inline(always)]
    fn gather(&mut self, _: Transport) -> bool {
        true
    }

    #[inline(always)]
    fn resize(&mut self, from: usize, to: usize) -> bool {
        let by = to.wrapping_sub(from).cast_signed() as i32;
        // SAFETY: the context is valid, and no frame is borrowed.
        unsafe { bpf_xdp_adjust_tail(self.0.ctx, by) == 0 }
    }

    /// A veth's buffers end right after the packet, but `bpf_xdp_adjust_head` finds some 200 bytes
    /// of headroom.
    #[inline(always)]
    fn grow_at_front<const MAX: usize>(&mut self, from: usize, to: usize) -> bool {
        let by = from.wrapping_sub(to).cast_signed() as i32;
        // SAFETY: the context is valid, and no frame is borrowed.
        if by >= 0 || unsafe { bpf_xdp_adjust_head(self.0.ctx, by) } != 0 {
            return false;
        }
        self.frame().move_to_front::<MAX>(to - from, from);
        true
    }
}

impl EbpfContext for Xdp {
    fn as_ptr(&self) -> *mut c_void {
        self.0.as_ptr()
    }
}

impl Entry for Xdp {
    type Verdict = u32;
    const PASS: u32 = xdp_action::XDP_PASS;
    const DROP: u32 = xdp_action::XDP_DROP;

    #[inline(always)]
    fn send_back(&self, _: Interface) -> u32 {
        xdp_action::XDP_TX
    }

    #[inline(always)]
    fn accounts_for(outcome: Outcome) -> bool {
        outcome != Outcome::NoRoom
    }

    #[inline(always)]
    fn copy_out(&self, offset: usize, to: &mut [u8]) -> bool {
        let (place, len) = (to.as_mut_ptr().cast(), to.len() as u32);
        // SAFETY: the context is valid, and the helper writes only within `to`.
        unsafe { bpf_xdp_load_bytes(self.0.ctx, offset as u32, place, len) == 0 }
    }
}

pub struct Tc(pub TcContext);

impl Tc {
    #[inline(always)]
    fn skb(&self) -> *mut __sk_buff {
        self.0.skb.skb
    }
}

impl Hook for Tc {
    #[inline(always)]
    fn frame(&mut self) -> Frame<'_> {
        let (start, end) = (field!(self.skb(), data), field!(self.skb(), data_end));
        // SAFETY: the packet is this program's, and can't move while `self` is borrowed.
        unsafe { Frame::new(start as usize, end as usize) }
    }

    #[inline(always)]
    fn interface(&self) -> u32 {
        field!(self.skb(), ifindex)
    }

    #[inline(always)]
    fn gather(&mut self, transport: Transport) -> bool {
        // The stack has moved the outer VLAN tag into the skb's metadata, so one in the frame is a
        // second.
        let two_tags = transport.is_tagged() && field!(self.skb(), vlan_present) != 0;
        let len = field!(self.skb(), len);
        if two_tags || field!(self.skb(), gso_size) != 0 || len as usize > MAX_FRAME {
            return false;
        }
        self.frame().size() == len as usize || self.0.pull_data(len).is_ok()
    }

    #[inline(always)]
    fn resize(&mut self, _: usize, to: usize) -> bool {
        // SAFETY: the context is valid, and no frame is borrowed.
        unsafe { bpf_skb_change_tail(self.skb(), to as u32, 0) == 0 }
    }

    /// The pseudo-header's sum, which is what the field must hold if the skb is `CHECKSUM_PARTIAL`.
    #[inline(always)]
    fn checksum(_: Sum, pseudo_header: Sum) -> u16 {
        pseudo_header.folded()
    }

    /// Without `BPF_F_PSEUDO_HDR`, `bpf_l4_csum_replace` leaves the field alone if the skb is
    /// `CHECKSUM_PARTIAL`. Otherwise it subtracts `amount` from the field, which leaves the finished
    /// checksum: the negated sum of the datagram and one pseudo-header.
    #[inline(always)]
    fn finish_checksum(&mut self, offset: usize, datagram: Sum, pseudo_header: Sum) -> bool {
        let amount = (datagram + pseudo_header + pseudo_header).folded().into();
        let flags = BPF_F_MARK_MANGLED_0.into();
        self.0.l4_csum_replace(offset, 0, amount, flags).is_ok()
    }
}

impl EbpfContext for Tc {
    fn as_ptr(&self) -> *mut c_void {
        self.0.as_ptr()
    }
}

impl Entry for Tc {
    type Verdict = i32;
    const PASS: i32 = TC_ACT_UNSPEC;
    const DROP: i32 = TC_ACT_SHOT;

    #[inline(always)]
    fn send_back(&self, interface: Interface) -> i32 {
        if !interface.has_role(Role::Pod as u64) {
            // SAFETY: the helper has no preconditions.
            return unsafe { bpf_redirect(self.interface(), 0) } as i32;
        }
        // On a bridge port the query is `PACKET_OTHERHOST`, which the pod's `ip_rcv` would drop.
        // `bpf_skb_change_type` can't fail for these two types.
        if field!(self.skb(), pkt_type) != PACKET_HOST {
            let _ = self.0.change_type(PACKET_HOST);
        }
        // `bpf_redirect_peer` skips the veth's egress, where a stateful program that never saw the
        // query would drop the reply.
        // SAFETY: the helper has no preconditions.
        (unsafe { bpf_redirect_peer(self.interface(), 0) }) as i32
    }

    #[inline(always)]
    fn accounts_for(outcome: Outcome) -> bool {
        outcome.is_answer() || matches!(outcome, Outcome::NoRoom | Outcome::Fault)
    }

    #[inline(always)]
    fn copy_out(&self, offset: usize, to: &mut [u8]) -> bool {
        let (place, len) = (to.as_mut_ptr().cast(), to.len() as u32);
        // SAFETY: the context is valid, and the helper writes only within `to`.
        unsafe { bpf_skb_load_bytes(self.skb().cast(), offset as u32, place, len) == 0 }
    }
}
