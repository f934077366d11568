//! A TCP server in front of CoreDNS that misbehaves for some names.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use dnsxdp_tests::{Message, Netns, RecordType, Resolver, dns};
use hickory_proto::op::MessageType;

/// The first label of each name for which the server misbehaves.
pub const FAULTS: [&str; 7] = ["name", "type", "id", "echo", "garbage", "silent", "endless"];

/// Serves at `address` while `scenario` runs. Other names get the reply of `coredns`.
pub fn serving<T>(
    netns: &Netns,
    address: SocketAddr,
    coredns: &Resolver,
    scenario: impl FnOnce() -> T,
) -> Result<T> {
    let listener = netns.enter(|| Ok(TcpListener::bind(address)?))?;
    listener.set_nonblocking(true)?;
    let stop = &AtomicBool::new(false);
    let outcome = thread::scope(|scope| {
        scope.spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                match listener.accept() {
                    // An error is the agent hanging up.
                    Ok((stream, _)) => drop(scope.spawn(move || serve(stream, coredns, stop))),
                    Err(_) => sleep(Duration::from_millis(2)),
                }
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scenario));
        stop.store(true, Ordering::Relaxed);
        outcome
    });
    Ok(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

fn serve(mut stream: TcpStream, coredns: &Resolver, stop: &AtomicBool) -> Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(3)))?;
    while !stop.load(Ordering::Relaxed) {
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        let mut bytes = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut bytes)?;
        let query = Message::from_vec(&bytes)?;
        let mut reply = coredns.send(&query)?;
        let name = query.queries[0].name().to_ascii();
        match name.split('.').next().unwrap_or_default() {
            "name" => reply.queries = dns::query("other.example.com", RecordType::A)?.queries,
            "type" => reply.queries = dns::query(&name, RecordType::AAAA)?.queries,
            "id" => reply.metadata.id ^= 1,
            "echo" => reply.metadata.message_type = MessageType::Query,
            "silent" => continue,
            "endless" => {
                while !stop.load(Ordering::Relaxed) {
                    stream.write_all(&[0xff])?;
                    sleep(Duration::from_millis(20));
                }
            }
            _ => {}
        }
        let mut bytes = reply.to_vec()?;
        if name.starts_with("garbage.") {
            bytes.truncate(bytes.len() - 3);
        }
        stream.write_all(&[&u16::try_from(bytes.len())?.to_be_bytes(), &*bytes].concat())?;
    }
    Ok(())
}
