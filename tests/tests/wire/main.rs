//! The real agent over real veths, on each hook.

mod cases;
mod odd_packets;
mod tap;

use anyhow::Result;
use dnsxdp_tests::{Agent, Client, Hook, Marker, Node, tools};

/// A client, an agent that serves the cases, and a marker for what the agent passes.
struct Bed {
    agent: Agent,
    marker: Marker,
    client: Client,
    _node: Node,
}

impl Bed {
    fn start(hook: Hook, flags: &[&str]) -> Result<Self> {
        let node = Node::new()?;
        let client = node.add_client()?;
        let marker = Marker::start(&node)?;
        let agent = Agent::on(&node)?
            .hook(hook, &client)
            .manifests(tools::cases());
        let agent = agent
            .dns_addresses()
            .args(["--ttl=30"])
            .args(flags)
            .start()?;
        Ok(Self {
            agent,
            marker,
            client,
            _node: node,
        })
    }

    fn counted(&self, reason: &str) -> Result<u64> {
        self.agent
            .metric(&format!(r#"dnsxdp_queries_total{{reason="{reason}"}}"#))
    }
}
