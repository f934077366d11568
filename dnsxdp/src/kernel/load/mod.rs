//! Loads the programs, and hands each map to its one writer.

mod preflight;
mod programs;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::EbpfLoader;
use aya::maps::{Array, IterableMap};
use aya::programs::Xdp;
use aya_log::EbpfLogger;
use dnsxdp_ebpf::layout::{Settings, Suffix, flag};
use ipnet::IpNet;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use super::clock::Tick;
use super::encode;
use super::mapping::{Mapping, setting};
use super::memory::Budget;
use super::pins::Pins;
use super::read::{CacheReader, QueryCounters};
use super::reports::{AuditFilter, ReportRing};
use super::tables::{TABLES, Table, take_map};
use super::write::{CacheWriter, Control, Interfaces, Records};
use crate::zone::Level;

use preflight::kernel_advice;
pub use preflight::preflight;
pub use programs::Programs;
use programs::program;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/dnsxdp-programs"));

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

impl Config {
    /// A table's `max_entries`. The kernel allocates a bucket of 16 bytes for each, used or not.
    fn capacity(&self, map: &str, max_records: u32) -> u32 {
        let share = (max_records / 8).max(max_records.min(4096));
        match map {
            "records" => max_records,
            "large_records" => share,
            "pointers" if self.level >= Level::Headless => max_records,
            "answers" if self.level >= Level::Headless => share,
            "services" if self.level >= Level::Cluster => share,
            // Most entries take one block. The rest is for long names and long replies.
            "cache" if self.level >= Level::Cluster => self.cache_size * 3 / 2 + 16,
            _ => 1,
        }
    }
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

#[derive(Default)]
pub struct Loader(EbpfLoader<'static>);

impl Loader {
    /// A loader that has not read the kernel's BTF. Call it while the process has one thread.
    ///
    /// Each of aya's ways to an `EbpfLoader` parses `/sys/kernel/btf/vmlinux`, and `btf(None)` only
    /// drops the result. The programs don't need it, and it would double a small agent's peak memory.
    /// aya goes on without it if the file won't open, so `RLIMIT_NOFILE` is 0 for that one call. The
    /// limit is the whole process's, so another thread's `open` would fail meanwhile.
    pub fn before_any_thread() -> Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // `setrlimit` fails if `fs.nr_open` has been lowered below the hard limit.
        let lowered = setrlimit(Resource::RLIMIT_NOFILE, 0, hard).is_ok();
        let loader = Self::default();
        if lowered {
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)
                .context("restoring the limit on open files")?;
        }
        Ok(loader)
    }

    pub fn load(self, config: &Config) -> Result<Kernel> {
        let mut loader: EbpfLoader = self.0;
        // The programs read no kernel structure, so they need no CO-RE relocation.
        loader.btf(None);
        let log_passes = u8::from(config.log_passes);
        loader.override_global("LOG_PASSES", &log_passes, true);
        let preemptible = u8::from(preflight::may_be_real_time());
        loader.override_global("PREEMPTIBLE", &preemptible, true);
        let has_cache = config.level >= Level::Cluster;
        let budget = Budget::new(config.max_records, config.cache_size * u32::from(has_cache));
        for map in TABLES {
            loader.map_max_entries(map, config.capacity(map, budget.max_records));
        }
        // Before Linux 5.11, maps count toward this limit. If it stays too low, loading says so.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let mut ebpf = loader.load(OBJECT).with_context(|| {
            let needs = "this needs the BPF capability, and memory for --max-records";
            format!("creating the BPF maps: {needs}; {}", kernel_advice())
        })?;
        let tc_responder = programs::load(&mut ebpf, config)?;
        let clock = program::<Xdp>(&mut ebpf, "dnsxdp_clock")?
            .fd()?
            .try_clone()?;
        let pins = Pins::of(&ebpf)?;

        let settings: Array<_, Settings> = take_map(&mut ebpf, "settings")?;
        let settings = Arc::new(Mapping::new::<Settings>(settings.map())?);
        settings.set(setting!(seed), config.seed);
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

        let dns_map = take_map(&mut ebpf, "dns_addresses")?;
        Ok(Kernel {
            interfaces: Interfaces::new(&mut ebpf, settings.clone())?,
            control: Control::new(settings.clone(), clock, dns_map, &config.allow_from)?,
            cache: CacheWriter::new(
                CacheReader {
                    table: Table(take_map(&mut ebpf, "cache")?),
                    settings: settings.clone(),
                    tick,
                },
                budget.clone(),
            ),
            reports: ReportRing(take_map(&mut ebpf, "reports")?),
            audit_filter: AuditFilter(settings.clone()),
            records: Records::new(&mut ebpf, settings, config.seed, &pins, budget)?,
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
