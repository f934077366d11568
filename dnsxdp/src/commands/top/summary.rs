//! The table of `dnsxdp top`.

use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use anstream::adapter::strip_str;
use anstream::{AutoStream, ColorChoice};
use anyhow::Result;
use hickory_proto::rr::RecordType;
use serde::Serialize;

use super::advice::PassedQuery;
use super::query::SampledQuery;
use super::tally::Tally;
use crate::agent::AgentState;
use crate::commands::output::{BOLD, DIM, Escaped, share};
use crate::commands::queries::Queries;
use crate::kernel::{Contents, Outcome};
use crate::zone::Domain;

#[derive(Default)]
pub struct Tallies {
    samples: u64,
    names: Tally<String>,
    clients: Tally<(IpAddr, String)>,
    passed: Tally<(String, String, Outcome)>,
}

impl Tallies {
    pub fn add(&mut self, query: SampledQuery) {
        self.samples += 1;
        self.clients.add((query.client, query.via));
        if !query.kernel_outcome.is_answer() {
            self.passed
                .add((query.name.clone(), query.r#type, query.kernel_outcome));
        }
        self.names.add(query.name);
    }
}

/// `queries` is exact. The lists count samples.
#[derive(Serialize)]
pub struct Summary {
    seconds: f64,
    queries: Queries,
    samples: u64,
    names: Vec<NameRow>,
    clients: Vec<ClientRow>,
    passed: Vec<PassedRow>,
}

#[derive(Serialize)]
struct NameRow {
    name: String,
    samples: u64,
}

#[derive(Serialize)]
struct ClientRow {
    client: IpAddr,
    via: String,
    samples: u64,
}

#[derive(Serialize)]
struct PassedRow {
    name: String,
    r#type: String,
    reason: &'static str,
    absorbed_by: &'static str,
    samples: u64,
}

impl Summary {
    pub fn new(
        span: Duration,
        queries: Queries,
        tallies: &Tallies,
        rows: usize,
        report: &AgentState,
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
        Ok(Self {
            seconds: span.as_secs_f64(),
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
            clients: tallies
                .clients
                .most(rows)
                .map(|((client, via), samples)| ClientRow {
                    client: *client,
                    via: via.clone(),
                    samples,
                })
                .collect(),
            passed: passed.collect::<Result<_>>()?,
        })
    }

    /// Writes the table, with up to `rows` in each list.
    pub fn write(&self, out: &mut dyn Write, rows: usize) -> io::Result<()> {
        let Self {
            seconds, queries, ..
        } = self;
        let rate = rate(queries.total, Duration::from_secs_f64(*seconds));
        writeln!(
            out,
            "{BOLD}{} queries in {seconds:.0} s, {rate} a second, {}{BOLD:#}",
            queries.total,
            queries.headline()
        )?;
        queries.write_table(out)?;
        let share = |samples| share(samples, self.samples);
        writeln!(
            out,
            "\n{BOLD}Busiest names{BOLD:#} {DIM}(of {} samples){DIM:#}",
            self.samples
        )?;
        for NameRow { name, samples } in self.names.iter().take(rows) {
            writeln!(out, "{:>7}  {name}", share(*samples))?;
        }
        writeln!(out, "\n{BOLD}Busiest clients{BOLD:#}")?;
        for ClientRow {
            client,
            via,
            samples,
        } in self.clients.iter().take(rows)
        {
            writeln!(
                out,
                "{:>7}  {client:<15}  {}",
                share(*samples),
                Escaped(via)
            )?;
        }
        writeln!(
            out,
            "\n{BOLD}Most passed, and what would let the kernel answer{BOLD:#}"
        )?;
        for PassedRow {
            name,
            r#type,
            reason,
            absorbed_by,
            samples,
        } in self.passed.iter().take(rows)
        {
            writeln!(
                out,
                "{:>7}  {type} {name} {DIM}({reason}){DIM:#}\n           {absorbed_by}",
                share(*samples)
            )?;
        }
        Ok(())
    }

    /// Paints over the screen. It sets no mode of the terminal, so being killed leaves none set.
    pub fn draw(
        &self,
        (latest, span): &(Queries, Duration),
        columns: usize,
        lines: usize,
    ) -> io::Result<()> {
        let mut rows = lines;
        let page = loop {
            let mut page = Vec::new();
            writeln!(
                page,
                "{BOLD}Now: {} queries a second, {}{BOLD:#}",
                rate(latest.total, *span),
                latest.headline()
            )?;
            self.write(&mut page, rows)?;
            let page = String::from_utf8_lossy(&page).into_owned();
            if rows <= 1 || page.lines().count() < lines {
                break page;
            }
            rows -= 1;
        };
        let colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        let mut screen = "\x1b[H".to_owned();
        for line in page.lines().take(lines.saturating_sub(1)) {
            let plain = strip_str(line).to_string();
            if colour && plain.chars().count() < columns {
                screen.push_str(line);
            } else {
                screen.extend(plain.chars().take(columns.saturating_sub(1)));
            }
            screen.push_str("\x1b[K\n");
        }
        let mut out = io::stdout();
        write!(out, "{screen}\x1b[J")?;
        out.flush()
    }
}

fn rate(count: u64, span: Duration) -> u128 {
    (u128::from(count) * 1000 + span.as_millis() / 2) / span.as_millis().max(1)
}
