//! A diagnosis as text. All of it may come from the cluster, so all is escaped.

use std::io::{Result, Write};

use crate::commands::output::{BAD, BOLD, DIM, Escaped, GOOD, WARN};
use crate::explain::{Answer, Cause, Effect, Report, Server, Verdict};

pub fn report(out: &mut dyn Write, report: &Report) -> Result<()> {
    let (style, verdict) = match report.verdict {
        Verdict::Resolves => (GOOD, "resolves"),
        Verdict::Fails => (BAD, "doesn't resolve"),
        Verdict::Disagrees => (WARN, "should resolve, but the cluster's DNS disagrees"),
        Verdict::Unknown => (WARN, "could not be checked"),
    };
    // A failing name may have been respelt, and the corrected one may be fine.
    let name = if report.verdict == Verdict::Fails {
        &report.asked
    } else {
        &report.name
    };
    writeln!(
        out,
        "{BOLD}{}{BOLD:#} {style}{verdict}{style:#}",
        Escaped(name)
    )?;
    if *name != report.name {
        writeln!(out, "  taken to mean {}", Escaped(&report.name))?;
    }
    for miss in &report.search {
        writeln!(
            out,
            "  {DIM}search path: {} is a miss, answered by {}{DIM:#}",
            Escaped(&miss.name),
            server(miss.by)
        )?;
    }
    for each in &report.answers {
        answer(out, each, &report.level)?;
    }
    for each in &report.causes {
        cause(out, each)?;
    }
    if !report.unchecked.is_empty() {
        writeln!(out, "\n{WARN}Not checked{WARN:#}")?;
    }
    for unchecked in &report.unchecked {
        writeln!(
            out,
            "  {}: {}",
            Escaped(&unchecked.what),
            Escaped(&unchecked.why)
        )?;
    }
    Ok(())
}

fn server(server: Server) -> &'static str {
    match server {
        Server::Kernel => "the kernel",
        Server::ClusterDns => "the cluster's DNS",
    }
}

fn answer(out: &mut dyn Write, answer: &Answer, level: &str) -> Result<()> {
    let heard = answer.cluster_dns.as_ref();
    let by = match answer.by {
        Server::Kernel
            if heard.is_some_and(|heard| heard.records == answer.records && !heard.nxdomain) =>
        {
            format!("the kernel at --answer {level}, and the cluster's DNS agrees")
        }
        Server::Kernel => format!("the kernel at --answer {level}"),
        Server::ClusterDns => server(answer.by).to_owned(),
    };
    writeln!(
        out,
        "  {BOLD}{:<4}{BOLD:#}  answered by {by}",
        answer.r#type
    )?;
    let (records, partial) = match heard.filter(|_| answer.partial) {
        Some(heard) => (&heard.records, false),
        None => (&answer.records, answer.partial),
    };
    for record in records {
        writeln!(out, "        {}", Escaped(record))?;
    }
    match (records.is_empty(), partial) {
        (true, true) => writeln!(out, "        (ask the cluster's DNS for the records)"),
        (false, true) => writeln!(out, "        (and perhaps more)"),
        (true, false) => writeln!(out, "        (no record of this type)"),
        (false, false) => Ok(()),
    }
}

fn cause(out: &mut dyn Write, cause: &Cause) -> Result<()> {
    let (style, heading) = match cause.effect {
        Effect::Fails => (BAD, "Cause"),
        Effect::Passes => (WARN, "Not in the kernel"),
        Effect::Note => (BOLD, "Note"),
    };
    writeln!(
        out,
        "\n{style}{heading}:{style:#} {}",
        Escaped(&cause.problem)
    )?;
    let place: Vec<_> = cause
        .object
        .iter()
        .map(ToString::to_string)
        .chain(cause.field.clone())
        .collect();
    if !place.is_empty() {
        writeln!(out, "  at         {}", Escaped(place.join(", ")))?;
    }
    writeln!(out, "  fix        {}", Escaped(&cause.fix))?;
    if let Some(recreate) = &cause.recreate {
        writeln!(out, "  re-create  {}", Escaped(recreate))?;
    }
    Ok(())
}
