//! A cluster in constant change, with a client that checks every reply and CoreDNS behind the hooks.
//!
//! A reply must be the whole answer of one state that the cluster had within `--max-stale`. The
//! Services `job`, `steady` and `pool` exist in every state, so one NXDOMAIN for them fails the test.

mod checker;
mod history;
mod scenarios;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{Agent, Hook, eventually, seed, soak};
use serde_json::json;

use crate::site::Cluster;
use checker::{Asker, KERNEL_TTL, MAX_STALE};
use history::{History, Question};
use scenarios::{CROWD, Churn};

type Scenario<'a> = fn(&mut Churn<'a>) -> Result<()>;

/// Raises a flag when dropped, so that a failed assertion stops the client too.
struct Stopper<'a>(&'a AtomicBool);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn no_reply_is_wrong_or_lost_in_a_soak_of_churn_relists_and_full_maps() -> Result<()> {
    let mut cluster = Cluster::start()?;
    cluster.plane.start_controllers()?;
    let history = Mutex::default();
    let mut churn = Churn {
        api: cluster.plane.api.clone(),
        history: &history,
        rng: fastrand::Rng::with_seed(seed()),
    };
    churn.populate()?;

    // The second agent has room for neither all records nor all Services.
    let mut sites = [cluster.site()?, cluster.site()?];
    sites[1].server = sites[0].server;
    let _coredns = sites[0].start_coredns(&sites[0].corefile("", ""))?;
    let flags = format!(
        "--answer cluster --ttl {KERNEL_TTL} --max-stale {}s --audit-interval 1s",
        MAX_STALE.as_secs()
    );
    let roomy = sites[0].start_agent(Hook::Tc, &flags)?;
    let full = sites[1].start_agent(
        Hook::NativeXdp,
        &format!("{flags} --max-records {}", CROWD / 2),
    )?;
    let askers = || anyhow::Ok([Asker::new(&sites[0])?, Asker::new(&sites[1])?]);
    let (checking, settling, questions) = (askers()?, askers()?, scenarios::questions());
    let settle = || settle(&settling, &questions, &history).with_context(|| roomy.logs());
    settle()?;

    let stop = AtomicBool::new(false);
    let tallies = thread::scope(|scope| {
        let client = scope.spawn(|| checker::check(&checking, &questions, &history, &stop));
        let stopper = Stopper(&stop);
        let outcome = (0..if soak() { 15 } else { 1 }).try_for_each(|_| {
            for scenario in scenarios() {
                ensure!(!client.is_finished(), "the client has stopped");
                scenario(&mut churn)?;
                settle()?;
            }
            relist(&mut cluster, &mut churn, [&roomy, &full])?;
            churn.those_services_go()?;
            settle()
        });
        drop(stopper);
        let tallies = client.join().unwrap()?;
        outcome.map(|()| tallies)
    })?;

    println!("no wrong reply and no lost query: {tallies:#?}");
    assert!(full.metric("dnsxdp_records_left_out")? > 0);
    assert!(tallies[0].kernel_denials > 100);
    assert!(
        tallies
            .iter()
            .all(|tally| tally.kernel_records > 100 && tally.coredns > 100)
    );
    Ok(())
}

fn scenarios<'a>() -> [Scenario<'a>; 11] {
    [
        Churn::a_third_of_the_pods_are_preempted,
        Churn::pods_return_with_the_addresses_of_others,
        Churn::endpoints_move_between_slices,
        Churn::a_record_grows_and_shrinks,
        Churn::a_service_is_recreated_as_the_other_kind,
        Churn::a_namespace_comes,
        Churn::the_namespace_goes,
        Churn::many_services_come,
        Churn::a_service_is_recreated_as_the_other_kind,
        Churn::a_record_grows_and_shrinks,
        Churn::endpoints_move_between_slices,
    ]
}

/// Waits until every answer is true, and the first agent gives all that it should.
fn settle(askers: &[Asker; 2], questions: &[Question], history: &Mutex<History>) -> Result<()> {
    for question in questions {
        let (truth, due) = history.lock().unwrap().truth(question);
        eventually(&format!("{question:?} is {truth:?}"), || {
            let (first, second) = (askers[0].ask(question)?, askers[1].ask(question)?);
            ensure!(
                first.0 == truth && first.1 == due && second.0 == truth,
                "{first:?} {second:?}"
            );
            Ok(())
        })?;
    }
    Ok(())
}

/// Restarts the API server. Its history then starts later than the agents' watches, so they list
/// again, while their leases last and the cluster changes.
fn relist(cluster: &mut Cluster, churn: &mut Churn, agents: [&Agent; 2]) -> Result<()> {
    let relists = || {
        let both = |agent: &Agent| {
            let logs = agent.logs();
            let lines = || logs.lines().filter(|line| line.contains("listing again"));
            ["services", "endpointslices"].map(|kind| lines().filter(|l| l.contains(kind)).count())
        };
        agents.map(both).concat()
    };
    let before = relists();
    let unwatched = json!({"metadata": {"generateName": "unwatched-"}});
    churn
        .api
        .create("/api/v1/namespaces/default/configmaps", &unwatched)?;
    cluster.plane.restart_apiserver()?;
    churn.api = cluster.plane.api.clone();
    churn.a_record_grows_and_shrinks()?;
    eventually("both agents have listed again", || {
        let now = relists();
        ensure!(
            now.iter().zip(&before).all(|(now, before)| now > before),
            "{before:?} {now:?}"
        );
        Ok(())
    })
}
