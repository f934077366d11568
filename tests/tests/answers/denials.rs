//! When the kernel says NXDOMAIN: once the cluster's DNS has, or when nothing else can answer.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::RecordType::{A, AAAA, HTTPS, SRV, TXT};
use dnsxdp_tests::objects::{Endpoint, Kind, Service};
use dnsxdp_tests::{
    Agent, CommandExt, Hook, Resolver, ResponseCode, Signal, dns, eventually, scenarios,
};

use crate::corefiles::FALLBACK;
use crate::site::{Cluster, Comparison, FRONT, MISSING, POD, Site, at_own_site};

scenarios! {
    { site: at_own_site() }
    a_miss_of_any_type_is_absorbed_once_it_has_come_twice,
    a_new_service_ends_a_denial_at_once,
    a_name_that_the_corefile_gains_ends_a_denial_within_max_stale,
    a_flood_neither_delays_a_neighbour_nor_exceeds_the_rate,
    confirmed_denials_stay_while_the_dns_is_silent,
    names_resolve_through_an_outage_and_a_restart_in_it,
    deduction_denies_at_once_and_spares_what_the_dns_answers,
    deduction_stands_down_under_fallthrough,
    a_dry_run_counts_denials_apart,
}

pub fn wait_for_metric(agent: &Agent, selector: &str, least: u64) -> Result<()> {
    eventually(&format!("{selector} is {least}"), || {
        let value = agent.metric(selector)?;
        ensure!(value >= least, "it is {value}\n{}", agent.logs());
        Ok(())
    })
}

const CACHE_QUERIES: &str = r#"dnsxdp_upstream_queries_total{purpose="cache"}"#;

fn a_miss_of_any_type_is_absorbed_once_it_has_come_twice(_: &Cluster, site: &Site) -> Result<()> {
    let _coredns = site.start_coredns(&site.corefile("", ""))?;
    let agent = site.start_agent(Hook::Tc, "--answer cluster --max-stale 10m")?;
    let long = format!("{0}.{0}.{0}.api.default.svc.cluster.local", "x".repeat(63));
    let questions = [
        ("api.example.com.default.svc.cluster.local", A),
        ("api.example.com.default.svc.cluster.local", AAAA),
        ("My_DB.default.svc.cluster.local", A),
        ("_grpclb._tcp.api.shop.cluster.local", SRV),
        ("_grpc_config.api.shop.default.svc.cluster.local", TXT),
        ("api.example.com.svc.cluster.local", HTTPS),
        (&long, A),
    ];
    for (count, (name, kind)) in (1..).zip(questions) {
        assert_eq!(
            site.kernel(&format!("once-{count}.cluster.local"), A)?,
            None
        );
        for _ in 0..2 {
            assert_eq!(site.kernel(name, kind)?, None, "{kind} {name}");
        }
        wait_for_metric(&agent, "dnsxdp_cache_entries", count)?;
        assert_eq!(site.compare(name, kind)?, Comparison::Same, "{kind} {name}");
        assert_eq!(agent.metric(CACHE_QUERIES)?, count);
    }
    assert_eq!(site.status()?["audit"]["denials"]["state"], "agreed");
    Ok(())
}

fn a_new_service_ends_a_denial_at_once(cluster: &Cluster, site: &Site) -> Result<()> {
    let _coredns = site.start_coredns(&site.corefile("ttl 30", "cache 30"))?;
    let _agent = site.start_agent(Hook::Tc, "--answer cluster --max-stale 10m")?;
    let late = Service::headless("default", "late");
    let [ready, unready] = ["a", "b"].map(|pod| format!("{pod}.{}", late.domain_name()));
    site.wait_answered(&ready, A)?;
    site.wait_answered(&unready, A)?;

    cluster.add(&late, [Endpoint::named("a", [10, 244, 3, 1])])?;
    eventually("the pod is answered", || {
        ensure!(
            !site
                .kernel(&ready, A)?
                .context("it passes")?
                .answers
                .is_empty()
        );
        Ok(())
    })?;
    assert_eq!(site.kernel(&unready, A)?, None);
    Ok(())
}

