//! What one node's agent costs the API server. The long form prints the manual's figures.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dnsxdp_tests::objects::{Endpoint, Object, Service};
use dnsxdp_tests::{Agent, eventually, eventually_within, scenarios, soak};
use serde_json::json;

use crate::cluster::{CLUSTER, Cluster};
use crate::support::{address, gets_answered, is_answered, run_pod};

/// The agent's requests to the API server so far, and the bytes that it received.
fn cost(agent: &Agent) -> Result<(u64, u64)> {
    let metrics = agent.metrics()?;
    let requests = metrics.count("dnsxdp_api_requests_total")?;
    Ok((requests, metrics.count("dnsxdp_api_received_bytes_total")?))
}

/// Runs `work`, prints what it cost each agent, and returns the bytes.
fn measure(what: &str, agents: [&Agent; 2], work: impl FnOnce() -> Result<()>) -> Result<[u64; 2]> {
    let (before, start) = ([cost(agents[0])?, cost(agents[1])?], Instant::now());
    work()?;
    let mut bytes = [0; 2];
    for (index, flags) in ["no flags", "--selector"].into_iter().enumerate() {
        let after = cost(agents[index])?;
        bytes[index] = after.1 - before[index].1;
        let (requests, time) = (after.0 - before[index].0, start.elapsed());
        println!(
            "{what}, {flags}: {requests} requests and {} bytes in {time:.0?}",
            bytes[index]
        );
    }
    Ok(bytes)
}

scenarios! {
    { in_a_cluster: exclusively() }
    soak_a_selector_keeps_a_jobs_changes_off_the_wire,
    soak_lists_are_paged_and_compressed,
}

/// Another scenario's changes would count as cost.
fn exclusively(scenario: fn(&Cluster) -> Result<()>) -> Result<()> {
    CLUSTER.exclusively(|cluster| scenario(cluster))
}

fn soak_lists_are_paged_and_compressed(cluster: &Cluster) -> Result<()> {
    let services: u32 = if soak() { 1500 } else { 80 };
    let api = &cluster.plane.api;
    cluster.plane.create_namespace("large")?;
    for number in 0..services {
        let service = Service::headless("large", &format!("s{number}"));
        let pods = (0..100).map(|pod| (format!("s{number}-{pod}"), address(number * 100 + pod)));
        let endpoints = pods.map(|(name, address)| Endpoint {
            hostname: Some(name.clone()),
            ..Endpoint::of_pod(&name, address)
        });
        let mut slice = service.slice("0", endpoints).json();
        // Fill in the endpoints as the controller does. The random ids are what doesn't compress.
        for endpoint in slice["endpoints"].as_array_mut().into_iter().flatten() {
            endpoint["nodeName"] = format!("node-{}", fastrand::u16(..5000)).into();
            endpoint["targetRef"]["uid"] = format!("{:036x}", fastrand::u128(..)).into();
            endpoint["conditions"] = json!({"ready": true, "serving": true, "terminating": false});
        }
        api.create(&service.collection(), &service.json())?;
        api.create(&service.slice("0", []).collection(), &slice)?;
    }
    let mut plain = 0;
    for path in [
        "/api/v1/services",
        "/apis/discovery.k8s.io/v1/endpointslices",
    ] {
        plain += cluster.plane.kubectl(&format!("get --raw {path}"))?.len() as u64;
    }

    let (agent, client) = cluster.agent()?;
    let agent = agent.start()?;
    let (requests, bytes) = cost(&agent)?;
    println!(
        "start with {services}00 more endpoints: {requests} requests, {bytes} bytes for {plain} of JSON"
    );
    ensure!(bytes < plain / 3, "{bytes} bytes for {plain}");
    for number in 0..services {
        let name = format!("s{number}-99.s{number}.large.svc.cluster.local");
        is_answered(&client, &name, number * 100 + 99)?;
    }
    Ok(())
}

fn soak_a_selector_keeps_a_jobs_changes_off_the_wire(cluster: &Cluster) -> Result<()> {
    let pods: u32 = if soak() { 5000 } else { 30 };
    let api = &cluster.plane.api;
    let ((all, client), (selecting, _unused)) = (cluster.agent()?, cluster.agent()?);
    let (all, selecting) = (all.start()?, selecting.args(["--selector=app=db"]).start()?);
    if soak() {
        measure("idle", [&all, &selecting], || {
            thread::sleep(Duration::from_mins(2));
            Ok(())
        })?;
    }

    let what = format!("a Job of {pods} pods");
    let [whole, selected] = measure(&what, [&all, &selecting], || {
        cluster.plane.apply(&job(pods))?;
        let list = "/api/v1/namespaces/default/pods";
        let made = eventually_within(Duration::from_mins(20), "the Job has its pods", || {
            let job = api.get("/apis/batch/v1/namespaces/default/jobs/train")?;
            ensure!(job["status"]["active"] == pods, "{}", job["status"]);
            cluster
                .plane
                .kubectl(&format!("get --raw {list}?labelSelector=job-name=train"))
        })?;
        let made: serde_json::Value = serde_json::from_str(&made)?;
        let mut names = Vec::new();
        for (number, pod) in (0..).zip(made["items"].as_array().into_iter().flatten()) {
            let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
            let name = text(&pod["metadata"]["name"]);
            eventually("the pod runs", || {
                run_pod(api, "default", &name, 200_000 + number)
            })?;
            names.push(text(&pod["spec"]["hostname"]) + ".train.default.svc.cluster.local");
        }
        assert_eq!(names.len(), pods as usize);
        let mut each = (200_000..).zip(names);
        each.try_for_each(|(number, name)| gets_answered(&client, &name, number))
    })?;
    ensure!(
        selected < whole / 3,
        "{selected} bytes with a selector, {whole} without"
    );
    Ok(())
}

fn job(pods: u32) -> String {
    format!(
        "apiVersion: v1
kind: Service
metadata: {{name: train, namespace: default}}
spec: {{clusterIP: None, selector: {{job-name: train}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {{name: train, namespace: default}}
spec:
  completionMode: Indexed
  completions: {pods}
  parallelism: {pods}
  template:
    spec:
      subdomain: train
      nodeName: elsewhere
      restartPolicy: Never
      containers: [{{name: train, image: none}}]
"
    )
}
