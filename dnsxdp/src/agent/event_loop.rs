//! The agent's loop: applies the source's events to the kernel, and extends the lease behind them.

use std::future::pending;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep_until};
use tracing::{info, warn};

use super::lease::{Lease, Transition};
use super::metrics::Metrics;
use super::report::{AgentState, Readiness, SourceState};
use crate::config::Config;
use crate::hooks::{self, Hooks, Input};
use crate::k8s::objects::{Change, ClusterDns};
use crate::k8s::{DnsSearch, Event, SourceHandle};
use crate::kernel::{Control, QueryCounters, Records, StatusMap, Usage};
use crate::upstream::{self, Deny, Findings, Upstream};
use crate::zone::{Level, RecordKey, ReplyStyle, Rules, Zone};

/// The whole report lists every interface, which is too much work for each event.
const REPORT_DELAY: Duration = Duration::from_millis(100);
/// How often the memory in use is measured while nothing is written.
const MEMORY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Maps {
    pub control: Control,
    pub records: Records,
    pub counters: QueryCounters,
    pub status: StatusMap,
    pub upstream: upstream::KernelMaps,
}

/// How far the source has come since the start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Listing,
    /// The maps can be filled, though nothing is served from them without a proof.
    Listed,
    Proved,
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
    zone: Zone,
    source: SourceHandle,
    source_state: SourceState,
    /// `None` with `--manifests`, where there is no cluster's DNS to ask.
    upstream: Option<Upstream>,
    hooked: watch::Receiver<hooks::HookStatus>,
    readiness: watch::Sender<Readiness>,
    progress: Progress,
    /// The style that the maps were last filled with. They are empty until there is one.
    synced: Option<ReplyStyle>,
    /// As last reported.
    usage: Usage,
    report_due: Option<Instant>,
    next_healing: Instant,
}

impl Agent {
    pub fn new(
        config: Config,
        maps: Maps,
        hooks: Hooks,
        source: SourceHandle,
        registry: &mut Registry,
    ) -> Result<Self> {
        let answers = &config.answers;
        let upstream = answers.source.manifests.is_none().then(|| {
            let (given, max_stale) = (answers.dns_addresses.clone(), answers.source.max_stale);
            Upstream::start(&answers.upstream, max_stale, given, maps.upstream, registry)
        });
        Ok(Self {
            control: maps.control,
            hooked: hooks.status(),
            hooks,
            records: maps.records,
            status_map: maps.status,
            metrics: Metrics::register(registry, maps.counters),
            lease: Lease::new(config.answers.source.max_stale),
            config,
            zone: Zone::default(),
            source,
            source_state: SourceState::default(),
            upstream: upstream.transpose()?,
            readiness: watch::Sender::new(Readiness::Listing),
            progress: Progress::Listing,
            synced: None,
            usage: Usage::default(),
            report_due: None,
            next_healing: Instant::now(),
        })
    }

    pub fn readiness(&self) -> watch::Receiver<Readiness> {
        self.readiness.subscribe()
    }

    /// Returns only if the kernel's maps can no longer be trusted.
    pub async fn run(mut self, mut events: mpsc::Receiver<Event>) -> Result<()> {
        self.report();
        let mut memory = interval(MEMORY_INTERVAL);
        memory.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let healing = self.records.can_heal().then_some(self.next_healing);
            let upstream = async {
                match &mut self.upstream {
                    Some(upstream) => upstream.wait().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                event = events.recv() => self.apply(event.context("the source has ended")?)?,
                wake = upstream => {
                    let wake = wake?;
                    if self.upstream.as_mut().is_some_and(|it| it.step(wake, &self.zone)) {
                        if self.upstream.as_mut().is_some_and(Upstream::take_new_difference) {
                            self.source.list_again(Instant::now());
                        }
                        self.reconcile()?;
                    }
                }
                changed = self.hooked.changed() => {
                    changed.context("the hooks' thread has ended")?;
                    self.source.watch_dns_pods(self.hooked.borrow().needs_dns_pods);
                    self.reconcile()?;
                }
                () = until(healing) => self.heal()?,
                () = until(self.lease.deadline()) => self.step_lease(),
                _ = memory.tick() => {
                    self.records.fit_memory()?;
                    self.report_usage();
                    continue;
                }
                () = until(self.report_due) => {
                    self.report();
                    continue;
                }
            }
            self.report_usage();
            (self.report_due).get_or_insert_with(|| Instant::now() + REPORT_DELAY);
        }
    }

