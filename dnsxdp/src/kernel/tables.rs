//! The hash maps that hold the zone, and typed access to any of them.

use std::collections::BTreeSet;
use std::io;

use anyhow::{Context, Result, bail};
use aya::maps::{HashMap, Map, MapData, MapError};
use aya::{Ebpf, Pod};
use dnsxdp_ebpf::layout::{Answer, LargeAnswer, LargeRecord, Pointer, Record};
use nix::errno::Errno;

pub(super) const BPF_ANY: u64 = 0;
pub(super) const BPF_NOEXIST: u64 = 1;

/// The value type of one of the tables.
pub(super) trait Value: Pod + PartialEq {
    /// The name of the map, and of its pin.
    const TABLE: &str;
}

macro_rules! tables {
    ($($name:literal: $value:ty,)*) => {
        $(impl Value for $value {
            const TABLE: &str = $name;
        })*
        pub(super) const TABLES: &[&str] = &[$($name),*];
    };
}

tables! {
    "records": Record,
    "large_records": LargeRecord,
    "pointers": Pointer,
    "answers": Answer,
    "large_answers": LargeAnswer,
    "services": u8,
}

/// A map from the hash of a name to a `V`.
pub(super) struct Table<V>(pub HashMap<MapData, u64, V>);

impl<V: Value> Table<V> {
    /// The keys, without the repeats that `BPF_MAP_GET_NEXT_KEY` yields: it starts over if the key
    /// that it was given has been deleted.
    pub fn keys(&self) -> Result<BTreeSet<u64>> {
        let keys: Result<_, _> = self.0.keys().collect();
        keys.with_context(|| format!("listing `{}`", V::TABLE))
    }

    /// The kernel may reuse an element while it copies it out, so this reads until two copies agree.
    pub fn get(&self, key: u64) -> Result<Option<V>> {
        let read = || match self.0.get(&key, 0) {
            Ok(value) => Ok(Some(value)),
            Err(MapError::KeyNotFound) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("reading `{}`", V::TABLE)),
        };
        for _ in 0..100 {
            let value = read()?;
            if value == read()? {
                return Ok(value);
            }
        }
        bail!("an element of `{}` changes too fast to be read", V::TABLE)
    }

    /// `flags` are those of `BPF_MAP_UPDATE_ELEM`.
    pub fn insert(&mut self, key: u64, value: &V, flags: u64) -> Result<(), Errno> {
        let mut attempt = || self.0.insert(key, value, flags).map_err(|it| errno(&it));
        match attempt() {
            // `bpf_mem_alloc` takes elements from a small cache, which it refills in the background.
            Err(Errno::ENOMEM) => {
                std::thread::yield_now();
                attempt()
            }
            other => other,
        }
    }

    /// Returns whether the key was there.
    pub fn remove(&mut self, key: u64) -> Result<bool> {
        match self.0.remove(&key).map_err(|error| errno(&error)) {
            Ok(()) => Ok(true),
            Err(Errno::ENOENT) => Ok(false),
            Err(error) => Err(error).context("deleting a record"),
        }
    }
}

/// Takes any map out of the loaded object, as one of aya's typed maps.
pub(super) fn take_map<T: TryFrom<Map, Error = MapError>>(
    ebpf: &mut Ebpf,
    name: &str,
) -> Result<T> {
    let map = ebpf.take_map(name);
    let map = map.with_context(|| format!("the object has no map `{name}`"))?;
    T::try_from(map).with_context(|| format!("the map `{name}`"))
}

fn errno(error: &MapError) -> Errno {
    let cause: Option<&io::Error> = match error {
        MapError::SyscallError(call) => Some(&call.io_error),
        _ => None,
    };
    Errno::from_raw(cause.and_then(io::Error::raw_os_error).unwrap_or(0))
}
