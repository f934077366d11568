//! The set of names under which nothing is denied, and the switch that lets the kernel deny.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use dnsxdp_ebpf::layout::flag;

use super::mapping::Mapping;
use super::table::Table;
use crate::zone::Stem;

pub(super) struct Services {
    settings: Arc<Mapping>,
    pub table: Table<u8>,
    /// The kernel has only hashes, and one that two names share must outlast either.
    members: HashMap<u64, Vec<Stem>>,
    allowed: bool,
}

impl Services {
    pub fn new(settings: Arc<Mapping>, table: Table<u8>) -> Self {
        Self {
            settings,
            table,
            members: HashMap::new(),
            allowed: false,
        }
    }

    pub fn allow_denials(&mut self, allowed: bool) {
        self.allowed = allowed;
        self.switch();
    }

    pub fn denies(&self) -> bool {
        self.allowed && self.table.left_out().is_empty()
    }

    /// An entry that is there is left alone: a lookup can miss one that is being replaced.
    pub fn insert(&mut self, key: u64, stem: &Stem) {
        if !matches!(stem.split_service(), Some((_, None))) {
            self.settings.set_flag(flag::SPARE_SUFFIXES, true);
        }
        let members = self.members.entry(key).or_default();
        if !members.contains(stem) {
            members.reserve_exact(1);
            members.push(stem.clone());
        }
        self.table.add(key, &1);
        self.switch();
    }

    pub fn remove(&mut self, key: u64, stem: &Stem) -> Result<()> {
        if let Some(members) = self.members.get_mut(&key) {
            members.retain(|member| member != stem);
            if members.is_empty() {
                self.members.remove(&key);
                self.table.remove(key)?;
                self.switch();
            }
        }
        Ok(())
    }

    pub fn retain(&mut self, keep: &[u64]) -> Result<()> {
        self.members
            .retain(|key, _| keep.binary_search(key).is_ok());
        self.table.retain(keep)?;
        self.switch();
        Ok(())
    }

    fn switch(&self) {
        self.settings.set_flag(flag::DENY, self.denies());
    }
}
