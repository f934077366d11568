//! Set-ups in which a hook would attach, and then lose packets or let wrong ones through.

use std::io;

use super::attach::Attacher;
use super::device::{Device, Kind};
use super::ethtool;
use super::link::Point;

/// The largest MTU whose frames fit one page together with XDP's headroom.
const PAGE_MTU: u32 = 3498;

/// Each is a reason, in words for the log and for `status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hazards {
    /// Why the interface must use tc instead of XDP.
    pub xdp: Option<&'static str>,
    /// Why it must have no tc hook.
    pub tc: Option<&'static str>,
    /// What goes wrong under XDP, and isn't undone by detaching it.
    pub driver_fault: Option<&'static str>,
}

impl Hazards {
    pub fn of_uplink(device: &Device, has_vlans: bool, attacher: &Attacher) -> Self {
        let xdp = if device.kind == Kind::Bond {
            Some("on a bond, XDP takes each query for one of the member that received it")
        } else if (has_vlans || device.has_master)
            && ethtool::strips_vlan_tags(&attacher.netlink, device)
        {
            Some(
                "the NIC strips VLAN tags before XDP, whose replies would lack them; \
                 to use XDP, run `ethtool -K NAME rxvlan off` and restart the agent",
            )
        } else {
            None
        };
        // A kernel with tcx also has virtio_net's multi-buffer XDP.
        let loses_frames = device.mtu > PAGE_MTU
            && !attacher.has_tcx
            && ethtool::is_virtio(&attacher.netlink, device);
        Self {
            xdp,
            tc: None,
            driver_fault: loses_frames.then_some(
                "before Linux 6.3, virtio_net loses jumbo frames once the MTU is raised under XDP; \
                 lower it again, stop the agent, and only then raise it",
            ),
        }
    }

    pub fn of_pod(device: &Device, attacher: &Attacher) -> io::Result<Self> {
        let Kind::Netkit { drops_by_default } = device.kind else {
            return Ok(Self::default());
        };
        // netkit applies its policy only while it has no program, so ours would let everything out.
        let would_open =
            drops_by_default && !attacher.has_other_program(device.index, Point::NetkitPeer)?;
        Ok(Self {
            xdp: Some("netkit has a hook of its own, which comes first"),
            tc: would_open.then_some("netkit drops its packets until the CNI attaches a program"),
            driver_fault: None,
        })
    }

    pub fn of_host(device: &Device, attacher: &mut Attacher) -> io::Result<Self> {
        let tc = if !device.ethernet {
            Some("it carries no Ethernet frames")
        } else if attacher.has_other_ingress_program(device.index)? {
            Some("another program filters what it receives, and might drop the replies")
        } else {
            None
        };
        Ok(Self {
            tc,
            ..Self::default()
        })
    }
}
