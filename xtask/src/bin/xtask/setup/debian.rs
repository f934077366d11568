//! Debian's packages: installed, or unpacked into the cache without running their scripts.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use xtask::{CommandExt, cache, command};

use super::tool::{Kind, Source, Tool};
use crate::shell::{as_root, inherited};

pub fn update() -> Result<()> {
    // One unreachable source fails `apt-get update`, though the others may hold all that is needed.
    if let Err(error) = apt_get_as_root()?.arg("update").run() {
        eprintln!("warning: {error:#}");
    }
    Ok(())
}

pub fn install(missing: &[Tool]) -> Result<()> {
    let packages = missing.iter().filter_map(|tool| match tool.source {
        Source::System(package) => Some(package),
        _ => None,
    });
    let packages: Vec<_> = packages.collect();
    if packages.is_empty() {
        return Ok(());
    }
    let mut apt = apt_get_as_root()?;
    apt.args(["install", "--yes", "--no-install-recommends", "--no-remove"]);
    apt.args(["--option", "DPkg::Lock::Timeout=300"]);
    apt.args(packages).run().map(drop)
}

pub fn unpack(missing: &[Tool]) -> Result<()> {
    let mut packages = BTreeSet::new();
    let mut programs = Vec::new();
    for tool in missing {
        let Source::Unpacked(names) = tool.source else {
            continue;
        };
        for name in names {
            packages.insert(resolve(name)?);
        }
        if let Kind::Program(name) | Kind::OwnProgram(name) = tool.kind {
            programs.push(name);
        }
    }
    if packages.is_empty() {
        return Ok(());
    }
    packages.extend(missing_libraries(&packages)?);

    let root = cache().join("debian");
    fs::create_dir_all(&root)?;
    let downloads = TempDir::with_prefix("dnsxdp-debs-")?;
    let mut download = command("apt-get")?;
    download.current_dir(&downloads).arg("download");
    download.args(&packages).run()?;
    for file in fs::read_dir(&downloads)? {
        let mut dpkg = command("dpkg-deb")?;
        dpkg.arg("--extract").arg(file?.path()).arg(&root).run()?;
    }
    programs.into_iter().try_for_each(expose)
}

fn apt_get_as_root() -> Result<Command> {
    let mut variables = inherited(&["http_proxy", "https_proxy", "no_proxy"]);
    variables.push(("DEBIAN_FRONTEND".into(), "noninteractive".into()));
    as_root(command("apt-get")?.get_program(), variables)
}

/// The name of the package that this system's sources have for `wanted`.
fn resolve(wanted: &str) -> Result<String> {
    if !wanted.contains('|') {
        return Ok(wanted.into());
    }
    let mut search = command("apt-cache")?;
    search.args(["search", "--names-only", &format!("^({wanted})$")]);
    let listing = search.run()?;
    let found = listing.lines().filter_map(|line| line.split(' ').next());
    let found: Vec<_> = found.collect();
    let best = wanted.split('|').find(|name| found.contains(name));
    let best = best.with_context(|| format!("apt has no {wanted}; Debian's sources do"))?;
    Ok(best.into())
}

/// The shared libraries that `packages` need and the system lacks.
fn missing_libraries(packages: &BTreeSet<String>) -> Result<Vec<String>> {
    let mut apt = command("apt-get")?;
    apt.args(["install", "--simulate", "--no-install-recommends"]);
    let plan = apt.args(packages).run()?;
    let names = plan.lines().filter_map(|line| {
        let name = line.strip_prefix("Inst ")?.split(' ').next()?;
        let is_library =
            name.starts_with("lib") && !name.starts_with("libjs-") || name.ends_with("-libs");
        // The C library must match the system's loader.
        (is_library && !name.starts_with("libc6")).then(|| name.to_owned())
    });
    Ok(names.collect())
}

/// Puts an unpacked program into the cache's `bin`, through a script if it has shared libraries.
fn expose(name: &str) -> Result<()> {
    let root = cache().join("debian");
    let program = ["usr/bin", "usr/sbin", "bin", "sbin"]
        .into_iter()
        .map(|dir| format!("{dir}/{name}"))
        .find(|path| root.join(path).is_file())
        .with_context(|| format!("Debian's package holds no `{name}`"))?;
    let entry = cache().join("bin").join(name);
    fs::create_dir_all(cache().join("bin"))?;
    if entry.symlink_metadata().is_ok() {
        fs::remove_file(&entry)?;
    }
    let libraries = command("ldd")?.arg(root.join(&program)).output()?;
    if !String::from_utf8_lossy(&libraries.stdout).contains("=>") {
        return Ok(symlink(format!("../debian/{program}"), entry)?);
    }
    let firmware = if name.starts_with("qemu-system") {
        r#"-L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "#
    } else {
        ""
    };
    let script = format!(
        r#"#!/bin/sh
root=${{0%/*}}/../debian
export LD_LIBRARY_PATH="$root/usr/lib/{ARCH}-linux-gnu:$root/lib/{ARCH}-linux-gnu"
export QEMU_MODULE_DIR="$root/usr/lib/{ARCH}-linux-gnu/qemu"
exec "$root/{program}" {firmware}"$@"
"#
    );
    fs::write(&entry, script)?;
    Ok(fs::set_permissions(
        entry,
        PermissionsExt::from_mode(0o755),
    )?)
}
