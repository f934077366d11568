//! Installs what a task lacks.
//!
//! Only compilers and basic network tools go into the system. The rest is unpacked into the user's
//! cache, so that no daemon is started and no package of the user's is replaced.

mod catalog;
mod debian;
mod linux;
mod rust;
mod tool;

use std::path::PathBuf;

use anyhow::{Context, Result};
use xtask::{CommandExt, cache, cni_plugins, find};

use self::catalog::CROSS_COMPILER;
pub use self::catalog::{Need, emulator};
use self::tool::{Kind, Source, Tool, installer};
use crate::shell::{both, say};

/// Says what is missing for `needs`, and installs it.
pub fn ensure(needs: &[Need]) -> Result<()> {
    let mut missing = Vec::new();
    for tool in needs.iter().flat_map(|need| need.tools()) {
        if !missing.contains(&tool) && !is_present(&tool)? {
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
    let from_debian = |tool: &Tool| {
        matches!(
            tool.source,
            Source::System(_) | Source::Unpacked(_) | Source::Release(_)
        )
    };
    let debian = || {
        if missing.iter().any(from_debian) {
            debian::update()?;
        }
        let unpack = || debian::unpack(&missing).and_then(|()| linux::unpack(&missing));
        both(unpack, || compilers(&missing))
    };
    both(|| conda(&missing), debian)?;
    for tool in &missing {
        let present = is_present(tool)?.then_some(());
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

fn is_present(tool: &Tool) -> Result<bool> {
    Ok(match tool.kind {
        Kind::Program(name) => find(name).is_ok(),
        Kind::OwnProgram(name) => cache().join("bin").join(name).exists(),
        Kind::Sysroot(path) => rust::sysroot()?.join(path).exists(),
        Kind::Target(arch) => {
            let libraries = rust::sysroot()?.join("lib/rustlib");
            libraries.join(arch.target()).exists()
        }
        Kind::Llvm => find("bpf-linker").is_ok() || rust::has_llvm(),
        Kind::CniPlugins => cni_plugins().is_ok(),
        Kind::Linux(linux) => linux.root().exists(),
    })
}
