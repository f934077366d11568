//! `dnsxdp explain` without a cluster, and without root.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use dnsxdp_tests::{Netns, tools};
use tempfile::TempDir;

use super::diagnosis::Diagnosis;
use crate::outcome::Outcome;

const CHART: &str = "
apiVersion: v1
kind: Service
metadata: {name: nginx}
spec: {selector: {app: \"w\\e[2Jww\"}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web}
spec:
  serviceName: web
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main}]}}
";

pub fn explain(netns: &Netns, manifests: &Path, line: &str) -> Result<Command> {
    let mut command = netns.command(&tools::agent()?.to_string_lossy())?;
    command
        .arg("explain")
        .arg("--manifests")
        .arg(manifests)
        .args(line.split_whitespace());
    Ok(command)
}

#[test]
fn a_chart_is_checked_before_it_is_applied_by_a_user_without_rights() -> Result<()> {
    let dir = TempDir::new()?;
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o755))?;
    let (chart, binary) = (dir.path().join("chart.yaml"), dir.path().join("dnsxdp"));
    fs::write(&chart, CHART)?;
    let netns = Netns::new()?;
    // Copied by another process: a file that this one had open for writing might refuse to run.
    netns.run(&format!(
        "install {} {}",
        tools::agent()?.display(),
        binary.display()
    ))?;
    let as_nobody = || {
        let mut command = netns.command("setpriv")?;
        command
            .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
            .arg(&binary);
        command
            .args(["explain", "web-0.nginx", "--manifests"])
            .arg(&chart);
        anyhow::Ok(command)
    };
    Diagnosis::expect(
        as_nobody()?,
        1,
        &["not-headless", "service-name-other", "selector-mismatch"],
    )?;
    let text = Outcome::of(&mut as_nobody()?)?
        .exits(1)?
        .says("re-create  StatefulSet default/web")?
        .says("app=w\\u{1b}[2Jww")?;
    assert!(!text.stdout.contains('\x1b'), "{text}");
    Ok(())
}

#[test]
fn explain_agrees_with_the_table_of_cases() -> Result<()> {
    let netns = Netns::new()?;
    let table = fs::read_to_string(tools::cases().join("expected.tsv"))?;
    let mut checked = 0;
    for row in table.lines().skip(1) {
        let [_, name, kind, limit, from, status, data] = row.split('\t').collect::<Vec<_>>()[..]
        else {
            anyhow::bail!("a malformed row: {row}");
        };
        if !["pod-a", "headless", "cluster"].contains(&from) {
            continue;
        }
        let srv = if kind == "SRV" { "--srv" } else { "" };
        let outcome = Outcome::of(&mut explain(
            &netns,
            &tools::cases(),
            &format!("{name}. --answer {from} --json {srv}"),
        )?)?;
        if status == "NXDOMAIN" {
            outcome.exits(1)?;
            continue;
        }
        let report = outcome.exits(0)?.json()?;
        let answer = report["answers"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|answer| answer["type"] == kind)
            .context(row.to_owned())?;
        let found: BTreeSet<_> = answer["records"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|record| record.as_str())
            .collect();
        assert_eq!(
            found,
            data.split(',').filter(|data| *data != "-").collect(),
            "{row}"
        );
        let needs_edns = limit != "512" && report["causes"].to_string().contains("use EDNS");
        assert!(answer["by"] == "kernel" || needs_edns, "{row}: {report:#}");
        checked += 1;
    }
    assert!(checked > 30, "{checked}");
    Ok(())
}

#[test]
fn a_hand_written_slice_and_a_name_from_outside_get_fair_answers() -> Result<()> {
    let netns = Netns::new()?;
    let command = |name: &str| explain(&netns, &tools::cases(), name);
    let unready = Diagnosis::expect(command("crashing.es.readiness")?, 1, &["not-ready"])?;
    unready
        .has("/causes/0/object/kind", "EndpointSlice")?
        .cause("not-ready", "field", "conditions.ready")?;
    Outcome::of(&mut command("example.com")?)?
        .says("whether example.com exists outside the cluster")?;
    Ok(())
}

#[test]
fn a_service_that_the_agent_would_not_serve_is_named_with_its_line() -> Result<()> {
    let (netns, dir) = (Netns::new()?, TempDir::new()?);
    let chart = dir.path().join("chart.yaml");
    for (right, wrong, warning) in [
        ("kind: Service", "kind: SERVICE", "is spelt \"Service\""),
        ("name: nginx", "name: Nginx", "can't name a Service"),
        ("name: nginx", "name: ", "can't read the name"),
    ] {
        fs::write(&chart, CHART.replace(right, wrong))?;
        let outcome = Outcome::of(&mut explain(&netns, &chart, "web-0.nginx --json")?)?
            .says("chart.yaml, line ")?
            .says(warning)?;
        assert_eq!(outcome.json()?["verdict"], "fails");
    }
    Ok(())
}

#[test]
fn bad_input_exits_with_2_and_says_why() -> Result<()> {
    let netns = Netns::new()?;
    let run = |manifests: &Path, line: &str| {
        Outcome::of(&mut explain(&netns, manifests, line)?)?.exits(2)
    };
    run(&tools::cases(), "web..nginx")?.says("is no DNS name")?;
    run(&tools::cases(), &"a.".repeat(200))?.says("at most 253 characters")?;
    run(&tools::cases(), "service/nginx")?.says("expected pod/NAME")?;
    run(&tools::cases(), "nginx -n a/b")?.says("a namespace's name")?;
    run(&tools::cases().join("absent.yaml"), "nginx")?.says("absent.yaml")?;

    let dir = TempDir::new()?;
    let kubeconfig = dir.path().join("kubeconfig");
    fs::write(
        &kubeconfig,
        "{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: 'http://127.0.0.1:6443'}}]}",
    )?;
    run(
        &tools::cases(),
        &format!("nginx --kubeconfig {}", kubeconfig.display()),
    )?
    .says("can't use the API server: Connection refused")?;
    Ok(())
}
