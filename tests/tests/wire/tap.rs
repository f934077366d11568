//! Whole frames, sent and seen at the client's end of its veth.

use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use dnsxdp_tests::Client;
use dnsxdp_tests::frames::Datagram;
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};
use nix::sys::time::TimeVal;

pub struct Tap(OwnedFd);

impl Tap {
    pub fn open(client: &Client) -> Result<Self> {
        client.netns.enter(|| {
            let flags = SockFlag::SOCK_CLOEXEC;
            let fd = socket::socket(
                AddressFamily::Packet,
                SockType::Raw,
                flags,
                SockProtocol::EthAll,
            )?;
            let mut own = getifaddrs()?.filter(|address| address.interface_name == "eth0");
            let link = own.find_map(|address| address.address?.as_link_addr().copied());
            socket::bind(fd.as_raw_fd(), &link.context("no eth0")?)?;
            socket::setsockopt(&fd, sockopt::ReceiveTimeout, &TimeVal::new(10, 0))?;
            Ok(Self(fd))
        })
    }

    pub fn send(&self, frame: &[u8]) -> Result<()> {
        socket::send(self.0.as_raw_fd(), frame, MsgFlags::empty())?;
        Ok(())
    }

    /// The next frame that comes from port 53. The kernel has taken off its VLAN tag.
    pub fn reply(&self) -> Result<Vec<u8>> {
        let mut buffer = [0; 2048];
        for _ in 0..100 {
            let len = socket::recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::empty())
                .context("no reply")?;
            if Datagram::decode(&buffer[..len]).is_ok_and(|it| it.envelope.source.port() == 53) {
                return Ok(buffer[..len].to_vec());
            }
        }
        anyhow::bail!("only other frames came")
    }
}
