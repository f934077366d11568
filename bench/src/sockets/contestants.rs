//! All the contestants, each behind a veth of its own, and all running at once.

use std::any::Any;
use std::net::UdpSocket;
use std::path::Path;
use std::{fs, process};

use anyhow::{Context, Result};
use aya::programs::{TcAttachType, XdpMode, tc};
use dnsxdp_tests::{Client, CommandExt, ControlPlane, Hook, Node, Signal};
use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};
use tempfile::TempDir;

use super::cases::{CACHED_COREDNS, KNOT, NSD, STEERED, dnsxdp_on, reflector_on};
use super::queries::Reply;
use crate::program::Yardsticks;
use crate::servers::{self, COREDNS, Cache, HOOKS, Peer};
use crate::{names, usage};

/// Where a contestant spends its time.
pub enum Work {
    /// In the BPF programs that the process with this id holds.
    Programs(u32),
    Processes(Vec<u32>),
}

pub struct Contestant {
    pub name: String,
    pub socket: UdpSocket,
    pub reply: Reply,
    pub work: Work,
}

#[derive(Default)]
pub struct Lineup {
    pub contestants: Vec<Contestant>,
    /// The servers and hooks, which must outlive the measurement.
    guards: Vec<Box<dyn Any>>,
}

impl Lineup {
    pub fn start(pods: u32, core: usize) -> Result<Self> {
        let mut field = Self::default();
        let dir = TempDir::with_prefix("dnsxdp-bench-")?;
        let manifest = dir.path().join("names.json");
        fs::write(&manifest, names::manifest(pods))?;
        for hook in HOOKS {
            field.add_agent(&dnsxdp_on(hook), hook, &manifest, None)?;
            field.add_reflector(hook)?;
        }
        field.add_agent(STEERED, Hook::Tc, &manifest, Some(core))?;
        field.guards.push(Box::new(dir));

        let zone = names::zone_file(pods)?;
        let node = Node::new()?;
        field.add_peer(KNOT, Peer::knot(&node, &zone, core)?, &node, 53, pods)?;
        field.guards.push(Box::new(node));
        let node = Node::new()?;
        field.add_peer(NSD, Peer::nsd(&node, &zone, core)?, &node, 53, pods)?;
        field.guards.push(Box::new(node));
        field.add_corednses(pods, core)?;
        Ok(field)
    }

    /// Unless it is steered to a core of its own, the BPF program runs on the client's.
    fn add_agent(
        &mut self,
        name: &str,
        hook: Hook,
        manifest: &Path,
        core: Option<usize>,
    ) -> Result<()> {
        let node = Node::new()?;
        let client = servers::add_client(&node, Some(hook))?;
        let agent = servers::standalone_agent(&node, &client, hook, manifest)?;
        if let Some(core) = core {
            steer(&node, &client.interface, core)?;
        }
        let work = Work::Programs(agent.pid());
        self.enter(name, &client, 53, Reply::Answer, work)?;
        self.guards.push(Box::new((agent, client, node)));
        Ok(())
    }

    fn add_reflector(&mut self, hook: Hook) -> Result<()> {
        let node = Node::new()?;
        let client = servers::add_client(&node, Some(hook))?;
        let mut programs = Yardsticks::load(0)?;
        let veth = &client.interface;
        node.netns.enter(|| {
            let mode = match hook {
                Hook::NativeXdp => XdpMode::Driver,
                Hook::GenericXdp => XdpMode::Skb,
                Hook::Tc => {
                    let reflector = programs.tc("reflect_tc")?;
                    // On kernels without tcx, a tc program needs a clsact qdisc.
                    if reflector.attach(veth, TcAttachType::Ingress).is_err() {
                        tc::qdisc_add_clsact(veth)?;
                        reflector.attach(veth, TcAttachType::Ingress)?;
                    }
                    return Ok(());
                }
            };
            programs.xdp("reflect_xdp")?.attach(veth, mode)?;
            Ok(())
        })?;
        let work = Work::Programs(process::id());
        self.enter(&reflector_on(hook), &client, 53, Reply::Reflection, work)?;
        self.guards
            .push(Box::new((Attached(Some(programs), node), client)));
        Ok(())
    }

    fn add_corednses(&mut self, pods: u32, core: usize) -> Result<()> {
        let node = Node::new()?;
        let mut plane = ControlPlane::start(&node.netns)?;
        names::prepare(&plane)?;
        names::create(&plane.api, 0..pods)?;
        let kubeconfig = plane.admin_kubeconfig();
        for (name, port, cache) in [(CACHED_COREDNS, 54, Cache::On), (COREDNS, 53, Cache::Off)] {
            let peer = Peer::coredns(&node, &kubeconfig, port, cache, Some(core))?;
            self.add_peer(name, peer, &node, port, pods)?;
        }
        // The API server's housekeeping would take time from the servers' core.
        plane.apiserver.signal(Signal::SIGSTOP)?;
        self.guards.push(Box::new((plane, node)));
        Ok(())
    }

    fn add_peer(
        &mut self,
        name: &str,
        mut peer: Peer,
        node: &Node,
        port: u16,
        pods: u32,
    ) -> Result<()> {
        let client = servers::add_client(node, None)?;
        let server = client.dns().port(port).tcp();
        let loaded = || names::expect_pod(&server, pods - 1);
        peer.process
            .wait_until(&format!("{name} has loaded"), loaded)?;
        let work = Work::Processes(usage::family(peer.process.pid())?);
        self.enter(name, &client, port, Reply::Answer, work)?;
        self.guards.push(Box::new((peer, client)));
        Ok(())
    }

    fn enter(
        &mut self,
        name: &str,
        client: &Client,
        port: u16,
        reply: Reply,
        work: Work,
    ) -> Result<()> {
        let socket = client.dns().port(port).socket()?;
        // XDP's replies take a page each.
        setsockopt(&socket, RcvBufForce, &(4 << 20))?;
        self.contestants.push(Contestant {
            name: name.into(),
            socket,
            reply,
            work,
        });
        Ok(())
    }
}

/// Has the kernel handle what arrives on a veth on one core (RPS).
fn steer(node: &Node, veth: &str, core: usize) -> Result<()> {
    // The mask is in words of 32 bits, the highest first.
    let mask = format!("{:x}{}", 1u32 << (core % 32), ",00000000".repeat(core / 32));
    // Only a sysfs that is mounted from within the namespace shows its interfaces.
    let script = r#"mount -t sysfs sysfs /sys && for queue in /sys/class/net/"$1"/queues/rx-*
        do echo "$2" > "$queue/rps_cpus" || exit; done"#;
    let mut command = node.netns.command("unshare")?;
    command.args(["--mount", "sh", "-c", script, "sh", veth, &mask]);
    command
        .run()
        .map(drop)
        .context("steering packets to the other core")
}

/// Programs on a node's veth. Without tcx, aya detaches by index, in the namespace of the drop.
struct Attached(Option<Yardsticks>, Node);

impl Drop for Attached {
    fn drop(&mut self) {
        let mut programs = self.0.take();
        let _ = self.1.netns.enter(|| {
            programs = None;
            Ok(())
        });
        // The programs are still here only if the namespace could not be entered.
        std::mem::forget(programs);
    }
}
