//! Decides whether this client may be answered at this address.

use core::hint::cold_path;

use super::environment::Maps;
use super::step::{Step, require};
use crate::layout::{
    Address, DNS_PORT, INTERFACE_PROBES, Interface, Network, Networks, Outcome, Role, Settings,
    mapped, roles_at,
};
use crate::raw::{opaque, read, read_once};

/// The number of IPv4 networks that `--allow-from` has by default.
const USUAL_NETWORKS: usize = 4;

#[inline(always)]
pub(super) fn admit(
    interface: Interface,
    is_ipv4: bool,
    source: Address,
    ([high, low], port): (Address, u16),
    maps: &impl Maps,
    settings: &Settings,
) -> Step {
    require(interface != Interface::NONE, Outcome::Interface)?;
    let (first, allowed) = if is_ipv4 {
        (&settings.first_ipv4, &settings.allow_ipv4)
    } else {
        (&settings.first_ipv6, &settings.allow_ipv6)
    };
    let roles = if port == DNS_PORT
        && low == read_once(&first.address[1])
        && (is_ipv4 || high == read_once(&first.address[0]))
    {
        read_once(&first.roles)
    } else {
        cold_path();
        roles_at(maps.dns_address(&[high, low]), port)
    };
    require(interface.has_role(roles), Outcome::OtherAddress)?;
    require(
        interface.has_role(Role::Pod as u64) || contains(allowed, source),
        Outcome::Source,
    )
}

/// The shortcut's form of [`admit`], which tries only the first [`USUAL_NETWORKS`].
#[inline(always)]
pub(super) fn admits_ipv4(
    interface: Interface,
    source: u32,
    destination: u32,
    maps: &impl Maps,
    settings: &Settings,
) -> bool {
    let ipv4 = |address: &Address| read::<u32>(bytemuck::bytes_of(address), 12);
    let holds = |network: &Network| source & ipv4(&network.mask) == ipv4(&network.base);
    let networks = &settings.allow_ipv4.list[..USUAL_NETWORKS];
    if !interface.has_role(Role::Pod as u64) && !networks.iter().any(holds) {
        return false;
    }
    interface.has_role(if destination == ipv4(&settings.first_ipv4.address) {
        read_once(&settings.first_ipv4.roles)
    } else {
        cold_path();
        maps.dns_address(&mapped(destination.to_le_bytes()))
    })
}

/// The interface with this index, and its place in `Settings::interfaces`.
#[inline(always)]
pub fn find_slot(settings: &Settings, index: u32) -> Option<(usize, Interface)> {
    for probe in 0..INTERFACE_PROBES {
        let slot = Interface::slot(index, opaque(probe));
        let interface = Interface(read_once(&settings.interfaces[slot]));
        if interface.index() == index {
            return Some((slot, interface));
        }
    }
    None
}

#[inline(always)]
fn contains(networks: &Networks, [high, low]: Address) -> bool {
    for (index, network) in networks.list.iter().enumerate() {
        if opaque(index) >= networks.count as usize {
            break;
        }
        if low & network.mask[1] == network.base[1] && high & network.mask[0] == network.base[0] {
            return true;
        }
    }
    false
}
