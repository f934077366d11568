//! A cluster without kubelets: controllers make the pods and the slices, and the test plays kubelet.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{
    Agent, ControlPlane, CoreDns, DNS_V4, Node, RecordType, Resolver, dns, eventually,
    eventually_within,
};
use serde_json::{Value, json};

use super::diagnosis::Diagnosis;

/// A second CoreDNS, with a cache that keeps denials for an hour.
pub const CACHING_DNS: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 11);

pub struct Cluster {
    _servers: [CoreDns; 2],
    pub plane: ControlPlane,
    pub node: Node,
    addresses: AtomicU32,
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let node = Node::new()?;
        node.netns
            .ip(&format!("address add {CACHING_DNS} dev lo"))?;
        let mut plane = ControlPlane::start(&node.netns)?;
        plane.add_kube_dns()?;
        let caching = CoreDns::corefile(&plane, "ttl 3600", "cache 3600");
        let bind = caching
            .lines()
            .find(|line| line.contains("bind"))
            .context("no bind line")?;
        let mut caching = CoreDns::spawn(
            &node.netns,
            &caching.replace(bind, &format!("bind {CACHING_DNS}")),
        )?;
        plane.start_controllers()?;
        let plain = CoreDns::start(
            &node.netns,
            &CoreDns::corefile(
                &plane,
                "",
                "hosts {\n192.0.2.7 example.test\n2001:db8::7 six.example.test\nfallthrough\n}",
            ),
        )?;
        caching.wait_until("the caching CoreDNS listens", || {
            Resolver::new(&node.netns, CACHING_DNS)
                .tcp()
                .ask("cluster.local", RecordType::SOA)
        })?;
        plane
            .api
            .create("/api/v1/nodes", &json!({"metadata": {"name": "worker"}}))?;
        Ok(Self {
            _servers: [plain, caching],
            plane,
            node,
            addresses: AtomicU32::new(Ipv4Addr::new(10, 244, 0, 1).into()),
        })
    }

    pub fn scene(&self, namespace: &str) -> Result<Scene<'_>> {
        self.plane.create_namespace(namespace)?;
        Ok(Scene {
            cluster: self,
            namespace: namespace.to_owned(),
        })
    }
}

/// One namespace. In names and command lines, `NS` stands for it.
pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    pub namespace: String,
}

