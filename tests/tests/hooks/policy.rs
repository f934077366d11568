//! Who gets answers, with a real API server and no more privilege than the docs ask for.

use std::fs;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{
    Agent, Client, ControlPlane, DNS_V4, Metrics, RecordType, Shared, dns, eventually, scenarios,
    tools,
};
use serde_json::{Value, json};

use crate::faults::LEAST_PRIVILEGE;
use crate::scene::{NAME, Scene, answered, print_spread, scaled, wait_answered, wait_metric};

static CLUSTER: Shared<Cluster> = Shared::new(Cluster::start);

pub struct Cluster {
    pub agent: Agent,
    /// Its unprivileged user, as whom the agent runs, has the chart's role.
    pub plane: ControlPlane,
    /// The pods `shop/a` and `shop/b`, each labelled `app` with its name.
    pub a: Client,
    b: Client,
    uplink: Client,
    pub scene: Scene,
}

scenarios! {
    { in_a_cluster: with_everyone_answered() }
    soak_a_veth_is_answered_once_its_pod_reports_the_address,
    a_finished_or_deleted_pod_is_not_answered,
    an_egress_policy_must_allow_dns,
    an_ingress_policy_on_the_dns_pods_must_admit_the_client,
    the_dns_pods_are_watched_only_while_a_verdict_needs_them,
    the_label_opts_out,
    a_forged_address_gains_nothing,
    under_opt_in_only_labelled_pods_are_hooked,
}

/// Each scenario starts with all three clients answered, and must leave them so.
pub fn with_everyone_answered(scenario: impl FnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
    CLUSTER.exclusively(|cluster| {
        cluster.expect([true, true, true])?;
        scenario(cluster).with_context(|| cluster.agent.logs())?;
        cluster.expect([true, true, true])
    })
}

fn soak_a_veth_is_answered_once_its_pod_reports_the_address(cluster: &mut Cluster) -> Result<()> {
    let mut times = Vec::new();
    for round in 0..scaled(3, 100) {
        let (client, name) = (cluster.scene.add_client()?, format!("new-{round}"));
        // A veth that comes before its Pod can't be presumed to be that Pod's.
        eventually("the veth is hooked", || {
            let status = crate::scene::status_of(&cluster.agent, "name", &client.interface)?;
            status["hook"].as_str().context("it isn't").map(drop)
        })?;
        let pod = create_pod(&cluster.plane, "shop", &name, "here", &json!({}))?;
        ensure!(!answered(&client)?);
        let start = Instant::now();
        report_addresses(&cluster.plane, &pod, &client)?;
        wait_answered(&client, true)?;
        times.push(start.elapsed());
        cluster.delete(&pod)?;
    }
    print_spread("from sending a Pod's status to its first answer", times);

    // Neither another node's pod nor a hostNetwork one is behind a veth of this node.
    let (client, plane) = (cluster.scene.add_client()?, &cluster.plane);
    let remote = create_pod(plane, "shop", "remote", "elsewhere", &json!({}))?;
    report_addresses(plane, &remote, &client)?;
    let spec = json!({"nodeName": "here", "hostNetwork": true, "containers": [{"name": "c", "image": "i"}]});
    let pod = json!({"metadata": {"name": "host"}, "spec": spec});
    plane.api.create("/api/v1/namespaces/shop/pods", &pod)?;
    report_addresses(plane, "/api/v1/namespaces/shop/pods/host", &client)?;
    // The watch of pods is in order, so once these labels take effect, the agent has seen both pods.
    for (value, expected) in [(json!("false"), false), (Value::Null, true)] {
        cluster.label("shop/pods/a", &value)?;
        wait_answered(&cluster.a, expected)?;
    }
    ensure!(!answered(&client)?);
    Ok(())
}

fn a_finished_or_deleted_pod_is_not_answered(cluster: &mut Cluster) -> Result<()> {
    let (client, plane) = (cluster.scene.add_client()?, &cluster.plane);
    let job = create_pod(plane, "shop", "job", "here", &json!({}))?;
    report_addresses(plane, &job, &client)?;
    wait_answered(&client, true)?;
    let finished = json!({"status": {"phase": "Succeeded"}});
    plane.api.patch(&format!("{job}/status"), &finished)?;
    wait_answered(&client, false)?;

    // The finished pod still lists the address, which doesn't keep it from its next holder.
    let heir = create_pod(plane, "shop", "heir", "here", &json!({}))?;
    report_addresses(plane, &heir, &client)?;
    wait_answered(&client, true)?;
    cluster.delete(&heir)?;
    wait_answered(&client, false)
}

