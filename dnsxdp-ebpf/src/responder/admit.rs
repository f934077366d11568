//! Decides whether this client may be answered at this address.

use super::{Maps, Scratch, Step, require};
use crate::layout::{Address, INTERFACE_PROBES, Interface, Networks, Outcome, Role, Settings};
use crate::raw::{fresh, opaque};

#[inline(always)]
pub(super) fn admit(maps: &impl Maps, settings: &Settings, scratch: &Scratch) -> Step {
    require(scratch.interface != Interface::NONE, Outcome::Interface)?;
    let first = if scratch.is_ipv4() {
        &settings.first_ipv4
    } else {
        &settings.first_ipv6
    };
    let [high, low] = scratch.destination;
    let roles = if high == fresh(&first.address[0]) && low == fresh(&first.address[1]) {
        fresh(&first.roles)
    } else {
        maps.dns_address(&scratch.destination)
    };
    require(scratch.interface.plays(roles), Outcome::OtherAddress)?;

    if scratch.interface.plays(Role::Pod as u64) {
        return Ok(());
    }
    let allowed = if scratch.is_ipv4() {
        &settings.allow_ipv4
    } else {
        &settings.allow_ipv6
    };
    require(contains(allowed, scratch.source), Outcome::Source)
}

#[inline(always)]
pub(super) fn find_interface(settings: &Settings, index: u32) -> Interface {
    (0..INTERFACE_PROBES)
        .map(|probe| Interface(fresh(&settings.interfaces[Interface::slot(index, probe)])))
        .find(|interface| interface.index() == index)
        .unwrap_or(Interface::NONE)
}

#[inline(always)]
fn contains(networks: &Networks, [high, low]: Address) -> bool {
    let count = opaque(networks.count as usize);
    for (index, network) in networks.list.iter().enumerate() {
        if opaque(index) >= count {
            break;
        }
        if low & network.mask[1] == network.base[1] && high & network.mask[0] == network.base[0] {
            return true;
        }
    }
    false
}
