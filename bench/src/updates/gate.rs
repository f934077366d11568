//! A TCP relay in front of the API server that can hold back what the server sends.
//!
//! Opening the gate fixes the moment at which a watch event arrives, and the API server's own work
//! is over by then.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{ControlPlane, Netns};
use nix::sys::socket;
use serde_json::Value;
use tempfile::NamedTempFile;

/// A size in bytes below that of any slice's event, and above that of a ping.
const LEAST_EVENT: usize = 400;
/// An event is taken to be whole after this much silence. A mistake only makes its time longer.
const SILENCE: Duration = Duration::from_millis(2);

pub struct Gate {
    held: Shared,
    listener: Arc<TcpListener>,
    kubeconfig: NamedTempFile,
}

/// What the gate holds back. `None` while it is open.
type Shared = Arc<Mutex<Option<Vec<Piece>>>>;

struct Piece {
    to: Arc<TcpStream>,
    bytes: Vec<u8>,
    came: Instant,
}

impl Gate {
    pub fn start(netns: &Netns, plane: &ControlPlane) -> Result<Self> {
        let mut config: Value = serde_json::from_slice(&fs::read(plane.admin_kubeconfig())?)?;
        let url = &mut config["clusters"][0]["cluster"]["server"];
        let server = url.as_str().and_then(|url| url.strip_prefix("https://"));
        let server = server.context("the kubeconfig has no server")?.to_owned();
        let held = Shared::default();
        let listener = netns.enter(|| {
            let listener = Arc::new(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
            let (accepting, held) = (listener.clone(), held.clone());
            thread::spawn(move || {
                while let Ok((client, _)) = accepting.accept() {
                    // The client sees a closed connection, and tries again.
                    let _ = relay(client, &server, held.clone());
                }
            });
            Ok(listener)
        })?;
        *url = format!("https://{}", listener.local_addr()?).into();
        let kubeconfig = NamedTempFile::with_prefix("dnsxdp-bench-")?;
        fs::write(&kubeconfig, config.to_string())?;
        Ok(Self {
            held,
            listener,
            kubeconfig,
        })
    }

    /// A kubeconfig that leads through this gate.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    pub fn close(&self) {
        lock(&self.held).get_or_insert_default();
    }

    pub fn wait_for_event(&self) -> Result<()> {
        let start = Instant::now();
        while !self.holds_event() {
            ensure!(start.elapsed().as_secs() < 30, "no watch event came");
            thread::sleep(SILENCE / 2);
        }
        Ok(())
    }

    /// Delivers what was held back.
    pub fn open(&self) -> Result<()> {
        // The lock stays taken, so that nothing overtakes these pieces.
        let mut held = lock(&self.held);
        for piece in held.take().unwrap_or_default() {
            piece.to.as_ref().write_all(&piece.bytes)?;
        }
        Ok(())
    }

    fn holds_event(&self) -> bool {
        let held = lock(&self.held);
        let pieces = held.as_deref().unwrap_or_default();
        pieces.iter().map(|piece| piece.bytes.len()).sum::<usize>() >= LEAST_EVENT
            && pieces.iter().all(|piece| piece.came.elapsed() >= SILENCE)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // This ends the accepting thread. The others end with their connections.
        let _ = socket::shutdown(self.listener.as_raw_fd(), socket::Shutdown::Both);
    }
}

fn lock(held: &Shared) -> MutexGuard<'_, Option<Vec<Piece>>> {
    held.lock().unwrap_or_else(PoisonError::into_inner)
}

fn relay(client: TcpStream, server: &str, held: Shared) -> io::Result<()> {
    let (client, server) = (Arc::new(client), Arc::new(TcpStream::connect(server)?));
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from, to) = (client.clone(), server.clone());
    thread::spawn(move || forward(&from, &to, &Shared::default()));
    thread::spawn(move || forward(&server, &client, &held));
    Ok(())
}

fn forward(mut from: &TcpStream, to: &Arc<TcpStream>, held: &Shared) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let bytes = &buffer[..length];
        if let Some(pieces) = lock(held).as_mut() {
            pieces.push(Piece {
                to: to.clone(),
                bytes: bytes.to_vec(),
                came: Instant::now(),
            });
            continue;
        }
        if to.as_ref().write_all(bytes).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
