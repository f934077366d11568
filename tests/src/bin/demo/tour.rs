//! A node, a client and real `dig` queries. What the tour says of each, it has checked.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{
    Agent, Client, CommandExt, DNS_V4, Hook, Node, Process, RecordType, dns, eventually, tools,
};
use tempfile::TempDir;

use crate::stop;

const POD: &str = "web-0.nginx.default.svc.cluster.local";
const POD_MANIFEST: &str = "nginx.yaml";
const OLD_ADDRESS: &str = "10.244.1.10";
const NEW_ADDRESS: &str = "10.244.7.42";
const OTHER: &str = "api.example.com";
const OTHER_ADDRESS: &str = "192.0.2.80";
const ROUND_TRIPS: usize = 5000;

pub struct Tour {
    agent: Agent,
    _server: Process,
    client: Client,
    node: Node,
    manifests: TempDir,
}

pub fn give() -> Result<Tour> {
    let tour = Tour::start()?;
    println!(
        "\nA client and a node, in private network namespaces. On the node, dnsxdp serves a copy of\n\
         examples/ with native XDP on {}, and dnsmasq stands behind it at {DNS_V4}.",
        tour.client.interface
    );
    println!("\n1. A pod's name is answered by XDP.");
    tour.dig(POD, OLD_ADDRESS, "answered")?;
    println!("\n2. Any other query is passed to the server.");
    tour.dig(OTHER, OTHER_ADDRESS, "passed")?;
    println!("\n3. The pod moves: {POD_MANIFEST} now gives it {NEW_ADDRESS}.");
    tour.move_pod()?;
    tour.dig(POD, NEW_ADDRESS, "answered")?;
    println!("\n4. What the kernel holds.");
    tour.dump()?;
    println!("\n5. A round trip from the client's socket, the median of {ROUND_TRIPS}.");
    for (path, name) in [("answered by XDP", POD), ("passed to dnsmasq", OTHER)] {
        println!("   {path:18} {:>8.1?}", tour.round_trip(name)?);
    }
    Ok(tour)
}

impl Tour {
    fn start() -> Result<Self> {
        let manifests = TempDir::with_prefix("dnsxdp-examples-")?;
        for file in fs::read_dir(tools::repository().join("examples"))? {
            let file = file?;
            fs::copy(file.path(), manifests.path().join(file.file_name()))?;
        }
        let node = Node::new()?;
        let client = node.add_client()?;
        let server = start_server(&node, &client)?;
        let agent = Agent::on(&node)?.hook(Hook::NativeXdp, &client);
        let agent = agent.manifests(&manifests).start()?;
        let link = node.netns.ip(&format!("link show {}", client.interface))?;
        ensure!(link.contains(" xdp "), "no native XDP: {link}");
        Ok(Self {
            agent,
            _server: server,
            client,
            node,
            manifests,
        })
    }

    fn dig(&self, name: &str, address: &str, outcome: &str) -> Result<()> {
        let counter = format!("dnsxdp_queries_total{{outcome=\"{outcome}\"}}");
        let before = self.agent.metric(&counter)?;
        let line = format!("dig @{DNS_V4} +noall +answer {name}");
        let printed = self.client.netns.run(&line)?;
        let after = self.agent.metric(&counter)?;
        println!("   $ {line}\n   {}", printed.trim_end());
        println!("   {counter} went from {before} to {after}");
        ensure!(printed.contains(address), "expected {address}");
        ensure!(after > before, "the query was not {outcome}");
        Ok(())
    }

    fn move_pod(&self) -> Result<()> {
        let path = self.manifests.path().join(POD_MANIFEST);
        let text = fs::read_to_string(&path)?;
        fs::write(&path, text.replace(OLD_ADDRESS, NEW_ADDRESS))?;
        let expected: std::net::IpAddr = NEW_ADDRESS.parse()?;
        eventually("the kernel has the new address", || {
            let reply = self.client.dns().ask(POD, RecordType::A)?;
            ensure!(dns::addresses(&reply) == [expected], "{reply}");
            Ok(())
        })
    }

    fn dump(&self) -> Result<()> {
        let mut bpftool = tools::command("bpftool")?;
        bpftool.args(["map", "dump", "pinned"]);
        let printed = bpftool.arg(self.node.pin_dir().join("records")).run()?;
        let entries: Vec<serde_json::Value> = serde_json::from_str(&printed)?;
        println!("   $ bpftool map dump pinned PIN_DIR/records    # here, one entry a line");
        for entry in entries {
            println!("   {entry}");
        }
        Ok(())
    }

    fn round_trip(&self, name: &str) -> Result<Duration> {
        let socket = self.client.dns().socket()?;
        let query = dns::query(name, RecordType::A)?.to_vec()?;
        let mut reply = [0; 512];
        let times = (0..ROUND_TRIPS).map(|_| {
            let start = Instant::now();
            socket.send(&query)?;
            socket.recv(&mut reply).context("no reply")?;
            Ok(start.elapsed())
        });
        let mut times = times.collect::<Result<Vec<_>>>()?;
        times.sort_unstable();
        Ok(times[ROUND_TRIPS / 2])
    }

    pub fn keep(self) -> Result<()> {
        let pins = self.node.bpffs.public_path().join("dnsxdp");
        println!(
            "\nIn another terminal:

  sudo nsenter --net={client} {dig} @{DNS_V4} {POD}
  sudo vi {manifest}
  sudo {bpftool} map dump pinned {pins}/records
  sudo {agent} status --pin-dir {pins}
  sudo {agent} top --pin-dir {pins}",
            client = self.client.netns.path().display(),
            dig = tools::find("dig")?.display(),
            manifest = self.manifests.path().join(POD_MANIFEST).display(),
            bpftool = tools::find("bpftool")?.display(),
            agent = tools::agent()?.display(),
            pins = pins.display(),
        );
        stop::wait();
        Ok(())
    }
}

fn start_server(node: &Node, client: &Client) -> Result<Process> {
    let mut dnsmasq = node.netns.command("dnsmasq")?;
    dnsmasq.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv"]);
    dnsmasq.args(["--no-hosts", "--bind-interfaces"]);
    dnsmasq.arg(format!("--listen-address={DNS_V4}"));
    dnsmasq.arg(format!("--host-record={OTHER},{OTHER_ADDRESS},60"));
    let mut server = Process::spawn(dnsmasq)?;
    let resolver = client.dns().tcp();
    server.wait_until("dnsmasq answers", || resolver.ask(OTHER, RecordType::A))?;
    Ok(server)
}
