//! The set of names under which nothing is denied, and the switch that lets the kernel deny.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use dnsxdp_ebpf::layout::{SERVICE_BIT_SHIFT, flag, service_bit};

use super::table::TableWriter;
use crate::kernel::mapping::{Mapping, setting};
use crate::zone::Stem;

pub(super) struct Services {
    settings: Arc<Mapping>,
    pub table: TableWriter<u8>,
    /// The names behind each key. A key that two names share stays until both are gone.
    members: BTreeMap<u64, Vec<Stem>>,
    allowed: bool,
}

impl Services {
    pub fn new(settings: Arc<Mapping>, table: TableWriter<u8>) -> Self {
        Self {
            settings,
            table,
            members: BTreeMap::new(),
            allowed: false,
        }
    }

    pub fn allow_denials(&mut self, allowed: bool) {
        self.allowed = allowed;
        self.update_deny_flag();
    }

    pub fn denies(&self) -> bool {
        self.allowed && self.table.occupancy.left_out.is_empty()
    }

    /// Never replaces an entry: `bpf_map_lookup_elem` can miss a key that is being replaced, and the
    /// responder would then deny a name that exists.
    pub fn insert(&mut self, key: u64, stem: &Stem) {
        if !matches!(stem.split_service(), Some((_, None))) {
            self.settings.set_flag(flag::SPARE_SUFFIXES, true);
        }
        let members = self.members.entry(key).or_default();
        if !members.contains(stem) {
            members.reserve_exact(1);
            members.push(stem.clone());
        }
        // A failure counts the key as left out, which stops denials.
        let _ = self.table.add(key, &1);
        self.update_bit(key);
        self.update_deny_flag();
    }

    pub fn remove(&mut self, key: u64, stem: &Stem) -> Result<()> {
        if let Some(members) = self.members.get_mut(&key) {
            members.retain(|member| member != stem);
            if members.is_empty() {
                self.members.remove(&key);
                self.table.remove(key)?;
                self.update_bit(key);
                self.update_deny_flag();
            }
        }
        Ok(())
    }

    pub fn retain(&mut self, keep: &[u64]) -> Result<()> {
        self.members
            .retain(|key, _| keep.binary_search(key).is_ok());
        for key in self.table.retain(keep)? {
            self.update_bit(key);
        }
        self.update_deny_flag();
        Ok(())
    }

    /// Updates the key's bit in `service_bits`. Keys with the same high bits share it, and are
    /// neighbours in `members`.
    fn update_bit(&self, key: u64) {
        let rest = (1 << SERVICE_BIT_SHIFT) - 1;
        let used = self
            .members
            .range(key & !rest..=key | rest)
            .next()
            .is_some();
        let (word, bit) = service_bit(key);
        let word = setting!(service_bits) + word;
        let others = self.settings.get(word) & !bit;
        self.settings
            .set(word, if used { others | bit } else { others });
    }

    fn update_deny_flag(&self) {
        self.settings.set_flag(flag::DENY, self.denies());
    }
}
