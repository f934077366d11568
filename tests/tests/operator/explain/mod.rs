//! `dnsxdp explain` against a real API server, real controllers and real CoreDNS.

mod clients;
pub mod cluster;
mod diagnosis;
mod manifests;
mod names;
mod pods;
mod services;

use std::sync::Mutex;
use std::thread;

use anyhow::{Result, ensure};

use cluster::{Cluster, Scene};

type Scenario = (&'static str, fn(&Scene) -> Result<()>);

/// Lists scenarios under their own names.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {
        pub const SCENARIOS: &[super::Scenario] = &[$((stringify!($name), $name)),*];
    };
}
use scenarios;

/// The scenarios share a control plane, and each has a namespace of its own.
#[test]
fn explain_names_every_cause_in_a_real_cluster() -> Result<()> {
    let cluster = Cluster::start()?;
    let all = [
        services::SCENARIOS,
        pods::SCENARIOS,
        names::SCENARIOS,
        clients::SCENARIOS,
    ]
    .concat();
    let waiting = Mutex::new(all.into_iter().enumerate());
    let failures = Mutex::new(Vec::new());
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while let Some((number, (name, scenario))) = next() {
                    if let Err(error) = cluster
                        .scene(&format!("scene{number}"))
                        .and_then(|scene| scenario(&scene))
                    {
                        failures.lock().unwrap().push(format!("{name}: {error:#}"));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner()?;
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    // This one changes the whole cluster.
    clients::a_policy_on_the_dns_pods_is_named(&cluster.scene("last")?)
}
