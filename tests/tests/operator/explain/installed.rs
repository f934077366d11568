//! `dnsxdp explain` in a cluster that has the agent's DaemonSet.

use std::fs;

use anyhow::{Result, ensure};
use dnsxdp_tests::{CommandExt, tools};
use serde_json::json;

use super::cluster::Scene;
use super::diagnosis::Diagnosis;

const ASK: &str = "web-0.nginx";
const FROM_HOST: &str = "web-0.nginx --from pod/on-host";
/// Keeps the chart from making pods.
const NO_NODE: &str = "nodeSelector.absent=yes";

/// The DaemonSet bears on every diagnosis, so no other scenario runs meanwhile.
#[test]
fn the_installed_settings_count_and_fixes_fit_the_installation() -> Result<()> {
    super::CLUSTER.exclusively(|cluster| {
        let scene = cluster.scene("installed")?;
        scene.healthy()?;
        let on_host = json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"});
        scene.pod("on-host", &on_host)?;
        with_helm(&scene)?;
        with_the_manifest(&scene)
    })
}

fn with_helm(scene: &Scene) -> Result<()> {
    let plane = &scene.cluster.plane;
    let helm = |line: &str| {
        let mut helm = plane.client("helm")?;
        helm.current_dir(tools::repository());
        helm.args(line.split(' ')).run()
    };
    helm(&format!(
        "install fast deploy/chart -n installed --set {NO_NODE},hostClients=off"
    ))?;
    scene
        .explain(FROM_HOST, 0, &["client-host-network"])?
        .cause("client-host-network", "fix", "--set hostClients=auto")?;

    // The fix works as it is printed.
    let before = scene.explain(ASK, 0, &[])?.has("/level", "pod-a")?;
    let fix = before.0["causes"][0]["fix"].as_str().unwrap_or_default();
    helm(
        &fix.trim_start_matches("run helm ")
            .replace("CHART", "deploy/chart"),
    )?;
    scene
        .explain(ASK, 0, &[])?
        .has("/level", "headless")?
        .has("/causes", json!([]))?;
    scene
        .explain(&format!("{ASK} --answer pod-a"), 0, &[])?
        .has("/level", "pod-a")?;
    helm("uninstall fast -n installed").map(drop)
}

fn with_the_manifest(scene: &Scene) -> Result<()> {
    let plane = &scene.cluster.plane;
    let manifest = fs::read_to_string(tools::repository().join("deploy/dnsxdp.yaml"))?;
    let manifest = manifest.replace("kubernetes.io/os: linux", "absent: 'yes'");
    plane.apply(&manifest)?;
    let fix = "set DNSXDP_ANSWER in DaemonSet kube-system/dnsxdp to headless";
    scene
        .explain(ASK, 0, &[])?
        .cause("above-level", "fix", fix)?;

    plane.kubectl("create configmap -n kube-system tuning --from-literal=DNSXDP_ANSWER=all")?;
    plane.kubectl("set env -n kube-system daemonset/dnsxdp --from=configmap/tuning --overwrite")?;
    scene
        .explain(FROM_HOST, 0, &[])?
        .has("/level", "all")?
        .has("/causes", json!([]))?;

    // The agent's own role may read the DaemonSet, but not the ConfigMap.
    let mut config: serde_json::Value =
        serde_json::from_slice(&fs::read(plane.admin_kubeconfig())?)?;
    config["users"][0]["user"]["as"] = json!("system:serviceaccount:kube-system:dnsxdp");
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, config.to_string())?;
    let line = format!("{ASK} --kubeconfig {}", file.path().display());
    let blind = Diagnosis::expect(scene.command(&line)?, 0, &[])?;
    let blind = blind.cause("above-level", "fix", "unless it is at that level or above")?;
    ensure!(
        blind.0["unchecked"].to_string().contains("ConfigMaps"),
        "{}",
        blind.0
    );

    let mut kubectl = plane.client("kubectl")?;
    kubectl
        .args(["delete", "--filename=-"])
        .run_with_input(&manifest)
        .map(drop)
}
