//! Sums the responder's per-CPU counters.

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray};
use dnsxdp_ebpf::layout::{Counters, Outcome};

/// How many queries had each outcome.
pub type Counts = Vec<(Outcome, u64)>;

pub struct QueryCounters(pub(in crate::kernel) PerCpuArray<MapData, Counters>);

impl QueryCounters {
    pub fn read(&self) -> Result<Counts> {
        let mut cpus = self.0.get(&0, 0).context("reading the counters")?.to_vec();
        let total = |&outcome| (outcome, cpus.iter_mut().map(|cpu| *cpu.of(outcome)).sum());
        Ok(Outcome::ALL.iter().map(total).collect())
    }
}
