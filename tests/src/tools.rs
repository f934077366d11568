//! Finds the programs and files that the bed uses.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
pub use xtask::{cache, command, find, repository, search_path};

use crate::CommandExt;

/// The folder of manifests that `expected.tsv` describes.
pub fn cases() -> PathBuf {
    repository().join("tests/cases")
}

/// The agent under test: `TESTBED_AGENT`, or else a debug build, made once.
pub fn agent() -> Result<&'static Path> {
    static AGENT: OnceLock<Result<PathBuf>> = OnceLock::new();
    let find = || env::var_os("TESTBED_AGENT").map_or_else(build_agent, |path| Ok(path.into()));
    let agent = AGENT.get_or_init(find).as_deref();
    agent.map_err(|error| anyhow!("building the agent: {error:#}"))
}

fn build_agent() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--package", "dnsxdp"]);
    cargo.arg("--message-format=json-render-diagnostics");
    // Build scripts watch the variables that cargo sets for a test, and would all run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let messages = cargo.current_dir(repository()).run()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable")
}
