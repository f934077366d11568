//! The two facts about a NIC that route netlink doesn't give.

use std::io;
use std::os::fd::AsRawFd;

use nix::libc;

use super::device::Device;
use super::netlink::Netlink;

const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GFLAGS: u32 = 0x25;
const ETH_FLAG_RXVLAN: u32 = 1 << 8;

/// The size of `ethtool_drvinfo`, the longer of the two replies. Both start with the command.
type Reply = [u32; 49];

/// Whether `rx-vlan-offload` is on, or might be.
pub fn strips_vlan_tags(netlink: &Netlink, device: &Device) -> bool {
    !ask(netlink, device, ETHTOOL_GFLAGS).is_ok_and(|reply| reply[1] & ETH_FLAG_RXVLAN == 0)
}

pub fn is_virtio(netlink: &Netlink, device: &Device) -> bool {
    ask(netlink, device, ETHTOOL_GDRVINFO)
        .is_ok_and(|reply| bytemuck::cast_slice(&reply[1..]).starts_with(b"virtio_net\0"))
}

/// Any socket takes `SIOCETHTOOL`, for the interfaces of its namespace.
fn ask(socket: &impl AsRawFd, device: &Device, command: u32) -> io::Result<Reply> {
    let mut reply: Reply = [0; _];
    reply[0] = command;
    let mut request = libc::ifreq {
        ifr_name: [0; _],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: reply.as_mut_ptr().cast(),
        },
    };
    // The kernel terminates the name itself.
    for (to, from) in request.ifr_name.iter_mut().zip(device.name.bytes()) {
        *to = libc::c_char::from_ne_bytes([from]);
    }
    // SAFETY: `request` and `reply` outlive the call, and neither command writes past `reply`.
    let result =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    nix::errno::Errno::result(result)?;
    Ok(reply)
}
