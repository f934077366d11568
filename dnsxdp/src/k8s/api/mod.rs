//! Lists and watches on the API server.
//!
//! kube's `watcher` hides when a watch ends and has no time limits, so it can't tell a quiet cluster
//! from a cut connection. The lease depends on just that, hence a loop of our own on kube's client.

mod connection;
mod failure;
mod follower;
mod list;
mod pace;
mod proof;
mod query;
mod supervisor;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc;

pub use connection::client;
pub(super) use query::Resource;

use super::{Event, Metrics, Options, cluster_dns::DnsTracker};
use crate::k8s::objects::{Change, ClusterDns, EndpointSlice, Object, Service};
use connection::Connection;
use query::Query;
use supervisor::Supervisor;

pub(super) async fn start(
    args: &Options,
    metrics: Metrics,
    out: mpsc::Sender<Event>,
) -> Result<()> {
    let node = args.node()?;
    let connection = Connection::open(args.kubeconfig.as_deref(), metrics).await?;
    tracing::info!(server = connection.server, node, "following the API server");
    tokio::spawn(Supervisor::run(
        Arc::new(connection),
        args.clone(),
        node,
        out,
    ));
    Ok(())
}

pub(super) async fn snapshot(
    args: &Options,
) -> Result<(Vec<Service>, Vec<EndpointSlice>, ClusterDns)> {
    let connection = Connection::open(args.kubeconfig.as_deref(), Metrics::default()).await?;
    let (mut services, mut slices) = (Vec::new(), Vec::new());
    for query in Query::records(Resource::Services, args) {
        services.extend(list_once(&connection, &query).await?);
    }
    for query in Query::records(Resource::Slices, args) {
        slices.extend(list_once(&connection, &query).await?);
    }

    let mut tracker = DnsTracker::new(&args.dns_service);
    let dns = list_once(&connection, &Query::service(&args.dns_service)).await?;
    tracker.see_dns_service(&Change::Replace(dns));
    let api = list_once(&connection, &Query::api_service()).await?;
    tracker.see_api_service(&Change::Replace(api));
    let dns_slices = list_once(&connection, &Query::slices_of(&args.dns_service)).await?;
    tracker.see_slices(&Change::Replace(dns_slices));
    Ok((services, slices, tracker.dns().clone()))
}

async fn list_once<T: Object>(connection: &Connection, query: &Query) -> Result<Vec<T>> {
    match list::list(connection, query).await {
        Ok(listing) => Ok(listing.objects),
        Err(failure) => anyhow::bail!(failure.advice(query.resource, &connection.server)),
    }
}