fn a_name_that_the_corefile_gains_ends_a_denial_within_max_stale(
    _: &Cluster,
    site: &Site,
) -> Result<()> {
    let hosts = tempfile::NamedTempFile::new()?;
    let plugin = format!(
        "hosts {} {{\nreload 100ms\nfallthrough\n}}",
        hosts.path().display()
    );
    let _coredns = site.start_coredns(&site.corefile("", &plugin))?;
    let _agent = site.start_agent(Hook::Tc, "--answer cluster --max-stale 8s")?;
    site.wait_same(MISSING, A)?;

    fs::write(&hosts, format!("10.50.0.9 {MISSING}\n"))?;
    eventually("CoreDNS has the name", || {
        ensure!(!site.coredns().ask(MISSING, A)?.answers.is_empty());
        Ok(())
    })?;
    let added = Instant::now();
    loop {
        let asked = added.elapsed();
        if site.kernel(MISSING, A)?.is_none() {
            return Ok(());
        }
        assert!(asked < Duration::from_secs(8));
        sleep(Duration::from_millis(100));
    }
}

fn a_flood_neither_delays_a_neighbour_nor_exceeds_the_rate(
    cluster: &Cluster,
    site: &Site,
) -> Result<()> {
    let coredns = site.start_coredns(&site.corefile("", "log"))?;
    let flooder = cluster.client()?;
    let flags = format!("--answer cluster --pod-interfaces {}", flooder.interface);
    let agent = site.start_agent(Hook::Tc, &flags)?;
    let socket = Resolver::new(&flooder.netns, site.probe).socket()?;
    let start = Instant::now();
    thread::scope(|scope| {
        let (neighbour_at_work, neighbour) = mpsc::channel::<()>();
        // Each name comes twice, which is what costs the agent most. A steady flood would have so
        // few of its queries reported that no name recurs, so pauses refill its allowance.
        let flood = scope.spawn(move || {
            let mut numbers = 0..;
            while neighbour.recv_timeout(Duration::from_millis(100)) == Err(Timeout) {
                for number in numbers.by_ref().take(400) {
                    let name = format!("flood-{}.cluster.local", number / 2);
                    socket.send(&dns::query(&name, A)?.to_vec()?)?;
                    socket.recv(&mut [0; 512])?;
                }
            }
            anyhow::Ok(())
        });
        // Two queries are all that the neighbour spends on a name, so no report of them may be lost.
        let confirmed = wait_for_metric(&agent, CACHE_QUERIES, 300).and_then(|()| {
            (0..5).try_for_each(|number| {
                let name = format!("neighbour-{number}.cluster.local");
                assert_eq!(
                    (site.kernel(&name, A)?, site.kernel(&name, A)?),
                    (None, None)
                );
                coredns.wait_for_log(&name)
            })
        });
        drop(neighbour_at_work);
        flood.join().unwrap().and(confirmed)
    })?;
    // One interface's 500 reports a second, after a burst of 128, are two for each name at best.
    let asked = coredns.logs().matches("flood-").count() as u128;
    let reports = start.elapsed().as_millis() / 2 + 128;
    let most = reports / 2;
    assert!(asked <= most, "{asked} queries, more than {most}");
    Ok(())
}

fn confirmed_denials_stay_while_the_dns_is_silent(_: &Cluster, site: &Site) -> Result<()> {
    let coredns = site.start_coredns(&site.corefile("", ""))?;
    let agent = site.start_agent(Hook::Tc, "--answer cluster --max-stale 9s")?;
    site.wait_same(MISSING, A)?;
    drop(coredns);
    for _ in 0..24 {
        assert!(site.kernel(MISSING, A)?.is_some(), "{}", agent.logs());
        assert_eq!(site.kernel(MISSING, AAAA)?, None);
        sleep(Duration::from_millis(500));
    }
    assert_eq!(site.status()?["audit"]["denials"]["state"], "unreachable");
    Ok(())
}

