//! Linux 6.1, the oldest kernel supported. It has no tcx, so the agent uses clsact.

use anyhow::Result;
use dnsxdp_tests::{Agent, CommandExt, Marker, RecordType, ResponseCode, Signal, scenarios};

use crate::faults::LEAST_PRIVILEGE;
use crate::guest::in_the_guest;
use crate::memory::records_make_way_when_the_limit_nears_and_return_when_it_is_raised;
use crate::neighbours::{
    a_foreign_ingress_qdisc_is_kept_and_reported,
    a_tc_filter_still_judges_what_is_passed_and_stays_afterwards, gets_through,
};
use crate::pass_log::each_reason_is_logged_at_a_bounded_rate;
use crate::program::Program;
use crate::real_time::the_guard_is_atomic_only_for_a_real_time_kernel;
use crate::scene::{NAME, Scene, answered, descriptors, wait_answered, wait_metric};

const CLSACT: &str = r#"dnsxdp_hooks{kind="clsact"}"#;

scenarios! {
    { on_linux_6_1: in_the_guest() }
    every_hook_answers_at_every_level,
    clsact_filters_are_restored_silenced_and_swept,
    clsact_leaves_other_filters_and_their_qdisc_alone,
    a_tc_filter_still_judges_what_is_passed_and_stays_afterwards,
    a_foreign_ingress_qdisc_is_kept_and_reported,
    each_reason_is_logged_at_a_bounded_rate,
    records_make_way_when_the_limit_nears_and_return_when_it_is_raised,
    the_guard_is_atomic_only_for_a_real_time_kernel,
}

fn every_hook_answers_at_every_level() -> Result<()> {
    use RecordType::{A, AAAA, PTR, SRV};
    use ResponseCode::{NXDomain, NoError};
    const SERVICE: &str = "store.statefulset.svc.cluster.local";
    // The first level that answers it, the question, and the status and number of answers.
    let questions = [
        (0, NAME, A, NoError, 1),
        (1, NAME, AAAA, NoError, 0),
        (1, SERVICE, A, NoError, 3),
        (1, SERVICE, SRV, NoError, 6),
        (1, "1.1.244.10.in-addr.arpa", PTR, NoError, 1),
        (2, "example.com.svc.cluster.local", A, NXDomain, 0),
    ];
    let scene = Scene::new()?;
    let clients = [
        scene.add_client()?,
        scene.add_client()?,
        scene.add_client()?,
    ];
    // The agent starts slowly in qemu. With XDP taken on one veth, a single agent uses all three hooks.
    let pin = Program::xdp(Program::XDP_PASS)?.pin(&scene, "theirs")?;
    (scene.netns).ip(&format!("link set veth2 xdpgeneric pinned {pin}"))?;
    for (level, name) in ["pod-a", "headless", "cluster"].into_iter().enumerate() {
        let flags = format!("--answer={name} --interface=veth0 --pod-interfaces=* --pod-hook=xdp");
        let mut agent = scene.wrapped_agent(&LEAST_PRIVILEGE, &flags)?.start()?;
        for kind in ["xdp-native", "xdp-generic", "clsact"] {
            assert_eq!(
                agent.metric(&format!(r#"dnsxdp_hooks{{kind="{kind}"}}"#))?,
                1
            );
        }
        for client in &clients {
            // With offload off, the client's kernel checks the replies' sums.
            let ways = [
                (true, client.dns()),
                (false, client.dns()),
                (false, client.dns6()),
            ];
            for (offload, resolver) in ways {
                client.set_offload(offload)?;
                for (from, question, kind, status, count) in questions {
                    let reply = resolver.clone().edns(1232).ask(question, kind)?;
                    let context = format!("{name} on {}: {reply}", client.interface);
                    assert_eq!(Marker::sent(&reply), level < from, "{context}");
                    let found = (reply.metadata.response_code, reply.answers.len());
                    assert!(level < from || found == (status, count), "{context}");
                }
            }
        }
        scene.stop_cleanly(&mut agent)?;
    }
    assert!(!scene.netns.run("tc qdisc show")?.contains("clsact"));
    Ok(())
}

fn clsact_filters_are_restored_silenced_and_swept() -> Result<()> {
    let scene = Scene::new()?;
    let (uplink, pod) = (scene.add_client()?, scene.add_client()?);
    let filters = || {
        let shown = scene.netns.run("tc filter show dev veth1 ingress")?;
        anyhow::Ok(shown.lines().filter(|it| it.contains("dnsxdp_tc")).count())
    };
    let flags = "--interface=veth0 --keep-attached --pod-interfaces=veth1 --max-stale=3s";
    let start = || scene.wrapped_agent(&LEAST_PRIVILEGE, flags)?.start();
    let mut agent = start()?;
    let mut programs = descriptors(&agent, "prog_id")?;
    for removal in [
        "qdisc delete dev veth1 clsact",
        "filter delete dev veth1 ingress",
    ] {
        scene.netns.run(&format!("tc {removal}"))?;
        wait_answered(&pod, true)?;
    }

    agent.stop(Signal::SIGKILL)?;
    assert_eq!(filters()?, 1);
    wait_answered(&pod, false)?;
    wait_answered(&uplink, false)?;

    agent = start()?;
    programs.extend(descriptors(&agent, "prog_id")?);
    assert_eq!(filters()?, 1);
    wait_answered(&pod, true)?;
    wait_answered(&uplink, true)?;

    agent.stop(Signal::SIGKILL)?;
    Agent::command(&scene)?.arg("detach").run()?;
    scene.wait_freed(&programs)?;
    assert!(!scene.netns.run("tc qdisc show")?.contains("clsact"));
    Ok(())
}

fn clsact_leaves_other_filters_and_their_qdisc_alone() -> Result<()> {
    let scene = Scene::new()?;
    let (early, late, gone) = (
        scene.add_client()?,
        scene.add_client()?,
        scene.add_client()?,
    );
    let add_filter = |place: &str| {
        let matching_nothing = "prio 1 protocol ip u32 match ip dst 192.0.2.1/32";
        (scene.netns).run(&format!("tc filter add dev {place} {matching_nothing}"))
    };
    scene.netns.run("tc qdisc add dev veth0 clsact")?;
    add_filter("veth0 ingress")?;
    let mut agent = scene.agent("")?.start()?;
    agent.wait_for_log("another program's tc filter runs first")?;
    assert!(answered(&early)? && answered(&late)? && gets_through(&scene, &early));
    drop(gone);
    wait_metric(&agent, CLSACT, 2)?;

    // This filter lands on the qdisc that the agent made.
    add_filter("veth1 egress")?;
    scene.stop_cleanly(&mut agent)?;
    for place in ["veth0 ingress", "veth1 egress"] {
        let filters = scene.netns.run(&format!("tc filter show dev {place}"))?;
        assert!(filters.contains("u32"), "{place}: {filters}");
    }
    Ok(())
}
