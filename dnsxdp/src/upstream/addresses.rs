//! The addresses of the cluster's DNS whose queries the kernel answers.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::k8s::objects::ClusterDns;
use crate::kernel::Roles;

/// The addresses `given` with `--dns-address`, or else those of the DNS Service and its endpoints.
pub fn served_addresses(given: &[IpAddr], dns: &ClusterDns) -> BTreeMap<IpAddr, Roles> {
    let everywhere = |address: &IpAddr| (*address, Roles::PodsAndUplinks);
    if !given.is_empty() {
        return given.iter().map(everywhere).collect();
    }
    let Some(service) = &dns.service else {
        return BTreeMap::new();
    };
    // On an uplink, a query to an endpoint is one that another node has chosen to pass.
    let endpoints = dns.slices.iter().flat_map(|slice| &slice.endpoints);
    let endpoints = endpoints.map(|endpoint| (endpoint.address, Roles::Pods));
    endpoints
        .chain(service.cluster_ips().iter().map(everywhere))
        .collect()
}
