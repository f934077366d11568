//! Interfaces that come, change and go.

use std::time::Instant;

use anyhow::Result;
use dnsxdp_tests::{Agent, Hook, Marker, Netns, RecordType, eventually, given, scenarios, tools};

use crate::program::detach_link;
use crate::scene::{
    Scene, answered, descriptors, print_spread, scaled, wait_answered, wait_metric,
};

#[test]
fn with_no_flags_every_veth_into_another_namespace_is_hooked_and_later_forgotten() -> Result<()> {
    let scene = Scene::new()?;
    let first = scene.add_client()?;
    (scene.netns).ip("link add stays type veth peer name moves\nlink add bridge0 type bridge")?;
    let mut agent = scene.agent("")?.start()?;
    assert!(answered(&first)?);
    assert_eq!(agent.metric(r#"dnsxdp_hooks{kind="tcx"}"#)?, 1);

    let second = scene.add_client()?;
    wait_answered(&second, true)?;
    // A bridge sends `RTM_DELLINK` when it loses a port, though the interface stays.
    let links = descriptors(&agent, "link_id")?;
    (scene.netns).ip("link set veth1 master bridge0\nlink set veth1 nomaster")?;
    let far = Netns::new()?;
    (scene.netns).ip(&format!("link set moves netns {}", far.path().display()))?;
    wait_metric(&agent, "dnsxdp_hooks", 3)?;
    let now = descriptors(&agent, "link_id")?;
    assert!(links.iter().all(|link| now.contains(link)));

    // A BPF link would follow an interface into another namespace, if the agent held on to it.
    (scene.netns).ip(&format!("link set stays netns {}", far.path().display()))?;
    drop(first);
    wait_metric(&agent, "dnsxdp_hooks", 1)?;
    assert_eq!(descriptors(&agent, "link_id")?.len(), 1);
    scene.stop_cleanly(&mut agent)?;
    assert!(!answered(&second)?);
    Ok(())
}

#[test]
fn soak_each_new_veth_is_hooked() -> Result<()> {
    let (scene, far) = (Scene::new()?, Netns::new()?);
    let agent = scene.agent("")?.start()?;
    let mut times = Vec::new();
    for count in 1..=scaled(5, 200) {
        let start = Instant::now();
        let peer = format!("peer name eth{count} netns {}", far.path().display());
        (scene.netns).ip(&format!("link add pod{count} type veth {peer}"))?;
        wait_metric(&agent, "dnsxdp_hooks", count)?;
        times.push(start.elapsed());
    }
    print_spread("from starting `ip link add` to the hook", times);
    Ok(())
}

#[test]
fn a_renamed_veth_is_hooked_while_its_name_matches() -> Result<()> {
    let scene = Scene::new()?;
    let (client, other) = (scene.add_client()?, scene.add_client()?);
    let agent = scene.agent("--pod-interfaces=cali*,tap?")?.start()?;
    agent.wait_for_log(r#""cali*" matches no veth"#)?;
    assert!(!answered(&client)?);
    for (from, to, hooks) in [
        ("veth0", "cali1", 1),
        ("cali1", "tap\u{1b}", 1),
        ("tap\u{1b}", "veth0", 0),
    ] {
        (scene.netns).ip(&format!("link set {from} name {to}"))?;
        wait_metric(&agent, "dnsxdp_hooks", hooks)?;
        wait_answered(&client, hooks == 1)?;
        assert!(!answered(&other)?);
    }
    assert!(!agent.logs().contains("tap\u{1b}"));
    Ok(())
}

#[test]
fn replies_follow_a_change_of_mtu() -> Result<()> {
    // 60 addresses take about 1,050 bytes.
    let folder = tempfile::tempdir()?;
    let manifest = std::fs::read_to_string(tools::cases().join("statefulset.yaml"))?;
    let more: Vec<_> = (1..60).map(|host| format!("10.244.2.{host}")).collect();
    let manifest = manifest.replace("[10.244.1.2]", &format!("[{}]", more.join(",")));
    std::fs::write(folder.path().join("large.yaml"), manifest)?;

    let scene = Scene::new()?;
    let client = scene.add_client()?;
    let agent = Agent::on(&scene)?.hook(Hook::Tc, &client).dns_addresses();
    let _agent = agent.manifests(folder.path()).start()?;
    for (mtu, fits) in [(1500, true), (900, false), (9001, true)] {
        client.set_mtu(mtu)?;
        eventually("the MTU is in force", || {
            let name = "store-1.store.statefulset.svc.cluster.local";
            let reply = client.dns().edns(1232).ask(name, RecordType::A)?;
            anyhow::ensure!(Marker::sent(&reply) != fits, "{reply}");
            Ok(())
        })?;
        assert!(answered(&client)?);
    }
    Ok(())
}

scenarios! {
    {
        native_xdp: given(Hook::NativeXdp),
        generic_xdp: given(Hook::GenericXdp),
        tc: given(Hook::Tc),
    }
    a_hook_that_something_removed_is_restored,
}

fn a_hook_that_something_removed_is_restored(hook: Hook) -> Result<()> {
    let scene = Scene::new()?;
    let client = scene.add_client()?;
    let mut agent = scene.agent("")?.hook(hook, &client).start()?;
    // On a veth, the agent adds a tc hook behind XDP. Each of the two is removed in turn.
    let count = if hook == Hook::Tc { 1 } else { 2 };
    for victim in 0..count {
        let link = descriptors(&agent, "link_id")?[victim];
        detach_link(link)?;
        eventually("the hook is back", || {
            let links = descriptors(&agent, "link_id")?;
            anyhow::ensure!(links.len() == count && !links.contains(&link), "{links:?}");
            Ok(())
        })?;
        wait_answered(&client, true)?;
    }
    agent.wait_for_log("its hook was removed")?;
    assert_eq!(scene.xdp_program("veth0")?.is_some(), hook != Hook::Tc);
    scene.stop_cleanly(&mut agent)
}

#[test]
fn veths_that_vanish_while_they_are_attached_disturb_nothing() -> Result<()> {
    let (scene, far) = (Scene::new()?, Netns::new()?);
    let client = scene.add_client()?;
    let mut agent = scene.agent("")?.start()?;
    // One index throughout, so that each netlink message is about a veth that is replaced already.
    let peer = format!("peer name eth0 netns {}", far.path().display());
    let add = format!("link add brief index 500 type veth {peer}\n");
    let flicker = format!("{add}link delete brief\n").repeat(30);
    scene.netns.ip(&(flicker + &add))?;
    eventually("the last one is hooked", || {
        anyhow::ensure!(descriptors(&agent, "ifindex").is_ok_and(|all| all.contains(&500)));
        Ok(())
    })?;
    wait_metric(&agent, "dnsxdp_hooks", 2)?;
    assert_eq!(agent.metric("dnsxdp_hook_failures")?, 0);
    assert!(answered(&client)?);
    scene.stop_cleanly(&mut agent)
}
