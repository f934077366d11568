//! What pods and other clients see.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dnsxdp_tests::cluster::{Cluster, Libc, Pod, TOOLS_IMAGE};
use dnsxdp_tests::{CommandExt, DNS_V4, RecordType, Resolver, ResponseCode, eventually};
use serde_json::json;

use crate::observe::{
    OUTSIDE, OUTSIDE_V4, WEB_0, WEB_1, ask, counting, reaching_coredns, wait_answered, wait_passed,
};

pub fn peers_resolve_each_other_in_the_kernel(cluster: &Cluster) -> Result<()> {
    let (zero, one) = (cluster.pod("web-0")?, cluster.pod("web-1")?);
    for (pod, peer, full_name) in [(&zero, &one, WEB_1), (&one, &zero, WEB_0)] {
        wait_answered(cluster, pod, full_name, peer.address)?;
        let short_name = format!("{}.nginx", peer.name);
        let lookups = || resolves(pod, &short_name, &[peer.address.into()]);
        let (passed, answered) = counting(cluster, "answered", || {
            reaching_coredns(cluster, pod, lookups)
        })?;
        ensure!(answered >= 2, "the kernel counted {answered}");
        let aaaa = format!("AAAA {full_name}.");
        ensure!(passed == [&*aaaa, &aaaa], "CoreDNS saw {passed:?}");
    }

    let flows = |verb| udp_flows(cluster, verb, one.address);
    ensure!(!flows("-D")?.is_empty(), "passed queries left no entry");
    ask(&one.dns(), WEB_0, zero.address)?;
    let entries = flows("-L")?;
    ensure!(entries.is_empty(), "an answered query left {entries}");
    Ok(())
}

pub fn other_names_and_traffic_work_as_before(cluster: &Cluster) -> Result<()> {
    let (zero, one) = (cluster.pod("web-0")?, cluster.pod("web-1")?);
    resolves(&one, OUTSIDE, &[OUTSIDE_V4.into()])?;
    resolves(&one, "frontend", &[Cluster::FRONTEND_V4.into()])?;
    ask(&one.dns().tcp(), WEB_0, zero.address)?;
    let peer = one.exec("wget -qO- http://web-0.nginx/hostname")?;
    ensure!(peer == "web-0\n", "{peer}");
    let any = one.exec("wget -qO- http://frontend/hostname")?;
    ensure!(any.starts_with("web-"), "{any}");
    Ok(())
}

pub fn a_pod_with_limited_bandwidth_starts_and_is_answered(cluster: &Cluster) -> Result<()> {
    let limits = json!({
        "kubernetes.io/ingress-bandwidth": "10M",
        "kubernetes.io/egress-bandwidth": "10M",
    });
    let pod = json!({
        "metadata": {"name": "limited", "annotations": limits},
        "spec": {
            "containers": [{"name": "tools", "image": TOOLS_IMAGE}],
            "terminationGracePeriodSeconds": 1,
        },
    });
    let api = &cluster.plane.api;
    api.create("/api/v1/namespaces/default/pods", &pod)?;
    let pod = cluster.pod("limited")?;
    let failures = api.get("/api/v1/events?fieldSelector=reason=FailedCreatePodSandBox")?;
    ensure!(!failures.to_string().contains("limited"), "{failures}");
    let qdiscs = cluster
        .netns
        .run(&format!("tc qdisc show dev {}", pod.veth))?;
    ensure!(
        qdiscs.contains("tbf") && qdiscs.contains("ingress"),
        "{qdiscs}"
    );
    // The bandwidth plugin's qdisc leaves no room for clsact, which kernels without tcx need.
    if cluster
        .agent_metrics()?
        .count("dnsxdp_hooks{kind=\"tcx\"}")?
        > 0
    {
        wait_answered(cluster, &pod, WEB_0, cluster.pod("web-0")?.address)?;
    }
    resolves(&pod, OUTSIDE, &[OUTSIDE_V4.into()])
}

