//! One hash map of records, and the keys that found no room in it.

use std::collections::HashSet;
use std::io;

use anyhow::{Context, Result};
use aya::Pod;
use aya::maps::{HashMap, MapData, MapError};
use nix::errno::Errno;

/// `BPF_NOEXIST`.
const ONLY_NEW: u64 = 1;

pub(super) struct Table<V> {
    map: HashMap<MapData, u64, V>,
    len: usize,
    capacity: usize,
    left_out: HashSet<u64>,
}

impl<V: Pod + PartialEq> Table<V> {
    pub fn new(map: HashMap<MapData, u64, V>, capacity: u32) -> Self {
        Self {
            map,
            len: 0,
            capacity: capacity as usize,
            left_out: HashSet::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn left_out(&self) -> &HashSet<u64> {
        &self.left_out
    }

    /// Whether something that was left out might fit now.
    pub fn can_heal(&self) -> bool {
        !self.left_out.is_empty() && self.len < self.capacity
    }

    /// Whether this key was left out, and might fit now.
    pub fn wants(&self, key: u64) -> bool {
        self.can_heal() && self.left_out.contains(&key)
    }

    /// Returns whether the map now holds `value`. If not, it holds nothing under this key.
    pub fn set(&mut self, key: u64, value: &V) -> Result<bool> {
        // Most writes are of new names, and this way they take one system call.
        let stored = match self.insert(key, value, ONLY_NEW) {
            Ok(()) => {
                self.len += 1;
                true
            }
            Err(Errno::EEXIST) => {
                self.map.get(&key, 0).is_ok_and(|old| old == *value)
                    || self.insert(key, value, 0).is_ok()
            }
            Err(_) => false,
        };
        if stored {
            self.left_out.remove(&key);
        } else {
            self.remove(key)?;
            self.left_out.insert(key);
        }
        Ok(stored)
    }

    /// Like [`set`](Self::set), but never replaces or removes an entry.
    pub fn add(&mut self, key: u64, value: &V) {
        match self.insert(key, value, ONLY_NEW) {
            Ok(()) => self.len += 1,
            Err(Errno::EEXIST) => {}
            Err(_) => {
                self.left_out.insert(key);
                return;
            }
        }
        self.left_out.remove(&key);
    }

    /// An error means that an outdated record may still be served.
    pub fn remove(&mut self, key: u64) -> Result<()> {
        self.left_out.remove(&key);
        if self.len == 0 {
            return Ok(());
        }
        match self.map.remove(&key).map_err(|error| errno(&error)) {
            Ok(()) => self.len -= 1,
            Err(Errno::ENOENT) => {}
            Err(error) => return Err(error).context("deleting a record"),
        }
        Ok(())
    }

    /// Removes all keys but the sorted ones given, and returns those that it removed.
    pub fn retain(&mut self, keep: &[u64]) -> Result<Vec<u64>> {
        let kept = |key: &u64| keep.binary_search(key).is_ok();
        self.left_out.retain(kept);
        let gone = self.map.keys().filter(|key| !key.as_ref().is_ok_and(kept));
        let gone = gone
            .collect::<Result<Vec<_>, _>>()
            .context("listing records")?;
        gone.iter().try_for_each(|key| self.remove(*key))?;
        Ok(gone)
    }

    fn insert(&mut self, key: u64, value: &V, flags: u64) -> Result<(), Errno> {
        let mut attempt = || {
            self.map
                .insert(key, value, flags)
                .map_err(|error| errno(&error))
        };
        match attempt() {
            // The kernel takes elements from a small cache, which it refills in the background.
            Err(Errno::ENOMEM) => {
                std::thread::yield_now();
                attempt()
            }
            other => other,
        }
    }
}

fn errno(error: &MapError) -> Errno {
    let cause: Option<&io::Error> = match error {
        MapError::SyscallError(call) => Some(&call.io_error),
        _ => None,
    };
    Errno::from_raw(cause.and_then(io::Error::raw_os_error).unwrap_or(0))
}
