//! Puts a program on one interface, and takes it off again, without disturbing its neighbours.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use nix::libc;

use super::clsact::{self, Qdisc};
use super::kept_links::KeptLinks;
use super::link::{Link, Point};
use super::netlink::Netlink;
use super::status::{HookKind, InterfaceRole};

pub enum Hook {
    NativeXdp(Link),
    GenericXdp(Link),
    Tcx(Link),
    Clsact,
}

impl Hook {
    pub fn kind(&self) -> HookKind {
        match self {
            Self::NativeXdp(_) => HookKind::XdpNative,
            Self::GenericXdp(_) => HookKind::XdpGeneric,
            Self::Tcx(_) => HookKind::Tcx,
            Self::Clsact => HookKind::Clsact,
        }
    }

    pub fn is_xdp(&self) -> bool {
        matches!(self, Self::NativeXdp(_) | Self::GenericXdp(_))
    }

    /// Whether another program has detached the link. Netlink doesn't report that, so this asks `bpf(2)`.
    pub fn is_detached(&self) -> bool {
        match self {
            Self::NativeXdp(link) | Self::GenericXdp(link) | Self::Tcx(link) => {
                link.interface().is_none()
            }
            Self::Clsact => false,
        }
    }
}

pub struct Attacher {
    pub netlink: Netlink,
    /// Loaded only if the flags ask for XDP.
    pub xdp: Option<OwnedFd>,
    pub tc: OwnedFd,
    pub kept: KeptLinks,
    pub keep_attached: bool,
    /// The interfaces whose clsact qdisc we made.
    pub own_qdiscs: HashSet<u32>,
}

impl Attacher {
    /// Native on an uplink. On a pod's veth, native XDP would lose the replies and slow all traffic.
    pub fn attach_xdp(&self, index: u32, role: InterfaceRole) -> Result<Hook> {
        let xdp = self.xdp.as_ref().context("the XDP program is not loaded")?;
        let create = |point| Link::create(xdp.as_fd(), index, point).map_err(explain_xdp);
        if role == InterfaceRole::Pod {
            return create(Point::GenericXdp).map(Hook::GenericXdp);
        }
        let link = create(Point::NativeXdp)?;
        if self.keep_attached {
            (self.kept.pin(index, &link)).context("pinning the XDP link")?;
        }
        Ok(Hook::NativeXdp(link))
    }

    /// Also returns a note on other programs' filters or qdiscs, if they matter.
    pub fn attach_tc(&mut self, index: u32) -> Result<(Hook, Option<String>)> {
        match Link::create(self.tc.as_fd(), index, Point::TcxFirst) {
            Ok(link) => {
                let qdisc = clsact::qdisc(&mut self.netlink, index);
                let note = matches!(qdisc, Ok(Some(Qdisc::Ingress))).then_some(
                    "another program's `ingress` qdisc stays, and sees only what is passed",
                );
                Ok((Hook::Tcx(link), note.map(str::to_owned)))
            }
            // `BPF_LINK_CREATE` refuses tcx so before Linux 6.6.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                let priority = clsact::attach(
                    &mut self.netlink,
                    index,
                    self.tc.as_fd(),
                    &mut self.own_qdiscs,
                )?;
                let note = (priority > 1).then_some("another program's tc filter runs first");
                Ok((Hook::Clsact, note.map(str::to_owned)))
            }
            Err(error) => Err(error).context("attaching to tcx"),
        }
    }

    /// Takes over the link that an earlier agent kept attached. `None` if the link is detached, or can't
    /// take today's program.
    pub fn adopt(&self, index: u32) -> io::Result<Option<Hook>> {
        let link = self.kept.open(index)?;
        let swap = |xdp: &OwnedFd| link.update(xdp.as_fd()).is_ok();
        if link.interface() != Some(index) || !self.xdp.as_ref().is_some_and(swap) {
            return Ok(None);
        }
        if !self.keep_attached {
            self.kept.unpin(index)?;
        }
        Ok(Some(Hook::NativeXdp(link)))
    }

    /// Also restores the pin of a link that is to be kept attached.
    pub fn is_attached(&mut self, index: u32, hook: &Hook) -> io::Result<bool> {
        match hook {
            Hook::Clsact => clsact::is_attached(&mut self.netlink, index),
            Hook::NativeXdp(link) if self.keep_attached && !hook.is_detached() => {
                self.kept.restore(index, link);
                Ok(true)
            }
            _ => Ok(!hook.is_detached()),
        }
    }

    pub fn detach(&mut self, index: u32, hook: Hook) -> io::Result<()> {
        match hook {
            Hook::NativeXdp(link) => link.detach().and(self.kept.unpin(index)),
            Hook::GenericXdp(_) | Hook::Tcx(_) => Ok(()),
            Hook::Clsact => match clsact::detach(&mut self.netlink, index) {
                Err(error) if error.raw_os_error() != Some(libc::ENODEV) => Err(error),
                _ => Ok(()),
            },
        }
    }
}

fn explain_xdp(error: io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::EBUSY | libc::EEXIST) => anyhow::anyhow!("another XDP program is attached"),
        Some(libc::EOPNOTSUPP) => anyhow::anyhow!("the driver has no native XDP for this set-up"),
        _ => anyhow::Error::new(error).context("the driver refused XDP"),
    }
}
