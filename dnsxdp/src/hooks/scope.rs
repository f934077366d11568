//! Which interfaces the flags ask for.

use anyhow::{Context, Result, bail, ensure};
use nix::net::if_::if_nametoindex;
use wildmatch::WildMatch;

use super::Options;
use super::device::Device;
use super::netlink::Netlink;
use super::routes;
use super::status::InterfaceRole;

const AUTO: &str = "auto";
const NAMES_SHOWN: usize = 12;

pub struct Scope {
    uplinks: Vec<Uplink>,
    pod_names: Vec<WildMatch>,
}

/// An uplink stays one through a rename. Once it is gone, we wait for its first name to return.
struct Uplink {
    name: String,
    index: Option<u32>,
}

impl Scope {
    pub fn new(options: &Options, netlink: &mut Netlink) -> Result<Self> {
        let devices = Device::all(netlink).context("listing the network interfaces")?;
        let mut uplinks: Vec<Uplink> = Vec::new();
        for name in &options.uplinks {
            for device in find(name, &devices, netlink)? {
                ensure!(
                    device.ethernet,
                    "interface {:?} carries no Ethernet frames; \
                     give --interface the device beneath the tunnel",
                    device.name
                );
                let (name, index) = (device.name.clone(), Some(device.index));
                if uplinks.iter().all(|uplink| uplink.index != index) {
                    uplinks.push(Uplink { name, index });
                }
            }
        }
        let mut pod_names: Vec<_> = (options.pod_interfaces.iter())
            .map(|glob| WildMatch::new(glob))
            .collect();
        for (glob, text) in pod_names.iter().zip(&options.pod_interfaces) {
            let matches = |it: &Device| it.leaves_netns() && glob.matches(&it.name);
            if !devices.iter().any(matches) {
                tracing::warn!(
                    "--pod-interfaces {text:?} matches no veth into another network namespace yet; \
                     `ip link show type veth` lists them"
                );
            }
        }
        if uplinks.is_empty() && pod_names.is_empty() {
            pod_names.push(WildMatch::new("*"));
        }
        Ok(Self { uplinks, pod_names })
    }

    pub fn role(&mut self, device: &Device) -> Option<InterfaceRole> {
        let is_it = |uplink: &&mut Uplink| match uplink.index {
            Some(index) => index == device.index,
            None => device.ethernet && uplink.name == device.name,
        };
        if let Some(uplink) = self.uplinks.iter_mut().find(is_it) {
            uplink.index = Some(device.index);
            return Some(InterfaceRole::Uplink);
        }
        let named = self.pod_names.iter().any(|it| it.matches(&device.name));
        (named && device.leaves_netns()).then_some(InterfaceRole::Pod)
    }

    pub fn forget(&mut self, index: u32) {
        for uplink in &mut self.uplinks {
            if uplink.index.take_if(|it| *it == index).is_some() {
                let interface = &uplink.name;
                tracing::warn!(interface, "the uplink is gone; waiting for it to return");
            }
        }
    }

    pub fn missing_uplinks(&self) -> impl Iterator<Item = &str> {
        let missing = self.uplinks.iter().filter(|it| it.index.is_none());
        missing.map(|uplink| uplink.name.as_str())
    }
}

fn find<'a>(name: &str, devices: &'a [Device], netlink: &mut Netlink) -> Result<Vec<&'a Device>> {
    let indexes = match name {
        AUTO => routes::default_interfaces(netlink).context("listing the routes")?,
        // This knows alternative names too.
        _ => if_nametoindex(name).into_iter().collect(),
    };
    let found = devices.iter().filter(|it| indexes.contains(&it.index));
    let found: Vec<_> = found.collect();
    if found.is_empty() {
        let names = devices.iter().take(NAMES_SHOWN).map(|it| &it.name);
        let names: Vec<_> = names.collect();
        let cause = match name {
            AUTO => "--interface auto found no default route".to_owned(),
            _ => format!("there is no interface {name:?}"),
        };
        bail!(
            "{cause}; give --interface one that `ip link` lists, such as {names:?} \
             (in a pod, the node's interfaces take hostNetwork: true)"
        );
    }
    Ok(found)
}
