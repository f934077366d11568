//! One interface in scope: the hook that it should have, and the one that it has.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{debug, info, warn};

use super::attach::{Attacher, Hook};
use super::device::Device;
use super::status::{Hooked, InterfaceRole};
use crate::kernel::{Admission, Interfaces, Role};
use crate::objects::Key;
use crate::policy::Refusal;

/// Attaching XDP can reset a link for seconds, so we don't fight another program over it.
const XDP_ATTEMPTS: u8 = 3;
/// The least time between two attempts on one interface. It doubles with each failure.
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

pub struct Port {
    pub device: Device,
    pub role: InterfaceRole,
    /// Those at the far end of a pod's veth, as last read.
    pub addresses: Vec<IpAddr>,
    pub pod: Option<Key>,
    pub hook: Option<Hook>,
    verdict: Result<(), Refusal>,
    wants_hook: bool,
    /// The MTU with which the kernel has it admitted.
    admitted: Option<u32>,
    /// Why the kernel wouldn't admit it.
    unadmitted: Option<String>,
    /// `None` if it should use tc.
    xdp_attempts_left: Option<u8>,
    pause: Duration,
    not_before: Instant,
    note: Option<String>,
    error: Option<String>,
}

impl Port {
    pub fn new(device: Device, role: InterfaceRole, xdp: bool) -> Self {
        Self {
            device,
            role,
            addresses: Vec::new(),
            pod: None,
            hook: None,
            verdict: Err(Refusal::UnknownPod),
            wants_hook: role == InterfaceRole::Uplink,
            admitted: None,
            unadmitted: None,
            xdp_attempts_left: xdp.then_some(XDP_ATTEMPTS),
            pause: PAUSE,
            not_before: Instant::now(),
            note: None,
            error: None,
        }
    }

    /// Puts a verdict in force. It takes no hook, so it never waits for one.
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
            self.error = None;
        }
        if verdict != self.verdict {
            let (interface, pod) = (&self.device.name, pod.as_ref().map(tracing::field::display));
            match (&verdict, &self.verdict) {
                (Err(Refusal::UnknownPod), _) | (Ok(()), Err(Refusal::UnknownPod)) => {}
                (Err(refusal), _) => info!(?interface, pod, "not answering: {refusal}"),
                (Ok(()), _) => info!(?interface, pod, "answering again"),
            }
        }
        (self.pod, self.verdict) = (pod, verdict);
        self.unadmitted =
            match self.admit(self.verdict.is_ok().then_some(self.device.mtu), interfaces) {
                Ok(()) => None,
                // It stays closed, which is safe, so the other interfaces needn't suffer.
                Err(error) if self.admitted.is_none() => Some(format!("{error:#}")),
                Err(error) => return Err(error),
            };
        Ok(())
    }

    /// Has the kernel pass everything.
    pub fn close(&mut self, interfaces: &mut Interfaces) -> Result<()> {
        self.admit(None, interfaces)
    }

    fn admit(&mut self, mtu: Option<u32>, interfaces: &mut Interfaces) -> Result<()> {
        if mtu != self.admitted {
            let role = match self.role {
                InterfaceRole::Pod => Role::Pod,
                InterfaceRole::Uplink => Role::Uplink,
            };
            interfaces.set(
                self.device.index,
                mtu.map(|mtu| Admission {
                    role,
                    mtu,
                    backed: false,
                }),
            )?;
            self.admitted = mtu;
        }
        Ok(())
    }

    /// Whether [`work`](Self::work) has something to do.
    pub fn is_due(&self, now: Instant) -> bool {
        match self.hook {
            Some(_) => !self.wants_hook,
            None => self.wants_hook && now >= self.not_before,
        }
    }

    /// Attaches or detaches, which blocks for some milliseconds.
    pub fn work(&mut self, attacher: &mut Attacher) {
        if self.hook.is_some() {
            return self.unhook(attacher);
        }
        let outcome = self.attach(attacher);
        self.not_before = Instant::now() + self.pause;
        let interface = &self.device.name;
        match outcome {
            Ok((hook, note)) => {
                let kind = hook.kind().as_str();
                match (&note, self.role) {
                    (Some(note), _) => warn!(?interface, hook = kind, "attached, but {note}"),
                    (None, InterfaceRole::Uplink) => info!(?interface, hook = kind, "attached"),
                    (None, InterfaceRole::Pod) => debug!(?interface, hook = kind, "attached"),
                }
                (self.hook, self.note, self.error) = (Some(hook), note, None);
                self.pause = PAUSE;
            }
            // It went while we were at it, and a notice is on its way.
            Err(_)
                if matches!(
                    Device::get(&mut attacher.netlink, self.device.index),
                    Ok(None)
                ) => {}
            Err(error) => {
                let error = Some(format!("{error:#}"));
                if error != self.error {
                    warn!(?interface, error, "can't attach; its queries all pass");
                }
                self.error = error;
                self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            }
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
        Ok((hook, note.or(neighbours.map(str::to_owned))))
    }

    /// Something else has removed its hook. It gets another when it is next due.
    pub fn lose_hook(&mut self, attacher: &mut Attacher) {
        warn!(interface = ?self.device.name, "its hook was removed; restoring it");
        self.release(attacher);
    }

    /// Takes the hook off of our own accord.
    pub fn unhook(&mut self, attacher: &mut Attacher) {
        self.xdp_attempts_left = self.xdp_attempts_left.and(Some(XDP_ATTEMPTS));
        self.release(attacher);
    }

    fn release(&mut self, attacher: &mut Attacher) {
        self.note = None;
        if let Some(hook) = self.hook.take()
            && let Err(error) = attacher.detach(self.device.index, hook)
        {
            warn!(interface = ?self.device.name, %error, "can't detach");
        }
    }

    pub fn report(&self) -> Hooked {
        Hooked {
            name: self.device.name.clone(),
            role: self.role,
            hook: self.hook.as_ref().map(Hook::kind),
            pod: self.pod.as_ref().map(Key::to_string),
            answered: self.hook.is_some() && self.admitted.is_some(),
            refusal: self.verdict.as_ref().err().map(Refusal::to_string),
            note: self.note.clone(),
            error: self.error.clone().or_else(|| self.unadmitted.clone()),
        }
    }
}
