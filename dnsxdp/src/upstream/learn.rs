//! Learns the domain, the TTL and `endpoint_pod_names` from what the cluster's DNS answers.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::{RData, RecordType};

use super::check::name_text;
use super::{AuditState, Client, Findings, Options};
use crate::k8s::objects::{ClusterDns, Host};
use crate::zone::{Domain, Stem, dashed, reverse_name};

const API_SERVICE: &str = "kubernetes.default.svc";
/// A cache counts a TTL down, so the true one is the highest seen for this long.
const TTL_WINDOW: Duration = Duration::from_mins(5);

/// Learns once what `args` leave open. `pod_names` stays `None` if nothing shows it.
pub async fn learn(args: &Options, client: &mut Client, dns: &ClusterDns) -> Result<Findings> {
    let mut learner = Learner::new(args);
    let outcome = learner.learn(client, dns, true).await;
    let findings = learner.findings();
    match outcome {
        Err(error) if findings.domain.is_none() || findings.ttl.is_none() => Err(error),
        _ => Ok(findings),
    }
}

pub(super) struct Learner {
    given: Options,
    domain: Option<Domain>,
    /// Measured even if a TTL is given, as it is how long the cluster's DNS may lag.
    ttls: Ttls,
    pod_names: Option<bool>,
    /// `pod_names` counts as off for want of evidence.
    assumes_off: bool,
    /// When a cached TTL that was just seen runs out, and a fresh one can be had.
    pub ttl_due: Option<Instant>,
}

impl Learner {
    pub(super) fn new(args: &Options) -> Self {
        Self {
            given: args.clone(),
            domain: args.cluster_domain.clone(),
            ttls: Ttls::default(),
            pod_names: args.endpoint_pod_names,
            assumes_off: false,
            ttl_due: None,
        }
    }

    pub(super) fn findings(&self) -> Findings {
        Findings {
            domain: self.domain.clone(),
            ttl: self.given.ttl.or(self.ttls.highest()),
            pod_names: self.pod_names.or(self.assumes_off.then_some(false)),
            answers: AuditState::Unaudited,
            denials: AuditState::Unaudited,
        }
    }

    pub(super) fn knows_pod_names(&self) -> bool {
        self.pod_names.is_some()
    }

    /// For how long a cache in the cluster's DNS may keep an old answer.
    pub(super) fn lag(&self) -> Duration {
        let ttl = self.given.ttl.max(self.ttls.highest());
        Duration::from_secs(ttl.unwrap_or_default().into())
    }

    /// Measures the TTL, and asks for what is unknown or, if `again`, for all that wasn't given.
    /// What can't be learned now stays as it was.
    pub(super) async fn learn(
        &mut self,
        client: &mut Client,
        dns: &ClusterDns,
        again: bool,
    ) -> Result<()> {
        self.ttl_due = None;
        let mut outcome = Ok(());
        if self.given.cluster_domain.is_none() && (again || self.domain.is_none()) {
            let domain = domain(client, dns).await;
            outcome = domain.map(|domain| self.domain = Some(domain));
        }
        let Some(domain) = &self.domain else {
            return outcome.context("can't learn the cluster's domain; --cluster-domain sets it");
        };

        let ttl = ttl(client, dns, domain).await;
        if let Ok(&ttl) = ttl.as_ref() {
            let now = Instant::now();
            if self.ttls.highest() < Some(ttl) {
                self.ttl_due = Some(now + Duration::from_secs(u64::from(ttl) + 1));
            }
            self.ttls.add(now, ttl);
        }

        if self.given.endpoint_pod_names.is_none() && (again || self.pod_names.is_none()) {
            // Whoever gives both domain and TTL expects answers without the cluster's DNS.
            let self_reliant = self.given.cluster_domain.is_some() && self.given.ttl.is_some();
            self.assumes_off = self_reliant && *dns != ClusterDns::default();
            self.pod_names = pod_names(client, dns, domain).await.or(self.pod_names);
        }
        ttl.map(drop).context("can't learn the TTL; --ttl sets it")
    }
}

