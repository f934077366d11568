//! The values of a BPF array, mapped into memory as atomic 64-bit words.

use std::num::NonZero;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use bytemuck::Pod;
use dnsxdp_ebpf::hash::Seed;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::encode;

pub(super) const BPF_F_MMAPABLE: u32 = 1 << 10;

/// The index of the word at which a field of `Settings` starts.
macro_rules! setting {
    ($($field:ident).+) => {
        std::mem::offset_of!(dnsxdp_ebpf::layout::Settings, $($field).+) / 8
    };
}
pub(super) use setting;

pub(super) struct Mapping(NonNull<[AtomicU64]>);

// SAFETY: a `Mapping` owns its memory, which holds only atomics.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Fails unless the map's values have the size of a `T`.
    pub fn new<T>(map: &MapData) -> Result<Self> {
        let info = map.info()?;
        let size = NonZero::new(size_of::<T>() * info.max_entries() as usize);
        let size = size.context("an empty map")?;
        ensure!(
            info.value_size() as usize == size_of::<T>(),
            "the map has another version's layout: use the running agent's own dnsxdp binary"
        );
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so nothing else is affected.
        let start = unsafe {
            mmap(
                None,
                size,
                access,
                MapFlags::MAP_SHARED,
                map.fd().as_fd(),
                0,
            )
        };
        let start = start.context("mapping a BPF array into memory")?;
        Ok(Self(NonNull::slice_from_raw_parts(
            start.cast(),
            size.get() / 8,
        )))
    }

    pub fn get(&self, word: usize) -> u64 {
        self[word].load(Ordering::Acquire)
    }

    /// A release store: a reader that sees it sees all earlier writes.
    pub fn set(&self, word: usize, value: u64) {
        self[word].store(value, Ordering::Release);
    }

    /// Writes a value of several words, in order.
    pub fn write<T: Pod>(&self, start: usize, value: &T) {
        let words = bytemuck::bytes_of(value).as_chunks().0;
        for (word, bytes) in (start..).zip(words) {
            self.set(word, u64::from_ne_bytes(*bytes));
        }
    }

    /// Only for the mapping of `settings`.
    pub fn seed(&self) -> Seed {
        Seed(self.get(setting!(seed)))
    }

    /// The hash of a whole dotted name. Only for the mapping of `settings`.
    pub fn hash(&self, name: &str) -> u64 {
        self.seed().hash(&encode::name(name))
    }

    /// Sets or clears a bit of `Settings::flags`. Only for the mapping of `settings`.
    pub fn set_flag(&self, flag: u64, on: bool) {
        let flags = &self[setting!(flags)];
        if on {
            flags.fetch_or(flag, Ordering::SeqCst);
        } else {
            flags.fetch_and(!flag, Ordering::SeqCst);
        }
    }
}

impl Deref for Mapping {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the memory stays mapped until the drop, and is page-aligned.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that was mapped, and nothing borrows it.
        let _ = unsafe { munmap(self.0.cast(), self.0.len() * 8) };
    }
}
