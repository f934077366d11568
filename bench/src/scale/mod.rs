//! Time to ready, memory and idle CPU, as the cluster grows.

pub mod memory;

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{Agent, Client, ControlPlane, Hook, Node, Process, Signal};
use tempfile::NamedTempFile;

use self::memory::Memory;
use crate::figures::{Figures, grouped};
use crate::names::{self, Names};
use crate::servers::{self, COREDNS, Cache, Peer};
use crate::{progress, usage};

pub const SIZES: [u32; 3] = [1000, 15_000, 150_000];
pub const LEVELS: [&str; 2] = ["pod-a", "cluster"];
pub const SMALL_SERVICES: &str = "20,000 Services of 3 pods, cluster";
pub const READY: &str = "ready after, s";
pub const MEMORY: &str = "peak memory, MiB";
pub const KERNEL: &str = "of it in the kernel";
pub const IDLE_CPU: &str = "idle CPU, %";

/// The measured CoreDNS listens here. Another, on port 53, is what the agent learns from.
const SECOND_PORT: u16 = 54;

pub fn case(endpoints: u32, contestant: &str) -> String {
    format!("{} endpoints, {contestant}", grouped(endpoints))
}

struct Bed {
    client: Client,
    plane: ControlPlane,
    node: Node,
    endpoints: u32,
}

pub fn measure(quick: bool) -> Result<Figures> {
    let (sizes, rounds, idle) = if quick {
        (&SIZES[..2], 1, Duration::from_secs(5))
    } else {
        (&SIZES[..], 6, Duration::from_secs(20))
    };
    let node = Node::new()?;
    let plane = ControlPlane::start(&node.netns)?;
    names::prepare(&plane)?;
    let mut bed = Bed {
        client: servers::add_pod(&node, &plane)?,
        plane,
        node,
        endpoints: 0,
    };
    let mut figures = Figures::default();
    for &size in sizes {
        let what = format!("{} endpoints", grouped(size));
        progress::say(&format!("  creating {what}"));
        Names::SHORT.create(&bed.plane.api, bed.endpoints..size)?;
        bed.endpoints = size;
        let _upstream = bed.start_coredns(53)?;
        for _ in progress::rounds(&what, rounds) {
            for level in LEVELS {
                let (mut agent, ready) = bed.start_agent(level).context(level)?;
                note_start(&mut figures, &case(size, level), ready, agent.pid())?;
                agent.stop(Signal::SIGTERM)?;
            }
            let (coredns, ready) = bed.start_coredns(SECOND_PORT)?;
            let pid = coredns.process.pid();
            note_start(&mut figures, &case(size, COREDNS), ready, pid)?;
        }
        if size == SIZES[0] {
            progress::say(&format!("  idling for {idle:?}"));
            bed.idle(idle, &mut figures)?;
        }
    }
    drop(bed);
    small_services(&mut figures)?;
    Ok(figures)
}

/// Only the maps are of interest here, so the objects come from a file.
fn small_services(figures: &mut Figures) -> Result<()> {
    const PODS: u32 = 60_000;
    let (node, file) = (Node::new()?, NamedTempFile::with_suffix(".json")?);
    let client = node.add_client()?;
    fs::write(&file, Names::Short(3).manifest(PODS))?;
    let agent = Agent::on(&node)?
        .hook(Hook::Tc, &client)
        .manifests(file.path());
    let agent = agent.args(["--answer=cluster"]).dns_addresses().start()?;
    Names::Short(3).expect_pod(&client.dns(), PODS - 1)?;
    figures.note(SMALL_SERVICES, KERNEL, Memory::of(agent.pid())?.kernel);
    Ok(())
}

fn note_start(figures: &mut Figures, case: &str, ready: Duration, pid: u32) -> Result<()> {
    let memory = Memory::of(pid)?;
    figures.note(case, READY, ready.as_secs_f64());
    figures.note(case, MEMORY, memory.total());
    if memory.kernel > 0.0 {
        figures.note(case, KERNEL, memory.kernel);
    }
    Ok(())
}

impl Bed {
    /// The agent counts as ready when `/readyz` says so. The kernel must then hold every name.
    fn start_agent(&self, level: &str) -> Result<(Agent, Duration)> {
        let kubeconfig = self.plane.admin_kubeconfig();
        let agent = servers::watching_agent(&self.node, &self.client, &kubeconfig, level, None)?;
        let start = Instant::now();
        let mut agent = agent.spawn()?;
        while !matches!(agent.get("/readyz"), Ok((200, _))) {
            pause(&mut agent, start)?;
        }
        let ready = start.elapsed();
        Names::SHORT.expect_pod(&self.client.dns(), self.endpoints - 1)?;
        let metrics = agent.metrics()?;
        ensure!(servers::answered(&metrics)? == 1, "ready, but it passes");
        let records = metrics.count("dnsxdp_records")?;
        ensure!(records >= self.endpoints.into(), "only {records} records");
        Ok((agent, ready))
    }

    /// CoreDNS counts as ready when it gives the address of the last pod in the list.
    fn start_coredns(&self, port: u16) -> Result<(Peer, Duration)> {
        let kubeconfig = self.plane.admin_kubeconfig();
        let server = self.client.dns().port(port).tcp();
        let start = Instant::now();
        let mut coredns = Peer::coredns(&self.node, &kubeconfig, port, Cache::Off, None)?;
        while Names::SHORT
            .expect_pod(&server, self.endpoints - 1)
            .is_err()
        {
            pause(&mut coredns.process, start)?;
        }
        Ok((coredns, start.elapsed()))
    }

    fn idle(&self, span: Duration, figures: &mut Figures) -> Result<()> {
        let (agent, _) = self.start_agent(LEVELS[1])?;
        let (coredns, _) = self.start_coredns(SECOND_PORT)?;
        let both = [(LEVELS[1], agent.pid()), (COREDNS, coredns.process.pid())];
        let before = both.map(|(_, pid)| usage::process_time(&[pid]));
        let start = Instant::now();
        thread::sleep(span);
        let after = both.map(|(_, pid)| usage::process_time(&[pid]));
        let elapsed = start.elapsed();
        for ((name, _), (before, after)) in both.into_iter().zip(before.into_iter().zip(after)) {
            let share = after?.saturating_sub(before?).div_duration_f64(elapsed);
            let case = case(self.endpoints, name);
            figures.note(&case, IDLE_CPU, 100.0 * share);
        }
        Ok(())
    }
}

/// Polls at a fixed rate. The test bed's `eventually` backs off, which would blur the time.
fn pause(process: &mut Process, start: Instant) -> Result<()> {
    process.ensure_running()?;
    let patient = start.elapsed() < Duration::from_mins(2);
    ensure!(patient, "it never got ready:\n{}", process.logs());
    thread::sleep(Duration::from_millis(5));
    Ok(())
}
