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

use super::{event::Event, metrics::Metrics, options::Options};
use connection::Connection;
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