impl Scene<'_> {
    pub fn path(&self, plural: &str) -> String {
        let group = match plural {
            "statefulsets" | "deployments" | "daemonsets" => "apis/apps/v1",
            "jobs" => "apis/batch/v1",
            "networkpolicies" => "apis/networking.k8s.io/v1",
            "roles" | "rolebindings" => "apis/rbac.authorization.k8s.io/v1",
            _ => "api/v1",
        };
        format!("/{group}/namespaces/{}/{plural}", self.namespace)
    }

    fn create(&self, plural: &str, name: &str, spec: Value, changes: &Value) -> Result<()> {
        let object = json!({"metadata": {"name": name, "labels": {"app": "web"}}, "spec": merged(spec, changes)});
        self.cluster
            .plane
            .api
            .create(&self.path(plural), &object)
            .map(drop)
    }

    /// A headless Service that selects every pod of the scene, but for `changes` to its spec.
    pub fn service(&self, name: &str, changes: &Value) -> Result<()> {
        let spec = json!({"clusterIP": "None", "selector": {"app": "web"}, "ports": [{"name": "http", "port": 80}]});
        self.create("services", name, spec, changes)
    }

    /// The StatefulSet `web` of the Service `nginx`, with one replica.
    pub fn stateful_set(&self, changes: &Value) -> Result<()> {
        let spec = json!({"serviceName": "nginx", "selector": {"matchLabels": {"app": "web"}}, "template": template()});
        self.create("statefulsets", "web", spec, changes)
    }

    /// The Service `nginx` with its pod `web-0` ready and in DNS.
    pub fn healthy(&self) -> Result<Ipv4Addr> {
        self.service("nginx", &json!({}))?;
        self.stateful_set(&json!({}))?;
        let address = self.start("web-0")?;
        self.wait_for_dns("web-0.nginx", 1)?;
        Ok(address)
    }

    pub fn deployment(&self, replicas: usize, pod: &Value) -> Result<Vec<String>> {
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template()});
        self.create(
            "deployments",
            "front",
            spec,
            &json!({"template": {"spec": pod}}),
        )?;
        self.pods(replicas)
    }

    /// The indexed Job `train`, and its two pods in order.
    pub fn job(&self, pod: &Value) -> Result<Vec<String>> {
        let spec = json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": template()});
        let pod = merged(json!({"restartPolicy": "Never"}), pod);
        self.create("jobs", "train", spec, &json!({"template": {"spec": pod}}))?;
        self.pods(2)
    }

    pub fn pod(&self, name: &str, changes: &Value) -> Result<Ipv4Addr> {
        self.create("pods", name, template()["spec"].take(), changes)?;
        self.start(name)
    }

    pub fn policy(&self, name: &str, spec: &Value) -> Result<()> {
        self.create("networkpolicies", name, json!({"podSelector": {}}), spec)
    }

    pub fn pods(&self, count: usize) -> Result<Vec<String>> {
        eventually("the controller makes the pods", || {
            let list = self.cluster.plane.api.get(&self.path("pods"))?;
            let pods = list["items"].as_array().into_iter().flatten();
            let names: Vec<_> = pods
                .filter_map(|pod| pod["metadata"]["name"].as_str().map(str::to_owned))
                .collect();
            ensure!(names.len() == count, "{names:?}");
            Ok(names)
        })
    }

    /// Reports a pod as running and Ready.
    pub fn start(&self, pod: &str) -> Result<Ipv4Addr> {
        self.report(pod, &json!({}))
    }

    /// Reports a pod as running, but with its container in a crash loop.
    pub fn crash(&self, pod: &str) -> Result<Ipv4Addr> {
        let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        let container = json!({"name": "main", "image": "none", "imageID": "", "ready": false, "restartCount": 5, "state": state});
        self.report(pod, &json!({"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]}))
    }

    pub fn report(&self, pod: &str, changes: &Value) -> Result<Ipv4Addr> {
        let address = Ipv4Addr::from(self.cluster.addresses.fetch_add(1, Ordering::Relaxed));
        let status = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": [{"type": "Ready", "status": "True"}]});
        let (path, body) = (
            format!("{}/{pod}/status", self.path("pods")),
            json!({"status": merged(status, changes)}),
        );
        eventually("the pod exists", || {
            self.cluster.plane.api.patch(&path, &body)
        })?;
        Ok(address)
    }

    pub fn delete(&self, plural: &str, name: &str) -> Result<()> {
        self.cluster
            .plane
            .api
            .delete(&format!("{}/{name}", self.path(plural)))
            .map(drop)
    }

    pub fn whole(&self, short: &str) -> String {
        format!("{short}.{}.svc.cluster.local", self.namespace)
    }

    /// Waits until CoreDNS gives a name of this namespace so many addresses.
    pub fn wait_for_dns(&self, short: &str, count: usize) -> Result<()> {
        eventually("CoreDNS has the name", || {
            let reply = Resolver::new(&self.cluster.node.netns, DNS_V4)
                .tcp()
                .ask(&self.whole(short), RecordType::A)?;
            ensure!(dns::addresses(&reply).len() == count, "{reply}");
            Ok(())
        })
    }

    pub fn command(&self, line: &str) -> Result<Command> {
        let mut command = Agent::command(&self.cluster.node)?;
        command
            .env("KUBECONFIG", self.cluster.plane.admin_kubeconfig())
            .env_remove("KUBERNETES_SERVICE_HOST");
        command.args(["explain", "-n", &self.namespace]);
        command.args(line.replace("NS", &self.namespace).split_whitespace());
        Ok(command)
    }

    /// Waits until `explain LINE` exits with `code` and gives exactly these causes, each written as
    /// `code`, or as `code Kind/name field`.
    pub fn explain(&self, line: &str, code: i32, causes: &[&str]) -> Result<Diagnosis> {
        eventually_within(
            Duration::from_secs(30),
            "the diagnosis is as expected",
            || Diagnosis::expect(self.command(line)?, code, causes),
        )
    }
}

fn template() -> Value {
    json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"nodeName": "worker", "containers": [{"name": "main", "image": "none"}]},
    })
}

fn merged(base: Value, changes: &Value) -> Value {
    let (Value::Object(mut base), Value::Object(changes)) = (base, changes) else {
        return changes.clone();
    };
    for (key, change) in changes {
        let old = base.remove(key).unwrap_or_default();
        base.insert(key.clone(), merged(old, change));
    }
    base.into()
}
