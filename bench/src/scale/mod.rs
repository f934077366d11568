//! Time to ready, memory and idle CPU, as the cluster grows.

pub mod memory;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{Agent, Client, ControlPlane, Node, Process, Signal};

use self::memory::Memory;
use crate::figures::{Figures, grouped};
use crate::servers::{self, COREDNS, Cache, LEVELS, Peer};
use crate::{names, progress, usage};

pub const SIZES: [u32; 3] = [1000, 15_000, 150_000];
pub const READY: &str = "ready after, s";
pub const MEMORY: &str = "peak memory, MiB";
const KERNEL: &str = "of it in the kernel";
pub const IDLE_CPU: &str = "idle CPU, %";
pub const IDLE_MEMORY: &str = "peak after idling, MiB";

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
        (&SIZES[..], 3, Duration::from_secs(30))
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
        names::create(&bed.plane.api, bed.endpoints..size)?;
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
        if size == SIZES[0] || size == SIZES[2] {
            progress::say(&format!("  idling for {idle:?}"));
            bed.idle(idle, &mut figures)?;
        }
    }
    Ok(figures)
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
        names::expect_pod(&self.client.dns(), self.endpoints - 1)?;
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
        while names::expect_pod(&server, self.endpoints - 1).is_err() {
            pause(&mut coredns.process, start)?;
        }
        Ok((coredns, start.elapsed()))
    }

    fn idle(&self, span: Duration, figures: &mut Figures) -> Result<()> {
        let (agent, _) = self.start_agent(LEVELS[0])?;
        let (coredns, _) = self.start_coredns(SECOND_PORT)?;
        let both = [(LEVELS[0], agent.pid()), (COREDNS, coredns.process.pid())];
        let before = both.map(|(_, pid)| usage::process_time(&[pid]));
        let start = Instant::now();
        thread::sleep(span);
        let after = both.map(|(_, pid)| usage::process_time(&[pid]));
        let elapsed = start.elapsed();
        for ((name, pid), (before, after)) in both.into_iter().zip(before.into_iter().zip(after)) {
            let share = after?.saturating_sub(before?).div_duration_f64(elapsed);
            let case = case(self.endpoints, name);
            figures.note(&case, IDLE_CPU, 100.0 * share);
            figures.note(&case, IDLE_MEMORY, Memory::of(pid)?.total());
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
