//! The parts of the Rust toolchain that building for BPF and musl takes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::{CommandExt, command};

use super::tool::{Source, Tool};
use crate::shell::{Shown, cargo};

pub fn sysroot() -> Result<PathBuf> {
    let printed = Command::new("rustc").args(["--print", "sysroot"]).run()?;
    Ok(printed.trim_end().into())
}

pub fn add_components(missing: &[Tool]) -> Result<()> {
    for tool in missing {
        if let Source::Rustup(kind, part) = tool.source {
            command("rustup")?.args([kind, "add", part]).run()?;
        }
    }
    Ok(())
}

pub fn install_linker(missing: &[Tool]) -> Result<()> {
    if !missing.iter().any(|tool| tool.source == Source::BpfLinker) {
        return Ok(());
    }
    // The linker reads rustc's bitcode, so it is linked against rustc's own LLVM.
    let folder = sysroot()?.join("lib");
    let mut libraries = fs::read_dir(&folder)?.filter_map(|entry| Some(entry.ok()?.path()));
    let llvm = libraries.find(|path| path.to_string_lossy().contains("/libLLVM.so."));
    let llvm = llvm.context("this Rust has no LLVM library of its own; use rustup's")?;
    let (llvm, folder) = (llvm.display(), folder.display());
    let flags = format!("-Clink-arg={llvm}\x1f-Clink-arg=-Wl,-rpath,{folder}");
    let mut install = cargo();
    install.env("CARGO_ENCODED_RUSTFLAGS", flags);
    // LLVM does all of bpf-linker's work, and an unoptimized build takes half the time.
    install.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    install.env("CARGO_PROFILE_RELEASE_LTO", "off");
    install.args(["install", "--quiet", "--locked", "bpf-linker@0.13.0"]);
    install.args([
        "--no-default-features",
        "--features=llvm-22,no-llvm-linking",
    ]);
    install.show()
}
