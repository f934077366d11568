//! One interface in scope: the hook that it should have, and the one that it has.

use std::io;
use std::net::IpAddr;
use std::time::Instant;

use anyhow::Result;
use tracing::{info, warn};

use super::attach::{Attacher, Hook};
use super::device::Device;
use super::slot::Slot;
use super::status::{InterfaceRole, InterfaceStatus};
use crate::k8s::objects::Key;
use crate::kernel::{Admission, Interfaces, Role};
use crate::policy::Refusal;

/// Attaching XDP can reset a link for seconds, so we don't fight another program over it.
const XDP_ATTEMPTS: u8 = 3;
const NO_TC_FALLBACK: &str = "large replies pass without tc behind XDP";

pub struct HookedInterface {
    pub device: Device,
    pub role: InterfaceRole,
    /// The addresses on the pod's end of the veth, as last read.
    pub addresses: Vec<IpAddr>,
    pub pod: Option<Key>,
    main: Slot,
    /// tc behind XDP on a veth, where XDP has room to grow a packet by only about 200 bytes.
    tc_fallback: Slot,
    verdict: Result<(), Refusal>,
    wants_hook: bool,
    /// What the responder's table of interfaces holds for it.
    admitted: Option<Admission>,
    /// Why it could not be entered in that table.
    admit_error: Option<String>,
    /// `None` if the interface should use tc.
    xdp_attempts_left: Option<u8>,
}

impl HookedInterface {
    pub fn new(device: Device, role: InterfaceRole, xdp: bool) -> Self {
        Self {
            device,
            role,
            addresses: Vec::new(),
            pod: None,
            main: Slot::new(),
            tc_fallback: Slot::new(),
            verdict: Err(Refusal::UnknownPod),
            wants_hook: role == InterfaceRole::Uplink,
            admitted: None,
            admit_error: None,
            xdp_attempts_left: xdp.then_some(XDP_ATTEMPTS),
        }
    }

    /// Puts a policy verdict in force. This attaches nothing, so it never blocks.
    pub fn decide(
        &mut self,
        pod: Option<Key>,
        verdict: Result<(), Refusal>,
        interfaces: &mut Interfaces,
    ) -> Result<()> {
        self.wants_hook = match verdict {
            // Until a Pod reports the address, its CNI may be at work, and clsact would get in its way.
            Err(Refusal::UnknownPod | Refusal::Contested | Refusal::UnknownNamespace) => {
                self.wants_hook
            }
            Err(Refusal::OptedOut(_) | Refusal::NotOptedIn) => false,
            _ => true,
        };
        if !self.wants_hook {
            self.main.error = None;
        }
        if verdict != self.verdict {
            let (interface, pod) = (&self.device.name, pod.as_ref().map(tracing::field::display));
            match (&verdict, &self.verdict) {
                (Err(Refusal::UnknownPod), _) | (Ok(()), Err(Refusal::UnknownPod)) => {}
                (Err(refusal), _) => info!(interface, pod, "not answering: {refusal}"),
                (Ok(()), _) => info!(interface, pod, "answering again"),
            }
        }
        (self.pod, self.verdict) = (pod, verdict);
        self.admit(interfaces)
    }

    /// Makes the responder pass this interface's queries, until the next verdict.
    pub fn close(&mut self, interfaces: &mut Interfaces) -> Result<()> {
        self.verdict = Err(Refusal::UnknownPod);
        self.admit(interfaces)
    }

