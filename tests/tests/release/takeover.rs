//! An upgrade from the released agent, whose XDP link on an uplink must never be detached.

use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{
    Agent, AgentBuilder, Client, Marker, Node, RecordType, Signal, dns, kept_link, tools,
};
use xtask::release;

const NAME: &str = "store-0.store.statefulset.svc.cluster.local";

#[test]
#[ignore = "takes the released agent, which `cargo xtask soak` builds"]
fn soak_todays_agent_takes_over_the_released_agents_link_and_loses_no_query() -> Result<()> {
    let node = Node::new()?;
    let uplink = node.add_client()?;
    let _marker = Marker::start(&node)?;
    thread::scope(|scope| {
        let upgrades = scope.spawn(|| {
            let mut signals = [Signal::SIGTERM, Signal::SIGKILL]
                .into_iter()
                .cycle()
                .take(10);
            signals.try_for_each(|signal| upgrade(&node, &uplink, signal))
        });
        let (mut asked, mut by_kernel) = (0, 0);
        while !upgrades.is_finished() {
            asked += 1;
            by_kernel += u32::from(is_answered(&uplink).context("a query was lost")?);
            thread::sleep(Duration::from_millis(1));
        }
        upgrades.join().expect("the upgrades don't panic")?;
        println!("{asked} queries, {by_kernel} answered by the kernel, none lost");
        ensure!(
            0 < by_kernel && by_kernel < asked,
            "both paths should have served"
        );
        Ok(())
    })
}

/// Starts the released agent, ends it with `signal`, and starts today's.
fn upgrade(node: &Node, uplink: &Client, signal: Signal) -> Result<()> {
    let start = |agent: AgentBuilder| {
        let agent = agent.manifests(tools::cases()).dns_addresses();
        let agent = agent
            .args(["--keep-attached", "--interface", &uplink.interface])
            .start()?;
        ensure!(is_answered(uplink)?, "{}", agent.logs());
        Ok(agent)
    };
    let mut released = start(Agent::binary_on(node, &release::released_agent())?)?;
    let before = kept_link(&node.pin_dir())?;
    released.stop(signal)?;
    let mut today = start(Agent::on(node)?)?;
    let after = kept_link(&node.pin_dir())?;
    // A link can't be attached a second time, so the same id means that it was never detached.
    let swapped = before["id"] == after["id"] && before["prog_id"] != after["prog_id"];
    ensure!(
        swapped && after["ifindex"] == before["ifindex"],
        "{before} became {after}"
    );
    today.stop(Signal::SIGTERM)?;
    today.cli(&["detach"]).map(drop)
}

/// Whether the kernel answered, rather than the marker. A lost query or a wrong answer is an error.
fn is_answered(client: &Client) -> Result<bool> {
    let reply = client.dns().ask(NAME, RecordType::A)?;
    let passed = Marker::sent(&reply);
    ensure!(
        passed || dns::addresses(&reply) == [IpAddr::from([10, 244, 1, 1])],
        "{reply}"
    );
    Ok(!passed)
}
