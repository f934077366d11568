//! A DNS client whose encoder and decoder share no code with the responder.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hickory_proto::op::{Edns, Message, Query};
use hickory_proto::rr::{Name, RecordType};

use crate::Netns;

/// A query with a random id, recursion desired and no EDNS. The name keeps its letter case.
pub fn query(name: &str, kind: RecordType) -> Result<Message> {
    let labels = name.split_terminator('.').map(str::as_bytes);
    let mut message = Message::query();
    message.metadata.id = fastrand::u16(..);
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(Name::from_labels(labels)?, kind));
    Ok(message)
}

/// The addresses in a reply's answer section, sorted.
pub fn addresses(reply: &Message) -> Vec<IpAddr> {
    let answers = reply.answers.iter();
    let mut found: Vec<_> = answers.filter_map(|record| record.data.ip_addr()).collect();
    found.sort_unstable();
    found
}

/// Asks one server from inside one namespace. It never retries, so a lost query is an error.
#[derive(Clone)]
#[must_use]
pub struct Resolver {
    netns: Netns,
    server: SocketAddr,
    tcp: bool,
    edns: Option<u16>,
    timeout: Duration,
}

impl Resolver {
    /// A resolver that asks over UDP on port 53, without EDNS.
    pub fn new(netns: &Netns, server: impl Into<IpAddr>) -> Self {
        Self {
            netns: netns.clone(),
            server: SocketAddr::new(server.into(), 53),
            tcp: false,
            edns: None,
            timeout: Duration::from_secs(5),
        }
    }

    pub fn port(mut self, port: u16) -> Self {
        self.server.set_port(port);
        self
    }

    pub fn tcp(self) -> Self {
        Self { tcp: true, ..self }
    }

    /// Adds an OPT record that offers `size` bytes.
    pub fn edns(mut self, size: u16) -> Self {
        self.edns = Some(size);
        self
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn ask(&self, name: &str, kind: RecordType) -> Result<Message> {
        let mut message = query(name, kind)?;
        if let Some(size) = self.edns {
            let mut edns = Edns::new();
            edns.set_max_payload(size);
            message.set_edns(edns);
        }
        let reply = self.send(&message);
        reply.with_context(|| format!("asking {} for {kind} {name}", self.server))
    }

    /// Sends a message as it is.
    pub fn send(&self, message: &Message) -> Result<Message> {
        let reply = Message::from_vec(&self.exchange(&message.to_vec()?)?)?;
        ensure!(
            reply.metadata.id == message.metadata.id,
            "a reply to another query: {reply}"
        );
        Ok(reply)
    }

    /// Sends any bytes, from a new socket, and returns those of the reply.
    pub fn exchange(&self, request: &[u8]) -> Result<Vec<u8>> {
        if self.tcp {
            let connect = || Ok(TcpStream::connect_timeout(&self.server, self.timeout)?);
            let mut stream = self.netns.enter(connect)?;
            stream.set_read_timeout(Some(self.timeout))?;
            write_framed(&mut stream, request)?;
            return read_framed(&mut stream);
        }
        let socket = self.socket()?;
        socket.send(request)?;
        let mut reply = vec![0; usize::from(u16::MAX)];
        let length = socket.recv(&mut reply).context("no reply")?;
        reply.truncate(length);
        Ok(reply)
    }

    /// A UDP socket connected to the server, for those who send many queries.
    pub fn socket(&self) -> Result<UdpSocket> {
        let any: IpAddr = match self.server {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = self.netns.enter(|| Ok(UdpSocket::bind((any, 0))?))?;
        socket.connect(self.server)?;
        socket.set_read_timeout(Some(self.timeout))?;
        Ok(socket)
    }
}

pub(crate) fn write_framed(stream: &mut TcpStream, message: &[u8]) -> Result<()> {
    let length = u16::try_from(message.len())?.to_be_bytes();
    Ok(stream.write_all(&[&length, message].concat())?)
}

pub(crate) fn read_framed(stream: &mut TcpStream) -> Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message)?;
    Ok(message)
}
