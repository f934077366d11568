//! `dnsxdp status --all-nodes` where no agent replies. The `cluster` suite has the agents that do.

use std::fs;
use std::net::TcpListener;

use anyhow::Result;
use dnsxdp_tests::{Agent, NODE_V4, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::explain::cluster::Scene;
use crate::explain::in_own_namespace;
use crate::outcome::Outcome;

dnsxdp_tests::scenarios! {
    { api: in_own_namespace() }
    every_node_gets_a_row_and_each_missing_right_is_named,
}

/// More than one page of a list.
const BARE_NODES: usize = 501;

fn add_agent_pod(scene: &Scene, node: &str) -> Result<()> {
    let labels =
        json!({"app.kubernetes.io/name": "dnsxdp", "app.kubernetes.io/component": "agent"});
    let spec = json!({"nodeName": node, "containers": [{"name": "dnsxdp", "image": "none"}]});
    let pod = json!({"metadata": {"name": node, "labels": labels}, "spec": spec});
    scene
        .cluster
        .plane
        .api
        .create(&scene.path("pods"), &pod)
        .map(drop)
}

/// Gives 100 of the bare nodes a Ready agent, and a kubelet that never replies.
fn silent_kubelets_do_not_hold_it_up(
    scene: &Scene,
    status: impl Fn(&str) -> Result<Outcome>,
) -> Result<()> {
    let kubelet = scene
        .cluster
        .node
        .netns
        .enter(|| Ok(TcpListener::bind((NODE_V4, 0))?))?;
    let place = json!({"status": {
        "addresses": [{"type": "InternalIP", "address": NODE_V4}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.local_addr()?.port()}},
    }});
    for node in (0..100).map(|index| format!("bare-{index:03}")) {
        scene
            .cluster
            .plane
            .api
            .patch(&format!("/api/v1/nodes/{node}/status"), &place)?;
        add_agent_pod(scene, &node)?;
        scene.start(&node)?;
    }
    status("--timeout 500ms")?
        .says("bare-000  unknown        no reply from its kubelet in 500ms")?
        .says("bare-099  unknown        not asked")?
        .says("101 unknown")
        .map(drop)
}

fn every_node_gets_a_row_and_each_missing_right_is_named(scene: &Scene) -> Result<()> {
    let (plane, namespace) = (&scene.cluster.plane, &scene.namespace);
    let dir = TempDir::new()?;
    let kubeconfig = dir.path().join("config");
    let mut config: Value = serde_json::from_slice(&fs::read(plane.admin_kubeconfig())?)?;
    config["users"][0]["user"]["as"] = json!("on-call");
    fs::write(&kubeconfig, config.to_string())?;
    let status = |flags: &str| {
        let mut command = Agent::command(&scene.cluster.node)?;
        command.args(["status", "--all-nodes", "-l=pool=fleet", "--kubeconfig"]);
        Outcome::of(command.arg(&kubeconfig).args(flags.split_whitespace()))
    };
    let grant = |resource: &str, verbs: &str| {
        let name = format!("on-call-{}", resource.replace('/', "-"));
        plane.kubectl(&format!(
            "create clusterrole {name} --resource={resource} --verb={verbs}"
        ))?;
        plane.kubectl(&format!(
            "create clusterrolebinding {name} --clusterrole={name} --user=on-call"
        ))
    };
    let refuses = |text| eventually(text, || status("")?.exits(2)?.says(text));

    refuses("the right to list pods in namespace kube-system")?;
    grant("pods", "list")?;
    refuses("dnsxdp isn't installed")?;
    let bare = (0..BARE_NODES).map(|index| format!("bare-{index:03}"));
    for name in bare.chain(["crashing", "cut-off"].map(String::from)) {
        let node = json!({"metadata": {"name": name, "labels": {"pool": "fleet"}}});
        plane.api.create("/api/v1/nodes", &node)?;
    }
    add_agent_pod(scene, "crashing")?;
    add_agent_pod(scene, "cut-off")?;
    scene.crash("crashing")?;
    // This node has no address, so the API server can't reach its kubelet.
    scene.start("cut-off")?;
    refuses("the right to list nodes")?;
    grant("nodes", "list")?;
    refuses("get and create pods/exec in namespace")?;
    grant("pods/exec", "get,create")?;

    let overview = eventually("the role counts", || status("--json")?.exits(1)?.json())?;
    let totals = ["nodes", "answering", "not_ready", "no_agent", "unknown"];
    let totals = totals.map(|field| overview["totals"][field].clone());
    assert_eq!(
        totals,
        [BARE_NODES + 2, 0, 1, BARE_NODES, 1].map(Value::from)
    );
    let row = &overview["nodes"][BARE_NODES + 1];
    assert_eq!(row["pod"], format!("{namespace}/cut-off"));
    assert_eq!(row["state"], "unknown");
    status(&format!("-n {namespace}"))?
        .exits(1)?
        .says("bare-500  no agent")?
        .says("crashing  not ready      its container is in CrashLoopBackOff")?
        .says("0 of 503 answering, 1 not ready, 501 without an agent, 1 unknown")?;
    status("-n default")?
        .exits(2)?
        .says("namespace default has no pod of dnsxdp")?;
    silent_kubelets_do_not_hold_it_up(scene, status)?;
    plane
        .api
        .delete("/api/v1/nodes?labelSelector=pool%3Dfleet")
        .map(drop)
}
