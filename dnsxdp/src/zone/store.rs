//! The objects that the zone is made from, and the ways to find them.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use slab::Slab;

use super::slice::{Naming, Slice};
use crate::k8s::objects::{Endpoint, Key, ServiceKind};

/// An address, the id of a slice that has it, and its index there. Small, as each endpoint has one.
type AddressEntry = (IpAddr, u32, u32);

#[derive(Default)]
pub(super) struct Store {
    services: HashMap<Key, ServiceKind>,
    /// How many Services claim each cluster IP. Only manifests can make it more than one.
    cluster_ips: HashMap<IpAddr, usize>,
    slices: Slab<Slice>,
    slice_ids: HashMap<Key, usize>,
    /// The slices that name each Service, whether or not it exists, in the order of their names.
    service_slices: HashMap<Key, Vec<usize>>,
    /// The endpoints by address. Kept only while PTR is answered.
    by_address: Option<BTreeSet<AddressEntry>>,
}

impl Store {
    pub(super) fn services(&self) -> &HashMap<Key, ServiceKind> {
        &self.services
    }

    pub(super) fn is_headless(&self, service: &Key) -> bool {
        self.services.get(service) == Some(&ServiceKind::Headless)
    }

    pub(super) fn is_cluster_ip(&self, address: IpAddr) -> bool {
        self.cluster_ips.contains_key(&address)
    }

    pub(super) fn slice(&self, key: &Key) -> Option<&Slice> {
        self.slice_ids.get(key).map(|&id| &self.slices[id])
    }

    pub(super) fn slice_keys(&self) -> impl Iterator<Item = &Key> {
        self.slice_ids.keys()
    }

    pub(super) fn slices_of(&self, service: &Key) -> impl Iterator<Item = &Slice> + use<'_> {
        let ids = self.service_slices.get(service).into_iter().flatten();
        ids.map(|&id| &self.slices[id])
    }

    /// Each endpoint with this address, and its slice.
    pub(super) fn endpoints_with(
        &self,
        address: IpAddr,
    ) -> impl Iterator<Item = (&Slice, &Endpoint)> {
        let from = self.by_address.iter();
        from.flat_map(move |by_address| by_address.range((address, 0, 0)..))
            .take_while(move |entry| entry.0 == address)
            .map(|entry| self.resolve(entry))
    }

    /// Each endpoint and its slice, in the order of their addresses.
    pub(super) fn endpoints_by_address(&self) -> impl Iterator<Item = (&Slice, &Endpoint)> {
        let all = self.by_address.iter().flatten();
        all.map(|entry| self.resolve(entry))
    }

    fn resolve(&self, &(_, id, place): &AddressEntry) -> (&Slice, &Endpoint) {
        let slice = &self.slices[id as usize];
        (slice, &slice.endpoints[place as usize])
    }

    /// Sets or removes a Service, and returns what it was.
    pub(super) fn put_service(
        &mut self,
        key: &Key,
        new: Option<ServiceKind>,
    ) -> Option<ServiceKind> {
        for &address in cluster_ips(new.as_ref()) {
            *self.cluster_ips.entry(address).or_default() += 1;
        }
        let old = match new {
            Some(kind) => self.services.insert(key.clone(), kind),
            None => self.services.remove(key),
        };
        for address in cluster_ips(old.as_ref()) {
            match self.cluster_ips.get_mut(address) {
                Some(claims) if *claims > 1 => *claims -= 1,
                _ => drop(self.cluster_ips.remove(address)),
            }
        }
        old
    }

    /// Adds a slice whose key is not in the store.
    pub(super) fn insert_slice(&mut self, slice: Slice) {
        let id = self.slices.insert(slice);
        let slice = &self.slices[id];
        self.slice_ids.insert(slice.key.clone(), id);
        if let Some(service) = &slice.service {
            let service_slices = self.service_slices.entry(service.clone()).or_default();
            let place = service_slices.partition_point(|&other| self.slices[other].key < slice.key);
            service_slices.insert(place, id);
        }
        if let Some(by_address) = &mut self.by_address {
            by_address.extend(address_entries(id, slice));
        }
    }

    pub(super) fn remove_slice(&mut self, key: &Key) {
        let Some(id) = self.slice_ids.remove(key) else {
            return;
        };
        let slice = self.slices.remove(id);
        if let Some(service) = &slice.service
            && let Some(service_slices) = self.service_slices.get_mut(service)
        {
            service_slices.retain(|&other| other != id);
            if service_slices.is_empty() {
                self.service_slices.remove(service);
            }
        }
        if let Some(by_address) = &mut self.by_address {
            for entry in address_entries(id, &slice) {
                by_address.remove(&entry);
            }
        }
    }

    /// Brings the order of endpoints, and the index of addresses, in line with new rules.
    pub(super) fn reindex(&mut self, naming: Naming, index_addresses: bool) {
        self.by_address = None;
        for (_, slice) in &mut self.slices {
            slice.sort(naming);
        }
        if index_addresses {
            let slices = self.slices.iter();
            self.by_address = Some(slices.flat_map(|(id, s)| address_entries(id, s)).collect());
        }
    }
}

pub(super) fn cluster_ips(kind: Option<&ServiceKind>) -> &[IpAddr] {
    match kind {
        Some(ServiceKind::ClusterIp(addresses)) => addresses,
        _ => &[],
    }
}

fn address_entries(id: usize, slice: &Slice) -> impl Iterator<Item = AddressEntry> {
    let id = u32::try_from(id).expect("four billion slices fit no memory");
    let places = slice.endpoints.iter().zip(0..);
    places.map(move |(endpoint, place)| (endpoint.address, id, place))
}
