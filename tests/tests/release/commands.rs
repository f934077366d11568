//! The commands' exit codes and JSON, and the metrics, of an agent on a real API server.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::objects::{Endpoint, Service};
use dnsxdp_tests::{
    Agent, Client, ControlPlane, CoreDns, Marker, Node, Process, RecordType, Shared, Signal,
    eventually, scenarios, tools,
};
use serde_json::Value;

use crate::snapshot::{Facts, still_holds};

const WEB_0: &str = "web-0.nginx.default.svc.cluster.local";
/// The fields whose values are words from a fixed set, which scripts compare with.
const ENUMERATED: [&str; 8] = [
    "by", "code", "effect", "level", "outcome", "role", "type", "verdict",
];

static CLUSTER: Shared<Cluster> = Shared::new(Cluster::start);

scenarios! {
    { in_a_cluster: exclusively() }
    no_exit_code_or_json_field_is_gone,
    no_metric_or_label_is_gone,
}

fn exclusively(scenario: fn(&Cluster) -> Result<()>) -> Result<()> {
    CLUSTER.exclusively(|cluster| scenario(cluster))
}

struct Cluster {
    plane: ControlPlane,
    client: Client,
    node: Node,
}

impl Cluster {
    fn start() -> Result<Self> {
        let node = Node::new()?;
        let client = node.add_client()?;
        let plane = ControlPlane::start(&node.netns)?;
        plane.add_kube_dns()?;
        plane.add_client_pod(&client, "worker")?;
        let service = Service::headless("default", "nginx");
        plane.api.put(&service)?;
        let pod = Endpoint::named("web-0", [10, 244, 0, 1]);
        plane.api.put(&service.slice("0", [pod]))?;
        Ok(Self {
            plane,
            client,
            node,
        })
    }

    fn coredns(&self, plugins: &str) -> Result<CoreDns> {
        CoreDns::start(
            &self.node.netns,
            &CoreDns::corefile(&self.plane, "ttl 1", plugins),
        )
    }

    fn agent(&self) -> Result<Agent> {
        let agent = Agent::on(&self.node)?.kubeconfig(self.plane.admin_kubeconfig());
        let agent = agent
            .args(["--node-name=worker", "--audit-interval=1h"])
            .start()?;
        eventually("the kernel answers", || {
            self.client.dns().ask(WEB_0, RecordType::A)?;
            ensure!(agent.metric(r#"dnsxdp_queries_total{outcome="answered"}"#)? > 0);
            Ok(())
        })?;
        Ok(agent)
    }

    fn command(&self, line: &str) -> Result<Command> {
        let mut command = Agent::command(&self.node)?;
        command.env("KUBECONFIG", self.plane.admin_kubeconfig());
        command.env_remove("KUBERNETES_SERVICE_HOST");
        command.args(line.split(' '));
        Ok(command)
    }

    /// Runs `dnsxdp LINE` for each line, and notes its exit code and the fields of its JSON.
    fn observe(&self, facts: &mut Facts, situation: &str, lines: &[&str]) -> Result<()> {
        for line in lines {
            let output = self.command(line)?.output()?;
            let code = output.status.code().context("killed by a signal")?;
            facts.insert(format!("{situation}: `{line}` exits with {code}"));
            if line.ends_with("--json") {
                let command = line.split(' ').next().unwrap_or_default();
                for text in String::from_utf8(output.stdout)?.lines() {
                    note_fields(facts, &format!("{command} "), &serde_json::from_str(text)?);
                }
            }
        }
        Ok(())
    }
}

/// Notes the path of each field, and its type unless it is null.
fn note_fields(facts: &mut Facts, path: &str, value: &Value) {
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(word) => {
            if ENUMERATED
                .iter()
                .any(|name| path.ends_with(&format!(".{name}")))
            {
                facts.insert(format!("{path} may be {word}"));
            }
            "a string"
        }
        Value::Array(items) => {
            for item in items {
                note_fields(facts, &format!("{path}[]"), item);
            }
            "an array"
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let path = format!("{path}.{name}");
                facts.insert(format!("{path} exists"));
                note_fields(facts, &path, field);
            }
            return;
        }
    };
    facts.insert(format!("{path} is {kind}"));
}

