//! The agent's loop: applies the source's events to the kernel, and extends the lease behind them.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep_until;
use tracing::{info, warn};

use super::lease::{Lease, Transition};
use super::metrics::Metrics;
use super::report::{AgentState, Readiness};
use crate::config::Config;
use crate::hooks::{self, Hooks, Input};
use crate::k8s::Event;
use crate::k8s::objects::{Change, ClusterDns};
use crate::kernel::{Control, QueryCounters, Records, StatusMap, Usage};
use crate::upstream::{self, AuditState, Findings};
use crate::zone::{Level, RecordKey, Rules, Zone};

pub struct Maps {
    pub control: Control,
    pub records: Records,
    pub counters: QueryCounters,
    pub status: StatusMap,
}

pub struct Agent {
    // Fields are dropped in order: `control` ends the lease before `hooks` detaches.
    control: Control,
    hooks: Hooks,
    records: Records,
    status_map: StatusMap,
    config: Config,
    metrics: Metrics,
    lease: Lease,
    zone: Rc<RefCell<Zone>>,
    dns: watch::Sender<ClusterDns>,
    findings: watch::Receiver<Findings>,
    hooked: watch::Receiver<hooks::HookStatus>,
    readiness: watch::Sender<Readiness>,
    /// False with `--manifests`, where there is no cluster's DNS to ask.
    audited: bool,
    /// The source has sent its first complete list.
    listed: bool,
    /// The TTL that the maps were last filled with. They are empty until there is one.
    synced_ttl: Option<u32>,
    /// `usage` and `denies` are as last reported.
    usage: Usage,
    denies: bool,
    next_healing: Instant,
}

impl Agent {
    pub fn new(config: Config, maps: Maps, hooks: Hooks, registry: &mut Registry) -> Self {
        let zone = Rc::<RefCell<Zone>>::default();
        let dns = watch::Sender::new(ClusterDns::default());
        let options = &config.answers.upstream;
        let audited = config.answers.source.manifests.is_none();
        let findings = if audited {
            let given = config.answers.dns_addresses.clone();
            upstream::start(options, dns.subscribe(), given, zone.clone(), registry)
        } else {
            watch::Sender::new(upstream::fixed(options)).subscribe()
        };
        Self {
            control: maps.control,
            hooked: hooks.status(),
            hooks,
            records: maps.records,
            status_map: maps.status,
            metrics: Metrics::register(registry, maps.counters),
            lease: Lease::new(config.answers.source.max_stale),
            config,
            audited,
            zone,
            dns,
            findings,
            readiness: watch::Sender::new(Readiness::Listing),
            listed: false,
            synced_ttl: None,
            usage: Usage::default(),
            denies: false,
            next_healing: Instant::now(),
        }
    }

    pub fn readiness(&self) -> watch::Receiver<Readiness> {
        self.readiness.subscribe()
    }

    /// Returns only if the kernel's maps can no longer be trusted.
    pub async fn run(mut self, mut events: mpsc::Receiver<Event>) -> Result<()> {
        self.report();
        loop {
            let expiry = self.lease.deadline();
            tokio::select! {
                event = events.recv() => self.apply(event.context("the source has ended")?)?,
                changed = self.findings.changed(), if self.audited => {
                    changed.context("the audit has ended")?;
                    self.reconcile()?;
                }
                changed = self.hooked.changed() => {
                    changed.context("the hooks' thread has ended")?;
                    self.reconcile()?;
                }
                () = sleep_until(self.next_healing.into()), if self.records.can_heal() => self.heal()?,
                () = sleep_until(expiry.unwrap_or_else(Instant::now).into()), if expiry.is_some() => self.step_lease(),
            }
            // The whole report lists every interface, which is too much work for each event.
            if self.records.denies() == self.denies {
                self.report_usage();
            } else {
                self.report();
            }
        }
    }

    fn apply(&mut self, event: Event) -> Result<()> {
        let mut touched = Vec::new();
        let mut changed_at = None;
        match event {
            Event::Services(change) => self.zone.borrow_mut().apply_services(change, &mut touched),
            Event::Slices(change) => {
                if let Change::Apply(slice) = &change {
                    changed_at = slice.changed_at;
                }
                self.zone.borrow_mut().apply_slices(change, &mut touched);
            }
            Event::Dns(dns) => self.set_dns(dns)?,
            Event::Policy(change) => self.hooks.send(Input::Policy(change)),
            // The proof comes back in the hooks' status, once the policies before it are in force.
            Event::Live(time) => {
                self.hooks.send(Input::Live(time));
                if !std::mem::replace(&mut self.listed, true) {
                    self.reconcile()?;
                }
            }
        }
        self.write(&touched)?;
        if let Some(changed_at) = changed_at.filter(|_| !touched.is_empty()) {
            self.metrics.programmed(changed_at);
        }
        Ok(())
    }

    fn write(&mut self, touched: &[RecordKey]) -> Result<()> {
        let zone = self.zone.borrow();
        let mut keys = touched.iter();
        keys.try_for_each(|key| self.records.set(key, zone.lookup(key).as_ref()))
    }

    fn set_dns(&mut self, dns: ClusterDns) -> Result<()> {
        let addresses = upstream::served_addresses(&self.config.answers.dns_addresses, &dns);
        if addresses.is_empty() {
            warn!(
                "no DNS address is known, so all queries pass: name the DNS Service with \
                 --dns-service, or its address with --dns-address"
            );
        }
        self.control.set_dns_addresses(&addresses)?;
        self.hooks.send(Input::Dns(dns.clone()));
        self.dns.send_replace(dns);
        self.report();
        Ok(())
    }

