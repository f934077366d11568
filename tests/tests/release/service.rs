//! What a running agent offers: its routes and its pins.

use std::fs;

use anyhow::Result;
use dnsxdp_tests::{Agent, Client, Node, tools};
use serde_json::Value;

use crate::snapshot::{Facts, still_holds};

fn start() -> Result<(Agent, Client, Node)> {
    let node = Node::new()?;
    let uplink = node.add_client()?;
    let agent = Agent::on(&node)?.manifests(tools::cases()).dns_addresses();
    let agent = agent.args(["--keep-attached", "--interface", &uplink.interface]);
    Ok((agent.start()?, uplink, node))
}

#[test]
fn no_route_is_gone() -> Result<()> {
    let (ready, _uplink, _node) = start()?;
    let node = Node::new()?;
    let folder = tempfile::tempdir()?;
    // Nothing listens on this node's loopback, so the agent never gets ready.
    let cluster = r#"{"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}]}"#;
    let kubeconfig = folder.path().join("kubeconfig");
    fs::write(&kubeconfig, cluster)?;
    let waiting = Agent::on(&node)?.kubeconfig(kubeconfig).spawn()?;

    let mut facts = Facts::new();
    for (state, agent) in [("ready", ready), ("waiting", waiting)] {
        for route in ["/healthz", "/readyz", "/metrics"] {
            let (status, _) = dnsxdp_tests::eventually("the agent listens", || agent.get(route))?;
            facts.insert(format!("{route} of a {state} agent: {status}"));
        }
    }
    still_holds("routes", &facts)
}

#[test]
fn no_pin_is_gone() -> Result<()> {
    let (_agent, _uplink, node) = start()?;
    let mut facts = Facts::new();
    let kind = |object: &str, pin: &std::path::Path| {
        let line = format!("bpftool --json {object} show pinned {}", pin.display());
        let shown: Value = serde_json::from_str(&node.netns.run(&line)?)?;
        anyhow::Ok(format!("{object} of type {}", shown["type"]))
    };
    for pin in fs::read_dir(node.pin_dir())? {
        let pin = pin?;
        if pin.path().is_file() {
            let (name, kind) = (pin.file_name(), kind("map", &pin.path())?);
            facts.insert(format!("{}: {kind}", name.display()));
        }
    }
    let links: Value = serde_json::from_str(&node.netns.run("ip -json link show veth0")?)?;
    let link = node
        .pin_dir()
        .join(format!("links/{}", links[0]["ifindex"]));
    facts.insert(format!("links/IFINDEX: {}", kind("link", &link)?));
    still_holds("pins", &facts)
}
