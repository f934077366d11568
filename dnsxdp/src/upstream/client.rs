//! Asks the cluster's DNS over TCP, which the hooks never answer.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hickory_proto::op::{Message, MessageType, Query};
use hickory_proto::rr::{Name, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::k8s::objects::{ClusterDns, Service};

const PORT: u16 = 53;
const PATIENCE: Duration = Duration::from_secs(2);
/// Bounds the wait when no server can be reached.
const MAX_SERVERS: usize = 4;

/// Where to ask, best first. The endpoints serve while the Service's address isn't routed yet.
pub fn servers(dns: &ClusterDns, given: &[IpAddr]) -> Vec<SocketAddr> {
    let cluster_ips = dns.service.iter().flat_map(Service::cluster_ips);
    let endpoints = dns.slices.iter().flat_map(|slice| &slice.endpoints);
    let all = (given.iter().chain(cluster_ips)).chain(endpoints.map(|endpoint| &endpoint.address));
    let mut servers = Vec::new();
    for server in all.map(|&address| SocketAddr::new(address, PORT)) {
        if servers.len() < MAX_SERVERS && !servers.contains(&server) {
            servers.push(server);
        }
    }
    servers
}

/// Keeps one connection, to the first server that replies.
pub struct Client {
    servers: Vec<SocketAddr>,
    connection: Option<TcpStream>,
}

impl Client {
    pub fn new(servers: Vec<SocketAddr>) -> Self {
        Self {
            servers,
            connection: None,
        }
    }

    /// Any reply is a success, whatever its status.
    pub async fn ask(&mut self, name: &str, kind: RecordType) -> Result<Message> {
        let labels = name.split_terminator('.').map(str::as_bytes);
        let mut query = Message::query();
        query.metadata.id = fastrand::u16(..);
        query.metadata.recursion_desired = true;
        query.add_query(Query::query(Name::from_labels(labels)?, kind));

        // A server may close a connection at any time, so a failure here says nothing yet.
        if let Some(mut stream) = self.connection.take()
            && let Ok(Ok(reply)) = timeout(PATIENCE, exchange(&mut stream, &query)).await
        {
            self.connection = Some(stream);
            return Ok(reply);
        }
        let mut failures = Vec::new();
        for server in &self.servers {
            let attempt = timeout(PATIENCE, async {
                let mut stream = TcpStream::connect(server).await?;
                anyhow::Ok((exchange(&mut stream, &query).await?, stream))
            });
            match attempt.await.unwrap_or_else(|_| Err(anyhow!("timed out"))) {
                Ok((reply, stream)) => {
                    self.connection = Some(stream);
                    return Ok(reply);
                }
                Err(error) => failures.push(format!("{server}: {error:#}")),
            }
        }
        ensure!(
            !failures.is_empty(),
            "the cluster's DNS has no known address; check --dns-service, or give --dns-address"
        );
        bail!("no reply over TCP from {}", failures.join("; "))
    }
}

async fn exchange(stream: &mut TcpStream, query: &Message) -> Result<Message> {
    let bytes = query.to_vec()?;
    let length = u16::try_from(bytes.len())?.to_be_bytes();
    stream.write_all(&[&length, &*bytes].concat()).await?;

    let mut bytes = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut bytes).await?;
    let reply = Message::from_vec(&bytes).context("a malformed reply")?;
    ensure!(
        reply.metadata.id == query.metadata.id
            && reply.metadata.message_type == MessageType::Response,
        "a reply to another query"
    );
    Ok(reply)
}
