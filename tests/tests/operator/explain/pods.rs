//! Faults of pods and of the workloads that make them.

use anyhow::Result;
use serde_json::json;

use super::cluster::Scene;
use super::in_own_namespace;

dnsxdp_tests::scenarios! {
    { api: in_own_namespace() }
    a_hostname_needs_a_subdomain_and_the_reverse,
    an_indexed_job_needs_a_subdomain,
    an_indexed_jobs_pod_goes_by_its_index,
    a_deployments_pod_has_only_its_dashed_address,
    replicas_that_share_a_hostname_share_the_name,
    an_unready_pod_has_a_name_only_if_published,
    a_pod_may_lack_an_address_be_terminating_or_have_ended,
    a_crashing_lower_ordinal_holds_back_the_rest,
    a_lost_node_keeps_its_pod_from_being_replaced,
}

fn a_hostname_needs_a_subdomain_and_the_reverse(scene: &Scene) -> Result<()> {
    const NO_SUBDOMAIN: &str = "subdomain-missing Pod/one spec.subdomain";
    const NO_HOSTNAME: &str = "hostname-missing Pod/two spec.hostname";
    scene.service("nginx", &json!({}))?;
    let dashed = scene
        .pod("one", &json!({"hostname": "alpha"}))?
        .to_string()
        .replace('.', "-");
    scene.pod("two", &json!({"subdomain": "nginx"}))?;
    scene.wait_for_dns("nginx", 2)?;
    for name in ["alpha.nginx", "pod/one"] {
        scene
            .explain(name, 1, &[NO_SUBDOMAIN])?
            .cause("subdomain-missing", "problem", &dashed)?
            .cause("subdomain-missing", "recreate", "Pod")?;
    }
    for name in ["two.nginx", "pod/two"] {
        scene.explain(name, 1, &[NO_HOSTNAME])?;
    }
    scene.explain(&format!("{dashed}.nginx"), 0, &[])?;
    scene
        .explain("_http._tcp.nginx", 0, &[NO_SUBDOMAIN, NO_HOSTNAME])?
        .cause("hostname-missing", "effect", "note")?;
    scene.pod("three", &json!({"hostname": "gamma", "subdomain": "nginx"}))?;
    scene.explain(
        "three.nginx",
        1,
        &["not-the-hostname Pod/three spec.hostname"],
    )?;
    scene.pod("four", &json!({"hostname": "delta", "subdomain": "other"}))?;
    scene.explain(
        "delta.nginx",
        1,
        &["subdomain-other Pod/four spec.subdomain"],
    )?;
    Ok(())
}

fn an_indexed_job_needs_a_subdomain(scene: &Scene) -> Result<()> {
    const CAUSE: &str = "subdomain-missing Job/train spec.template.spec.subdomain";
    scene.service("peers", &json!({}))?;
    let pods = scene.job(&json!({}))?;
    scene.start(&pods[0])?;
    scene.wait_for_dns("peers", 1)?;
    scene.explain("train-0.peers", 1, &[CAUSE])?.cause(
        "subdomain-missing",
        "recreate",
        "template can't be edited",
    )?;
    scene.explain(&format!("pod/{}", pods[0]), 1, &[CAUSE])?;
    scene.explain(&format!("{}.peers", pods[0]), 1, &[CAUSE, "job-pod-name"])?;
    Ok(())
}

fn an_indexed_jobs_pod_goes_by_its_index(scene: &Scene) -> Result<()> {
    scene.service("peers", &json!({}))?;
    let pods = scene.job(&json!({"subdomain": "peers"}))?;
    scene.start(&pods[1])?;
    let right = scene.whole("train-1.peers");
    scene
        .explain(&format!("pod/{}", pods[1]), 0, &[])?
        .has("/name", right.clone())?;
    let cause = format!("job-pod-name Pod/{} spec.hostname", pods[1]);
    scene
        .explain(&format!("{}.peers", pods[1]), 1, &[&cause])?
        .cause("job-pod-name", "fix", &right)?;
    scene.explain(
        "train-2.peers",
        1,
        &["ordinal-out-of-range Job/train spec.completions"],
    )?;
    Ok(())
}

fn a_deployments_pod_has_only_its_dashed_address(scene: &Scene) -> Result<()> {
    scene.service("nginx", &json!({}))?;
    let pod = scene.deployment(1, &json!({}))?.remove(0);
    let dashed = scene.whole(&format!(
        "{}.nginx",
        scene.start(&pod)?.to_string().replace('.', "-")
    ));
    scene.wait_for_dns("nginx", 1)?;
    scene
        .explain(
            &format!("{pod}.nginx"),
            1,
            &["deployment-pod-name Deployment/front kind"],
        )?
        .cause("deployment-pod-name", "fix", &dashed)?;
    scene
        .explain(
            &format!("pod/{pod}"),
            0,
            &["hostname-missing", "subdomain-missing"],
        )?
        .has("/name", dashed)?;
    Ok(())
}

