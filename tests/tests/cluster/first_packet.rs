//! Pods whose first act is a lookup.

use anyhow::{Result, ensure};
use dnsxdp_tests::cluster::{Cluster, TOOLS_IMAGE};
use dnsxdp_tests::{eventually, soak};
use serde_json::{Value, json};

use crate::observe::{WEB_0, reaching_coredns};

const PODS: &str = "/api/v1/namespaces/default/pods";

pub fn soak_a_pods_first_lookup_is_answered_by_the_kernel(cluster: &Cluster) -> Result<()> {
    let (count, allowed_misses) = if soak() { (100, 5) } else { (5, 1) };
    let mut misses = 0;
    for number in 0..count {
        let name = format!("eager-{number}");
        start(cluster, &name, &json!({}))?;
        misses += u32::from(!was_answered(cluster, &name)?);
        delete(cluster, &name)?;
    }
    println!(
        "{} of {count} pods had their first lookup answered",
        count - misses
    );
    ensure!(misses <= allowed_misses, "{misses} of {count} passed");
    Ok(())
}

pub fn an_excluded_pod_that_starts_among_others_is_never_answered(cluster: &Cluster) -> Result<()> {
    const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";
    let selector = json!({"matchLabels": {"isolated": "true"}});
    let spec = json!({"podSelector": selector, "policyTypes": ["Egress"]});
    let api = &cluster.plane.api;
    api.create(
        POLICIES,
        &json!({"metadata": {"name": "isolate"}, "spec": spec}),
    )?;
    let pods = [
        ("crowd-0", json!({})),
        ("opted-out", json!({"dnsxdp/enabled": "false"})),
        ("crowd-1", json!({})),
        ("isolated", json!({"isolated": "true"})),
    ];
    for (name, labels) in &pods {
        start(cluster, name, labels)?;
    }
    for name in ["opted-out", "isolated"] {
        ensure!(!was_answered(cluster, name)?, "the kernel answered {name}");
    }
    for (name, _) in &pods {
        cluster.pod(name)?;
        delete(cluster, name)?;
    }
    api.delete(&format!("{POLICIES}/isolate")).map(drop)
}

fn start(cluster: &Cluster, name: &str, labels: &Value) -> Result<()> {
    let command = [
        "sh",
        "-c",
        &format!("lookup-glibc {WEB_0}.; exec sleep 600"),
    ];
    let containers = json!([{"name": "tools", "image": TOOLS_IMAGE, "command": command}]);
    let spec = json!({"containers": containers, "terminationGracePeriodSeconds": 1});
    let pod = json!({"metadata": {"name": name, "labels": labels}, "spec": spec});
    cluster.plane.api.create(PODS, &pod).map(drop)
}

/// Of the lookup's two queries, the one for AAAA always reaches CoreDNS at this level.
fn was_answered(cluster: &Cluster, name: &str) -> Result<bool> {
    let pod = cluster.pod(name)?;
    eventually("the pod has looked the name up", || {
        ensure!(
            !cluster.plane.kubectl(&format!("logs {name}"))?.is_empty(),
            "not yet"
        );
        Ok(())
    })?;
    // Lets the log settle.
    reaching_coredns(cluster, &pod, || Ok(()))?;
    let queries = cluster.coredns_queries(pod.address)?;
    ensure!(
        queries.contains(&format!("AAAA {WEB_0}.")),
        "CoreDNS saw {queries:?}"
    );
    Ok(!queries.contains(&format!("A {WEB_0}.")))
}

fn delete(cluster: &Cluster, name: &str) -> Result<()> {
    cluster
        .plane
        .api
        .delete(&format!("{PODS}/{name}"))
        .map(drop)
}
