//! The agent's loop: applies the source's events to the kernel, and extends the lease behind them.

mod addresses;
pub mod http;
mod lease;
pub mod logging;
mod metrics;
mod report;

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep_until;
use tracing::{info, warn};

use crate::hooks::{self, Hooks, Input};
use crate::k8s::Event;
use crate::k8s::objects::{Change, ClusterDns};
use crate::kernel::{Control, QueryCounters, Records, StatusMap, Usage};
use crate::upstream::{self, AuditState, Findings};
use crate::zone::{self, Level, RecordKey, Rules, Zone};
use lease::Lease;
use metrics::Metrics;
pub use report::{Readiness, Report};

pub struct Options {
    pub zone: zone::Args,
    pub upstream: upstream::Args,
    pub dns_addresses: Vec<IpAddr>,
    pub partial: bool,
    pub max_stale: Duration,
    pub dry_run: bool,
    pub from_api: bool,
}

pub struct Maps {
    pub control: Control,
    pub records: Records,
    pub counters: QueryCounters,
    pub status_map: StatusMap,
}

pub struct Agent {
    // In this order: the lease ends first, and then the hooks go.
    control: Control,
    hooks: Hooks,
    records: Records,
    status_map: StatusMap,
    options: Options,
    metrics: Metrics,
    lease: Lease,
    zone: Rc<RefCell<Zone>>,
    dns: watch::Sender<ClusterDns>,
    findings: watch::Receiver<Findings>,
    hooked: watch::Receiver<hooks::Status>,
    readiness: watch::Sender<Readiness>,
    listed: bool,
    /// The TTL that the maps were last filled with. They are empty until there is one.
    synced_ttl: Option<u32>,
    /// These two as last reported.
    usage: Usage,
    denies: bool,
    next_healing: Instant,
}

impl Agent {
    pub fn new(options: Options, maps: Maps, hooks: Hooks, registry: &mut Registry) -> Self {
        let zone = Rc::<RefCell<Zone>>::default();
        let dns = watch::Sender::new(ClusterDns::default());
        let findings = if options.from_api {
            let given = options.dns_addresses.clone();
            upstream::start(
                &options.upstream,
                dns.subscribe(),
                given,
                zone.clone(),
                registry,
            )
        } else {
            watch::Sender::new(upstream::fixed(&options.upstream)).subscribe()
        };
        let lease = Lease::default();
        Self {
            control: maps.control,
            hooked: hooks.status(),
            hooks,
            records: maps.records,
            status_map: maps.status_map,
            options,
            metrics: Metrics::register(registry, maps.counters, &lease),
            lease,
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
            tokio::select! {
                event = events.recv() => self.apply(event.context("the source has ended")?)?,
                changed = self.findings.changed(), if self.options.from_api => {
                    changed.context("the audit has ended")?;
                    self.reconsider()?;
                }
                changed = self.hooked.changed() => {
                    changed.context("the hooks' thread has ended")?;
                    self.reconsider()?;
                }
                () = sleep_until(self.next_healing.into()), if self.records.can_heal() => self.heal()?,
                () = self.lease.lapse() => {}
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
            // It comes back as the hooks' status, once the policies before it are in force too.
            Event::Live(time) => {
                self.hooks.send(Input::Live(time));
                if !std::mem::replace(&mut self.listed, true) {
                    self.reconsider()?;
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
        let mut owners = touched.iter();
        owners.try_for_each(|owner| self.records.set(owner, zone.lookup(owner).as_ref()))
    }

    fn set_dns(&mut self, dns: ClusterDns) -> Result<()> {
        let addresses = addresses::dns_addresses(&self.options.dns_addresses, &dns);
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
    fn reconsider(&mut self) -> Result<()> {
        let findings = self.findings.borrow().clone();
        let stood_down = matches!(findings.answers, AuditState::StoodDown(_));
        if stood_down {
            self.lease.set(&self.control, None)?;
        }
        if findings.denials != AuditState::Agreed {
            self.records.allow_denials(false);
        }
        self.sync(&findings)?;
        let may_deny = self.zone.borrow().rules().is_some_and(Rules::allow_denials);
        self.records
            .allow_denials(may_deny && findings.denials == AuditState::Agreed);

        let proof = self.hooked.borrow().applied;
        let serving = self.synced_ttl.is_some() && !stood_down;
        let end = proof.map(|proof| proof + self.options.max_stale);
        self.lease.set(&self.control, end.filter(|_| serving))?;

        let readiness = match (self.listed, self.synced_ttl, proof) {
            (false, ..) => Readiness::Listing,
            (_, None, _) => Readiness::Learning,
            (.., None) => Readiness::Attaching,
            // A start can take longer than the first proof lasts.
            _ if self.lease.has_run_out() && *self.readiness.borrow() != Readiness::Ready => {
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

    /// Fills the maps once everything is known, and again when what they depend on changes.
    fn sync(&mut self, findings: &Findings) -> Result<()> {
        let (true, Some(domain), Some(ttl)) = (self.listed, &findings.domain, findings.ttl) else {
            return Ok(());
        };
        let rules = Rules {
            level: self.options.zone.answer,
            domain: domain.clone(),
            pod_names: findings.pod_names,
            partial: self.options.partial,
            always_pass: self.options.zone.always_pass.clone(),
        };
        let old = self.zone.borrow().rules().cloned();
        let same_rules = old.as_ref() == Some(&rules);
        if same_rules && self.synced_ttl == Some(ttl) {
            return Ok(());
        }
        if old.is_some_and(|old| old.domain != *domain) {
            self.lease.set(&self.control, None)?;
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

    /// It walks the whole zone, so it may take a tenth of the time at most.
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
        let report = Report {
            readiness: *self.readiness.borrow(),
            level: self.options.zone.answer.to_string(),
            domain: findings.domain.map(|domain| domain.to_string()),
            ttl: findings.ttl,
            pod_names: findings.pod_names,
            dns_addresses: self.control.dns_addresses().collect(),
            dry_run: self.options.dry_run,
            usage: self.usage,
            audited: self.options.from_api,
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
