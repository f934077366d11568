//! Runs the queue's jobs, each on a connection that has no other query in flight.

use std::future::pending;
use std::net::SocketAddr;

use anyhow::Result;
use hickory_proto::op::Message;
use tokio::task::JoinSet;

use super::client::Client;
use super::queue::Job;

/// Connections beyond this many are closed when their job ends.
const KEPT_OPEN: usize = 4;

#[derive(Default)]
pub struct Pool {
    /// The last one is used first, so that at a low rate a single connection does all the work.
    idle: Vec<(SocketAddr, Client)>,
    running: JoinSet<(Job, Result<Message>, SocketAddr, Client)>,
}

impl Pool {
    pub fn start(&mut self, job: Job, server: SocketAddr) {
        self.idle.retain(|(address, _)| *address == server);
        let idle = self.idle.pop().map(|(_, client)| client);
        let mut client = idle.unwrap_or_else(|| Client::new(vec![server]));
        self.running.spawn_local(async move {
            let reply = client.ask(&job.lookup.name, job.lookup.kind).await;
            (job, reply, server, client)
        });
    }

    /// Waits for a job to end. None is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<(Job, Result<Message>)> {
        let Some(ended) = self.running.join_next().await else {
            return pending().await;
        };
        let (job, reply, server, client) = ended?;
        if self.idle.len() < KEPT_OPEN {
            self.idle.push((server, client));
        }
        Ok((job, reply))
    }
}
