//! Where the cluster's objects come from: the API server, or manifests on disk.

mod api;
mod cluster_dns;
pub mod manifests;
mod metrics;
pub mod objects;
mod options;
mod selector;

use std::time::Instant;

use anyhow::Result;
use prometheus_client::registry::Registry;
use tokio::sync::mpsc;

pub use api::client;
pub use options::{Options, is_node_name};
pub use selector::Selector;

use crate::k8s::objects::{Change, ClusterDns, EndpointSlice, PolicyChange, Service};
use metrics::Metrics;

/// How many events may wait for their reader before the source does.
const BACKLOG: usize = 32;

#[derive(Debug)]
pub enum Event {
    Services(Change<Service>),
    Slices(Change<EndpointSlice>),
    /// Sent before the first `Live`, and again whenever it changes.
    Dns(ClusterDns),
    Policy(PolicyChange),
    /// The events before this one hold every change up to that time. The first comes once
    /// everything has been listed.
    Live(Instant),
}

/// Starts to follow the source, which ends with the receiver.
///
/// It fails on what waiting can't mend, such as a broken manifest or a missing kubeconfig. Trouble
/// with the API server is logged and retried.
pub async fn start(args: &Options, registry: &mut Registry) -> Result<mpsc::Receiver<Event>> {
    let metrics = Metrics::register(registry);
    let (events, receiver) = mpsc::channel(BACKLOG);
    match &args.manifests {
        Some(path) => manifests::start(path, args, metrics, events).await?,
        None => api::start(args, metrics, events).await?,
    }
    Ok(receiver)
}

/// Reads the source once, without retrying.
pub async fn snapshot(args: &Options) -> Result<(Vec<Service>, Vec<EndpointSlice>, ClusterDns)> {
    match &args.manifests {
        Some(path) => manifests::snapshot(path, args),
        None => api::snapshot(args).await,
    }
}
