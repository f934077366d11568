//! Lists and watches on the API server.
//!
//! kube's `watcher` hides when a watch ends and has no time limits, so it can't tell a quiet cluster
//! from a cut connection. The lease depends on that difference, so this module runs its own
//! loop on kube's client.

mod connection;
mod error;
mod freshness;
mod list;
mod query;
mod reflector;
mod supervisor;
#[cfg(test)]
mod tests;
mod timing;
mod watch;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc;

pub use connection::client;

use super::{
    cluster_dns::DnsTracker, event::Event, metrics::Metrics, options::Options, resource::Resource,
};
use crate::k8s::objects::{Change, ClusterDns, EndpointSlice, Object, Service};
use connection::Connection;
use query::ApiQuery;
use supervisor::Supervisor;

pub(super) async fn start(
    options: &Options,
    metrics: Metrics,
    out: mpsc::Sender<Event>,
) -> Result<()> {
    let node = options.node()?;
    let connection = Connection::open(options.kubeconfig.as_deref(), metrics).await?;
    tracing::info!(server = connection.server, node, "following the API server");
    tokio::spawn(Supervisor::run(
        Arc::new(connection),
        options.clone(),
        node,
        out,
    ));
    Ok(())
}

pub(super) async fn snapshot(
    options: &Options,
) -> Result<(Vec<Service>, Vec<EndpointSlice>, ClusterDns)> {
    let connection = Connection::open(options.kubeconfig.as_deref(), Metrics::default()).await?;
    let (mut services, mut slices) = (Vec::new(), Vec::new());
    for query in ApiQuery::records(Resource::SERVICES, options) {
        services.extend(list_once(&connection, &query).await?);
    }
    for query in ApiQuery::records(Resource::SLICES, options) {
        slices.extend(list_once(&connection, &query).await?);
    }

    let mut tracker = DnsTracker::new(&options.dns_service);
    let dns = list_once(&connection, &ApiQuery::service(&options.dns_service)).await?;
    tracker.see_dns_service(&Change::Replace(dns));
    let api = list_once(&connection, &ApiQuery::api_service()).await?;
    tracker.see_api_service(&Change::Replace(api));
    let dns_slices = list_once(&connection, &ApiQuery::slices_of(&options.dns_service)).await?;
    tracker.see_slices(&Change::Replace(dns_slices));
    Ok((services, slices, tracker.dns().clone()))
}

async fn list_once<T: Object>(connection: &Connection, query: &ApiQuery) -> Result<Vec<T>> {
    match list::list(connection, query).await {
        Ok(listing) => Ok(listing.objects),
        Err(failure) => anyhow::bail!(failure.advice(query.resource, &connection.server)),
    }
}
