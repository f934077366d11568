//! The set-up of each test on the wire.

use anyhow::Result;
use dnsxdp_tests::{Agent, Client, Hook, Marker, Node, tools};

/// A client, an agent that serves the cases, and a marker for what the agent passes.
pub struct Bed {
    pub hook: Hook,
    pub agent: Agent,
    pub marker: Marker,
    pub client: Client,
    _node: Node,
}

impl Bed {
    pub fn start(hook: Hook, flags: &[&str]) -> Result<Self> {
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
            hook,
            agent,
            marker,
            client,
            _node: node,
        })
    }

    pub fn counted(&self, reason: &str) -> Result<u64> {
        self.agent
            .metric(&format!(r#"dnsxdp_queries_total{{reason="{reason}"}}"#))
    }
}
