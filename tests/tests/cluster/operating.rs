//! What an operator sees.

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::cluster::Cluster;
use dnsxdp_tests::{Metrics, Process, eventually};
use serde_json::Value;

use crate::observe::{WEB_0, ask};

pub fn the_commands_work_through_kubectl_exec(cluster: &Cluster) -> Result<()> {
    let (zero, one) = (cluster.pod("web-0")?, cluster.pod("web-1")?);
    let address = zero.address.to_string();
    for (line, expected) in [
        ("status", &*one.veth),
        ("dump", &address),
        (&format!("dump {WEB_0}"), "bpftool map lookup"),
        ("explain web-0.nginx -n default", &address),
        ("explain pod/web-0 -n default --from pod/web-1", &address),
        ("audit", "agree"),
    ] {
        let printed = cluster.agent_cli(line)?;
        ensure!(printed.contains(expected), "{line} printed\n{printed}");
        let printed = cluster.agent_cli(&format!("{line} --json"))?;
        serde_json::from_str::<Value>(&printed).with_context(|| printed.clone())?;
    }
    let missing = cluster.agent_cli("explain web-7.nginx -n default");
    let verdict = missing.err().context("web-7 resolves")?.to_string();
    ensure!(verdict.contains("exit code 1"), "{verdict}");

    let mut kubectl = cluster.plane.client("kubectl")?;
    kubectl.args("exec -n kube-system daemonset/dnsxdp -- dnsxdp top --duration=1m".split(' '));
    let mut top = Process::spawn(kubectl)?;
    eventually("top shows a query", || {
        top.ensure_running()?;
        ask(&one.dns(), WEB_0, zero.address)?;
        let (lines, client) = (top.logs(), one.address.to_string());
        let shown = |line: &str| line.contains(WEB_0) && line.contains(&client);
        ensure!(lines.lines().any(shown), "{lines}");
        Ok(())
    })
}

pub fn logs_are_json_and_free_of_errors(cluster: &Cluster) -> Result<()> {
    let logs = cluster
        .plane
        .kubectl("logs -n kube-system daemonset/dnsxdp")?;
    ensure!(!logs.is_empty(), "the agent has logged nothing");
    for line in logs.lines() {
        let entry: Value = serde_json::from_str(line).with_context(|| line.to_owned())?;
        ensure!(
            entry["level"].is_string() && entry["level"] != "ERROR",
            "{line}"
        );
    }
    Ok(())
}

pub fn the_agent_has_its_own_share_of_the_api_server(cluster: &Cluster) -> Result<()> {
    let metrics = cluster.plane.kubectl("get --raw /metrics")?;
    let dispatched = Metrics(metrics)
        .count(r#"apiserver_flowcontrol_dispatched_requests_total{priority_level="dnsxdp"}"#)?;
    ensure!(dispatched > 0, "no request went through its priority level");
    Ok(())
}
