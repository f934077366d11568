//! What a running agent offers: its routes and its pins.

use std::fs;

use anyhow::Result;
use dnsxdp_tests::{Agent, Client, Node, kept_link, tools};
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
    let kind = |pin: &std::path::Path| {
        let line = format!("bpftool --json map show pinned {}", pin.display());
        let shown: Value = serde_json::from_str(&node.netns.run(&line)?)?;
        anyhow::Ok(format!("map of type {}", shown["type"]))
    };
    for pin in fs::read_dir(node.pin_dir())? {
        let pin = pin?;
        if pin.path().is_file() {
            let (name, kind) = (pin.file_name(), kind(&pin.path())?);
            facts.insert(format!("{}: {kind}", name.display()));
        }
    }
    let links: Value = serde_json::from_str(&node.netns.run("ip -json link show veth0")?)?;
    let link = node
        .pin_dir()
        .join(format!("links/{}", links[0]["ifindex"]));
    assert!(link.exists(), "no pin at {}", link.display());
    let link = kept_link(&node.pin_dir())?;
    facts.insert(format!("links/IFINDEX: link of type {}", link["type"]));
    still_holds("pins", &facts)
}