fn names_resolve_through_an_outage_and_a_restart_in_it(
    cluster: &Cluster,
    site: &Site,
) -> Result<()> {
    let dns = Service::new(
        "kube-system",
        "own-dns",
        Kind::ClusterIp(vec![[10, 96, 5, 53].into()]),
    );
    cluster.add(&dns, [Endpoint::of_pod("coredns-1", site.server)])?;
    let coredns = site.start_coredns(&site.corefile("ttl 30", ""))?;
    let start = || {
        site.start_agent(
            Hook::Tc,
            "--answer cluster --dns-service kube-system/own-dns",
        )
    };
    let mut agent = start()?;

    let resolv_conf = tempfile::NamedTempFile::new()?;
    let search = "default.svc.cluster.local svc.cluster.local cluster.local";
    let options = "ndots:5 timeout:1 attempts:1";
    fs::write(
        &resolv_conf,
        format!(
            "nameserver {}\nsearch {search}\noptions {options}\n",
            site.server
        ),
    )?;
    let resolves = || {
        let names = [
            ("web-0.web", "10.244.0.1"),
            ("front.default", "10.96.5.1"),
            ("kubernetes.default", "10.96.0.1"),
        ];
        names.into_iter().try_for_each(|(name, address)| {
            let script = r#"mount --bind "$0" /etc/resolv.conf && exec getent -s dns ahosts "$1""#;
            let mut glibc = site.client.netns.command("unshare")?;
            glibc
                .args(["--mount", "sh", "-c", script])
                .arg(resolv_conf.path());
            let found = glibc.arg(name).run()?;
            ensure!(found.starts_with(&format!("{address} ")), "{name}: {found}");
            Ok(())
        })
    };

    drop(coredns);
    cluster.add(&dns, [])?;
    agent.wait_for_log("has no ready pod")?;
    eventually("the names resolve", resolves)?;
    assert!(agent.stop(Signal::SIGTERM)?.success());
    let _agent = start()?;
    resolves()?;
    assert_eq!(site.wait_answered(POD, A)?.answers[0].ttl, 5);

    let _coredns = site.start_coredns(&site.corefile("ttl 30", ""))?;
    cluster.add(&dns, [Endpoint::of_pod("coredns-1", site.server)])?;
    eventually("the outage is over", || {
        ensure!(site.compare(POD, A)? == Comparison::Same);
        ensure!(
            site.kernel(&format!("n{}.cluster.local", fastrand::u32(..)), A)?
                .is_none()
        );
        Ok(())
    })
}

fn deduction_denies_at_once_and_spares_what_the_dns_answers(
    _: &Cluster,
    site: &Site,
) -> Result<()> {
    const REWRITTEN: &str = "db.prod.svc.cluster.local";
    let rewrite = format!("rewrite name {REWRITTEN} {FRONT}");
    let _coredns = site.start_coredns(&site.corefile("", &rewrite))?;
    let agent = site.start_agent(Hook::Tc, "--answer cluster --deny deduced --max-stale 6s")?;
    assert_eq!(site.compare(MISSING, A)?, Comparison::Same);
    for _ in 0..2 {
        site.kernel(REWRITTEN, A)?;
    }
    wait_for_metric(&agent, "dnsxdp_cache_entries", 2)?;
    assert_eq!(site.compare(REWRITTEN, AAAA)?, Comparison::Same);
    // The name stays spared when its entries have expired unused.
    sleep(Duration::from_secs(7));
    assert_eq!(site.kernel(REWRITTEN, A)?, None);
    site.wait_same("never-seen.cluster.local", A)
}

fn deduction_stands_down_under_fallthrough(_: &Cluster, site: &Site) -> Result<()> {
    let falling = site.corefile("fallthrough", "forward . SERVER:1053") + FALLBACK;
    let coredns = site.start_coredns(&falling.replace("SERVER", &site.server.to_string()))?;
    let flags = "--answer cluster --deny deduced --audit-interval 100ms";
    let agent = site.start_agent(Hook::Tc, flags)?;
    assert_eq!(site.kernel(MISSING, A)?, None);
    agent.wait_for_log("standing down denials")?;
    wait_for_metric(&agent, r#"dnsxdp_audit_stood_down{scope="denials"}"#, 1)?;
    site.wait_same(POD, AAAA)?;

    drop(coredns);
    let _coredns = site.start_coredns(&site.corefile("", ""))?;
    let reply = site.wait_answered(MISSING, A)?;
    assert_eq!(reply.metadata.response_code, ResponseCode::NXDomain);
    Ok(())
}

fn a_dry_run_counts_denials_apart(_: &Cluster, site: &Site) -> Result<()> {
    let _coredns = site.start_coredns(&site.corefile("", ""))?;
    let agent = site.start_agent(Hook::Tc, "--answer cluster --dry-run")?;
    for name in [POD, MISSING, MISSING] {
        assert_eq!(site.kernel(name, A)?, None);
    }
    wait_for_metric(&agent, "dnsxdp_cache_entries", 1)?;
    for _ in 0..2 {
        assert_eq!(site.kernel(MISSING, A)?, None);
    }
    let status = site.cli("status")?;
    assert!(
        status.contains("20.0% would be answered, and 40.0% denied"),
        "{status}"
    );
    Ok(())
}