    /// Writes the verdict, the MTU and whether tc stands behind XDP to the responder's settings.
    pub fn admit(&mut self, interfaces: &mut Interfaces) -> Result<()> {
        let admission = self.verdict.is_ok().then_some(Admission {
            role: match self.role {
                InterfaceRole::Pod => Role::Pod,
                InterfaceRole::Uplink => Role::Uplink,
            },
            mtu: self.device.mtu,
            has_tc_fallback: self.tc_fallback.hook.is_some(),
        });
        self.admit_error = None;
        if admission != self.admitted {
            match interfaces.set(self.device.index, admission) {
                Ok(()) => self.admitted = admission,
                // This interface's queries keep passing, which is safe, so the others carry on.
                Err(error) if self.admitted.is_none() => {
                    self.admit_error = Some(format!("{error:#}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Whether [`work`](Self::work) has a hook to attach or detach.
    pub fn is_due(&self, now: Instant) -> bool {
        match &self.main.hook {
            None => self.wants_hook && self.main.is_due(now),
            Some(_) if !self.wants_hook => true,
            Some(hook) => {
                hook.is_xdp() && self.device.peer.is_some() && self.tc_fallback.is_due(now)
            }
        }
    }

    /// Attaches or detaches, which blocks for some milliseconds.
    pub fn work(&mut self, attacher: &mut Attacher) {
        if !self.wants_hook {
            self.unhook(attacher);
        } else if self.main.hook.is_none() {
            let outcome = self.attach(attacher);
            if let Ok((hook, None)) = &outcome
                && self.role == InterfaceRole::Uplink
            {
                info!(
                    interface = self.device.name,
                    hook = hook.kind().as_str(),
                    "attached"
                );
            }
            let loss = "its queries all pass";
            self.main.fill(outcome, &self.device, attacher, loss);
        } else {
            let outcome = attacher.attach_tc(self.device.index);
            (self.tc_fallback).fill(outcome, &self.device, attacher, NO_TC_FALLBACK);
        }
    }

    fn attach(&mut self, attacher: &mut Attacher) -> Result<(Hook, Option<String>)> {
        let index = self.device.index;
        let instead_of_xdp = match self.xdp_attempts_left {
            None => None,
            Some(0) => Some(format!(
                "XDP was tried {XDP_ATTEMPTS} times and didn't stay"
            )),
            Some(left) => {
                self.xdp_attempts_left = Some(left - 1);
                match attacher.attach_xdp(index, self.role) {
                    Ok(hook) => return Ok((hook, None)),
                    Err(error) => Some(format!("{error:#}")),
                }
            }
        };
        let (hook, neighbours) = attacher.attach_tc(index)?;
        let note = instead_of_xdp.map(|why| format!("using tc instead of XDP: {why}"));
        Ok((hook, note.or(neighbours)))
    }

    /// Takes a hook that an earlier agent kept.
    pub fn adopt(&mut self, hook: Hook) {
        self.main.hook = Some(hook);
    }

    pub fn has_detached_link(&self) -> bool {
        let hooks = [&self.main.hook, &self.tc_fallback.hook];
        hooks.into_iter().flatten().any(Hook::is_detached)
    }

    /// Forgets hooks that another program has removed, and returns whether there were any.
    pub fn check_hooks(&mut self, attacher: &mut Attacher) -> io::Result<bool> {
        if self.main.is_lost(&self.device, attacher)? {
            self.main.empty(&self.device, attacher);
        } else if !self.tc_fallback.is_lost(&self.device, attacher)? {
            return Ok(false);
        }
        warn!(
            interface = self.device.name,
            "its hook was removed; restoring it"
        );
        self.tc_fallback.empty(&self.device, attacher);
        Ok(true)
    }

    /// Detaches the hooks.
    pub fn unhook(&mut self, attacher: &mut Attacher) {
        self.xdp_attempts_left = self.xdp_attempts_left.and(Some(XDP_ATTEMPTS));
        for slot in [&mut self.main, &mut self.tc_fallback] {
            slot.empty(&self.device, attacher);
            *slot = Slot::new();
        }
    }

    /// Detaches the hooks, except an XDP link under `--keep-attached`.
    pub fn leave(&mut self, attacher: &mut Attacher) {
        (self.main.hook).take_if(|it| attacher.keep_attached && matches!(it, Hook::NativeXdp(_)));
        self.unhook(attacher);
    }

    pub fn report(&self) -> InterfaceStatus {
        let fallback_error =
            (self.tc_fallback.error.as_ref()).map(|why| format!("{NO_TC_FALLBACK}: {why}"));
        InterfaceStatus {
            name: self.device.name.clone(),
            role: self.role,
            hook: self.main.hook.as_ref().map(Hook::kind),
            pod: self.pod.as_ref().map(Key::to_string),
            answered: self.main.hook.is_some() && self.admitted.is_some(),
            refusal: self.verdict.as_ref().err().map(Refusal::to_string),
            note: self.main.note.clone().or(fallback_error),
            error: self.main.error.clone().or_else(|| self.admit_error.clone()),
        }
    }
}
