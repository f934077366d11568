//! The made-up cluster that every server is given: headless Services of 100 pods each.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use anyhow::{Result, ensure};
use dnsxdp_tests::objects::{Endpoint, Object, Service, Slice};
use dnsxdp_tests::{Api, ControlPlane, NODE_V4, RecordType, Resolver, dns};
use serde_json::json;

pub const NAMESPACE: &str = "default1";
/// Pods per Service, which is also the most that the EndpointSlice controller puts in one slice.
pub const PODS_PER_SERVICE: u32 = 100;
/// A TTL so long that nothing leaves CoreDNS's cache during a run.
pub const TTL: u32 = 3600;

/// A pod's whole name, which has 41 characters.
pub fn name(pod: u32) -> String {
    format!("{}.{}", hostname(pod), service(pod).domain_name())
}

pub fn address(pod: u32) -> Ipv4Addr {
    Ipv4Addr::from(0x0a80_0001 + pod)
}

/// An endpoint as the controller writes it for a StatefulSet's pod.
pub fn endpoint(hostname: &str, address: Ipv4Addr) -> Endpoint {
    Endpoint {
        pod: Some(hostname.into()),
        ..Endpoint::named(hostname, address)
    }
}

fn hostname(pod: u32) -> String {
    format!("web-{:03}", pod % PODS_PER_SERVICE)
}

fn service(pod: u32) -> Service {
    Service::headless(NAMESPACE, &format!("db{:04}", pod / PODS_PER_SERVICE))
}

fn objects(pods: Range<u32>) -> impl Iterator<Item = (Service, Slice)> {
    let end = pods.end;
    pods.step_by(PODS_PER_SERVICE as usize).map(move |first| {
        let pods = first..end.min(first + PODS_PER_SERVICE);
        let endpoints = pods.map(|pod| endpoint(&hostname(pod), address(pod)));
        (service(first), service(first).slice("0", endpoints))
    })
}

/// Adds what every cluster has, and the namespace of the made-up Services.
pub fn prepare(plane: &ControlPlane) -> Result<()> {
    plane.add_kube_dns()?;
    plane.create_namespace(NAMESPACE)
}

pub fn create(api: &Api, pods: Range<u32>) -> Result<()> {
    for (service, slice) in objects(pods) {
        api.create(&service.collection(), &service.json())?;
        api.create(&slice.collection(), &slice.json())?;
    }
    Ok(())
}

pub fn manifest(pods: u32) -> String {
    let items = objects(0..pods).flat_map(|(service, slice)| [service.json(), slice.json()]);
    json!({"apiVersion": "v1", "kind": "List", "items": items.collect::<Vec<_>>()}).to_string()
}

pub fn zone_file(pods: u32) -> Result<String> {
    let mut zone = format!(
        "$ORIGIN cluster.local.\n$TTL {TTL}\n\
         @ SOA ns.dns hostmaster 1 7200 1800 86400 {TTL}\n@ NS ns.dns\nns.dns A {NODE_V4}\n"
    );
    for pod in 0..pods {
        writeln!(zone, "{}. A {}", name(pod), address(pod))?;
    }
    Ok(zone)
}

/// Fails unless the server gives this one address for the name.
pub fn expect(server: &Resolver, name: &str, address: Ipv4Addr) -> Result<()> {
    let reply = server.ask(name, RecordType::A)?;
    let right = dns::addresses(&reply) == [IpAddr::V4(address)];
    ensure!(
        right,
        "{name} should be {address}, but the reply is {reply}"
    );
    Ok(())
}

pub fn expect_pod(server: &Resolver, pod: u32) -> Result<()> {
    expect(server, &name(pod), address(pod))
}
