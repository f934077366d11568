//! Finds the programs and files that the bed uses.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use crate::CommandExt;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.parent().unwrap_or(tests)
}

/// The folder of manifests that `expected.tsv` describes.
pub fn cases() -> PathBuf {
    repository().join("tests/cases")
}

/// Where `cargo xtask` puts what it installs. `TESTBED_CACHE` carries it across `sudo`.
pub fn cache() -> PathBuf {
    let default = || env::home_dir().unwrap_or_default().join(".cache/dnsxdp");
    env::var_os("TESTBED_CACHE").map_or_else(default, PathBuf::from)
}

/// The folders that are searched for programs, in order.
pub fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let sbin = ["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from);
    let private = ["conda/bin", "debian/usr/bin", "debian/usr/sbin"].map(|dir| cache().join(dir));
    env::split_paths(&path).chain(sbin).chain(private).collect()
}

/// The full path of a program.
pub fn find(name: &str) -> Result<PathBuf> {
    search_path()
        .into_iter()
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
        .with_context(|| format!("`{name}` is missing; `cargo xtask test` installs it"))
}

/// A command that runs in the machine's own namespaces.
pub fn command(name: &str) -> Result<Command> {
    find(name).map(Command::new)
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