pub fn replies_get_past_a_firewall_toward_the_pod(cluster: &Cluster) -> Result<()> {
    /// Classic BPF: return `TC_ACT_SHOT`.
    const DROP_ALL: &str = "1,6 0 0 2";
    let (zero, one) = (cluster.pod("web-0")?, cluster.pod("web-1")?);
    let (node, veth) = (&cluster.netns, &one.veth);
    // The filter drops ARP too, so learn the gateway now and hold on to it.
    ask(&one.dns(), OUTSIDE, OUTSIDE_V4)?;
    one.netns.ip(&neighbours_as(&one, "permanent")?)?;
    node.run(&format!("tc qdisc replace dev {veth} clsact"))?;
    let filter = format!("filter add dev {veth} egress bpf direct-action bytecode");
    let mut tc = node.command("tc")?;
    tc.args(filter.split(' ')).arg(DROP_ALL).run()?;

    ask(&one.dns(), WEB_0, zero.address)?;
    let impatient = one.dns().timeout(Duration::from_millis(500));
    let passed = impatient.ask(OUTSIDE, RecordType::A);
    ensure!(passed.is_err(), "the filter let CoreDNS's reply through");
    node.run(&format!("tc filter delete dev {veth} egress"))?;
    one.netns.ip(&neighbours_as(&one, "stale")?).map(drop)
}

pub fn a_pods_name_goes_and_comes_back_with_it(cluster: &Cluster) -> Result<()> {
    let timed_changes = || {
        cluster
            .agent_metrics()?
            .count("dnsxdp_dns_programming_duration_seconds_count")
    };
    let before = timed_changes()?;
    // Only a change that the slice controller has stamped is timed, and it promises no stamp.
    for _ in 0..3 {
        replace_web_1(cluster)?;
        if timed_changes()? > before {
            return Ok(());
        }
    }
    bail!("no change of the endpoint was timed")
}

fn replace_web_1(cluster: &Cluster) -> Result<()> {
    let (zero, old_address) = (cluster.pod("web-0")?, cluster.pod("web-1")?.address);
    cluster
        .plane
        .kubectl("scale statefulset/web --replicas=1")?;
    wait_passed(cluster, &zero, WEB_1)?;
    eventually("the name is gone", || {
        let reply = zero.dns().ask(WEB_1, RecordType::A)?;
        ensure!(
            reply.metadata.response_code == ResponseCode::NXDomain,
            "{reply}"
        );
        Ok(())
    })?;

    cluster
        .plane
        .kubectl("scale statefulset/web --replicas=2")?;
    let one = cluster.pod("web-1")?;
    ensure!(one.address != old_address, "it got the same address");
    wait_answered(cluster, &zero, WEB_1, one.address)?;
    wait_answered(cluster, &one, WEB_0, zero.address)
}

/// The reference plugins enforce no policy, so what the kernel passes still reaches CoreDNS.
pub fn an_egress_policy_decides_whether_a_pod_is_answered(cluster: &Cluster) -> Result<()> {
    const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";
    let (zero, one) = (cluster.pod("web-0")?, cluster.pod("web-1")?);
    let policy = |name, egress| {
        let pods = json!({"matchLabels": {"statefulset.kubernetes.io/pod-name": "web-1"}});
        let spec = json!({"podSelector": pods, "policyTypes": ["Egress"], "egress": egress});
        let policy = json!({"metadata": {"name": name}, "spec": spec});
        cluster.plane.api.create(POLICIES, &policy)
    };
    policy("deny-all", json!([]))?;
    wait_passed(cluster, &one, WEB_0)?;
    wait_answered(cluster, &zero, WEB_1, one.address)?;

    let dns = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}},
        "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
    });
    let ports = json!([{"protocol": "UDP", "port": 53}]);
    policy("allow-dns", json!([{"to": [dns], "ports": ports}]))?;
    wait_answered(cluster, &one, WEB_0, zero.address)?;
    cluster.plane.api.delete(POLICIES).map(drop)
}

