//! Several pairs of agent and CoreDNS on one control plane, each with its own addresses.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::objects::{Endpoint, Kind, Service};
use dnsxdp_tests::{
    Agent, Client, ControlPlane, CoreDns, DNS_V4, DNS_V6, Hook, Marker, Message, Node, RecordType,
    Resolver, ResponseCode, Shared, dns, eventually,
};
use serde_json::{Value, json};

use crate::oracle;

const NODE_NAME: &str = "bed";

pub const POD: &str = "web-0.web.default.svc.cluster.local";
pub const OTHER_POD: &str = "web-1.web.default.svc.cluster.local";
pub const FRONT: &str = "front.default.svc.cluster.local";
pub const MISSING: &str = "x.nowhere.svc.cluster.local";
/// A denial of the first and an answer for the second show that CoreDNS has synced.
pub const SYNC_PROBES: [&str; 2] = [
    "x.x.svc.cluster.local",
    "kubernetes.default.svc.cluster.local",
];

/// A cluster with the headless Service `web` and the ClusterIP Service `front`. Scenarios add
/// objects of their own.
static SHARED: Shared<Cluster> = Shared::new(|| {
    let cluster = Cluster::start()?;
    let pods = [0, 1].map(|n| Endpoint::named(&format!("web-{n}"), [10, 244, 0, 1 + n]));
    cluster.add(&Service::headless("default", "web"), pods)?;
    let front = Kind::ClusterIp(vec![[10, 96, 5, 1].into()]);
    cluster.add(
        &Service::new("default", "front", front),
        [Endpoint::new([10, 244, 0, 9])],
    )?;
    Ok(cluster)
});

/// The variant of `scenarios!` that gives a scenario a site of its own in the shared cluster.
pub fn at_own_site(scenario: fn(&Cluster, &Site) -> Result<()>) -> Result<()> {
    SHARED.concurrently(|cluster| scenario(cluster, &cluster.site()?))
}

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

    /// Puts a Service and one slice of it.
    pub fn add(
        &self,
        service: &Service,
        endpoints: impl IntoIterator<Item = Endpoint>,
    ) -> Result<()> {
        self.plane.api.put(service)?;
        self.plane.api.put(&service.slice("0", endpoints))
    }

    /// Adds a client with its Pod.
    pub fn client(&self) -> Result<Client> {
        let client = self.node.add_client()?;
        self.plane.add_client_pod(&client, NODE_NAME)?;
        Ok(client)
    }

    pub fn site(&self) -> Result<Site> {
        let number = self.sites.fetch_add(1, Ordering::Relaxed);
        let [server, probe] = [1, 2].map(|net| Ipv4Addr::new(10, 97, net, number));
        let netns = &self.node.netns;
        netns.ip(&format!(
            "address add {server} dev lo\naddress add {probe} dev lo"
        ))?;
        let client = self.client()?;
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
            let [absent, present] = SYNC_PROBES;
            let reply = self.coredns().tcp().ask(absent, RecordType::A)?;
            ensure!(
                reply.metadata.response_code == ResponseCode::NXDomain,
                "{reply}"
            );
            let reply = self.coredns().tcp().ask(present, RecordType::A)?;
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
            .args([self.pin_dir()])
            .args([format!("--dns-address={},{}", self.server, self.probe)])
            .args(flags.split_whitespace())
            .start()
    }

    fn pin_dir(&self) -> PathBuf {
        self.node.bpffs.path().join(&self.client.interface)
    }

    /// Runs a subcommand against the site's agent, and returns what it prints, whatever its exit code.
    pub fn cli(&self, line: &str) -> Result<String> {
        let mut command = Agent::command(&self.node)?;
        command
            .env("DNSXDP_PIN_DIR", self.pin_dir())
            .args(line.split(' '));
        Ok(String::from_utf8(command.output()?.stdout)?)
    }

    pub fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.cli("status --json")?)?)
    }

    /// Asks CoreDNS from the node itself, past no hook.
    pub fn coredns(&self) -> Resolver {
        Resolver::new(&self.node.netns, self.server)
    }

    /// The kernel's reply, or nothing if it passes the query.
    pub fn kernel(&self, name: &str, kind: RecordType) -> Result<Option<Message>> {
        self.kernel_for(&self.client, &dns::query(name, kind)?)
    }

    /// Like [`kernel`](Self::kernel), for any client and any query.
    pub fn kernel_for(&self, client: &Client, query: &Message) -> Result<Option<Message>> {
        let reply = Resolver::new(&client.netns, self.probe).send(query)?;
        Ok((!Marker::sent(&reply)).then_some(reply))
    }

    /// Asks until the kernel answers, and returns its first reply.
    pub fn wait_answered(&self, name: &str, kind: RecordType) -> Result<Message> {
        let what = format!("the kernel answers {kind} {name}");
        eventually(&what, || self.kernel(name, kind)?.context("it passes"))
    }

    /// Puts one query to both the kernel and CoreDNS.
    pub fn compare(&self, name: &str, kind: RecordType) -> Result<Comparison> {
        let query = dns::query(name, kind)?;
        let Some(ours) = self.kernel_for(&self.client, &query)? else {
            return Ok(Comparison::Passed);
        };
        let theirs = self.coredns().send(&query)?;
        let same = oracle::same(&ours, &theirs);
        let both = format!("kernel:\n{ours}CoreDNS:\n{theirs}");
        let denied = ours.metadata.response_code == ResponseCode::NXDomain;
        ensure!(same || !denied, "a wrong denial\n{both}");
        Ok(if same {
            Comparison::Same
        } else {
            Comparison::Differs(both)
        })
    }

    /// Asks until the kernel gives CoreDNS's reply. Any other reply fails at once.
    pub fn wait_same(&self, name: &str, kind: RecordType) -> Result<()> {
        let answered = eventually(&format!("the kernel answers {kind} {name}"), || {
            let comparison = self.compare(name, kind);
            ensure!(!matches!(comparison, Ok(Comparison::Passed)), "it passes");
            Ok(comparison)
        })??;
        match answered {
            Comparison::Differs(both) => anyhow::bail!("{both}"),
            _ => Ok(()),
        }
    }
}

/// What the kernel did with a query. A denial that differs is an error instead.
#[derive(Debug, PartialEq, Eq)]
pub enum Comparison {
    Passed,
    Same,
    /// With both replies.
    Differs(String),
}
