//! The node's interfaces in scope, kept in step with the kernel and with policy.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use anyhow::{Context, Result};

use super::attach::Attacher;
use super::device::Device;
use super::port::Port;
use super::scope::Scope;
use super::status::{Hooked, InterfaceRole};
use super::{PodHook, clsact};
use crate::kernel::Interfaces;
use crate::policy::{Claims, Policy};

/// A pod's addresses change without a notice to us. Each patrol reads those of a few veths again.
const PATROL_SIZE: usize = 4;

pub struct Ports {
    scope: Scope,
    pod_hook: PodHook,
    attacher: Attacher,
    interfaces: Interfaces,
    /// `None` with `--manifests`.
    pub policy: Option<Policy>,
    claims: Claims,
    by_index: BTreeMap<u32, Port>,
    /// Veths with both ends here, by their peer's index. One isn't told when its peer moves away.
    local_peers: HashMap<u32, u32>,
    patrolled: u32,
    /// Whether verdicts have to be worked out again.
    pub undecided: bool,
}

impl Ports {
    pub fn new(
        scope: Scope,
        pod_hook: PodHook,
        attacher: Attacher,
        interfaces: Interfaces,
        policy: Option<Policy>,
    ) -> Self {
        Self {
            scope,
            pod_hook,
            attacher,
            interfaces,
            policy,
            claims: Claims::default(),
            by_index: BTreeMap::new(),
            local_peers: HashMap::new(),
            patrolled: 0,
            undecided: true,
        }
    }

    /// Adopts the links that an earlier agent kept for our uplinks, and removes all else that it left.
    pub fn take_over(&mut self) -> Result<()> {
        let filters = clsact::sweep(&mut self.attacher.netlink).context("removing old filters")?;
        if filters > 0 {
            tracing::info!(filters, "removed the tc filters of an earlier agent");
        }
        for index in self.attacher.kept.indexes()? {
            self.refresh(index)?;
            if let Some(port) = self.by_index.get_mut(&index)
                && port.role == InterfaceRole::Uplink
                && let Some(hook) = self.attacher.adopt(index)?
            {
                tracing::info!(interface = port.device.name, "took over the kept XDP link");
                port.adopt(hook);
            } else {
                self.attacher.kept.remove(index)?;
            }
        }
        Ok(())
    }

    pub fn refresh_all(&mut self) -> Result<()> {
        let devices = Device::all(&mut self.attacher.netlink)?;
        let listed: BTreeMap<_, _> = devices.into_iter().map(|it| (it.index, it)).collect();
        self.local_peers.clear();
        // Any of them may have been replaced unnoticed.
        self.attacher.own_qdiscs.clear();
        for index in self.indexes(|port| !listed.contains_key(&port.device.index)) {
            self.refresh(index)?;
        }
        listed.into_values().try_for_each(|it| self.observe(it))
    }

    pub fn refresh(&mut self, index: u32) -> Result<()> {
        match Device::get(&mut self.attacher.netlink, index)? {
            Some(device) => self.observe(device),
            None => self.remove(index),
        }
    }

    /// The interface has been deleted, or moved to another namespace.
    pub fn remove(&mut self, index: u32) -> Result<()> {
        self.scope.forget(index);
        self.disown_qdisc(index);
        self.drop_port(index)?;
        (self.local_peers.remove(&index)).map_or(Ok(()), |stayed| self.refresh(stayed))
    }

    /// Whatever qdisc the interface has from now on isn't the one that we made.
    pub fn disown_qdisc(&mut self, index: u32) {
        self.attacher.own_qdiscs.remove(&index);
    }

    fn observe(&mut self, device: Device) -> Result<()> {
        let (index, role) = (device.index, self.scope.role(&device));
        if let Some(peer) = device.peer.filter(|peer| peer.namespace.is_none()) {
            self.local_peers.insert(peer.index, index);
        }
        // After lost notices, the index may be that of another veth.
        let is_other = |port: &Port| {
            Some(port.role) != role
                || (port.role == InterfaceRole::Pod && port.device.peer != device.peer)
        };
        if self.by_index.get(&index).is_some_and(is_other) {
            self.drop_port(index)?;
        }
        let Some(role) = role else { return Ok(()) };

        let mut addresses = Vec::new();
        if role == InterfaceRole::Pod && self.policy.is_some() {
            // It fails for a namespace that is ending, or is no pod's. No Pod then matches.
            addresses = (device.far_addresses(&mut self.attacher.netlink))
                .inspect_err(
                    |error| tracing::debug!(interface = device.name, %error, "no addresses"),
                )
                .unwrap_or_default();
        }
        let port = self.by_index.entry(index).or_insert_with(|| {
            self.undecided = true;
            let xdp = role == InterfaceRole::Uplink || self.pod_hook == PodHook::Xdp;
            Port::new(device.clone(), role, xdp)
        });
        self.undecided |= port.device != device || port.addresses != addresses;
        (port.device, port.addresses) = (device, addresses);
        self.undecided |= port.check_hooks(&mut self.attacher)?;
        Ok(())
    }