fn an_egress_policy_must_allow_dns(cluster: &mut Cluster) -> Result<()> {
    let deny = cluster.isolate_a()?;
    cluster.agent.wait_for_log("NetworkPolicy shop/deny")?;
    let to_dns = json!([{
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}},
        "podSelector": {"matchLabels": {"tier": "dns"}},
    }]);
    let allow = |protocol| {
        let rule = json!({"to": to_dns, "ports": [{"protocol": protocol, "port": "dns"}]});
        json!({"policyTypes": ["Egress"], "egress": [rule]})
    };
    let policy = cluster.create_policy("shop", "allow", &allow("UDP"))?;
    cluster.expect([true, true, true])?;

    // The rule names a label that only the DNS pod itself shows, not its Service's selector.
    let (api, dns_pod) = (
        &cluster.plane.api,
        "/api/v1/namespaces/kube-system/pods/dns",
    );
    for (tier, allowed) in [("other", false), ("dns", true)] {
        api.patch(dns_pod, &json!({"metadata": {"labels": {"tier": tier}}}))?;
        cluster.expect([allowed, allowed, true])?;
    }
    api.patch(&policy, &json!({"spec": allow("TCP")}))?;
    cluster.expect([false, false, true])?;
    cluster.delete(&policy)?;
    cluster.expect([false, true, true])?;
    cluster.delete(&deny)
}

