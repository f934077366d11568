//! What `dnsxdp top` has counted, and the table of `--summary`.

use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use hickory_proto::rr::RecordType;
use serde::Serialize;

use super::advice::PassedQuery;
use super::clients::{ClientRow, Owners};
use super::filter::Filter;
use super::query::SampledQuery;
use super::tally::Tally;
use crate::agent::AgentState;
use crate::commands::output::{BOLD, DIM, Escaped, share};
use crate::commands::queries::Queries;
use crate::kernel::{Contents, Outcome};
use crate::zone::Domain;

pub const PASSED_HEADING: &str = "Most passed, and what would let the kernel answer";

/// Counts of the samples that a filter admits.
#[derive(Default)]
pub struct Tallies {
    pub filter: Filter,
    samples: u64,
    names: Tally<String>,
    /// By interface, as a new pod's first queries come before `top` knows its name.
    clients: Tally<(u32, IpAddr)>,
    passed: Tally<(String, String, Outcome)>,
}

impl Tallies {
    pub fn new(filter: Filter) -> Self {
        Self {
            filter,
            ..Self::default()
        }
    }

    pub fn add(&mut self, query: &SampledQuery) {
        if !self.filter.admits(query) {
            return;
        }
        self.samples += 1;
        self.clients.add((query.interface, query.client));
        if !query.kernel_outcome.is_answer() {
            let (name, kind) = (query.name.clone(), query.r#type.clone());
            self.passed.add((name, kind, query.kernel_outcome));
        }
        self.names.add(query.name.clone());
    }
}

/// `queries` is exact, and covers the whole node. The lists count the samples that `filter` admits.
#[derive(Serialize)]
pub struct Summary {
    seconds: f64,
    #[serde(skip)]
    pub dry_run: bool,
    #[serde(skip)]
    filter: Filter,
    pub queries: Queries,
    pub samples: u64,
    pub names: Vec<NameRow>,
    pub clients: Vec<ClientRow>,
    pub passed: Vec<PassedRow>,
}

#[derive(Serialize)]
pub struct NameRow {
    pub name: String,
    pub samples: u64,
}

#[derive(Serialize)]
pub struct PassedRow {
    pub name: String,
    pub r#type: String,
    pub reason: &'static str,
    pub absorbed_by: &'static str,
    pub samples: u64,
}

impl Summary {
    pub fn new(
        span: Duration,
        queries: Queries,
        tallies: &Tallies,
        rows: usize,
        report: &AgentState,
        owners: &Owners,
        contents: &Contents,
    ) -> Result<Self> {
        let learned = report.domain.as_ref().and_then(|text| text.parse().ok());
        let domain = learned.unwrap_or_else(Domain::cluster_local);
        let passed = tallies
            .passed
            .most(rows)
            .map(|((name, r#type, outcome), samples)| {
                let passed = PassedQuery {
                    name,
                    // `TYPE65025` and the like have no name, and are all judged alike.
                    kind: r#type.parse().unwrap_or(RecordType::NULL),
                    outcome: *outcome,
                    domain: &domain,
                    level: report.level,
                    held: &contents.of(name)?,
                    denies: report.denies,
                    is_full: report.usage.left_out > 0,
                };
                Ok(PassedRow {
                    name: name.clone(),
                    r#type: r#type.clone(),
                    reason: outcome.labels().1,
                    absorbed_by: passed.advice(),
                    samples,
                })
            });
        let mut clients = owners.rows(tallies.clients.most(usize::MAX));
        clients.truncate(rows);
        Ok(Self {
            seconds: span.as_secs_f64(),
            dry_run: report.dry_run,
            filter: tallies.filter.clone(),
            queries,
            samples: tallies.samples,
            names: tallies
                .names
                .most(rows)
                .map(|(name, samples)| NameRow {
                    name: name.clone(),
                    samples,
                })
                .collect(),
            clients,
            passed: passed.collect::<Result<_>>()?,
        })
    }

    pub fn headline(&self) -> String {
        let (seconds, total) = (self.seconds, self.queries.total);
        let Some(shares) = self.queries.shares(self.dry_run) else {
            return format!("No queries in {seconds:.0} s");
        };
        let rate = rate(&self.queries, Duration::from_secs_f64(seconds));
        let noun = if total == 1 { "query" } else { "queries" };
        format!("{total} {noun} in {seconds:.0} s, {rate} a second, {shares}")
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{BOLD}{}{BOLD:#}", self.headline())?;
        self.queries.write_table(out)?;
        if !self.filter.is_empty() {
            let (filter, samples) = (Escaped(&self.filter), self.samples);
            writeln!(out, "\nSamples whose {filter}: {samples}")?;
        }
        if self.samples == 0 {
            return Ok(());
        }
        let share = |samples| share(samples, self.samples);
        writeln!(
            out,
            "\n{BOLD}Busiest names{BOLD:#} {DIM}(of {} samples){DIM:#}",
            self.samples
        )?;
        for NameRow { name, samples } in &self.names {
            writeln!(out, "{:>7}  {name}", share(*samples))?;
        }
        writeln!(out, "\n{BOLD}Busiest clients{BOLD:#}")?;
        for row in &self.clients {
            let (share, addresses) = (share(row.samples), row.address_list());
            writeln!(out, "{share:>7}  {addresses:<15}  {}", Escaped(&row.via))?;
        }
        if !self.passed.is_empty() {
            writeln!(out, "\n{BOLD}{PASSED_HEADING}{BOLD:#}")?;
        }
        for PassedRow {
            name,
            r#type,
            reason,
            absorbed_by,
            samples,
        } in &self.passed
        {
            writeln!(
                out,
                "{:>7}  {type} {name} {DIM}({reason}){DIM:#}\n           {absorbed_by}",
                share(*samples)
            )?;
        }
        Ok(())
    }
}

/// Queries a second, with a decimal where a whole number would say too little.
pub fn rate(queries: &Queries, span: Duration) -> String {
    let millis = span.as_millis().max(1);
    match (u128::from(queries.total) * 10_000 + millis / 2) / millis {
        tenths @ ..100 => format!("{}.{}", tenths / 10, tenths % 10),
        tenths => ((tenths + 5) / 10).to_string(),
    }
}
