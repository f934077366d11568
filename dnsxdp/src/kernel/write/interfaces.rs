//! The table of interfaces whose clients are answered.

use std::sync::Arc;

use anyhow::{Context, Result};
use dnsxdp_ebpf::layout::{INTERFACE_PROBES, Interface, Role};

use crate::kernel::mapping::{Mapping, setting};

/// What the responder needs to know of an interface to answer on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    pub role: Role,
    pub mtu: u32,
    /// A tc hook stands behind the XDP hook, so the two must share the counting of queries.
    pub has_tc_fallback: bool,
}

pub struct Interfaces(pub(in crate::kernel) Arc<Mapping>);

impl Interfaces {
    /// Without an admission, a hook on the interface passes everything.
    pub fn set(&mut self, index: u32, admission: Option<Admission>) -> Result<()> {
        let holding = |wanted| {
            (0..INTERFACE_PROBES)
                .map(|probe| setting!(interfaces) + Interface::slot(index, probe))
                .find(|word| Interface(self.0.get(*word)).index() == wanted)
        };
        match (holding(index), admission) {
            (None, None) => {}
            (Some(word), None) => self.0.set(word, Interface::NONE.0),
            (
                word,
                Some(Admission {
                    role,
                    mtu,
                    has_tc_fallback,
                }),
            ) => {
                let word = word.or_else(|| holding(Interface::NONE.index()));
                let word = word.context("the table of interfaces is full")?;
                let mtu = mtu.try_into().unwrap_or(u16::MAX);
                self.0
                    .set(word, Interface::new(index, role, mtu, has_tc_fallback).0);
            }
        }
        Ok(())
    }
}
