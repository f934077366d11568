//! A cluster whose API server accounts for what its clients cost, with controllers and CoreDNS.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{
    Agent, AgentBuilder, Client, ControlPlane, CoreDns, Hook, Metrics, Node, RecordType, Shared,
    dns, eventually, eventually_within,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{address, agent_with, run_pod};
use crate::witness::KERNEL_TTL;

pub static METERED: Shared<Metered> = Shared::new(Metered::start);

/// The address of a Job's first pod.
pub const FIRST_POD: u32 = 200_000;

pub struct Metered {
    _coredns: CoreDns,
    /// Its unprivileged user has the chart's role, and is the only one whose requests are audited.
    pub plane: ControlPlane,
    pub node: Node,
    folder: TempDir,
}

/// Another scenario's changes would count as cost.
pub fn exclusively(scenario: fn(&Metered) -> Result<()>) -> Result<()> {
    METERED.exclusively(|cluster| scenario(cluster))
}

impl Metered {
    fn start() -> Result<Self> {
        let (node, folder, user) = (
            Node::new()?,
            TempDir::new()?,
            ControlPlane::UNPRIVILEGED_USER,
        );
        let rules = json!([{"level": "Metadata", "users": [user]}]);
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
        fs::write(folder.path().join("policy"), policy.to_string())?;
        let flags = [
            &format!("--audit-policy-file={}/policy", folder.path().display()),
            &format!("--audit-log-path={}/audit", folder.path().display()),
            "--audit-log-maxsize=0",
            "--feature-gates=ListFromCacheSnapshot=false",
        ];
        let mut plane = ControlPlane::start_with(&node.netns, &flags)?;
        plane.start_controllers()?;
        plane.add_chart_role()?;
        plane.add_kube_dns()?;
        let selector = json!({"spec": {"selector": {"k8s-app": "kube-dns"}}});
        (plane.api).patch(
            "/api/v1/namespaces/kube-system/services/kube-dns",
            &selector,
        )?;
        // The controllers leave out, and then delete, the pods of nodes that don't exist.
        (plane.api).create("/api/v1/nodes", &json!({"metadata": {"name": "elsewhere"}}))?;
        Ok(Self {
            _coredns: CoreDns::start(&node.netns, &CoreDns::corefile(&plane, "", ""))?,
            plane,
            node,
            folder,
        })
    }

    /// An agent with a client of its own.
    pub fn agent(&self) -> Result<(AgentBuilder, Client)> {
        let client = self.node.add_client()?;
        (self.plane.api).create(
            "/api/v1/nodes",
            &json!({"metadata": {"name": client.interface}}),
        )?;
        self.plane.add_client_pod(&client, &client.interface)?;
        let agent = agent_with(Hook::Tc, &self.node, &client)?
            .env("DNSXDP_NODE_NAME", &client.interface)
            .kubeconfig(self.plane.unprivileged_kubeconfig())
            .env("DNSXDP_TTL", KERNEL_TTL.to_string());
        Ok((agent, client))
    }

    /// What a command prints about the agent of `client`, whatever its exit code.
    pub fn cli(&self, client: &Client, line: &str) -> Result<String> {
        let mut command = Agent::command(&self.node)?;
        command.env(
            "DNSXDP_PIN_DIR",
            self.node.bpffs.path().join(&client.interface),
        );
        command.env("DNSXDP_KUBECONFIG", self.plane.unprivileged_kubeconfig());
        Ok(String::from_utf8(
            command.args(line.split(' ')).output()?.stdout,
        )?)
    }

    pub fn server_metrics(&self) -> Result<Metrics> {
        Ok(Metrics(self.plane.kubectl("get --raw /metrics")?))
    }

    /// The audit events so far, a line each.
    pub fn audit_log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join("audit"))?)
    }

    /// Starts an indexed Job behind a headless Service. Its pods become ready one by one, with
    /// addresses from [`FIRST_POD`] on. Returns their DNS names in that order.
    pub fn run_job(&self, name: &str, pods: u32) -> Result<Vec<String>> {
        let api = &self.plane.api;
        self.plane.apply(&job(name, pods))?;
        eventually_within(Duration::from_mins(20), "the Job has its pods", || {
            let job = api.get(&format!("/apis/batch/v1/namespaces/default/jobs/{name}"))?;
            ensure!(job["status"]["active"] == pods, "{}", job["status"]);
            Ok(())
        })?;
        let list =
            format!("get --raw /api/v1/namespaces/default/pods?labelSelector=job-name={name}");
        let made: Value = serde_json::from_str(&self.plane.kubectl(&list)?)?;
        let mut names = Vec::new();
        for (number, pod) in (FIRST_POD..).zip(made["items"].as_array().context("no list")?) {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let pod_name = text(&pod["metadata"]["name"]);
            eventually("the pod runs", || {
                run_pod(api, "default", &pod_name, number)
            })?;
            let hostname = text(&pod["spec"]["hostname"]);
            names.push(format!("{hostname}.{name}.default.svc.cluster.local"));
        }
        assert_eq!(names.len(), pods as usize);
        // The controller may be minutes behind, and the Service isn't quiet until it has caught up.
        let slices = format!(
            "/apis/discovery.k8s.io/v1/endpointslices?labelSelector=kubernetes.io/service-name={name}"
        );
        eventually_within(Duration::from_mins(20), "the slices are complete", || {
            let listed = api.get(&slices)?.to_string();
            ensure!(listed.matches(r#""ready":true"#).count() == names.len());
            Ok(())
        })?;
        Ok(names)
    }
}

/// Whether the kernel, and not CoreDNS, gives `name` the address with this number. Fails if neither
/// does.
pub fn from_kernel(client: &Client, name: &str, number: u32) -> Result<bool> {
    let reply = client.dns().ask(name, RecordType::A)?;
    ensure!(dns::addresses(&reply) == [address(number)], "{reply}");
    Ok(reply.answers[0].ttl == KERNEL_TTL)
}

pub fn comes_from_kernel(client: &Client, name: &str, number: u32) -> Result<()> {
    eventually("the kernel answers", || {
        ensure!(from_kernel(client, name, number)?, "CoreDNS answers {name}");
        Ok(())
    })
}

/// The Service has a port, as the controller of Kubernetes 1.34 otherwise rewrites all its slices at
/// each sync, and with 50 slices never comes to rest.
fn job(name: &str, pods: u32) -> String {
    format!(
        "apiVersion: v1
kind: Service
metadata: {{name: {name}, namespace: default}}
spec: {{clusterIP: None, selector: {{job-name: {name}}}, ports: [{{port: 29500}}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {{name: {name}, namespace: default}}
spec:
  completionMode: Indexed
  completions: {pods}
  parallelism: {pods}
  template:
    spec:
      subdomain: {name}
      nodeName: elsewhere
      restartPolicy: Never
      containers: [{{name: main, image: none}}]
"
    )
}
