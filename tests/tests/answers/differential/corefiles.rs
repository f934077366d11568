//! Random Corefiles that add, change and hide the names of a random cluster.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use dnsxdp_tests::RecordType::{self, A, AAAA};
use dnsxdp_tests::{Hook, seed, soak};
use fastrand::Rng;

use super::question::Question;
use super::world::{NAMESPACES, World, pick};
use crate::corefiles::TIME_TO_FIND;
use crate::site::{Cluster, Comparison, SYNC_PROBES, Site};

type Pool = Vec<(String, RecordType)>;

#[test]
fn no_corefile_is_contradicted_for_long_in_a_soak_of_random_ones() -> Result<()> {
    let rng = &mut Rng::with_seed(seed());
    let cluster = Cluster::start()?;
    let world = World::random(rng, &cluster)?;
    let site = cluster.site()?;
    let (mut differences, mut agreements) = (0, 0);
    for round in 0..if soak() { 20 } else { 2 } {
        let questions = (0..150).map(|_| Question::random(rng, &world, 0));
        let pool: Pool = questions.map(|it| (it.name, it.kind)).collect();
        let corefile = random_corefile(rng, &site, &pool);
        let context = || format!("seed {}, round {round}:\n{corefile}", seed());
        let (differed, agreed) = check(&site, &corefile, &pool).with_context(context)?;
        println!("round {round}: {differed} records differed and stopped, {agreed} replies agree");
        (differences, agreements) = (differences + differed, agreements + agreed);
    }
    assert!(
        differences > 0 && agreements > 50,
        "{differences} {agreements}"
    );
    Ok(())
}

fn random_corefile(rng: &mut Rng, site: &Site, pool: &Pool) -> String {
    let in_domain = pool
        .iter()
        .filter(|it| it.0.ends_with(".cluster.local") && it.1 == A);
    // A template takes every name under its own.
    let hides_probe = |name: &str| {
        SYNC_PROBES
            .iter()
            .any(|it| it.ends_with(&name.to_lowercase()))
    };
    let names = in_domain.map(|(name, _)| name.as_str());
    let names: Vec<_> = names.filter(|name| !hides_probe(name)).collect();
    let mut name = || pick(rng, &names);
    let (server, mut plugins) = (site.server, Vec::new());
    for _ in 0..4 {
        plugins.push(format!("rewrite name {} {}", name(), name()));
    }
    let hosts = [name(), name(), name()].join(" ");
    plugins.push(format!(
        "hosts /dev/null {{\n10.50.0.1 {hosts}\nfallthrough\n}}"
    ));
    let answer = r#"answer "{{ .Name }} 1 IN A 10.50.0.2""#;
    plugins.push(format!(
        "template IN A {} {{\n{answer}\nfallthrough\n}}",
        name()
    ));
    plugins.extend(
        rng.bool()
            .then(|| "template ANY AAAA {\nrcode NOERROR\n}".to_owned()),
    );
    let options = [
        "",
        "ignore empty_service",
        "namespaces default prod svc",
        "pods insecure",
    ];
    let options = format!("ttl 1\n{}", pick(rng, &options));
    let zone = format!("{}.svc.cluster.local", pick(rng, &NAMESPACES[1..]));
    let block = format!("{zone}:53 {{\nbind {server}\ntemplate IN A {{\n{answer}\n}}\n}}");
    site.corefile(&options, &plugins.join("\n")) + if rng.bool() { &block } else { "" }
}

/// Keeps all of `pool` in use. Returns how many records differed at first, and how many replies are
/// CoreDNS's in the end.
fn check(site: &Site, corefile: &str, pool: &Pool) -> Result<(usize, usize)> {
    let _coredns = site.start_coredns(corefile)?;
    let agent = site.start_agent(Hook::Tc, "--answer cluster --max-stale 10m")?;
    let (mut differed, mut agreed) = (BTreeSet::new(), BTreeSet::new());
    let mut in_use_since = None;
    loop {
        let last = in_use_since.is_some_and(|since: Instant| since.elapsed() > TIME_TO_FIND);
        let status = last.then(|| site.status()).transpose()?;
        for question @ (name, kind) in pool {
            match (site.compare(name, *kind)?, &status) {
                (Comparison::Same, _) => drop(agreed.insert(question)),
                (Comparison::Differs(_), None) => drop(differed.insert(question)),
                // SERVFAIL says nothing of what the answer would be, so the audit can't act on it.
                (Comparison::Differs(both), Some(_)) if both.contains(":ServFail:") => {}
                (Comparison::Differs(both), Some(_)) => bail!("{both}\n{}", agent.logs()),
                (Comparison::Passed, Some(status)) if agreed.remove(question) => {
                    // Only a Service and type that are set aside may have stopped.
                    let rows = status["audit"]["set_aside"].as_array().context("no rows")?;
                    let covers = |row: &serde_json::Value| {
                        let (namespace, service) = row["service"].as_str()?.split_once('/')?;
                        let of_service = name.contains(&format!("{service}.{namespace}.svc."));
                        let by_name = matches!(kind, A | AAAA | RecordType::SRV);
                        Some(row["type"] == kind.to_string() && (of_service || !by_name))
                    };
                    let covered = rows.iter().any(|row| covers(row) == Some(true));
                    ensure!(covered, "{kind} {name} is no longer answered: {status}");
                }
                (Comparison::Passed, _) => {}
            }
        }
        if last {
            return Ok((differed.len(), agreed.len()));
        }
        in_use_since.get_or_insert_with(Instant::now);
        sleep(Duration::from_secs(1));
    }
}