fn an_ingress_policy_on_the_dns_pods_must_admit_the_client(cluster: &mut Cluster) -> Result<()> {
    let spec = json!({"podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}});
    let policy = cluster.create_policy("kube-system", "guard", &spec)?;
    cluster.expect([false, false, false])?;
    let only_b = json!({"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "b"}}});
    for (rule, expected) in [
        (json!({"from": [only_b]}), [false, true, false]),
        (
            json!({"ports": [{"protocol": "UDP", "port": 53}]}),
            [true, true, true],
        ),
    ] {
        (cluster.plane.api).patch(&policy, &json!({"spec": {"ingress": [rule]}}))?;
        cluster.expect(expected)?;
    }
    cluster.delete(&policy)
}

fn the_dns_pods_are_watched_only_while_a_verdict_needs_them(cluster: &mut Cluster) -> Result<()> {
    let is_watched = |expected: bool| {
        eventually(&format!("a watch on the DNS pods is {expected}"), || {
            let metrics = Metrics(cluster.plane.kubectl("get --raw /metrics")?);
            let watches = r#"apiserver_longrunning_requests{resource="pods",scope="namespace"}"#;
            ensure!((metrics.count(watches).unwrap_or(0) > 0) == expected);
            Ok(())
        })
    };
    let to_dns = |labels| {
        let peer = json!({"namespaceSelector": {}, "podSelector": {"matchLabels": labels}});
        json!({"policyTypes": ["Egress"], "egress": [{"to": [peer]}]})
    };
    let deny = cluster.isolate_a()?;
    is_watched(false)?;
    // The Service's selector has the first label, and only the pod itself the second.
    for (labels, watched) in [
        (json!({"k8s-app": "kube-dns"}), false),
        (json!({"tier": "dns"}), true),
    ] {
        let allow = cluster.create_policy("shop", "allow", &to_dns(labels))?;
        cluster.expect([true, true, true])?;
        is_watched(watched)?;
        cluster.delete(&allow)?;
        cluster.expect([false, true, true])?;
    }
    is_watched(false)?;
    cluster.delete(&deny)
}

fn the_label_opts_out(cluster: &mut Cluster) -> Result<()> {
    cluster.label("shop", &json!("false"))?;
    cluster.expect([false, false, true])?;
    wait_metric(&cluster.agent, "dnsxdp_hooks", 1)?;
    cluster.label("shop/pods/b", &json!("true"))?;
    cluster.expect([false, true, true])?;
    cluster.label("shop/pods/b", &Value::Null)?;
    cluster.label("shop", &Value::Null)
}

fn a_forged_address_gains_nothing(cluster: &mut Cluster) -> Result<()> {
    const ANSWERED: &str = r#"dnsxdp_queries_total{outcome="answered"}"#;
    let deny = cluster.isolate_a()?;
    let (forger, stolen) = (&cluster.a.netns, cluster.b.v4);
    forger.ip(&format!("address add {stolen}/32 dev eth0"))?;
    let socket = forger.enter(|| Ok(UdpSocket::bind((stolen, 0))?))?;
    socket.set_read_timeout(Some(Duration::from_millis(200)))?;
    let forged_query_gets_nothing = || {
        let before = cluster.agent.metric(ANSWERED)?;
        socket.send_to(&dns::query(NAME, RecordType::A)?.to_vec()?, (DNS_V4, 53))?;
        ensure!(
            socket.recv(&mut [0; 512]).is_err(),
            "the forger got a reply"
        );
        ensure!(cluster.agent.metric(ANSWERED)? == before);
        Ok(())
    };
    // Before the agent has noticed the address, and after.
    forged_query_gets_nothing()?;
    cluster.expect([false, false, true])?;
    forged_query_gets_nothing()?;

    forger.ip(&format!("address delete {stolen}/32 dev eth0"))?;
    cluster.expect([false, true, true])?;
    cluster.delete(&deny)
}

fn under_opt_in_only_labelled_pods_are_hooked(cluster: &mut Cluster) -> Result<()> {
    cluster.restart_agent(&["--clients=opt-in"])?;
    ensure!(cluster.agent.metric("dnsxdp_hooks")? == 1);
    cluster.expect([false, false, true])?;
    cluster.label("shop/pods/a", &json!("true"))?;
    cluster.expect([true, false, true])?;
    cluster.label("shop", &json!("true"))?;
    cluster.expect([true, true, true])?;
    // Opting in overrides no policy.
    let deny = cluster.isolate_a()?;

    cluster.delete(&deny)?;
    cluster.label("shop/pods/a", &Value::Null)?;
    cluster.label("shop", &Value::Null)?;
    cluster.restart_agent(&[])
}

impl Cluster {
    fn start() -> Result<Self> {
        let scene = Scene::new()?;
        let (uplink, a, b) = (
            scene.add_client()?,
            scene.add_client()?,
            scene.add_client()?,
        );
        let plane = ControlPlane::start(&scene.netns)?;
        plane.add_chart_role()?;
        plane.create_namespace("shop")?;
        plane.create_namespace("statefulset")?;
        plane.apply(&fs::read_to_string(
            tools::cases().join("statefulset.yaml"),
        )?)?;
        let ports = json!([{"name": "dns", "protocol": "UDP", "port": 53}]);
        let spec =
            json!({"clusterIP": DNS_V4, "selector": {"k8s-app": "kube-dns"}, "ports": ports});
        let service = json!({"metadata": {"name": "kube-dns"}, "spec": spec});
        (plane.api).create("/api/v1/namespaces/kube-system/services", &service)?;
        let labels = json!({"k8s-app": "kube-dns", "tier": "dns"});
        create_pod(&plane, "kube-system", "dns", "elsewhere", &labels)?;
        for (name, client) in [("a", &a), ("b", &b)] {
            let pod = create_pod(&plane, "shop", name, "here", &json!({"app": name}))?;
            report_addresses(&plane, &pod, client)?;
        }
        let agent = start_agent(&scene, &plane, &[])?;
        Ok(Self {
            agent,
            plane,
            a,
            b,
            uplink,
            scene,
        })
    }

    pub fn restart_agent(&mut self, flags: &[&str]) -> Result<()> {
        self.scene.stop_cleanly(&mut self.agent)?;
        self.agent = start_agent(&self.scene, &self.plane, flags)?;
        Ok(())
    }

    /// Waits until the kernel answers exactly the expected ones of `a`, `b` and the uplink.
    pub fn expect(&self, expected: [bool; 3]) -> Result<()> {
        eventually(&format!("the answered are {expected:?}"), || {
            let found = [
                answered(&self.a)?,
                answered(&self.b)?,
                answered(&self.uplink)?,
            ];
            ensure!(found == expected, "they are {found:?}");
            Ok(())
        })
    }

    fn isolate_a(&self) -> Result<String> {
        let spec = json!({"podSelector": {"matchLabels": {"app": "a"}}, "policyTypes": ["Egress"]});
        let policy = self.create_policy("shop", "deny", &spec)?;
        self.expect([false, true, true])?;
        Ok(policy)
    }

    /// Returns the new object's API path.
    fn create_policy(&self, namespace: &str, name: &str, spec: &Value) -> Result<String> {
        let all = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies");
        (self.plane.api).create(&all, &json!({"metadata": {"name": name}, "spec": spec}))?;
        Ok(format!("{all}/{name}"))
    }

    fn label(&self, object: &str, value: &Value) -> Result<()> {
        let change = json!({"metadata": {"labels": {"dnsxdp/enabled": value}}});
        let path = format!("/api/v1/namespaces/{object}");
        self.plane.api.patch(&path, &change).map(drop)
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        let at_once = format!("{path}?gracePeriodSeconds=0");
        self.plane.api.delete(&at_once).map(drop)
    }
}

fn start_agent(scene: &Scene, plane: &ControlPlane, flags: &[&str]) -> Result<Agent> {
    Agent::wrapped(scene, &LEAST_PRIVILEGE)?
        .kubeconfig(plane.unprivileged_kubeconfig())
        .args([
            "--node-name=here",
            "--interface=veth0",
            "--pod-interfaces=*",
        ])
        .args(["--cluster-domain=cluster.local", "--ttl=5"])
        .args(flags)
        .start()
}

/// Returns the new object's API path.
fn create_pod(
    plane: &ControlPlane,
    namespace: &str,
    name: &str,
    node: &str,
    labels: &Value,
) -> Result<String> {
    let ports = json!([{"name": "dns", "protocol": "UDP", "containerPort": 53}]);
    let spec =
        json!({"nodeName": node, "containers": [{"name": "c", "image": "i", "ports": ports}]});
    let pod = json!({"metadata": {"name": name, "labels": labels}, "spec": spec});
    let all = format!("/api/v1/namespaces/{namespace}/pods");
    plane.api.create(&all, &pod)?;
    Ok(format!("{all}/{name}"))
}

/// Reports the pod as running with the client's addresses, as a kubelet would.
fn report_addresses(plane: &ControlPlane, pod: &str, client: &Client) -> Result<()> {
    let addresses = json!([{"ip": client.v4}, {"ip": client.v6}]);
    let status = json!({"status": {"phase": "Running", "podIP": client.v4, "podIPs": addresses}});
    plane.api.patch(&format!("{pod}/status"), &status).map(drop)
}
