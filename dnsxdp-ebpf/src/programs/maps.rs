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
    Address, Answer, Chunk, Counters, Group, INTERFACE_SLOTS, LargeAnswer, LargeRecord, MAX_CHUNKS,
    MAX_HOST_SOURCES, Outcome, Pointer, Record, ReportBudget, Sample, Settings,
};
use dnsxdp_ebpf::raw::write_once;
use dnsxdp_ebpf::responder::{CpuMemory, Maps};

type Mapped<T> = Array<T, 1, { BPF_F_MMAPABLE as usize }>;
pub type Ring = RingBuf<Sample, { 256 << 10 }>;
type Table<K, V, const N: usize = 1> = HashMap<K, V, N, { BPF_F_NO_PREALLOC as usize }>;
type Holder<V> = ArrayOfMaps<Table<u64, V>, 1>;

#[btf_map]
static settings: Mapped<Settings> = Array::new();
#[btf_map]
static dns_addresses: Table<Address, u64, 4096> = HashMap::new();
#[btf_map]
static fast_table: ArrayOfMaps<Mapped<Chunk>, MAX_CHUNKS> = ArrayOfMaps::new();
#[btf_map]
static fast_index: Mapped<Group> = Array::new();
#[btf_map]
static turns: PerCpuArray<u32, 256> = PerCpuArray::new();
#[btf_map]
static scratch: PerCpuArray<CpuMemory, 1> = PerCpuArray::new();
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

/// Declares the zone's hash maps. A hash map can't grow, so the responder finds each through a holder,
/// in which the agent replaces it with a larger one.
macro_rules! zone_tables {
    ($($table:ident in $holder:ident: $value:ty,)*) => {$(
        #[btf_map]
        static $table: Table<u64, $value> = HashMap::new();
        #[btf_map]
        static $holder: Holder<$value> = ArrayOfMaps::new();
    )*};
}
zone_tables! {
    records in holds_records: Record,
    large_records in holds_large_records: LargeRecord,
    pointers in holds_pointers: Pointer,
    answers in holds_answers: Answer,
    large_answers in holds_large_answers: LargeAnswer,
    services in holds_services: u8,
}

/// Looks up a map's element, with the key left where it lies. aya's lookups copy the key to the
/// stack, and the inlined `array_map_gen_lookup` would wait to load it again.
#[inline(always)]
fn entry<M, K, V>(map: *const M, key: &K) -> *mut V {
    // SAFETY: the verifier checks that this is a map, and that the key fits it.
    unsafe { bpf_map_lookup_elem(map.cast_mut().cast(), ptr::from_ref(key).cast()) }.cast()
}

/// Looks `key` up in the map that `outer` holds at `index`.
#[inline(always)]
fn inner_entry<M, K, V>(outer: *const M, index: &u32, key: &K) -> *mut V {
    let inner: *mut c_void = entry(outer, index);
    if inner.is_null() {
        core::hint::cold_path();
        return ptr::null_mut();
    }
    entry(inner, key)
}

#[inline(always)]
pub fn cpu_memory() -> Option<&'static mut CpuMemory> {
    // SAFETY: the value is this CPU's, and `exclusive::enter` keeps out a program that interrupts
    // this one.
    unsafe { entry::<_, _, CpuMemory>(&raw const scratch, &0u32).as_mut() }
}

#[inline(always)]
pub fn count(outcome: Outcome) {
    // SAFETY: the map holds `Counters`, and these are this CPU's.
    if let Some(own) = unsafe { entry::<_, _, Counters>(&raw const counters, &0u32).as_mut() } {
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
fn get<'a, V>(holder: &'a Holder<V>, key: &u64) -> Option<&'a V> {
    // SAFETY: the memory stays a `V`, though it may turn into another element. Seals detect that.
    unsafe { inner_entry::<_, _, V>(holder, &0, key).as_ref() }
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
        unsafe { entry::<_, _, Settings>(&raw const settings, &0u32).as_ref() }
    }

    #[inline(always)]
    fn dns_address(&self, address: &Address) -> u64 {
        // SAFETY: the value is one word, so it is never torn.
        unsafe { dns_addresses.get(address) }.map_or(0, |roles| *roles)
    }

    #[inline(always)]
    fn group(&self, number: &u32) -> Option<&Group> {
        // SAFETY: the map holds groups, and lives as long as the program.
        unsafe { entry::<_, _, Group>(&raw const fast_index, number).as_ref() }
    }

    #[inline(always)]
    fn chunk(&self, number: &u32) -> Option<&Chunk> {
        // SAFETY: each inner map holds a `Chunk`, and outlives a program that has found it.
        unsafe { inner_entry::<_, _, Chunk>(&raw const fast_table, number, &0u32).as_ref() }
    }

    #[inline(always)]
    fn record(&self, key: &u64) -> Option<&Record> {
        get(&holds_records, key)
    }

    #[inline(always)]
    fn large_record(&self, key: &u64) -> Option<&LargeRecord> {
        get(&holds_large_records, key)
    }

    #[inline(always)]
    fn pointer(&self, key: &u64) -> Option<&Pointer> {
        get(&holds_pointers, key)
    }

    #[inline(always)]
    fn answer(&self, key: &u64) -> Option<&Answer> {
        get(&holds_answers, key)
    }

    #[inline(always)]
    fn large_answer(&self, key: &u64) -> Option<&LargeAnswer> {
        get(&holds_large_answers, key)
    }

    #[inline(always)]
    fn has_service(&self, key: &u64) -> bool {
        get(&holds_services, key).is_some()
    }

    #[inline(always)]
    fn touch(&self, used: &u64, now: u64) {
        write_once(used, now);
    }

    #[inline(always)]
    fn count_turn(&self, name: &u32) -> u32 {
        // SAFETY: the map holds numbers, and this one is this CPU's.
        let Some(count) = (unsafe { entry::<_, _, u32>(&raw const turns, name).as_mut() }) else {
            return 0;
        };
        *count = count.wrapping_add(1);
        *count
    }
}
