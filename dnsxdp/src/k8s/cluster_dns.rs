//! Finds the cluster's DNS among the changes to Services and slices.

use crate::k8s::objects::{Change, ClusterDns, EndpointSlice, Key, Service};

/// The Service of the API server itself.
pub(super) fn api_service() -> Key {
    Key::new("default", "kubernetes")
}

/// Keeps a [`ClusterDns`] up to date.
pub(super) struct DnsTracker {
    /// The DNS Service.
    key: Key,
    dns: ClusterDns,
}

impl DnsTracker {
    pub fn new(key: &Key) -> Self {
        Self {
            key: key.clone(),
            dns: ClusterDns::default(),
        }
    }

    pub fn dns(&self) -> &ClusterDns {
        &self.dns
    }

    /// Takes a change from a watch that covers the DNS Service.
    pub fn see_dns_service(&mut self, change: &Change<Service>) {
        if let Change::Delete(key) = change {
            self.dns.service.take_if(|service| service.key == *key);
        } else if let Some(service) = find(change, &self.key) {
            self.dns.service = Some(service.clone());
        } else if matches!(change, Change::Replace(_)) {
            self.dns.service = None;
        }
    }

    /// Takes a change from a watch that covers the API server's Service.
    pub fn see_api_service(&mut self, change: &Change<Service>) {
        let key = api_service();
        if let Some(service) = find(change, &key) {
            self.dns.api_address = service.cluster_ips().first().copied();
        } else if matches!(change, Change::Replace(_)) || *change == Change::Delete(key) {
            self.dns.api_address = None;
        }
    }

    /// Takes a change from a watch that covers the DNS Service's slices.
    pub fn see_slices(&mut self, change: &Change<EndpointSlice>) {
        let slices = &mut self.dns.slices;
        let arrived = match change {
            Change::Apply(slice) => {
                slices.retain(|known| known.key != slice.key);
                std::slice::from_ref(slice)
            }
            Change::Delete(key) => {
                slices.retain(|known| known.key != *key);
                &[]
            }
            Change::Replace(all) => {
                slices.clear();
                all.as_slice()
            }
        };
        let ours = arrived.iter().filter(|slice| slice.belongs_to(&self.key));
        slices.extend(ours.cloned());
        slices.sort_by(|a, b| a.key.cmp(&b.key));
    }
}

fn find<'a>(change: &'a Change<Service>, key: &Key) -> Option<&'a Service> {
    match change {
        Change::Apply(service) => (service.key == *key).then_some(service),
        Change::Replace(all) => all.iter().find(|service| service.key == *key),
        Change::Delete(_) => None,
    }
}
