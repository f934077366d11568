//! Installs what a task lacks.
//!
//! Only compilers and basic network tools go into the system. The rest is unpacked into the user's
//! cache, so that no daemon is started and no package of the user's is replaced.

mod catalog;
mod debian;
mod rust;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::{CommandExt, cache, command, find};

use self::catalog::{CROSS_COMPILER, Source, Tool};
pub use self::catalog::{Need, emulator};
use crate::shell::{both, say};

/// Says what is missing for `needs`, and installs it.
pub fn ensure(needs: &[Need]) -> Result<()> {
    let mut missing = Vec::new();
    for tool in needs.iter().flat_map(|need| need.tools()) {
        if !missing.contains(&tool) && !tool.is_present()? {
            missing.push(tool);
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    say("Installing what is missing:");
    for tool in &missing {
        eprintln!("          {tool}");
    }
    let from_debian = |tool: &Tool| matches!(tool.source, Source::System(_) | Source::Unpacked(_));
    let debian = || {
        if missing.iter().any(from_debian) {
            debian::update()?;
        }
        both(|| debian::unpack(&missing), || compilers(&missing))
    };
    both(|| conda(&missing), debian)?;
    for tool in &missing {
        let present = tool.is_present()?.then_some(());
        present.with_context(|| format!("still missing after its installation: {tool}"))?;
    }
    say("Installed");
    Ok(())
}

/// A C compiler for the other architecture.
pub fn cross_compiler() -> Result<PathBuf> {
    find(CROSS_COMPILER)
}

fn compilers(missing: &[Tool]) -> Result<()> {
    both(
        || rust::add_components(missing),
        || {
            debian::install(missing)?;
            rust::install_linker(missing)
        },
    )
    .map(drop)
}

fn conda(missing: &[Tool]) -> Result<()> {
    let packages = missing.iter().filter_map(|tool| match tool.source {
        Source::Conda(package) => Some(package),
        _ => None,
    });
    let mut packages: Vec<_> = packages.collect();
    packages.dedup();
    if packages.is_empty() {
        return Ok(());
    }
    let mut micromamba = installer("micromamba")?;
    let prefix = cache().join("conda");
    let exists = prefix.join("conda-meta").exists();
    micromamba.arg(if exists { "install" } else { "create" });
    micromamba.args([
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel=conda-forge",
    ]);
    micromamba.arg("--prefix").arg(prefix);
    micromamba.args(packages).run().map(drop)
}

fn installer(name: &str) -> Result<Command> {
    command(name).ok().with_context(|| {
        format!("`{name}` is not on PATH; install it, or put the programs listed above on PATH")
    })
}