    /// Brings the kernel in line with the latest findings and the latest proof of life.
    fn reconcile(&mut self) -> Result<()> {
        let findings = self.findings.borrow().clone();
        let stood_down = matches!(findings.answers, AuditState::StoodDown(_));
        if stood_down {
            self.serve(false)?;
        }
        if findings.denials != AuditState::Agreed {
            self.records.allow_denials(false);
        }
        self.sync(&findings)?;
        let may_deny = self.zone.borrow().rules().is_some_and(Rules::allow_denials);
        self.records
            .allow_denials(may_deny && findings.denials == AuditState::Agreed);

        let proof = self.hooked.borrow().applied;
        self.lease.set_proof(proof);
        self.serve(self.synced_ttl.is_some() && !stood_down)?;

        let readiness = match (self.listed, self.synced_ttl, proof) {
            (false, ..) => Readiness::Listing,
            (_, None, _) => Readiness::Learning,
            (.., None) => Readiness::Attaching,
            // A start can take longer than the first proof lasts.
            _ if self.lease.has_expired(Instant::now())
                && *self.readiness.borrow() != Readiness::Ready =>
            {
                Readiness::Attaching
            }
            _ => Readiness::Ready,
        };
        if self.readiness.send_replace(readiness) != readiness {
            info!(
                records = self.records.usage().records,
                "{}",
                readiness.as_str()
            );
        }
        self.metrics
            .ready
            .set((readiness == Readiness::Ready).into());
        self.report();
        Ok(())
    }

    /// Grants or withdraws the lease, in the kernel too.
    fn serve(&mut self, serving: bool) -> Result<()> {
        self.lease.set_serving(serving);
        self.control.set_lease(self.lease.end())?;
        self.metrics.lease_end.send_replace(self.lease.end());
        self.step_lease();
        Ok(())
    }

    fn step_lease(&mut self) {
        match self.lease.step(Instant::now()) {
            Some(Transition::Expired) => {
                warn!("the lease has run out: all queries pass until the source is heard again");
            }
            Some(Transition::Renewed) => info!("the source is live again, and the kernel answers"),
            None => {}
        }
    }

    /// Fills the maps once everything is known, and again when what they depend on changes.
    fn sync(&mut self, findings: &Findings) -> Result<()> {
        let (true, Some(domain), Some(ttl)) = (self.listed, &findings.domain, findings.ttl) else {
            return Ok(());
        };
        let rules = Rules {
            level: self.config.answers.zone.answer,
            domain: domain.clone(),
            pod_names: findings.pod_names,
            partial: self.config.answers.source.is_partial(),
            always_pass: self.config.answers.zone.always_pass.clone(),
        };
        let old = self.zone.borrow().rules().cloned();
        let same_rules = old.as_ref() == Some(&rules);
        if same_rules && self.synced_ttl == Some(ttl) {
            return Ok(());
        }
        if old.is_some_and(|old| old.domain != *domain) {
            self.serve(false)?;
        }
        self.records.configure(domain, ttl)?;
        // Only SRV and PTR answers hold their TTL themselves.
        if !same_rules || rules.level > Level::PodA {
            self.zone.borrow_mut().set_rules(rules);
            self.records.resync(&self.zone.borrow())?;
        }
        self.synced_ttl = Some(ttl);
        Ok(())
    }

    /// Retries the records that found no room. That walks the whole zone, so it is paced to take a
    /// tenth of the agent's time at most.
    fn heal(&mut self) -> Result<()> {
        let start = Instant::now();
        self.records.heal(&self.zone.borrow())?;
        self.next_healing = start + (start.elapsed() * 10).max(Duration::from_secs(1));
        Ok(())
    }

    fn report_usage(&mut self) {
        let usage = self.records.usage();
        let before = std::mem::replace(&mut self.usage, usage);
        self.metrics.set_usage(usage);
        self.status_map.post_usage(usage);
        let Usage {
            capacity, left_out, ..
        } = usage;
        match (before.left_out, left_out) {
            (0, 1..) => warn!(
                capacity,
                left_out, "some records don't fit, and their queries pass: raise --max-records"
            ),
            (1.., 0) => info!("all records fit again"),
            _ => {}
        }
    }

    fn report(&mut self) {
        self.report_usage();
        self.denies = self.records.denies();
        let findings = self.findings.borrow().clone();
        let report = AgentState {
            readiness: *self.readiness.borrow(),
            level: self.config.answers.zone.answer,
            domain: findings.domain.map(|domain| domain.to_string()),
            ttl: findings.ttl,
            pod_names: findings.pod_names,
            dns_addresses: self.control.dns_addresses().collect(),
            dry_run: self.config.dry_run,
            usage: self.usage,
            audited: self.audited,
            answers: findings.answers,
            denials: findings.denials,
            denies: self.denies,
            interfaces: self.hooked.borrow().interfaces.clone(),
        };
        let json = serde_json::to_vec(&report).map_err(Into::into);
        if let Err(error) = json.and_then(|json| self.status_map.post(&json)) {
            tracing::debug!("`dnsxdp status` will be out of date: {error:#}");
        }
    }
}
