//! A random cluster, and random changes to it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use dnsxdp_tests::Api;
use dnsxdp_tests::objects::{Endpoint, Kind, Service, Slice};
use fastrand::Rng;

use crate::site::Cluster;

const LONG: &str = "a-label-of-the-full-sixty-three-characters-0123456789-0123456-z";
/// Few names, so that random objects and questions often share one; some are words that mean
/// something elsewhere in a name.
pub const NAMESPACES: [&str; 5] = ["default", "prod", "svc", "pod", LONG];
pub const SERVICES: [&str; 8] = [
    "web",
    "db",
    "kafka-brokers",
    "x",
    "svc",
    "tcp",
    "prod",
    LONG,
];
pub const HOSTS: [&str; 9] = [
    "web-0",
    "web-1",
    "web-2",
    "a",
    "0",
    "http",
    "10-244-0-1",
    "svc",
    LONG,
];
pub const PORTS: [(&str, &str, u16); 6] = [
    ("http", "TCP", 80),
    ("http", "TCP", 8080),
    ("metrics", "TCP", 80),
    ("dns", "UDP", 53),
    ("signal", "SCTP", 3868),
    ("", "TCP", 443),
];

pub fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

/// Small numbers are the likeliest, so that addresses are shared. None ends in `::`, for which old
/// CoreDNS makes an illegal name.
pub fn pod_address(rng: &mut Rng, ipv6: bool) -> IpAddr {
    let bound = pick(rng, &[8, 300, 3000, 3000]);
    let number = rng.u16(1..=bound);
    let [high, low] = number.to_be_bytes();
    if ipv6 {
        Ipv6Addr::new(0xfd00, 0x244, 0, number % 2, 0, 0, 0, number).into()
    } else {
        Ipv4Addr::new(10, 244, high, low).into()
    }
}

#[derive(Default)]
pub struct World {
    /// Services and slices are both keyed by namespace and name.
    pub services: BTreeMap<(String, String), Service>,
    pub slices: BTreeMap<(String, String), Slice>,
    cluster_ips: u16,
}

impl World {
    /// Fills an empty cluster.
    pub fn random(rng: &mut Rng, cluster: &Cluster) -> Result<Self> {
        for namespace in &NAMESPACES[1..] {
            cluster.plane.create_namespace(namespace)?;
        }
        let mut world = Self::default();
        (0..200).try_for_each(|_| world.change(rng, &cluster.plane.api))?;
        Ok(world)
    }

    pub fn kind(&self, namespace: &str, name: &str) -> Option<&Kind> {
        let service = self
            .services
            .get(&(namespace.to_owned(), name.to_owned()))?;
        Some(&service.kind)
    }

    /// Makes one change, here and on the API server.
    pub fn change(&mut self, rng: &mut Rng, api: &Api) -> Result<()> {
        let (namespace, name) = (pick(rng, &NAMESPACES), pick(rng, &SERVICES));
        if rng.u8(..3) == 0 {
            self.change_service(rng, api, namespace, name)
        } else {
            self.change_slice(rng, api, &Service::headless(namespace, name))
        }
    }

    fn change_service(
        &mut self,
        rng: &mut Rng,
        api: &Api,
        namespace: &str,
        name: &str,
    ) -> Result<()> {
        let key = (namespace.to_owned(), name.to_owned());
        if let Some(old) = self.services.remove(&key) {
            api.remove(&old)?;
        }
        self.cluster_ips += 1;
        let [high, low] = (self.cluster_ips + 256).to_be_bytes();
        let v4 = Ipv4Addr::new(10, 96, high, low).into();
        let v6 = Ipv6Addr::new(0xfd00, 0x96, 0, 0, 0, 0, 0, self.cluster_ips + 256).into();
        let kind = match rng.u8(..12) {
            0 | 1 => return Ok(()),
            2 => Kind::ExternalName("kubernetes.default.svc.cluster.local".to_owned()),
            3 | 4 => Kind::ClusterIp(pick(rng, &[vec![v4], vec![v6], vec![v4, v6]])),
            _ => Kind::Headless,
        };
        let service = Service::new(namespace, name, kind);
        api.put(&service)?;
        self.services.insert(key, service);
        Ok(())
    }

    fn change_slice(&mut self, rng: &mut Rng, api: &Api, service: &Service) -> Result<()> {
        let number = rng.u8(..3);
        let fresh = Slice {
            ipv6: number == 2,
            ..service.slice(&number.to_string(), [])
        };
        let key = (fresh.namespace.clone(), fresh.name.clone());
        let mut slice = match self.slices.remove(&key) {
            Some(old) if rng.u8(..4) == 0 => return api.remove(&old),
            Some(old) if rng.bool() => old,
            _ => fresh,
        };
        match rng.u8(..12) {
            0 => pick(rng, &SERVICES).clone_into(&mut slice.service),
            1..6 => {
                slice.ports = PORTS.into_iter().filter(|_| rng.u8(..3) == 0).collect();
                slice.ports.dedup_by_key(|port| port.0);
            }
            _ => {}
        }
        slice.endpoints.retain(|_| rng.u8(..3) > 0);
        // The large slices lie around the limits of a reply, and sometimes share one hostname.
        let added = match rng.u8(..12) {
            0 => rng.usize(15..90),
            _ => rng.usize(..5),
        };
        let shared = (added > 5 && rng.bool()).then(|| pick(rng, &HOSTS).to_owned());
        for _ in 0..added {
            let mut endpoint = self.endpoint(rng, slice.ipv6);
            endpoint.hostname = shared.clone().or(endpoint.hostname);
            slice.endpoints.push(endpoint);
        }
        api.put(&slice)?;
        self.slices.insert(key, slice);
        Ok(())
    }

    fn endpoint(&self, rng: &mut Rng, ipv6: bool) -> Endpoint {
        let mut addresses = vec![pod_address(rng, ipv6)];
        match rng.u8(..25) {
            0 => addresses.push(pod_address(rng, ipv6)),
            1 => {
                let kinds = self.services.values().map(|service| &service.kind);
                let cluster_ips = kinds.flat_map(|kind| match kind {
                    Kind::ClusterIp(addresses) => addresses.as_slice(),
                    _ => &[],
                });
                let family = cluster_ips.filter(|address| address.is_ipv6() == ipv6);
                addresses.extend(rng.choice(family.collect::<Vec<_>>()));
            }
            _ => {}
        }
        addresses.dedup();
        let pod = match rng.u8(..20) {
            0 => Some("dotted.pod".to_owned()),
            1..4 => None,
            4..7 => Some(pick(rng, &HOSTS).to_owned()),
            _ => Some(format!("web-66b6c48dd5-{:05x}", rng.u16(..))),
        };
        Endpoint {
            addresses,
            hostname: rng.bool().then(|| pick(rng, &HOSTS).to_owned()),
            pod,
            ready: pick(
                rng,
                &[None, Some(false), Some(true), Some(true), Some(true)],
            ),
        }
    }
}
