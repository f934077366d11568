//! Lists and watches on the API server.
//!
//! kube's `watcher` hides when a watch ends and has no time limits, so it can't tell a quiet cluster
//! from a cut connection. The lease depends on that difference, so this module runs its own
//! loop on kube's client.
//!
//! ```text
//! connection ─► list, watch ─► reflector ─► follower ─► supervisor ─► events
//!                                           (or churn, or definitions)
//! ```

mod churn;
mod connection;
mod credentials;
mod definitions;
mod discovery;
mod error;
mod follower;
mod freshness;
mod heartbeat;
mod list;
mod query;
mod reflector;
mod supervisor;
#[cfg(test)]
mod tests;
mod timing;
mod transport;
mod trouble;
mod watch;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc;

pub use credentials::{client, exec_client};

use super::{event::Event, handle::Wishes, metrics::Metrics, options::Options};
use connection::Connection;
use supervisor::Supervisor;

pub(super) async fn start(
    options: &Options,
    metrics: Metrics,
    out: mpsc::Sender<Event>,
    wishes: Wishes,
) -> Result<()> {
    let node = options.node()?;
    let connection = Connection::open(options.kubeconfig.as_deref(), metrics).await?;
    tracing::info!(server = connection.server, node, "following the API server");
    tokio::spawn(Supervisor::run(
        Arc::new(connection),
        options.clone(),
        node,
        out,
        wishes,
    ));
    Ok(())
}
