//! Asks the cluster's DNS over TCP, which the hooks never answer.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hickory_proto::op::{Message, MessageType, Query};
use hickory_proto::rr::{Name, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::k8s::objects::{ClusterDns, DNS_PORT};

const PATIENCE: Duration = Duration::from_secs(2);
/// Bounds the wait when no server can be reached.
const MAX_SERVERS: usize = 4;

/// Where to ask, best first. The endpoints serve while the Service's address isn't routed yet.
pub fn servers(dns: &ClusterDns, given: &[IpAddr]) -> Vec<SocketAddr> {
    let addresses = given.iter().chain(&dns.nameserver).chain(dns.cluster_ips());
    let addresses = addresses.map(|&address| SocketAddr::new(address, DNS_PORT));
    let mut servers = Vec::new();
    for server in addresses.chain(dns.endpoints()) {
        if servers.len() < MAX_SERVERS && !servers.contains(&server) {
            servers.push(server);
        }
    }
    servers
}

/// A name and a type to ask for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lookup {
    /// In lower case, without a final dot.
    pub name: String,
    pub kind: RecordType,
}

impl Lookup {
    pub fn new(name: impl Into<String>, kind: RecordType) -> Self {
        let name = name.into();
        Self { name, kind }
    }

    pub fn of(query: &Query) -> Self {
        let labels: Vec<_> = query.name().iter().map(String::from_utf8_lossy).collect();
        Self::new(labels.join("."), query.query_type())
    }

    pub fn query(&self) -> Result<Query> {
        let labels = self.name.split_terminator('.').map(str::as_bytes);
        Ok(Query::query(Name::from_labels(labels)?, self.kind))
    }
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Keeps one connection, to the first server that replies.
pub struct Client {
    servers: Vec<SocketAddr>,
    connection: Option<(SocketAddr, TcpStream)>,
    sent: u64,
}

impl Client {
    pub fn new(servers: Vec<SocketAddr>) -> Self {
        Self {
            servers,
            connection: None,
            sent: 0,
        }
    }

    /// The server that replied to the last query, if any did.
    pub fn server(&self) -> Option<SocketAddr> {
        self.connection.as_ref().map(|(server, _)| *server)
    }

    /// How many questions it has been given.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Any reply to this very question is a success, whatever its status.
    pub async fn ask(&mut self, name: &str, kind: RecordType) -> Result<Message> {
        let mut query = Message::query();
        query.metadata.id = fastrand::u16(..);
        query.metadata.recursion_desired = true;
        // The reply then has AD if the data is authentic, for those clients of the cache that ask.
        query.metadata.authentic_data = true;
        query.add_query(Lookup::new(name, kind).query()?);
        self.sent += 1;

        let (mut failures, mut slow) = (Vec::new(), None);
        if let Some((server, mut stream)) = self.connection.take() {
            match timeout(PATIENCE, exchange(&mut stream, &query)).await {
                Ok(Ok(reply)) => {
                    self.connection = Some((server, stream));
                    return Ok(reply);
                }
                // A server may close a connection at any time; CoreDNS does after 128 queries.
                Ok(Err(_)) => {}
                Err(_) => {
                    failures.push(format!("{server}: timed out"));
                    slow = Some(server);
                }
            }
        }
        for &server in self.servers.iter().filter(|it| Some(**it) != slow) {
            let attempt = timeout(PATIENCE, async {
                let mut stream = TcpStream::connect(server).await?;
                anyhow::Ok((exchange(&mut stream, &query).await?, stream))
            });
            match attempt.await.unwrap_or_else(|_| Err(anyhow!("timed out"))) {
                Ok((reply, stream)) => {
                    self.connection = Some((server, stream));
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
            && reply.metadata.message_type == MessageType::Response
            && reply.metadata.op_code == query.metadata.op_code
            && reply.queries == query.queries,
        "a reply to another query"
    );
    Ok(reply)
}
