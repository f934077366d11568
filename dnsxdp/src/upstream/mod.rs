//! What the agent asks the cluster's DNS: its settings, and whether it gives the kernel's answers.

mod addresses;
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

use prometheus_client::registry::Registry;
use tokio::sync::watch;

use crate::k8s::objects::ClusterDns;
use crate::zone::{Domain, Zone};
pub use addresses::served_addresses;
pub use check::{Check, Expected, Verdict, denial_probes};
pub use client::{Client, servers};
pub use learn::learn;

/// The default of CoreDNS's kubernetes plugin.
const DEFAULT_TTL: u32 = 5;

/// A setting that is given is not learned.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub cluster_domain: Option<Domain>,
    pub ttl: Option<u32>,
    pub endpoint_pod_names: Option<bool>,
    pub audit_interval: Duration,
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
pub fn fixed(options: &Options) -> Findings {
    let domain = options.cluster_domain.clone();
    Findings {
        domain: Some(domain.unwrap_or_else(Domain::cluster_local)),
        ttl: Some(options.ttl.unwrap_or(DEFAULT_TTL)),
        pod_names: Some(options.endpoint_pod_names.unwrap_or(false)),
        answers: AuditState::Unaudited,
        denials: AuditState::Agreed,
    }
}

/// Learns and audits in a local task. `given` are addresses to ask before the DNS Service's.
///
/// The audit waits until the caller has given `zone` rules with the domain that was found.
pub fn start(
    options: &Options,
    dns: watch::Receiver<ClusterDns>,
    given: Vec<IpAddr>,
    zone: Rc<RefCell<Zone>>,
    registry: &mut Registry,
) -> watch::Receiver<Findings> {
    let (findings, receiver) = watch::channel(Findings::default());
    let task = task::Task {
        interval: options.audit_interval,
        dns,
        given,
        zone,
        metrics: metrics::Metrics::register(registry),
        learner: learn::Learner::new(options),
        findings,
    };
    tokio::task::spawn_local(task.run());
    receiver
}
