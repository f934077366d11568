//! Formatting, the type check and clippy, on every crate.

use std::env::consts::ARCH;

use anyhow::Result;
use xtask::repository;

use crate::setup::CONDA_MANIFEST;
use crate::shell::{Shown, cargo, say};

/// The fuzz targets have a workspace of their own, as they build with other flags.
const FUZZ: &str = "fuzz/Cargo.toml";
const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

pub fn formatting() -> Result<()> {
    say("Checking the formatting");
    cargo().args(["fmt", "--all", "--check"]).show()?;
    for manifest in [FUZZ, CONDA_MANIFEST] {
        cargo()
            .args(["fmt", "--check", "--manifest-path", manifest])
            .show()?;
    }
    Ok(())
}

pub fn types_and_lints() -> Result<()> {
    // Check and clippy get the same selection, so that they share the work on the dependencies.
    let everything = ["--workspace", "--all-targets", "--locked"];
    say("Checking types");
    cargo().arg("check").args(everything).show()?;
    say("Running clippy");
    let mut clippy = cargo();
    clippy.arg("clippy").args(everything);
    clippy.args(DENY_WARNINGS).show()?;
    kernel_programs()?;
    fuzz_targets()?;
    conda_tool()
}

/// clippy runs within a build here, as installing has built the dependencies, and `cargo clippy` would
/// check them all again.
fn conda_tool() -> Result<()> {
    say("Running clippy on the tool that unpacks conda's packages");
    let mut clippy = cargo();
    clippy.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver");
    clippy.args(["rustc", "--locked", "--manifest-path", CONDA_MANIFEST]);
    clippy
        .arg("--target-dir=target/conda")
        .args(DENY_WARNINGS)
        .show()
}

fn kernel_programs() -> Result<()> {
    say("Running clippy on the kernel's programs");
    let mut clippy = cargo();
    clippy.env("RUSTC_BOOTSTRAP", "1");
    let flags = format!("--cfg=bpf_target_arch=\"{ARCH}\"");
    clippy.env("CARGO_ENCODED_RUSTFLAGS", flags);
    clippy.args(["clippy", "--features=programs"]);
    clippy.args(["--package=dnsxdp-ebpf", "--package=dnsxdp-yardsticks"]);
    clippy.args(["--bins", "--profile=ebpf", "--target=bpfel-unknown-none"]);
    // The build scripts use this folder too, so the proc macros are built already.
    clippy.arg("--target-dir=target/bpf");
    clippy.arg("-Zbuild-std=core").args(DENY_WARNINGS).show()
}

fn fuzz_targets() -> Result<()> {
    say("Running clippy on the fuzz targets");
    let mut clippy = cargo();
    // Nothing is linked, so spare the build of libFuzzer.
    clippy.env(
        "CUSTOM_LIBFUZZER_PATH",
        repository().join("fuzz/libunused.a"),
    );
    clippy.args(["clippy", "--all-targets", "--manifest-path", FUZZ]);
    clippy.arg("--target-dir=target").args(DENY_WARNINGS).show()
}
