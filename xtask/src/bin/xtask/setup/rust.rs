//! The parts of the Rust toolchain that building for BPF and musl takes.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xtask::{CommandExt, search_path};

use super::tool::{Source, Tool, installer};
use crate::shell::{Shown, cargo};

/// The linker reads rustc's bitcode, so this is the LLVM of the workspace's `rust-version`.
const LLVM: &str = "/usr/lib/llvm-22";

pub fn sysroot() -> Result<PathBuf> {
    let printed = Command::new("rustc").args(["--print", "sysroot"]).run()?;
    Ok(printed.trim_end().into())
}

pub fn has_llvm() -> bool {
    Path::new(LLVM).join("lib/libLLVM.so").exists()
}

pub fn add_components(missing: &[Tool]) -> Result<()> {
    for tool in missing {
        if let Source::Rustup(kind, part) = tool.source {
            installer("rustup")?.args([kind, "add", part]).run()?;
        }
    }
    Ok(())
}

pub fn install_linker(missing: &[Tool]) -> Result<()> {
    if !missing.iter().any(|tool| tool.source == Source::BpfLinker) {
        return Ok(());
    }
    let path = [Path::new(LLVM).join("bin")]
        .into_iter()
        .chain(search_path());
    let mut install = cargo();
    install.env("PATH", env::join_paths(path)?);
    // LLVM does all of bpf-linker's work, and an unoptimized build takes half the time.
    install.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    install.env("CARGO_PROFILE_RELEASE_LTO", "off");
    install.args(["install", "--quiet", "--locked", "bpf-linker@0.13.0"]);
    install.args(["--no-default-features", "--features=llvm-22"]);
    install.show()
}
