//! An agent with no DNS settings finds them out.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::objects::{Endpoint, Service};
use dnsxdp_tests::{Agent, CoreDns, Hook, Message, RecordType, Resolver, dns, eventually};

use crate::site::Cluster;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 7);

/// The reply to an A query, if the agent's counter shows that it was the kernel's.
fn from_kernel(agent: &Agent, resolver: &Resolver, name: &str) -> Result<Option<Message>> {
    let answered = || agent.metric(r#"dnsxdp_queries_total{outcome="answered"}"#);
    let before = answered()?;
    let reply = resolver.ask(name, RecordType::A)?;
    Ok((answered()? > before).then_some(reply))
}

#[test]
fn the_agent_learns_and_follows_the_settings_of_coredns() -> Result<()> {
    let cluster = Cluster::start()?;
    let Cluster { node, plane, .. } = &cluster;
    let client = node.add_client()?;
    let service = Service::headless("default", "web");
    plane.api.put(&service)?;
    plane
        .api
        .put(&service.slice("0", [Endpoint::of_pod("web-abc", ADDRESS)]))?;
    let serve = |domain: &str, options: &str| {
        let corefile = CoreDns::corefile(plane, options, "").replace("cluster.local", domain);
        CoreDns::spawn(&node.netns, &corefile)
    };

    let mut agent = Agent::on(node)?
        .hook(Hook::NativeXdp, &client)
        .kubeconfig(plane.admin_kubeconfig())
        .args(["--audit-interval=200ms"])
        .spawn()?;
    agent.wait_for_log("can't learn the cluster's domain")?;
    assert_eq!(agent.get("/readyz")?.0, 503);

    let coredns = serve("k8s.example", "ttl 17\nendpoint_pod_names")?;
    agent.wait_ready()?;
    let expect = |answered: &str, ttl: u32, passed: &str| {
        eventually(&format!("the kernel answers {answered}"), || {
            for resolver in [client.dns(), client.dns6()] {
                let reply = from_kernel(&agent, &resolver, answered)?.context("it passes")?;
                ensure!(dns::addresses(&reply) == [IpAddr::from(ADDRESS)], "{reply}");
                ensure!(reply.answers[0].ttl == ttl, "{reply}");
            }
            Ok(())
        })?;
        ensure!(
            from_kernel(&agent, &client.dns(), passed)?.is_none(),
            "{passed} is answered"
        );
        Ok(())
    };
    let name = |host: &str, domain: &str| format!("{host}.web.default.svc.{domain}");
    let [by_pod, by_address] = ["web-abc", "10-244-0-7"].map(|host| name(host, "k8s.example"));
    expect(&by_pod, 17, &by_address)?;

    drop(coredns);
    let coredns = serve("k8s.example", "ttl 23")?;
    expect(&by_address, 23, &by_pod)?;

    drop(coredns);
    let _coredns = serve("cluster.local", "ttl 23")?;
    expect(&name("10-244-0-7", "cluster.local"), 23, &by_address)?;
    assert!(!agent.logs().contains("standing down"), "{}", agent.logs());

    flags_win_over_what_is_learned(&cluster)
}

fn flags_win_over_what_is_learned(cluster: &Cluster) -> Result<()> {
    let site = cluster.site()?;
    let _coredns = site.start_coredns(&site.corefile("ttl 30", ""))?;
    let _agent = site.start_agent(Hook::Tc, "--ttl 9 --endpoint-pod-names --audit-interval 1h")?;
    let reply = site.kernel("web-abc.web.default.svc.cluster.local", RecordType::A)?;
    assert_eq!(reply.context("it passes")?.answers[0].ttl, 9);
    Ok(())
}
