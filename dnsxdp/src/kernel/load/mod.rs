//! Loads the programs, and hands each map to its one writer.

mod preflight;
mod programs;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{Array, IterableMap};
use aya::programs::Xdp;
use aya_log::EbpfLogger;
use dnsxdp_ebpf::hash::Seed;
use dnsxdp_ebpf::layout::{Group, Settings, Suffix, flag};
use ipnet::IpNet;
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};

use super::clock::Tick;
use super::encode;
use super::mapping::{Mapping, setting};
use super::memory::Budget;
use super::object::Loader;
use super::pins::{FAST_INDEX, Pins};
use super::read::QueryCounters;
use super::reports::{AuditFilter, ReportRing};
use super::tables::{TABLES, take_map};
use super::write::{
    BpfMemory, CacheWriter, Control, FastWriter, INITIAL_ENTRIES, Interfaces, Records, SharedTable,
    Supply, index_groups,
};
use crate::zone::Level;

use preflight::kernel_advice;
pub use preflight::preflight;
pub use programs::Programs;
use programs::program;

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch of its own")]
pub struct Config {
    pub level: Level,
    pub max_records: u32,
    /// The most entries of the cache.
    pub cache_size: u32,
    pub allow_from: Vec<IpNet>,
    pub dry_run: bool,
    /// Whether to load the program for native XDP. Each responder is slow to verify.
    pub xdp: bool,
    pub generic_xdp: bool,
    /// Whether to load the programs for hostNetwork pods.
    pub host_clients: bool,
    /// Whether the responder logs why it passes each query.
    pub log_passes: bool,
    /// The key of the names' hash. Random, so that nobody can choose names that collide.
    pub seed: u64,
}

/// Everything that lives in the kernel. Nothing is attached, and nothing has a lease yet.
pub struct Kernel {
    pub programs: Programs,
    pub interfaces: Interfaces,
    pub control: Control,
    pub records: Records,
    pub cache: CacheWriter,
    pub reports: ReportRing,
    pub audit_filter: AuditFilter,
    pub counters: QueryCounters,
    /// Hands the programs' messages to the `log` crate when flushed.
    pub log: EbpfLogger<&'static dyn log::Log>,
    pub pins: Pins,
}

impl Loader {
    pub fn load(mut self, config: &Config) -> Result<Kernel> {
        self.switch("LOG_PASSES", config.log_passes);
        self.switch("PREEMPTIBLE", preflight::may_be_real_time());
        let cache_size = config.cache_size * u32::from(config.level >= Level::Cluster);
        let budget = Budget::new(config.max_records, cache_size);
        let groups = index_groups(budget.max_records, cache_size);
        let entries = budget.max_records.min(INITIAL_ENTRIES);
        let mut sizes: Vec<_> = TABLES.iter().map(|map| (*map, entries)).collect();
        sizes.push((FAST_INDEX, groups.try_into()?));
        // Before Linux 5.11, maps count toward this limit. If it stays too low, loading says so.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let mut ebpf = self.open(&sizes).with_context(|| {
            let needs = "this needs the BPF capability, and some MiB of memory";
            format!("creating the BPF maps: {needs}; {}", kernel_advice())
        })?;
        let tc_responder = programs::load(&mut ebpf, config)?;
        let clock = program::<Xdp>(&mut ebpf, "dnsxdp_clock")?
            .fd()?
            .try_clone()?;
        let pins = Pins::of(&ebpf)?;

        let settings: Array<_, Settings> = take_map(&mut ebpf, "settings")?;
        let settings = Arc::new(Mapping::new::<Settings>(settings.map())?);
        let seed = Seed::new(config.seed);
        settings.set(setting!(seed), seed.0);
        settings.set_flag(flag::ALL_TYPES, config.level >= Level::Headless);
        settings.set_flag(flag::OTHER_NAMES, config.level == Level::All);
        let tick = Tick::measure()?;
        settings.set(
            setting!(jiffies_per_second),
            tick.count(Duration::from_secs(1)),
        );
        settings.set_flag(flag::DRY_RUN, config.dry_run);
        let arpa = Suffix::new(&encode::name("arpa")).context("`arpa` fits")?;
        settings.write(setting!(arpa), &arpa);

        let index: Array<_, Group> = take_map(&mut ebpf, FAST_INDEX)?;
        let index = Mapping::new::<Group>(index.map())?;
        let memory = BpfMemory::take(&mut ebpf, settings.clone(), pins.clone(), budget.clone())?;
        let fast = SharedTable::new(FastWriter::new(memory, index, seed, cache_size));
        let supply = Supply {
            loader: Arc::new(Mutex::new(self)),
            pins: pins.clone(),
            budget: budget.clone(),
        };
        let dns_map = take_map(&mut ebpf, "dns_addresses")?;
        Ok(Kernel {
            interfaces: Interfaces::new(&mut ebpf, settings.clone())?,
            control: Control::new(settings.clone(), clock, dns_map, &config.allow_from)?,
            cache: CacheWriter::new(fast.clone(), settings.clone(), tick, cache_size, budget),
            reports: ReportRing(take_map(&mut ebpf, "reports")?),
            audit_filter: AuditFilter(settings.clone()),
            records: Records::new(&mut ebpf, settings, fast, &supply)?,
            counters: QueryCounters(take_map(&mut ebpf, "counters")?),
            log: EbpfLogger::init(&mut ebpf)?,
            pins,
            programs: Programs {
                ebpf,
                _tc_responder: tc_responder,
            },
        })
    }
}
