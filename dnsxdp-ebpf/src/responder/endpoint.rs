//! Queries that a socket load balancer, or kube-proxy, has sent to a DNS pod's own port.

use network_types::ip::{Ipv4Hdr, Ipv6Hdr};

use super::environment::Maps;
use super::locate::{Datagram, Transport};
use crate::layout::{mapped, roles_at};
use crate::raw::{Frame, read_once};

impl Datagram {
    /// Whether it goes to an endpoint of the DNS Service that listens on another port. Datagrams to
    /// any other port pay for one load.
    #[inline(always)]
    pub fn is_to_endpoint(self, mut frame: Frame, maps: &impl Maps) -> bool {
        let port = maps.settings().map(|it| read_once(&it.endpoint_port));
        if port != Some(self.port.into()) {
            return false;
        }
        core::hint::cold_path();
        let Transport { ip, udp } = self.transport;
        let mut header = frame.at(ip);
        let destination = if udp - ip == Ipv4Hdr::LEN {
            header.peek::<Ipv4Hdr>().map(|it| mapped(it.dst_addr))
        } else {
            (header.peek::<Ipv6Hdr>()).map(|it| bytemuck::must_cast(it.dst_addr))
        };
        destination.is_some_and(|it| roles_at(maps.dns_address(&it), self.port) != 0)
    }
}
