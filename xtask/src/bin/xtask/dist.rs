//! `cargo xtask dist`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::image::Arch;
use xtask::release::{self, Binary, VERSION};
use xtask::{CommandExt, command, repository};

use crate::build;
use crate::setup::{self, Need};
use crate::shell::say;

#[derive(clap::Args)]
pub struct Args {
    /// Build for this machine's architecture only, instead of amd64 and arm64
    #[arg(long)]
    native: bool,
    /// Where to put the files [default: target/dist]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn dist(args: &Args) -> Result<()> {
    let wanted = |arch: &Arch| !args.native || *arch == Arch::HOST;
    let arches: Vec<_> = Arch::ALL.into_iter().filter(wanted).collect();
    let mut needs = vec![Need::Build];
    needs.extend(arches.iter().copied().map(Need::Static));
    setup::ensure(&needs)?;

    let mut binaries = Vec::new();
    for arch in arches {
        let path = build::static_agent(arch)?;
        let binary = Binary { arch, path };
        try_out(&binary).with_context(|| format!("trying the {} binary", arch.name()))?;
        binaries.push(binary);
    }
    let native = binaries.iter().find(|binary| binary.arch == Arch::HOST);
    let native: &Path = &native.context("no binary runs on this machine")?.path;

    let dir = args.output.clone();
    let dir = dir.unwrap_or_else(|| repository().join("target/dist"));
    fs::create_dir_all(&dir).with_context(|| format!("making {}", dir.display()))?;
    say("Packing");
    for binary in &binaries {
        let tarball = release::write_tarball(binary, native, &dir)?;
        println!("{}", tarball.display());
    }
    println!("{}", release::write_image(&binaries, &dir)?.display());
    Ok(())
}

/// Makes a binary resolve a name of the examples, under qemu if it is for another architecture.
fn try_out(binary: &Binary) -> Result<()> {
    let agent = || -> Result<Command> {
        if binary.arch == Arch::HOST {
            return Ok(Command::new(&binary.path));
        }
        let mut qemu = command(setup::emulator(binary.arch))?;
        qemu.arg(&binary.path);
        Ok(qemu)
    };
    let version = agent()?.arg("--version").run()?;
    ensure!(version.contains(VERSION), "its version is {version}");
    let mut explain = agent()?;
    explain.args(["explain", "web-0.nginx.default.svc.cluster.local"]);
    explain
        .arg("--manifests")
        .arg(repository().join("examples"));
    let verdict = explain.run()?;
    ensure!(verdict.contains("10.244.1.10"), "it says:\n{verdict}");
    Ok(())
}
