//! Builds a crate's binary for the BPF target. Build scripts include this file by its path.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio, exit};
use std::{env, fs};

const TARGET: &str = "bpfel-unknown-none";
const TOOLCHAIN_FILE: &str = include_str!("../../rust-toolchain.toml");
const FLAGS: [&str; 6] = [
    // Selects aya's bindings. Those that the programs use are the same on every architecture.
    "--cfg=bpf_target_arch=\"x86_64\"",
    "-Cdebuginfo=2",
    "-Clink-arg=--btf",
    "-Ctarget-cpu=v3",
    // Without this, LLVM reads each unaligned word of a packet byte by byte.
    "-Clink-arg=--cpu-features=+allows-misaligned-mem-access",
    // Without this, bpf-linker turns a short `memset` or `memcpy` into a call to a loop over bytes.
    "-Clink-arg=--disable-expand-memcpy-in-order",
];

/// Builds `binary` of the crate in `folder`, which is relative to the caller's crate. Leaves the
/// object in `OUT_DIR`, under the binary's name.
pub fn build(folder: &str, binary: &str) {
    let path = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    let (out, caller) = (path("OUT_DIR"), path("CARGO_MANIFEST_DIR"));
    let source = caller.join(folder);
    for folder in [&source, &caller.join("../dnsxdp-ebpf")] {
        for watched in ["src", "Cargo.toml"] {
            println!("cargo::rerun-if-changed={}", folder.join(watched).display());
        }
    }
    let search_path = search_path();
    let (mut cargo, sysroot) = pinned_rust(&search_path);

    // `target/bpf` lies beside the profiles' folders, so that checks and builds of every profile
    // share it.
    let profiles = out.ancestors().nth(4).unwrap_or(&out);
    let tagged = profiles
        .ancestors()
        .take(2)
        .filter(|dir| dir.join(".rustc_info.json").exists());
    let target_dir = tagged.last().unwrap_or(profiles).join("bpf");

    let status = cargo
        .current_dir(&source)
        .args([
            "build",
            "--bin",
            binary,
            "--features=programs",
            "--profile=ebpf",
        ])
        .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(&target_dir)
        .env("PATH", search_path)
        // Lets the stable compiler take `-Zbuild-std` and inline assembly for BPF.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo runs");
    if !status.success() {
        fail(
            "the eBPF programs did not build; if a tool is missing, `cargo xtask setup` installs it",
        );
    }
    let built = target_dir.join(TARGET).join("ebpf").join(binary);
    let mut object = without_dwarf(&built, &sysroot);
    mark_characters(&mut object);
    fs::write(out.join(binary), object).expect("OUT_DIR is writable");
}

/// `PATH`, and the folder where `cargo install` puts bpf-linker.
fn search_path() -> OsString {
    let path = env::var_os("PATH").unwrap_or_default();
    let installed = env::var_os("CARGO_HOME").map(|home| Path::new(&home).join("bin"));
    env::join_paths(env::split_paths(&path).chain(installed)).unwrap_or(path)
}

/// The cargo and the sysroot of the pinned Rust. `cargo install` ignores the pin, so this may take
/// rustup's help.
fn pinned_rust(search_path: &OsString) -> (Command, PathBuf) {
    let version = TOOLCHAIN_FILE
        .split('"')
        .nth(1)
        .expect("it names a channel");
    let lacks = |what: &str| -> ! {
        fail(&format!(
            "the kernel's programs need {what}: run `rustup toolchain install {version}`, and \
             `cargo xtask setup --build-only` in a checkout of dnsxdp"
        ))
    };
    let ask = |mut rustc: Command, question| {
        let output = rustc
            .arg(question)
            .output()
            .ok()
            .filter(|it| it.status.success())?;
        String::from_utf8(output.stdout).ok()
    };
    let own = |tool: &str| Command::new(env::var_os(tool.to_uppercase()).expect("cargo sets it"));
    let is_pinned = ask(own("rustc"), "--version")
        .is_some_and(|it| it.starts_with(&format!("rustc {version} ")));
    let pinned = |tool: &str| {
        if is_pinned {
            return own(tool);
        }
        let mut rustup = Command::new("rustup");
        rustup.args(["run", version, tool]).env_remove("RUSTC");
        rustup
    };
    let Some(sysroot) = ask(pinned("rustc"), "--print=sysroot") else {
        lacks(&format!("Rust {version}"))
    };
    let sysroot = PathBuf::from(sysroot.trim());
    if !sysroot.join("lib/rustlib/src/rust/library").exists() {
        lacks("rust-src");
    }
    if !env::split_paths(search_path).any(|dir| dir.join("bpf-linker").is_file()) {
        lacks("bpf-linker");
    }
    (pinned("cargo"), sysroot)
}

/// The bytes of `object`, less the DWARF that its BTF was made from. That is five sixths of it, and
/// aya would read it into the agent's memory.
fn without_dwarf(object: &Path, sysroot: &Path) -> Vec<u8> {
    let host = env::var("HOST").expect("cargo sets it");
    let stripped = Command::new(sysroot.join(format!("lib/rustlib/{host}/bin/rust-objcopy")))
        .env("LD_LIBRARY_PATH", sysroot.join("lib"))
        .arg("--strip-debug")
        .args([object, Path::new("-")])
        .stderr(Stdio::inherit())
        .output();
    match stripped {
        Ok(output) if output.status.success() => output.stdout,
        _ => fail("rust-objcopy, which comes with rustc, did not strip the eBPF object"),
    }
}

/// bpftool prints an array as text only if BTF marks its integer as a character, which rustc never
/// does. Only names are made of `i8`.
fn mark_characters(object: &mut [u8]) {
    // The kind (integer), the size (1), and the bits (8) with their encoding (signed).
    const I8: [u8; 12] = [0, 0, 0, 1, 1, 0, 0, 0, 8, 0, 0, 1];
    const CHARACTER: u8 = 2;
    let mut found = object
        .windows(I8.len())
        .enumerate()
        .filter(|(_, bytes)| *bytes == I8);
    match (found.next(), found.next()) {
        (Some((at, _)), None) => object[at + I8.len() - 1] = CHARACTER,
        (None, _) => {}
        (Some(_), Some(_)) => fail("the eBPF object seems to describe `i8` twice"),
    }
}

fn fail(message: &str) -> ! {
    println!("cargo::error={message}");
    exit(0)
}
