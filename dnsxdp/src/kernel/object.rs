//! The embedded eBPF object, and aya's loader for it.

use anyhow::{Context, Result};
use aya::maps::{Map, MapError};
use aya::{Ebpf, EbpfLoader};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::tables::take_map;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/dnsxdp-programs"));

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

    /// Sets a constant of the programs to 1 or 0.
    pub(super) fn switch(&mut self, name: &'static str, on: bool) {
        let value: &'static u8 = if on { &1 } else { &0 };
        self.0.override_global(name, value, true);
    }

    /// Makes all maps, those in `sizes` with that `max_entries`. No program is verified yet.
    pub(super) fn open(&mut self, sizes: &[(&'static str, u32)]) -> Result<Ebpf> {
        for (map, entries) in sizes {
            self.0.map_max_entries(map, *entries);
        }
        // The programs read no kernel structure, so they need no CO-RE relocation.
        let ebpf = self.0.btf(None).load(OBJECT);
        for (map, _) in sizes {
            self.0.map_max_entries(map, 1);
        }
        Ok(ebpf?)
    }

    /// Makes one map again, with another size. aya gives a map the BTF that bpftool prints it by only
    /// while it loads a whole object.
    pub(super) fn new_map<T>(&mut self, name: &'static str, entries: u32) -> Result<T>
    where
        T: TryFrom<Map, Error = MapError>,
    {
        take_map(&mut self.open(&[(name, entries)])?, name)
    }
}
