//! What each hook costs a pod's other traffic: iperf3 from the pod to its node.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use dnsxdp_tests::{Agent, Client, CommandExt, Hook, NODE_V4, Node, Process};
use serde_json::Value;
use tempfile::TempDir;

use crate::cores::Cores;
use crate::figures::Figures;
use crate::servers::{self, HOOKS, hook_name};
use crate::{names, progress};

pub const SPEED: &str = "Gbit/s";
pub const SHARE: &str = "% of no hook";
const NO_HOOK: &str = "no hook";
/// A second case without a hook. It differs from the first only by chance, so it shows what the
/// method can resolve.
const CONTROL: &str = "no hook, again";

struct Route {
    name: &'static str,
    _server: Process,
    _agent: Option<Agent>,
    client: Client,
    _node: Node,
}

pub fn measure(quick: bool) -> Result<Figures> {
    let (rounds, size) = if quick { (3, "256M") } else { (25, "1G") };
    let cores = Cores::find()?;
    let dir = TempDir::with_prefix("dnsxdp-bench-")?;
    let manifest = dir.path().join("names.json");
    fs::write(&manifest, names::manifest(1000))?;
    let hooks = HOOKS.map(|hook| (hook_name(hook), Some(hook)));
    let routes = [(CONTROL, None), (NO_HOOK, None)].into_iter().chain(hooks);
    let routes = routes.map(|(name, hook)| Route::start(name, hook, &manifest, cores));
    let routes = routes.collect::<Result<Vec<_>>>()?;

    let mut speeds = Figures::default();
    for round in progress::rounds("throughput", rounds) {
        for route in progress::turns(&routes, round) {
            let speed = route.send(size, cores).context(route.name)?;
            speeds.note(route.name, SPEED, speed);
        }
    }
    let mut figures = Figures::default();
    let of = |name| speeds.get(name, SPEED).context("no rounds");
    for name in [NO_HOOK, CONTROL].into_iter().chain(HOOKS.map(hook_name)) {
        for (speed, plain) in of(name)?.0.iter().zip(&of(NO_HOOK)?.0) {
            figures.note(name, SPEED, *speed);
            if name != NO_HOOK {
                figures.note(name, SHARE, 100.0 * speed / plain);
            }
        }
    }
    Ok(figures)
}

impl Route {
    fn start(
        name: &'static str,
        hook: Option<Hook>,
        manifest: &Path,
        cores: Cores,
    ) -> Result<Self> {
        let node = Node::new()?;
        let client = servers::add_client(&node, hook)?;
        let agent = hook.map(|hook| servers::standalone_agent(&node, &client, hook, manifest));
        let mut command = node.netns.command("iperf3")?;
        command.args(["--server", "--forceflush", "--bind", &NODE_V4.to_string()]);
        command.args(["--affinity", &cores.server.to_string()]);
        let server = Process::spawn(command)?;
        server.wait_for_log("listening")?;
        Ok(Self {
            name,
            _server: server,
            _agent: agent.transpose()?,
            client,
            _node: node,
        })
    }

    fn send(&self, size: &str, cores: Cores) -> Result<f64> {
        let mut command = self.client.netns.command("iperf3")?;
        command.args(["--json", "--bytes", size, "--client", &NODE_V4.to_string()]);
        command.args(["--affinity", &format!("{},{}", cores.client, cores.server)]);
        let report: Value = serde_json::from_str(&command.run()?)?;
        let speed = report["end"]["sum_received"]["bits_per_second"].as_f64();
        Ok(speed.with_context(|| format!("iperf3: {}", report["error"]))? / 1e9)
    }
}
