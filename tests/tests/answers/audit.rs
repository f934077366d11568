//! The background audit, against CoreDNS set up in the ways that should and shouldn't trigger it.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::objects::{Endpoint, Service};
use dnsxdp_tests::{Agent, Hook, RecordType, Resolver, ResponseCode, Signal, dns, eventually};

use crate::site::{Cluster, Site};

const POD: &str = "web-0.web.default.svc.cluster.local";
const OTHER_POD: &str = "web-1.web.default.svc.cluster.local";
const MISSING: &str = "legacy.default.svc.cluster.local";
const REWRITE: &str =
    "rewrite name exact web-0.web.default.svc.cluster.local web-1.web.default.svc.cluster.local";
const INTERVAL: Duration = Duration::from_millis(200);
/// More than the audit waits for with a TTL of 1.
const PAST_PATIENCE: Duration = Duration::from_secs(9);

type Scenario = fn(&Cluster, &Site) -> Result<()>;

/// The scenarios mostly wait, so they share a cluster and run side by side.
#[test]
fn the_kernel_stands_down_for_lasting_disagreement_and_nothing_else() -> Result<()> {
    let cluster = Cluster::start()?;
    let service = Service::headless("default", "web");
    let pods = [0, 1].map(|n| Endpoint::named(&format!("web-{n}"), [10, 244, 0, 1 + n]));
    cluster.plane.api.put(&service)?;
    cluster.plane.api.put(&service.slice("0", pods))?;

    let scenarios: [(&str, Scenario); 5] = [
        ("cache", churn_behind_a_cache_is_no_disagreement),
        ("rewrite", a_rewrite_stands_everything_down_while_it_lasts),
        (
            "always-pass",
            always_pass_keeps_the_rest_answered_at_a_bounded_rate,
        ),
        ("fallthrough", fallthrough_stands_down_only_denials),
        ("silence", silence_changes_nothing),
    ];
    let cluster = &cluster;
    thread::scope(|scope| {
        let threads = scenarios.map(|(name, scenario)| {
            scope.spawn(move || scenario(cluster, &cluster.site()?).context(name))
        });
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

fn start_agent(site: &Site, flags: &str) -> Result<Agent> {
    let interval = INTERVAL.as_millis();
    site.start_agent(Hook::Tc, &format!("--audit-interval {interval}ms {flags}"))
}

/// Whether the kernel answers a pod's name, and whether it denies a missing one.
fn serving(site: &Site) -> Result<(bool, bool)> {
    let status = |name| {
        let reply = site.kernel(name, RecordType::A)?;
        anyhow::Ok(reply.map(|reply| reply.metadata.response_code))
    };
    Ok((
        status(OTHER_POD)? == Some(ResponseCode::NoError),
        status("x.nowhere.svc.cluster.local")? == Some(ResponseCode::NXDomain),
    ))
}

fn wait_until_serving(site: &Site, agent: &Agent, expected: (bool, bool)) -> Result<()> {
    eventually(&format!("answers and denials are {expected:?}"), || {
        ensure!(serving(site)? == expected, "{}", agent.logs());
        Ok(())
    })
}

/// The gauges of answers and of denials.
fn stood_down(agent: &Agent) -> Result<(u64, u64)> {
    let gauge = |scope| agent.metric(&format!(r#"dnsxdp_audit_stood_down{{scope="{scope}"}}"#));
    Ok((gauge("answers")?, gauge("denials")?))
}

fn checks(agent: &Agent, result: &str) -> Result<u64> {
    agent.metric(&format!(
        r#"dnsxdp_audit_checks_total{{result="{result}"}}"#
    ))
}

fn never_stood_down(agent: &Agent) -> Result<()> {
    ensure!(!agent.logs().contains("standing down"), "{}", agent.logs());
    Ok(())
}

fn a_rewrite_stands_everything_down_while_it_lasts(_: &Cluster, site: &Site) -> Result<()> {
    let coredns = site.start_coredns(&site.corefile("ttl 1", ""))?;
    let agent = start_agent(site, "--answer cluster")?;
    wait_until_serving(site, &agent, (true, true))?;

    drop(coredns);
    let changed = Instant::now();
    let coredns = site.start_coredns(&site.corefile("ttl 1", REWRITE))?;
    wait_until_serving(site, &agent, (false, false))?;
    assert!(changed.elapsed() > Duration::from_secs(6));
    assert_eq!(stood_down(&agent)?, (1, 0));
    agent.wait_for_log(&format!(
        "standing down answers: A {POD}: dnsxdp has 10.244.0.1, the cluster's DNS 10.244.0.2"
    ))?;
    // Other names agree all along, which is no reason to resume.
    sleep(INTERVAL * 10);
    assert!(!agent.logs().contains("resuming"), "{}", agent.logs());

    drop(coredns);
    let _coredns = site.start_coredns(&site.corefile("ttl 1", ""))?;
    wait_until_serving(site, &agent, (true, true))?;
    assert_eq!(stood_down(&agent)?, (0, 0));
    agent.wait_for_log("resuming answers")
}

fn always_pass_keeps_the_rest_answered_at_a_bounded_rate(_: &Cluster, site: &Site) -> Result<()> {
    let coredns = site.start_coredns(&site.corefile("ttl 1", &format!("{REWRITE}\nlog")))?;
    let listed = format!("{POD},{MISSING},corp.cluster.local");
    let agent = start_agent(site, &format!("--answer cluster --always-pass {listed}"))?;
    wait_until_serving(site, &agent, (true, true))?;
    for name in [
        POD,
        MISSING,
        "corp.cluster.local",
        "a.b.c.d.CORP.cluster.local",
    ] {
        assert_eq!(site.kernel(name, RecordType::A)?, None, "{name}");
    }
    assert!(site.kernel("xcorp.cluster.local", RecordType::A)?.is_some());

    let queries = || coredns.logs().matches(" tcp ").count();
    let (start, before) = (Instant::now(), queries());
    sleep(PAST_PATIENCE);
    let asked = (queries() - before) as u128;
    let intervals = start.elapsed().as_millis() / INTERVAL.as_millis();
    assert!(
        (10..=6 * intervals).contains(&asked),
        "{asked} in {intervals} intervals"
    );
    assert!(checks(&agent, "agreed")? > 0);
    never_stood_down(&agent)
}

fn fallthrough_stands_down_only_denials(_: &Cluster, site: &Site) -> Result<()> {
    // The next server has one name inside the cluster's domain, which no sample would hit.
    let server = site.server;
    let falling = site.corefile("ttl 1\nfallthrough", &format!("forward . {server}:1053"))
        + &format!(
            r#"{MISSING}:1053 {{
                bind {server}
                template IN A {{
                    answer "{MISSING}. 1 IN A 10.1.2.3"
                }}
            }}
            .:1053 {{
                bind {server}
                template ANY ANY {{
                    rcode NXDOMAIN
                }}
            }}"#
        );
    let coredns = site.start_coredns(&falling)?;
    let agent = start_agent(site, "--answer cluster")?;
    eventually("denials stand down", || {
        let reply = Resolver::new(&site.client.netns, server).ask(MISSING, RecordType::A)?;
        assert_eq!(dns::addresses(&reply).len(), 1, "{reply}");
        ensure!(stood_down(&agent)? == (0, 1));
        Ok(())
    })?;
    assert_eq!(serving(site)?, (true, false));
    agent.wait_for_log("standing down denials")?;

    drop(coredns);
    let coredns = site.start_coredns(&site.corefile("ttl 1", ""))?;
    wait_until_serving(site, &agent, (true, true))?;

    drop(coredns);
    let _coredns = site.start_coredns(&falling)?;
    wait_until_serving(site, &agent, (true, false))
}

/// The audit meets a refused connection or a time-out at the first DNS address, and SERVFAIL at the
/// second.
fn silence_changes_nothing(_: &Cluster, site: &Site) -> Result<()> {
    let agent = start_agent(
        site,
        "--answer cluster --cluster-domain cluster.local --ttl 1",
    )?;
    eventually("the audit has tried", || {
        ensure!(checks(&agent, "inconclusive")? > 10);
        Ok(())
    })?;
    assert_eq!(serving(site)?, (true, false));

    let mut coredns = site.start_coredns(&site.corefile("ttl 1", ""))?;
    wait_until_serving(site, &agent, (true, true))?;

    coredns.signal(Signal::SIGSTOP)?;
    let before = checks(&agent, "inconclusive")?;
    sleep(PAST_PATIENCE);
    eventually("two rounds have timed out", || {
        ensure!(checks(&agent, "inconclusive")? > before + 8);
        Ok(())
    })?;
    assert_eq!(serving(site)?, (true, true));
    never_stood_down(&agent)
}

fn churn_behind_a_cache_is_no_disagreement(cluster: &Cluster, site: &Site) -> Result<()> {
    let api = &cluster.plane.api;
    let [once, often] = ["once", "often"].map(|name| Service::headless("default", name));
    let put = |service: &Service, address: [u8; 4]| {
        api.put(&service.slice("0", [Endpoint::named("pod", address)]))
    };
    for (service, address) in [(&once, [10, 244, 1, 0]), (&often, [10, 244, 2, 0])] {
        api.put(service)?;
        put(service, address)?;
    }
    let _coredns = site.start_coredns(&site.corefile("ttl 30", "cache 30"))?;
    // The agent first sees a TTL that has been counted down.
    sleep(Duration::from_secs(3));
    let agent = start_agent(site, "")?;

    // One name changes right after it is cached, and stays wrong there for a whole TTL. The other
    // keeps going back and forth.
    let name = format!("pod.{}", once.domain_name());
    let cached = || {
        anyhow::Ok(dns::addresses(
            &site.coredns().tcp().ask(&name, RecordType::A)?,
        ))
    };
    let old = cached()?;
    put(&once, [10, 244, 1, 1])?;
    assert_eq!(cached()?, old);
    for second in 0..38 {
        put(&often, [10, 244, 2, second % 2])?;
        sleep(Duration::from_secs(1));
    }
    assert_ne!(cached()?, old);
    assert!(checks(&agent, "disagreed")? > 10);
    let reply = site.kernel(POD, RecordType::A)?.context("it passes")?;
    // Another client may have refilled the cache a moment before the agent asked.
    assert!((29..=30).contains(&reply.answers[0].ttl), "{reply}");
    never_stood_down(&agent)
}