pub fn pods_are_hooked_with_generic_xdp(cluster: &Cluster) -> Result<()> {
    let veth = cluster.pod("web-0")?.veth;
    let link = cluster.netns.ip(&format!("link show {veth}"))?;
    ensure!(link.contains(" xdpgeneric "), "{link}");
    Ok(())
}

pub fn a_client_off_the_node_is_answered_by_native_xdp(cluster: &Cluster) -> Result<()> {
    let link = cluster
        .netns
        .ip(&format!("link show {}", Cluster::UPLINK))?;
    ensure!(link.contains(" xdp "), "{link}");
    let address = cluster.pod("web-0")?.address;
    let client = Resolver::new(&cluster.outside, DNS_V4);
    let flows = |verb| udp_flows(cluster, verb, Cluster::OUTSIDE_V4);
    eventually("a query from outside stops short of the stack", || {
        ask(&client, OUTSIDE, OUTSIDE_V4)?;
        ensure!(!flows("-D")?.is_empty(), "a passed query left no entry");
        ask(&client, WEB_0, address)?;
        ensure!(flows("-L")?.is_empty(), "it was passed");
        Ok(())
    })
}

/// Takes an agent at the level `cluster`.
pub fn whole_lookups_need_no_coredns(cluster: &Cluster) -> Result<()> {
    let (zero, one) = (cluster.pod("web-0")?, cluster.pod("web-1")?);
    let last_two = [format!("A {OUTSIDE}."), format!("AAAA {OUTSIDE}.")];
    for libc in Libc::ALL {
        eventually("the search path's misses stay in the kernel", || {
            let lookup = || one.lookup(libc, OUTSIDE).map(drop);
            let (passed, answered) = counting(cluster, "answered", || {
                reaching_coredns(cluster, &one, lookup)
            })?;
            ensure!(passed == last_two, "CoreDNS saw {passed:?}");
            ensure!(answered == 6, "the kernel answered {answered}");
            Ok(())
        })?;
    }

    cluster.stop_coredns()?;
    let mut both = [zero.address.into(), one.address.into()];
    both.sort_unstable();
    resolves(&one, "web-0.nginx", &[zero.address.into()])?;
    resolves(&one, "web-0.nginx.default", &[zero.address.into()])?;
    resolves(&one, "nginx.default.svc.cluster.local", &both)?;
    resolves(&one, "frontend", &[Cluster::FRONTEND_V4.into()])?;
    let impatient = one.dns().timeout(Duration::from_millis(500));
    ensure!(
        impatient.ask(OUTSIDE, RecordType::A).is_err(),
        "CoreDNS still runs"
    );
    cluster.start_coredns()
}

fn resolves(pod: &Pod, name: &str, expected: &[IpAddr]) -> Result<()> {
    for libc in Libc::ALL {
        let found = pod.lookup(libc, name)?;
        ensure!(found == expected, "{libc:?} resolves {name} to {found:?}");
    }
    Ok(())
}

/// Lists (`-L`) or deletes (`-D`) the node's conntrack entries of a client's queries.
fn udp_flows(cluster: &Cluster, verb: &str, client: Ipv4Addr) -> Result<String> {
    let line = format!("conntrack {verb} -p udp --orig-src {client}");
    cluster.netns.run(&line)
}

/// `ip` commands that give all of a pod's IPv4 neighbours a state.
fn neighbours_as(pod: &Pod, state: &str) -> Result<String> {
    let listing = pod.netns.run("ip -4 neighbour show dev eth0")?;
    let known = listing.lines().filter(|line| line.contains("lladdr"));
    let commands = known.map(|line| {
        let entry = line.split(' ').take(3).collect::<Vec<_>>().join(" ");
        format!("neighbour replace {entry} dev eth0 nud {state}")
    });
    Ok(commands.collect::<Vec<_>>().join("\n"))
}
