//! Several pairs of agent and CoreDNS on one control plane, each with its own addresses.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Result, ensure};
use dnsxdp_tests::{
    Agent, Client, ControlPlane, CoreDns, DNS_V4, DNS_V6, Hook, Marker, Message, Node, RecordType,
    Resolver, ResponseCode,
};

use serde_json::json;

const NODE_NAME: &str = "bed";

pub struct Cluster {
    pub plane: ControlPlane,
    pub node: Arc<Node>,
    sites: AtomicU8,
}

pub struct Site {
    node: Arc<Node>,
    kubeconfig: PathBuf,
    corefile: String,
    pub client: Client,
    /// Where the site's CoreDNS listens.
    pub server: Ipv4Addr,
    /// A second DNS address with a marker behind it, which tells the kernel's replies apart.
    pub probe: Ipv4Addr,
    pub marker: Marker,
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let node = Arc::new(Node::new()?);
        let plane = ControlPlane::start(&node.netns)?;
        plane.add_kube_dns()?;
        // The controllers would delete the pods of a node that doesn't exist.
        plane
            .api
            .create("/api/v1/nodes", &json!({"metadata": {"name": NODE_NAME}}))?;
        Ok(Self {
            plane,
            node,
            sites: AtomicU8::new(1),
        })
    }

    pub fn site(&self) -> Result<Site> {
        let number = self.sites.fetch_add(1, Ordering::Relaxed);
        let [server, probe] = [1, 2].map(|net| Ipv4Addr::new(10, 97, net, number));
        let netns = &self.node.netns;
        netns.ip(&format!(
            "address add {server} dev lo\naddress add {probe} dev lo"
        ))?;
        let client = self.node.add_client()?;
        self.plane.add_client_pod(&client, NODE_NAME)?;
        Ok(Site {
            node: Arc::clone(&self.node),
            kubeconfig: self.plane.admin_kubeconfig(),
            corefile: CoreDns::corefile(&self.plane, "OPTIONS", "PLUGINS")
                .replace(&format!("{DNS_V4} {DNS_V6}"), &server.to_string()),
            client,
            server,
            probe,
            marker: Marker::start_at(netns, &[probe.into()])?,
        })
    }
}

impl Site {
    /// The arguments are those of [`CoreDns::corefile`].
    pub fn corefile(&self, options: &str, plugins: &str) -> String {
        self.corefile
            .replace("OPTIONS", options)
            .replace("PLUGINS", plugins)
    }

    pub fn start_coredns(&self, corefile: &str) -> Result<CoreDns> {
        let mut coredns = CoreDns::spawn(&self.node.netns, corefile)?;
        // Until all its watches have listed, CoreDNS gives SERVFAIL for NXDOMAIN.
        coredns.wait_until("CoreDNS has synced", || {
            let reply = self
                .coredns()
                .tcp()
                .ask("x.x.svc.cluster.local", RecordType::A)?;
            ensure!(
                reply.metadata.response_code == ResponseCode::NXDomain,
                "{reply}"
            );
            let name = "kubernetes.default.svc.cluster.local";
            let reply = self.coredns().tcp().ask(name, RecordType::A)?;
            ensure!(!reply.answers.is_empty(), "{reply}");
            Ok(())
        })?;
        Ok(coredns)
    }

    /// `flags` are split at spaces.
    pub fn start_agent(&self, hook: Hook, flags: &str) -> Result<Agent> {
        Agent::on(&self.node)?
            .hook(hook, &self.client)
            .kubeconfig(&self.kubeconfig)
            .args(["--node-name", NODE_NAME, "--pin-dir"])
            .args([self.node.bpffs.path().join(&self.client.interface)])
            .args([format!("--dns-address={},{}", self.server, self.probe)])
            .args(flags.split_whitespace())
            .start()
    }

    /// Asks CoreDNS from the node itself, past no hook.
    pub fn coredns(&self) -> Resolver {
        Resolver::new(&self.node.netns, self.server)
    }

    /// The kernel's reply, or nothing if it passes the query.
    pub fn kernel(&self, name: &str, kind: RecordType) -> Result<Option<Message>> {
        let reply = Resolver::new(&self.client.netns, self.probe).ask(name, kind)?;
        Ok((!Marker::sent(&reply)).then_some(reply))
    }
}
