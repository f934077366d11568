//! How soon a pod finds an etcd member that was replaced, behind CoreDNS's usual `cache 30`.

use anyhow::Result;
use dnsxdp_tests::cluster::{Cluster, Cni, QueryLog, Setup, etcd};

use crate::figures::Figures;
use crate::progress;
use crate::servers::COREDNS;

pub const FOUND: &str = "found after, s";
pub const OWN: &str = "dnsxdp at `cluster`";

pub fn measure(quick: bool) -> Result<Figures> {
    let cluster = Cluster::start_with(Setup {
        cache: true,
        ..Setup::new(Cni::Ptp, QueryLog::Off)
    })?;
    cluster.install(&["answer=cluster"])?;
    etcd::start(&cluster)?;
    let mut figures = Figures::default();
    for member in progress::rounds("freshness", if quick { 1 } else { etcd::MEMBERS }) {
        let found = etcd::replace(&cluster, member)?;
        figures.note(OWN, FOUND, found.with_dnsxdp.as_secs_f64());
        figures.note(COREDNS, FOUND, found.without.as_secs_f64());
    }
    Ok(figures)
}