fn no_exit_code_or_json_field_is_gone(cluster: &Cluster) -> Result<()> {
    let facts = &mut Facts::new();
    let lines = [
        "status --json",
        "dump",
        "top",
        "audit",
        "detach",
        "run --manifests /missing",
    ];
    cluster.observe(facts, "no agent", &lines)?;
    let lines = [
        "run --bad",
        "explain web-0.nginx --manifests /missing",
        "explain",
        "status --bad",
        "dump --bad",
        "top --bad",
        "audit --bad",
    ];
    cluster.observe(facts, "bad arguments", &lines)?;

    let coredns = cluster.coredns("")?;
    let mut agent = cluster.agent()?;
    let lines = [
        "status --json",
        "dump web-0.nginx.default --json",
        "dump web-9.nginx.default",
        "audit --json",
        "detach --wait 100ms",
        "explain web-0.nginx.default -n default --answer cluster --json",
        "explain web-0.nginx -n default --json",
        "explain web-0.missing -n default --json",
        "explain _http._tcp.nginx -n default --json",
        "explain 10.244.0.1 --json",
    ];
    cluster.observe(facts, "all is well", &lines)?;
    thread::scope(|scope| {
        let lines = [
            "top --duration 2s --json",
            "top --duration 2s --summary --json",
        ];
        let facts = &mut *facts;
        let top = scope.spawn(move || cluster.observe(facts, "all is well", &lines));
        while !top.is_finished() {
            cluster.client.dns().ask(WEB_0, RecordType::A)?;
            cluster.client.dns().ask(WEB_0, RecordType::AAAA)?;
            thread::sleep(Duration::from_millis(20));
        }
        top.join().expect("it doesn't panic")
    })?;

    drop(coredns);
    let coredns = cluster.coredns(&format!("hosts {{\n192.0.2.7 {WEB_0}\nfallthrough\n}}"))?;
    let lines = ["audit --json", "explain web-0.nginx -n default --json"];
    cluster.observe(facts, "the cluster's DNS differs", &lines)?;

    drop(coredns);
    let _marker = Marker::start(&cluster.node)?;
    let lines = ["audit --json", "explain web-0.nginx -n default --json"];
    cluster.observe(facts, "the cluster's DNS fails", &lines)?;

    let mut top = Process::spawn(cluster.command("top")?)?;
    top.wait_for_log("Sampling")?;
    let stopped = agent.stop(Signal::SIGTERM)?;
    facts.insert(format!("SIGTERM: `run` ends with {stopped}"));
    facts.insert(format!("the agent ends: `top` ends with {}", top.wait()?));

    let mut agent = Agent::on(&cluster.node)?
        .manifests(tools::cases())
        .start()?;
    cluster.observe(facts, "no DNS address", &["status --json"])?;
    agent.stop(Signal::SIGTERM)?;
    still_holds("commands", facts)
}

/// Notes the type of each family, and each series with its labels.
fn no_metric_or_label_is_gone(cluster: &Cluster) -> Result<()> {
    let _coredns = cluster.coredns("")?;
    let mut agent = cluster.agent()?;
    let mut facts = Facts::new();
    for line in agent.metrics()?.0.lines() {
        if let Some(family) = line.strip_prefix("# TYPE ") {
            facts.insert(family.replace(' ', " is a "));
        } else if !line.starts_with('#') {
            facts.extend(line.rsplit_once(' ').map(|(series, _)| series.to_owned()));
        }
    }
    agent.stop(Signal::SIGTERM)?;
    still_holds("metrics", &facts)
}
