//! The helpers of each hook, behind the responder's one interface.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{
    __sk_buff, BPF_F_INGRESS, BPF_F_MARK_MANGLED_0, TC_ACT_SHOT, TC_ACT_UNSPEC, xdp_action,
};
use aya_ebpf::helpers::{
    bpf_redirect, bpf_redirect_peer, bpf_skb_change_tail, bpf_xdp_adjust_head, bpf_xdp_adjust_tail,
};
use aya_ebpf::programs::{TcContext, XdpContext};
use dnsxdp_ebpf::checksum::Sum;
use dnsxdp_ebpf::layout::{Address, EGRESS, Interface, Outcome, Role};
use dnsxdp_ebpf::raw::{Frame, MAX_FRAME};
use dnsxdp_ebpf::responder::{Hook, Transport};

use crate::maps;

const PACKET_HOST: u32 = 0;

/// What an entry point needs of a hook besides the responder's part.
pub trait Entry: Hook + EbpfContext + Sized {
    type Verdict;
    const PASS: Self::Verdict;
    const DROP: Self::Verdict;

    /// A second handle on the packet, for a function that takes one in a register.
    fn duplicate(&self) -> Self;

    /// Returns the verdict that sends the packet back where it came from.
    fn send_back(&self, interface: Interface) -> Self::Verdict;

    /// On an interface with both hooks, whether this one counts a query with this outcome. tc counts
    /// those that pass, since it sees them even if the driver doesn't run XDP.
    fn accounts_for(outcome: Outcome) -> bool;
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
    fn duplicate(&self) -> Self {
        Self(XdpContext::new(self.0.ctx))
    }

    #[inline(always)]
    fn send_back(&self, _: Interface) -> u32 {
        xdp_action::XDP_TX
    }

    #[inline(always)]
    fn accounts_for(outcome: Outcome) -> bool {
        outcome.is_answer() || outcome == Outcome::Fault
    }
}

/// With `OUT`, the hook is on egress, where it serves the node's own processes.
pub struct Tc<const OUT: bool>(pub TcContext);
pub type TcIngress = Tc<false>;
pub type TcEgress = Tc<true>;

impl TcEgress {
    /// Whether one of the node's own processes sent the packet. A forwarded one has an ingress
    /// interface, unless it comes from netkit, ipvlan or macvlan. Then it has a pod's address.
    #[inline(always)]
    pub fn is_from_host(&mut self, transport: Transport) -> bool {
        let is_local = |[source, _]: [Address; 2]| maps::host_sources.get_ptr(source).is_some();
        field!(self.skb(), ingress_ifindex) == 0
            && transport.addresses(self.frame()).is_some_and(is_local)
    }
}

impl<const OUT: bool> Tc<OUT> {
    #[inline(always)]
    fn skb(&self) -> *mut __sk_buff {
        self.0.skb.skb
    }
}

impl<const OUT: bool> Hook for Tc<OUT> {
    #[inline(always)]
    fn frame(&mut self) -> Frame<'_> {
        let (start, end) = (field!(self.skb(), data), field!(self.skb(), data_end));
        // SAFETY: the packet is this program's, and can't move while `self` is borrowed.
        unsafe { Frame::new(start as usize, end as usize) }
    }

    #[inline(always)]
    fn interface(&self) -> u32 {
        field!(self.skb(), ifindex) | if OUT { EGRESS } else { 0 }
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

impl<const OUT: bool> EbpfContext for Tc<OUT> {
    fn as_ptr(&self) -> *mut c_void {
        self.0.as_ptr()
    }
}

impl<const OUT: bool> Entry for Tc<OUT> {
    type Verdict = i32;
    const PASS: i32 = TC_ACT_UNSPEC;
    const DROP: i32 = TC_ACT_SHOT;

    #[inline(always)]
    fn duplicate(&self) -> Self {
        Self(TcContext::new(self.skb()))
    }

    #[inline(always)]
    fn send_back(&self, interface: Interface) -> i32 {
        if OUT {
            // The reply enters as the DNS pod's would, so conntrack undoes the Service's translation.
            let index = field!(self.skb(), ifindex);
            // SAFETY: the helper has no preconditions.
            return unsafe { bpf_redirect(index, BPF_F_INGRESS.into()) } as i32;
        }
        if interface.has_tc_fallback() {
            maps::count_fallback(self.interface());
        }
        // netkit's own hook runs on transmission, where `bpf_redirect_peer` drops the packet.
        if !interface.has_exactly(Role::Pod) {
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
    fn accounts_for(_: Outcome) -> bool {
        true
    }
}
