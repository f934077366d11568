//! The agent's connection through reverse proxies, while a client checks every reply.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use dnsxdp_tests::objects::{Kind, Service};
use dnsxdp_tests::{eventually, scenarios};
use serde_json::json;

use crate::front::{Front, Habit};
use crate::subject::{CLUSTER, Cluster, Subject, max_stale};

const SOON: Duration = Duration::from_millis(4500);

scenarios! { { soak: behind("plain", Habit::None) } one_connection_carries_all_watches }
scenarios! { { soak: behind("leaving", Habit::GoesAway(SOON)) } the_long_watches_follow_after_goaway }
scenarios! { { soak: behind("dropping", Habit::DropsIdle(SOON)) } watches_shorten_if_idle_streams_are_dropped }
scenarios! {
    { soak_http1: behind("old", Habit::OnlyHttp1), soak_buffered: behind("buffered", Habit::BuffersBodies) }
    each_watch_brings_its_own_proof
}

/// The agent must keep its lease throughout, and afterwards still follow records and policies.
fn behind(
    name: &'static str,
    habit: Habit,
    scenario: fn(&Subject, &Front) -> Result<()>,
) -> Result<()> {
    CLUSTER.concurrently(|cluster| {
        let front = Front::start(&cluster.node.netns, &cluster.plane, habit)?;
        // With a DNS Service of its own, a policy on the DNS pods strikes only this agent.
        cluster.plane.create_namespace(name)?;
        (cluster.world.api).put(&Service::new(name, "dns", Kind::ClusterIp(Vec::new())))?;
        let lease = max_stale().max(Duration::from_secs(12));
        let flags = [
            &format!("--dns-service={name}/dns")[..],
            &format!("--max-stale={lease:?}"),
        ];
        let mut subject = Subject::spawn(name, &flags, cluster, Some(&front))?;
        subject.wait_ready(&cluster.world)?;

        thread::sleep(lease + Duration::from_secs(3));
        scenario(&subject, &front)?;
        subject.learns(&cluster.world.put(&format!("{name}-new"))?)?;
        ensure!(
            subject.witness.seen().passed.is_none(),
            "{}",
            subject.agent.logs()
        );
        obeys_a_new_policy(&subject, cluster)?;
        subject.witness.finish().map(drop)
    })
}

fn obeys_a_new_policy(subject: &Subject, cluster: &Cluster) -> Result<()> {
    let policies = format!(
        "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies",
        subject.name
    );
    let policy = json!({"metadata": {"name": "closed"}, "spec": {"podSelector": {}}});
    cluster.world.api.create(&policies, &policy)?;
    subject
        .agent
        .wait_for_log(&format!("NetworkPolicy {}/closed", subject.name))?;
    subject.lapses().map(drop)
}

fn has_no_errors(subject: &Subject) -> Result<()> {
    let errors = subject.agent.metric("dnsxdp_watch_errors_total")?;
    ensure!(errors == 0, "{}", subject.agent.logs());
    Ok(())
}

fn one_connection_carries_all_watches(subject: &Subject, front: &Front) -> Result<()> {
    assert_eq!(front.connections(), 1);
    // Those of Pods, Namespaces, NetworkPolicies and definitions.
    assert!(front.long_watches() >= 4);
    has_no_errors(subject)
}

/// The short watches' proofs say nothing of a connection that they have left.
fn the_long_watches_follow_after_goaway(subject: &Subject, front: &Front) -> Result<()> {
    eventually("the long watches have moved twice", || {
        ensure!(front.connections() >= 3 && front.long_watches() >= 3 * 4);
        Ok(())
    })?;
    has_no_errors(subject)
}

fn watches_shorten_if_idle_streams_are_dropped(subject: &Subject, _: &Front) -> Result<()> {
    subject
        .agent
        .wait_for_log("cuts watches that are idle for 4 s")
}

fn each_watch_brings_its_own_proof(subject: &Subject, front: &Front) -> Result<()> {
    assert_eq!(front.long_watches(), 0);
    has_no_errors(subject)
}

#[test]
fn behind_a_proxy_that_holds_whole_responses_the_log_and_status_name_it() -> Result<()> {
    const ADVICE: &str = "Check for a proxy that buffers";
    CLUSTER.concurrently(|cluster| {
        let front = Front::start(&cluster.node.netns, &cluster.plane, Habit::BuffersAll)?;
        let mut subject = Subject::spawn("held", &[], cluster, Some(&front))?;
        subject.agent.wait_for_log(ADVICE)?;
        eventually("status says so", || {
            let status = subject.status(&cluster.node)?;
            ensure!(
                status.starts_with("Not answering") && status.contains(ADVICE),
                "{status}"
            );
            Ok(())
        })?;
        ensure!(subject.witness.seen().answered.is_none());

        front.habit.send_replace(Habit::None);
        subject.wait_ready(&cluster.world)?;
        subject.learns(&cluster.steady)?;
        subject.finish()
    })
}