    fn drop_port(&mut self, index: u32) -> Result<()> {
        if let Some(port) = self.by_index.get_mut(&index) {
            port.close(&mut self.interfaces)?;
            port.unhook(&mut self.attacher);
            self.by_index.remove(&index);
            self.claims.forget(index);
            self.undecided = true;
        }
        Ok(())
    }

    /// Reads again the addresses of veths without a pod, if some pod is without a veth.
    pub fn seek_pods(&mut self) -> Result<()> {
        let Some(policy) = &self.policy else {
            return Ok(());
        };
        let matched = self.by_index.values().filter(|port| {
            let pod = port.pod.as_ref().and_then(|key| policy.node_pod(key));
            pod.is_some_and(|pod| pod.addresses.iter().any(|it| port.addresses.contains(it)))
        });
        if matched.count() < policy.networked_pods().count() {
            for index in self.indexes(|port| port.role == InterfaceRole::Pod && port.pod.is_none())
            {
                self.refresh(index)?;
            }
        }
        Ok(())
    }

    /// Looks for the changes of which no notice tells.
    pub fn patrol(&mut self) -> Result<()> {
        let mut indexes = self.indexes(Port::has_cut_link);
        let (done, rest) = (..=self.patrolled, self.patrolled + 1..);
        let round = self.by_index.range(rest).chain(self.by_index.range(done));
        indexes.extend(round.take(PATROL_SIZE).map(|(index, _)| *index));
        self.patrolled = indexes.last().copied().unwrap_or_default();
        indexes.into_iter().try_for_each(|it| self.refresh(it))?;
        self.seek_pods()
    }

    /// Puts a verdict in force for every interface.
    pub fn decide(&mut self) -> Result<()> {
        let mut pods = HashMap::new();
        if let Some(policy) = &self.policy {
            let veths = (self.by_index.iter()).filter(|(_, port)| port.role == InterfaceRole::Pod);
            let veths = veths.map(|(index, port)| (*index, port.addresses.as_slice()));
            pods = self.claims.settle(veths, policy.networked_pods());
        }
        let mut outcome = Ok(());
        for (index, port) in &mut self.by_index {
            let (pod, verdict) = match (&self.policy, pods.remove(index)) {
                (None, _) => (None, Ok(())),
                (Some(policy), None) => (None, policy.judge_uplinks()),
                (Some(policy), Some(Ok(pod))) => (Some(pod.key.clone()), policy.judge(pod)),
                (Some(_), Some(Err(refusal))) => (None, Err(refusal)),
            };
            outcome = outcome.and(port.decide(pod, verdict, &mut self.interfaces));
        }
        self.undecided = outcome.is_err();
        outcome
    }

    /// Attaches or detaches one hook, uplinks first. Returns whether there was one to do.
    pub fn work(&mut self) -> bool {
        let now = Instant::now();
        let due = self.by_index.values_mut().filter(|port| port.is_due(now));
        let next = due.min_by_key(|port| port.role != InterfaceRole::Uplink);
        let Some(port) = next else { return false };
        port.work(&mut self.attacher);
        // Deciding again reports a failure.
        self.undecided |= port.admit(&mut self.interfaces).is_err();
        true
    }

    pub fn report(&self) -> Vec<Hooked> {
        let missing = self.scope.missing_uplinks().map(|name| Hooked {
            name: name.to_owned(),
            role: InterfaceRole::Uplink,
            hook: None,
            pod: None,
            answered: false,
            refusal: None,
            note: None,
            error: Some("the interface is gone".to_owned()),
        });
        let mut all: Vec<_> = self.by_index.values().map(Port::report).collect();
        all.extend(missing);
        all.sort_by_key(|it| it.role != InterfaceRole::Uplink);
        all
    }

    fn indexes(&self, wanted: impl Fn(&Port) -> bool) -> Vec<u32> {
        let ports = self.by_index.values().filter(|port| wanted(port));
        ports.map(|port| port.device.index).collect()
    }
}

impl Drop for Ports {
    fn drop(&mut self) {
        // Silence first: detaching takes a while, and a kept link stays on with nobody to follow policy.
        for port in self.by_index.values_mut() {
            if let Err(error) = port.close(&mut self.interfaces) {
                tracing::warn!(
                    interface = port.device.name,
                    "can't silence its hook: {error:#}"
                );
            }
        }
        for port in self.by_index.values_mut() {
            port.leave(&mut self.attacher);
        }
    }
}
