//! The hooks for hostNetwork pods: on tc egress, where their queries leave for the DNS pods once
//! kube-proxy has translated them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;

use super::attach::Attacher;
use super::device::Device;
use super::hazards::Hazards;
use super::interface::HookedInterface;
use super::routes;
use super::status::InterfaceRole;
use crate::kernel::Interfaces;

#[derive(Default)]
pub struct HostHooks {
    /// The DNS addresses that are served.
    pub destinations: Vec<IpAddr>,
    /// Those of them that kube-proxy replaces. Their routes only choose a query's source.
    pub cluster_ips: Vec<IpAddr>,
    pub by_index: BTreeMap<u32, HookedInterface>,
}

impl HostHooks {
    /// Follows the routes to the DNS addresses. Returns whether an interface changed.
    pub fn follow(
        &mut self,
        has_clients: bool,
        attacher: &mut Attacher,
        interfaces: &mut Interfaces,
    ) -> Result<bool> {
        let (mut sources, mut devices) = (BTreeSet::new(), BTreeMap::new());
        for destination in self.destinations.iter().filter(|_| has_clients) {
            let Some(route) = routes::to(&mut attacher.netlink, *destination) else {
                continue;
            };
            sources.insert(route.source);
            if let Some(index) = route.interface
                && !self.cluster_ips.contains(destination)
                && !devices.contains_key(&index)
                && let Some(device) = Device::get(&mut attacher.netlink, index)?
            {
                devices.insert(index, device);
            }
        }
        interfaces.set_host_sources(&sources)?;

        let mut changed = false;
        let unrouted = self.by_index.keys().filter(|it| !devices.contains_key(it));
        for index in unrouted.copied().collect::<Vec<_>>() {
            if let Some(hooked) = self.by_index.get_mut(&index) {
                hooked.end(attacher, interfaces)?;
            }
            changed |= self.by_index.remove(&index).is_some();
        }
        for (index, device) in devices {
            let hazards = Hazards::of_host(&device, attacher)?;
            let hooked = self.by_index.entry(index).or_insert_with(|| {
                changed = true;
                HookedInterface::new(device.clone(), InterfaceRole::Host, false, false)
            });
            changed |= hooked.update(device, hazards, attacher)?;
        }
        Ok(changed)
    }
}
