//! The addresses of the cluster's DNS whose queries the kernel answers.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::k8s::objects::{ClusterDns, DNS_PORT};
use crate::kernel::Roles;

/// The addresses `given` with `--dns-address`, or else all at which pods reach the cluster's DNS.
pub fn served_addresses(given: &[IpAddr], dns: &ClusterDns) -> BTreeMap<IpAddr, Roles> {
    let everywhere = |address: &IpAddr| (*address, Roles::PodsAndUplinks);
    if !given.is_empty() {
        return given.iter().map(everywhere).collect();
    }
    // A socket load balancer picks an endpoint, or a cache, before the query leaves its pod. On an
    // uplink, such a query is one that another node has chosen to pass.
    let endpoints = dns.endpoints().map(|endpoint| match endpoint.port() {
        DNS_PORT => (endpoint.ip(), Roles::Pods),
        port => (endpoint.ip(), Roles::PodsAtPort(port)),
    });
    let caches = dns.local_caches.iter().flat_map(|pod| &pod.addresses);
    endpoints
        .chain(caches.map(|address| (*address, Roles::Pods)))
        .chain(
            dns.cluster_ips()
                .iter()
                .chain(&dns.nameserver)
                .map(everywhere),
        )
        .collect()
}
