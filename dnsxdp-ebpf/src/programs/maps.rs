//! The maps. The agent sets the sizes of those that are declared with one entry.
#![allow(
    non_upper_case_globals,
    reason = "these are the names that bpftool shows"
)]

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{
    Array, ArrayOfMaps, HashMap, PerCpuArray, PerCpuHashMap, ProgramArray, RingBuf,
};
use aya_ebpf::helpers::{bpf_jiffies64, bpf_map_lookup_elem};
use aya_ebpf::macros::btf_map;
use dnsxdp_ebpf::layout::{
    Address, Answer, CacheBlock, Chunk, Counters, INTERFACE_SLOTS, LargeRecord, MAX_CHUNKS,
    MAX_HOST_SOURCES, Outcome, Pointer, Record, ReportBudget, Sample, Settings,
};
use dnsxdp_ebpf::responder::{Maps, Scratch};

type Mapped<T> = Array<T, 1, { BPF_F_MMAPABLE as usize }>;
pub type Ring = RingBuf<Sample, { 256 << 10 }>;
type Table<K, V, const N: usize = 1> = HashMap<K, V, N, { BPF_F_NO_PREALLOC as usize }>;

#[btf_map]
static settings: Mapped<Settings> = Array::new();
#[btf_map]
static dns_addresses: Table<Address, u64, 4096> = HashMap::new();
#[btf_map]
static fast_table: ArrayOfMaps<Mapped<Chunk>, MAX_CHUNKS> = ArrayOfMaps::new();
#[btf_map]
static records: Table<u64, Record> = HashMap::new();
#[btf_map]
static large_records: Table<u64, LargeRecord> = HashMap::new();
#[btf_map]
static pointers: Table<u64, Pointer> = HashMap::new();
#[btf_map]
static answers: Table<u64, Answer> = HashMap::new();
#[btf_map]
static services: Table<u64, u8> = HashMap::new();
#[btf_map]
static cache: Table<u64, CacheBlock> = HashMap::new();
#[btf_map]
static scratch: PerCpuArray<Scratch, 1> = PerCpuArray::new();
#[btf_map]
static counters: PerCpuArray<Counters, 1> = PerCpuArray::new();
#[btf_map]
pub static samples: Ring = RingBuf::new();
#[btf_map]
pub static reports: Ring = RingBuf::new();
#[btf_map]
pub static report_budgets: Array<ReportBudget, INTERFACE_SLOTS> = Array::new();
#[btf_map]
pub static tc_responder: ProgramArray<2> = ProgramArray::new();
#[btf_map]
pub static host_sources: Table<Address, u8, MAX_HOST_SOURCES> = HashMap::new();
#[btf_map]
static fallback_answers: PerCpuHashMap<u32, u64, INTERFACE_SLOTS, { BPF_F_NO_PREALLOC as usize }> =
    PerCpuHashMap::new();

/// Looks up an array's element, with the key left where it lies. aya's lookups copy the key to the
/// stack, and the inlined `array_map_gen_lookup` would wait to load it again.
#[inline(always)]
fn entry<M, V>(array: *const M, index: &u32) -> *mut V {
    // SAFETY: the verifier checks that this is a map, and that the key fits it.
    unsafe { bpf_map_lookup_elem(array.cast_mut().cast(), ptr::from_ref(index).cast()) }.cast()
}

#[inline(always)]
pub fn cpu_scratch() -> Option<&'static mut Scratch> {
    // SAFETY: the value is this CPU's, and `exclusive::enter` keeps out a program that
    // interrupts this one.
    scratch.get_ptr_mut(0).map(|own| unsafe { &mut *own })
}

#[inline(always)]
pub fn count(outcome: Outcome) {
    // SAFETY: the map holds `Counters`, and these are this CPU's.
    if let Some(own) = unsafe { entry::<_, Counters>(&raw const counters, &0).as_mut() } {
        *own.of(outcome) += 1;
    }
}

/// Counts an answer of the tc hook behind an interface's XDP hook.
#[inline(never)]
pub fn count_fallback(interface: u32) {
    match fallback_answers.get_ptr_mut(interface) {
        // SAFETY: the value is this CPU's.
        Some(count) => unsafe { *count += 1 },
        None => drop(fallback_answers.insert(interface, 1, 0)),
    }
}

/// The responder's view of the maps above.
pub struct Kernel;

#[inline(always)]
fn get<'a, K, V, const N: usize>(table: &'a Table<K, V, N>, key: &K) -> Option<&'a V> {
    // SAFETY: the memory stays a `V`, though it may turn into another entry. Seals detect that.
    unsafe { table.get(key) }
}

impl Maps for Kernel {
    #[inline(always)]
    fn now(&self) -> u64 {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_jiffies64() }
    }

    #[inline(always)]
    fn settings(&self) -> Option<&Settings> {
        // SAFETY: the map holds a `Settings`, and lives as long as the program.
        unsafe { entry::<_, Settings>(&raw const settings, &0).as_ref() }
    }

    #[inline(always)]
    fn dns_address(&self, address: &Address) -> u64 {
        get(&dns_addresses, address).map_or(0, |roles| *roles)
    }

    #[inline(always)]
    fn chunk(&self, index: &u32) -> Option<&Chunk> {
        let chunk: *mut c_void = entry(&raw const fast_table, index);
        if chunk.is_null() {
            core::hint::cold_path();
            return None;
        }
        // SAFETY: each inner map holds a `Chunk`, and outlives a program that has found it.
        unsafe { entry::<_, Chunk>(chunk, &0).as_ref() }
    }

    #[inline(always)]
    fn record(&self, key: &u64) -> Option<&Record> {
        get(&records, key)
    }

    #[inline(always)]
    fn large_record(&self, key: &u64) -> Option<&LargeRecord> {
        get(&large_records, key)
    }

    #[inline(always)]
    fn pointer(&self, key: &u64) -> Option<&Pointer> {
        get(&pointers, key)
    }

    #[inline(always)]
    fn answer(&self, key: &u64) -> Option<&Answer> {
        get(&answers, key)
    }

    #[inline(always)]
    fn has_service(&self, key: &u64) -> bool {
        services.get_ptr(key).is_some()
    }

    #[inline(always)]
    fn cache_block(&self, key: &u64) -> Option<&CacheBlock> {
        get(&cache, key)
    }

    #[inline(always)]
    fn touch(&self, key: &u64) {
        if let Some(block) = cache.get_ptr_mut(key) {
            // SAFETY: the memory stays a `CacheBlock`. If it has turned into another entry, that
            // one merely counts as used.
            unsafe { (&raw mut (*block).used).write_volatile(self.now()) };
        }
    }
}