    fn apply(&mut self, event: Event) -> Result<()> {
        let mut touched = Vec::new();
        let mut changed_at = None;
        match event {
            Event::Services(change) => self.zone.apply_services(change, &mut touched),
            Event::Slices(change) => {
                if let Change::Apply(slice) = &change {
                    changed_at = slice.changed_at;
                }
                self.zone.apply_slices(change, &mut touched);
            }
            Event::Dns(dns) => self.set_dns(dns)?,
            Event::Policy(change) => self.hooks.send(Input::Policy(change)),
            Event::ZoneInDoubt(in_doubt) => {
                if let Some(upstream) = &mut self.upstream {
                    upstream.set_zone_in_doubt(in_doubt);
                }
                self.reconcile()?;
            }
            Event::LetGo(services) => {
                self.zone.set_let_go(&services, &mut touched);
                let grew = services.len() > self.source_state.let_go.len();
                // No event will outdate the replies about the addresses that its pods now get.
                if let Some(upstream) = self.upstream.as_mut().filter(|_| grew) {
                    upstream.outdate_cache();
                }
                self.source_state.let_go = services.iter().map(ToString::to_string).collect();
            }
            Event::Trouble(trouble) => self.source_state.trouble = trouble,
            Event::Listed => self.advance(Progress::Listed)?,
            // The proof comes back in the hooks' status, once the policies before it are in force.
            Event::Live(time) => {
                self.hooks.send(Input::Live(time));
                self.advance(Progress::Proved)?;
            }
        }
        self.write(&touched)?;
        if let Some(changed_at) = changed_at.filter(|_| !touched.is_empty()) {
            self.metrics.programmed(changed_at);
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress) -> Result<()> {
        if progress <= self.progress {
            return Ok(());
        }
        self.progress = progress;
        self.reconcile()
    }

    fn write(&mut self, touched: &[RecordKey]) -> Result<()> {
        for key in touched {
            self.records.set(key, self.zone.lookup(key).as_ref())?;
        }
        if let Some(upstream) = &mut self.upstream {
            upstream.follow(touched, &self.zone);
        }
        Ok(())
    }

    fn set_dns(&mut self, dns: ClusterDns) -> Result<()> {
        let addresses = upstream::served_addresses(&self.config.answers.dns_addresses, &dns);
        if addresses.is_empty() {
            warn!(
                "no DNS address is known, so all queries pass. Looked for {}. Name the DNS Service \
                 with --dns-service, or its address with --dns-address",
                DnsSearch::of(&self.config.answers.source)
            );
        }
        if let Some(address) = dns.nameserver {
            self.control.expect_most_queries_at(address);
        }
        self.control.set_dns_addresses(&addresses)?;
        self.hooks.send(Input::Dns(dns.clone()));
        self.hooks
            .send(Input::DnsAddresses(self.control.dns_addresses().collect()));
        if let Some(upstream) = &self.upstream {
            upstream.set_dns(dns);
        }
        self.reconcile()
    }

    fn findings(&self) -> Findings {
        let assumed = || Findings::assumed(&self.config.answers.upstream);
        (self.upstream.as_ref()).map_or_else(assumed, |upstream| upstream.findings().clone())
    }

    /// The grounds on which the kernel may deny names, if it has all Services.
    fn denials(&self) -> Option<Deny> {
        let deny = (self.upstream.as_ref()).map_or(Some(Deny::Deduced), Upstream::denials);
        deny.filter(|_| self.zone.rules().is_some_and(Rules::allow_denials))
    }

    /// Brings the kernel in line with the latest findings and the latest proof of freshness.
    fn reconcile(&mut self) -> Result<()> {
        // What narrows the answers comes before `sync`, which may take seconds.
        if self.denials() != Some(Deny::Deduced) {
            self.records
                .confirm_denials(self.config.answers.zone.answer >= Level::Cluster);
        }
        if self.denials().is_none() {
            self.records.allow_denials(false);
        }
        if let Some(upstream) = &self.upstream {
            self.records.restrict(upstream.restrictions(), &self.zone)?;
        }
        let filled = self.sync()?;
        self.records
            .confirm_denials(self.denials() == Some(Deny::Confirmed));
        self.records.allow_denials(self.denials().is_some());

        let proof = self.hooked.borrow().applied;
        self.lease.set_proof(proof);
        self.serve(filled)?;

        let readiness = match (self.progress, self.synced, proof) {
            (Progress::Listing | Progress::Listed, ..) => Readiness::Listing,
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
                answer = %self.config.answers.zone.answer,
                dry_run = self.config.dry_run,
                "{}",
                readiness.as_str()
            );
        }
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
                warn!(
                    "the lease has run out: all queries pass until the records are known to be current again"
                );
            }
            Some(Transition::Renewed) => {
                info!("the records are current again, so the lease is renewed");
            }
            None => {}
        }
    }

    /// Fills the maps once everything is known, and again when what they depend on changes. Returns
    /// whether they may be served.
    fn sync(&mut self) -> Result<bool> {
        let (listed, findings) = (self.progress >= Progress::Listed, self.findings());
        let (true, Some(domain), Some(style)) = (listed, &findings.domain, findings.style) else {
            return Ok(false);
        };
        let rules = Rules {
            level: self.config.answers.zone.answer,
            domain: domain.clone(),
            pod_names: findings.pod_names,
            partial: self.config.answers.source.is_partial(),
            always_pass: self.config.answers.zone.always_pass_in(domain),
        };
        let old = self.zone.rules().cloned();
        let same_rules = old.as_ref() == Some(&rules);
        if same_rules && self.synced == Some(style) {
            return Ok(true);
        }
        if old.as_ref().is_some_and(|old| old.domain != *domain) {
            self.serve(false)?;
        }
        if old.as_ref().is_none_or(|old| old.domain != *domain) {
            for name in self.config.answers.zone.idle_always_pass(domain) {
                warn!(
                    "--always-pass {name} has no effect: in the domain {domain}, --answer {} answers \
                     no such name. Give one like SERVICE.NAMESPACE",
                    rules.level
                );
            }
        }
        self.records.configure(domain, &style)?;
        // Stored records hold their TTL themselves.
        let same_ttl = self.synced.is_some_and(|old| old.ttl == style.ttl);
        if !same_rules || !same_ttl {
            self.zone.set_rules(rules);
            self.records.resync(&self.zone)?;
        }
        if let (Some(upstream), Some(old)) = (&mut self.upstream, old) {
            upstream.restart(&old.domain);
        }
        self.synced = Some(style);
        Ok(true)
    }

    /// Retries the records that found no room. That walks the whole zone, so it is paced to take a
    /// tenth of the agent's time at most.
    fn heal(&mut self) -> Result<()> {
        let start = Instant::now();
        self.records.heal(&self.zone)?;
        self.next_healing = start + (start.elapsed() * 10).max(Duration::from_secs(1));
        Ok(())
    }

    fn report_usage(&mut self) {
        let usage = self.records.usage();
        let before = std::mem::replace(&mut self.usage, usage);
        self.metrics.set_usage(usage);
        self.status_map.post_usage(usage);
        match usage.shortage {
            same if same == before.shortage => {}
            Some(shortage) => warn!(
                records = usage.records,
                left_out = usage.left_out,
                "some records don't fit, and their queries pass: {}",
                shortage.advice()
            ),
            None => info!("all records fit again"),
        }
    }

    fn report(&mut self) {
        self.report_usage();
        self.report_due = None;
        let (findings, level) = (self.findings(), self.config.answers.zone.answer);
        let report = AgentState {
            readiness: *self.readiness.borrow(),
            level,
            domain: findings.domain.map(|domain| domain.to_string()),
            ttl: findings.style.map(|style| style.ttl),
            pod_names: findings.pod_names,
            dns_addresses: self.control.dns_addresses().collect(),
            dry_run: self.config.dry_run,
            usage: self.usage,
            upstream: self
                .upstream
                .as_ref()
                .map(|upstream| upstream.report(level)),
            denies: self.denials().filter(|_| self.records.denies()),
            source: self.source_state.clone(),
            interfaces: self.hooked.borrow().interfaces.clone(),
        };
        let is_ready = report.readiness == Readiness::Ready && !report.dns_addresses.is_empty();
        self.metrics.ready.set(is_ready.into());
        let json = serde_json::to_vec(&report).map_err(Into::into);
        if let Err(error) = json.and_then(|json| self.status_map.post(&json)) {
            tracing::debug!("`dnsxdp status` will be out of date: {error:#}");
        }
    }
}

/// Sleeps until `deadline`, or for ever without one.
async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline.into()).await,
        None => pending().await,
    }
}
