//! Subcommands, their flags, the flags' choices and their variables.

use std::process::Command;

use anyhow::Result;
use dnsxdp_tests::{CommandExt, tools};

use crate::snapshot::{Facts, still_holds};

const COMMANDS: [&str; 8] = [
    "run",
    "explain",
    "status",
    "dump",
    "top",
    "audit",
    "detach",
    "completions",
];

/// Spellings that `--help` doesn't list: of hidden flags, and of values that have their own parser.
const UNLISTED: [&str; 14] = [
    "--version",
    "-V",
    "detach --when-stopped",
    "run --log-level error",
    "run --log-level warn",
    "run --log-level info",
    "run --log-level debug",
    "run --log-level trace",
    "run --interface auto",
    "run --endpoint-pod-names",
    "run --dns-address 10.96.0.10,fd00:96::10",
    "run --namespace shop --namespace db",
    "explain --from pod/web-0",
    "explain --from pod/shop/web-0",
];

#[test]
fn no_flag_choice_or_variable_is_gone() -> Result<()> {
    let mut facts = Facts::new();
    for command in COMMANDS {
        for entry in entries(&help(command)?) {
            facts.extend(facts_of(&entry).map(|fact| format!("{command} {fact}")));
        }
    }
    let accepted = UNLISTED.into_iter().filter(|line| help(line).is_ok());
    facts.extend(accepted.map(|line| format!("{line} is accepted")));
    still_holds("flags", &facts)
}

/// clap checks the arguments before `--help`, and then runs nothing.
fn help(line: &str) -> Result<String> {
    let mut dnsxdp = Command::new(tools::agent()?);
    dnsxdp.env_clear().args(line.split(' ')).arg("--help").run()
}

/// The lines of each flag and positional argument, trimmed.
fn entries(help: &str) -> Vec<Vec<&str>> {
    let mut entries: Vec<Vec<&str>> = Vec::new();
    for line in help.lines().filter(|line| line.starts_with(' ')) {
        let text = line.trim();
        // Descriptions are indented further than any flag.
        if text.starts_with(['-', '<', '[']) && !line.starts_with("       ") {
            entries.push(Vec::new());
        }
        if let Some(entry) = entries.last_mut() {
            entry.push(text);
        }
    }
    entries
}

fn facts_of(entry: &[&str]) -> impl Iterator<Item = String> {
    let usage = entry[0].split("  ").next().unwrap_or_default();
    let (short, usage) = usage.split_once(", ").unwrap_or(("", usage));
    let (name, form) = match usage.split([' ', '[']).next() {
        Some(flag) if flag == usage && flag.starts_with('-') => (flag, "is a switch"),
        Some(flag) if flag.starts_with('-') => (flag, "takes a value"),
        _ if usage.starts_with('[') => ("ARGUMENT", "is optional"),
        _ => ("ARGUMENT", "takes a value"),
    };
    let text = entry.join(" ");
    let between = |start, end| Some(text.split_once(start)?.1.split_once(end)?.0);
    let inline = between("[possible values: ", ']').into_iter();
    let listed = entry.iter().filter_map(|line| line.strip_prefix("- "));
    let choices = (inline.flat_map(|choices| choices.split(", ")))
        .chain(listed.filter_map(|line| line.split(':').next()));

    let mut facts = vec![form.to_owned()];
    facts.extend((!short.is_empty()).then(|| format!("is also {short}")));
    facts.extend(between("[env: ", '=').map(|variable| format!("reads {variable}")));
    facts.extend(choices.map(|choice| format!("may be {choice}")));
    facts.into_iter().map(move |fact| format!("{name} {fact}"))
}
