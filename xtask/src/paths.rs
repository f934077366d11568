//! Where the checkout and the programs are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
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
    let private = ["bin", "conda/bin"].map(|dir| cache().join(dir));
    env::split_paths(&path).chain(sbin).chain(private).collect()
}

/// The full path of a program.
pub fn find(name: &str) -> Result<PathBuf> {
    search_path()
        .into_iter()
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
        .with_context(|| format!("`{name}` is missing; `cargo xtask setup` installs it"))
}

/// A command that runs in the machine's own namespaces.
pub fn command(name: &str) -> Result<Command> {
    find(name).map(Command::new)
}

/// The folder of the reference CNI plugins.
pub fn cni_plugins() -> Result<PathBuf> {
    let private = cache().join("debian/usr/lib/cni");
    ["/usr/lib/cni".into(), "/opt/cni/bin".into(), private]
        .into_iter()
        .find(|dir: &PathBuf| dir.join("bandwidth").is_file())
        .context("the CNI plugins are missing; `cargo xtask setup` installs them")
}