async fn domain(client: &mut Client, dns: &ClusterDns) -> Result<Domain> {
    let address = dns
        .api_address
        .context("the Service default/kubernetes is not known")?;
    let reply = client.ask(&reverse_name(address), RecordType::PTR).await?;
    let mut domains = reply
        .answers
        .iter()
        .filter_map(|record| match &record.data {
            RData::PTR(target) => {
                let name = name_text(&target.0);
                name.strip_prefix(API_SERVICE)?
                    .strip_prefix('.')?
                    .parse()
                    .ok()
            }
            _ => None,
        });
    let status = reply.metadata.response_code;
    domains.next().with_context(|| {
        format!("no PTR record of {address} names {API_SERVICE} (status: {status})")
    })
}

async fn ttl(client: &mut Client, dns: &ClusterDns, domain: &Domain) -> Result<u32> {
    let name = format!("{API_SERVICE}.{domain}");
    let kind = dns.api_address.map_or(RecordType::A, address_kind);
    let reply = client.ask(&name, kind).await?;
    let status = reply.metadata.response_code;
    let record = reply.answers.iter().find(|r| r.record_type() == kind);
    // RFC 2181: a TTL with its highest bit set means zero.
    record
        .map(|record| if record.ttl >> 31 == 0 { record.ttl } else { 0 })
        .with_context(|| format!("{name} has no {kind} record (status: {status})"))
}

/// Asks for both names that one of the DNS's own pods could have. Exactly one must exist.
async fn pod_names(client: &mut Client, dns: &ClusterDns, domain: &Domain) -> Option<bool> {
    let service = &dns.service.as_ref()?.key;
    let endpoints = dns.slices.iter().flat_map(|slice| &slice.endpoints);
    let candidates = endpoints.filter_map(|endpoint| match &endpoint.host {
        Host::Pod(pod) => Some((endpoint.address, Stem::under(service, &[pod])?)),
        _ => None,
    });
    let (address, by_pod) = fastrand::choice(candidates.collect::<Vec<_>>())?;
    let by_address = Stem::under(service, &[&dashed(address)])?;

    let mut exists = async |stem| {
        let name = domain.qualify(stem);
        let reply = client.ask(&name, address_kind(address)).await.ok()?;
        let found = reply
            .answers
            .iter()
            .any(|r| r.data.ip_addr() == Some(address));
        (found || reply.metadata.response_code == ResponseCode::NXDomain).then_some(found)
    };
    let (by_pod, by_address) = (exists(&by_pod).await?, exists(&by_address).await?);
    (by_pod != by_address).then_some(by_pod)
}

fn address_kind(address: IpAddr) -> RecordType {
    match address {
        IpAddr::V4(_) => RecordType::A,
        IpAddr::V6(_) => RecordType::AAAA,
    }
}

/// The TTLs of the window before the latest, each lower than the one before it.
#[derive(Default)]
struct Ttls(VecDeque<(Instant, u32)>);

impl Ttls {
    fn add(&mut self, now: Instant, ttl: u32) {
        self.0
            .retain(|&(seen, other)| other > ttl && now - seen < TTL_WINDOW);
        self.0.push_back((now, ttl));
    }

    fn highest(&self) -> Option<u32> {
        self.0.front().map(|&(_, ttl)| ttl)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ttl_is_the_highest_of_the_last_five_minutes() {
        let (start, mut ttls) = (Instant::now(), Ttls::default());
        for (second, seen, highest) in [
            (0, 12, 12),
            (13, 30, 30),
            (23, 20, 30),
            (312, 5, 30),
            (314, 5, 20),
            (1000, 2, 2),
        ] {
            ttls.add(start + Duration::from_secs(second), seen);
            assert_eq!(ttls.highest(), Some(highest), "at {second} s");
        }
    }
}
