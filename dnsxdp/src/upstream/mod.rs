//! What the agent asks the cluster's DNS: its settings, and whether it gives the kernel's answers.

mod audit;
mod check;
mod client;
mod learn;
mod metrics;
mod task;

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use crate::k8s::objects::ClusterDns;
use crate::zone::{Domain, Zone};
pub use check::{Check, Expected, Verdict, denial_probes};
pub use client::{Client, servers};
pub use learn::learn;

/// The default of CoreDNS's kubernetes plugin.
const DEFAULT_TTL: u32 = 5;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "upstream")]
pub struct Args {
    /// The cluster's domain [default: learned from its DNS; with --manifests, cluster.local]
    #[arg(long, env = "DNSXDP_CLUSTER_DOMAIN", value_name = "NAME")]
    pub cluster_domain: Option<Domain>,

    /// The TTL of answers, up to 3600 [default: learned; with --manifests, 5]
    #[arg(long, env = "DNSXDP_TTL", value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=3600))]
    pub ttl: Option<u32>,

    /// Name endpoints that lack a hostname after their pod, not their address, like the CoreDNS
    /// option [default: learned; with --manifests, false]
    #[arg(long, env = "DNSXDP_ENDPOINT_POD_NAMES", value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub endpoint_pod_names: Option<bool>,

    /// How often to compare a few answers with those of the cluster's DNS, from 100ms to 1h
    #[arg(long, env = "DNSXDP_AUDIT_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = parse_interval)]
    pub audit_interval: Duration,
}

fn parse_interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    let range = Duration::from_millis(100)..=Duration::from_hours(1);
    ensure!(range.contains(&interval), "it must be from 100ms to 1h");
    Ok(interval)
}

/// Nothing is answered without a domain and a TTL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub domain: Option<Domain>,
    pub ttl: Option<u32>,
    pub pod_names: Option<bool>,
    /// The kernel answers unless this is `StoodDown`.
    pub answers: AuditState,
    /// The kernel denies names only while this is `Agreed`.
    pub denials: AuditState,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum AuditState {
    #[default]
    Unaudited,
    Agreed,
    /// With the disagreement, which is safe to print.
    StoodDown(String),
}

/// The findings for `--manifests`, where there is no cluster's DNS to ask.
pub fn fixed(args: &Args) -> Findings {
    let domain = args.cluster_domain.clone();
    Findings {
        domain: Some(domain.unwrap_or_else(Domain::cluster_local)),
        ttl: Some(args.ttl.unwrap_or(DEFAULT_TTL)),
        pod_names: Some(args.endpoint_pod_names.unwrap_or(false)),
        answers: AuditState::Unaudited,
        denials: AuditState::Agreed,
    }
}

/// Learns and audits in a local task. `given` are addresses to ask before the DNS Service's.
///
/// The audit waits until the caller has given `zone` rules with the domain that was found.
pub fn start(
    args: &Args,
    dns: watch::Receiver<ClusterDns>,
    given: Vec<IpAddr>,
    zone: Rc<RefCell<Zone>>,
    registry: &mut Registry,
) -> watch::Receiver<Findings> {
    let (findings, receiver) = watch::channel(Findings::default());
    let task = task::Task {
        interval: args.audit_interval,
        dns,
        given,
        zone,
        metrics: metrics::Metrics::register(registry),
        learner: learn::Learner::new(args),
        findings,
    };
    tokio::task::spawn_local(task.run());
    receiver
}