fn replicas_that_share_a_hostname_share_the_name(scene: &Scene) -> Result<()> {
    scene.service("pool", &json!({}))?;
    let mut addresses = Vec::new();
    for pod in scene.deployment(3, &json!({"hostname": "worker", "subdomain": "pool"}))? {
        addresses.push(scene.start(&pod)?.to_string());
    }
    addresses.sort();
    scene.wait_for_dns("worker.pool", 3)?;
    scene
        .explain(
            "worker.pool",
            0,
            &["shared-hostname Deployment/front spec.template.spec.hostname"],
        )?
        .has("/answers/0/records", addresses)?;
    Ok(())
}

fn an_unready_pod_has_a_name_only_if_published(scene: &Scene) -> Result<()> {
    scene.service("nginx", &json!({}))?;
    scene.stateful_set(&json!({}))?;
    scene.crash("web-0")?;
    for name in ["web-0.nginx", "nginx", "pod/web-0"] {
        scene
            .explain(name, 1, &["not-ready Pod/web-0 status.conditions[Ready]"])?
            .cause("not-ready", "fix", "publishNotReadyAddresses")?;
    }
    let fix = json!({"spec": {"publishNotReadyAddresses": true}});
    scene
        .cluster
        .plane
        .api
        .patch(&format!("{}/nginx", scene.path("services")), &fix)?;
    scene.explain("web-0.nginx", 0, &[])?;
    Ok(())
}

fn a_pod_may_lack_an_address_be_terminating_or_have_ended(scene: &Scene) -> Result<()> {
    scene.service("nginx", &json!({}))?;
    scene.stateful_set(&json!({}))?;
    scene.explain("web-0.nginx", 1, &["no-address Pod/web-0 status.podIP"])?;
    scene.start("web-0")?;
    scene.explain("web-0.nginx", 0, &[])?;
    scene.delete("pods", "web-0")?;
    scene.explain(
        "web-0.nginx",
        1,
        &["terminating Pod/web-0 metadata.deletionTimestamp"],
    )?;
    scene.pod(
        "once",
        &json!({"hostname": "once", "subdomain": "nginx", "restartPolicy": "Never"}),
    )?;
    scene.report("once", &json!({"phase": "Succeeded"}))?;
    scene.explain("once.nginx", 1, &["finished Pod/once status.phase"])?;
    Ok(())
}

fn a_crashing_lower_ordinal_holds_back_the_rest(scene: &Scene) -> Result<()> {
    scene.service("nginx", &json!({}))?;
    scene.stateful_set(&json!({"replicas": 4}))?;
    scene.start("web-0")?;
    scene.crash("web-1")?;
    for name in ["web-3.nginx", "pod/web-3"] {
        scene
            .explain(
                name,
                1,
                &["ordinal-blocked StatefulSet/web spec.podManagementPolicy"],
            )?
            .cause(
                "ordinal-blocked",
                "problem",
                "web-1, which is not Ready (container main is in CrashLoopBackOff)",
            )?;
    }
    scene.explain(
        "web-4.nginx",
        1,
        &["ordinal-out-of-range StatefulSet/web spec.replicas"],
    )?;
    Ok(())
}

fn a_lost_node_keeps_its_pod_from_being_replaced(scene: &Scene) -> Result<()> {
    const SILENT: &str = "node-gone Node/lost status.conditions[Ready]";
    let api = &scene.cluster.plane.api;
    let silent = json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"});
    api.create(
        "/api/v1/nodes",
        &json!({"metadata": {"name": "lost"}, "status": {"conditions": [silent]}}),
    )?;
    scene.service("nginx", &json!({}))?;
    scene.stateful_set(&json!({"replicas": 2, "template": {"spec": {"nodeName": "lost"}}}))?;
    // As the node controller does: it marks the pod unready, and later evicts it.
    scene.report(
        "web-0",
        &json!({"conditions": [{"type": "Ready", "status": "False"}]}),
    )?;
    scene.delete("pods", "web-0")?;
    scene.explain("web-0.nginx", 1, &["terminating", SILENT])?;
    scene.explain("web-1.nginx", 1, &["ordinal-blocked", SILENT])?;
    api.delete("/api/v1/nodes/lost")?;
    scene.explain(
        "web-1.nginx",
        1,
        &["ordinal-blocked", "node-gone Pod/web-0 spec.nodeName"],
    )?;
    Ok(())
}
