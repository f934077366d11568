//! Kernels of other Debian releases and architectures. Each is fetched with an apt state of its own,
//! so the system's sources stay as they are.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;
use xtask::linux::Linux;
use xtask::{CommandExt, command};

use super::tool::{Kind, Tool};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Only warns of a kernel that it can't get, as the other tests can run without it.
pub fn unpack(missing: &[Tool]) {
    for tool in missing {
        if let Kind::Linux(linux) = tool.kind
            && let Err(error) = unpack_one(linux)
        {
            eprintln!("warning: {} can't be had: {error:#}", tool.name());
        }
    }
}

fn unpack_one(linux: Linux) -> Result<()> {
    let state = TempDir::with_prefix("dnsxdp-apt-")?;
    let (dir, arch) = (state.path(), linux.arch.name());
    let debs = dir.join("debs");
    fs::create_dir_all(dir.join("lists/partial"))?;
    fs::create_dir(&debs)?;
    let (mirror, suite) = (mirror()?, linux.debian);
    let source = format!("deb [signed-by={KEYRING} target=Packages] {mirror} {suite} main\n");
    fs::write(dir.join("sources.list"), source)?;
    fs::write(dir.join("apt.conf"), configuration(dir, arch))?;
    let apt = |program, args: &[&str]| {
        let mut apt = command(program)?;
        apt.current_dir(&debs).arg("-c").arg(dir.join("apt.conf"));
        apt.args(args).run()
    };

    apt("apt-get", &["update", "--error-on=any"])?;
    // The kernel's own package has another name with each build.
    let metapackage = format!("linux-image-cloud-{arch}");
    let depends = apt("apt-cache", &["depends", &metapackage])?;
    let mut names = depends.lines().map(str::trim);
    let kernel = names.find_map(|line| line.strip_prefix("Depends: "));
    let kernel = kernel.with_context(|| format!("{metapackage} depends on no kernel"))?;
    apt("apt-get", &["download", kernel, "busybox-static"])?;

    // The folder's presence means that the kernel is installed, so it is filled under another name.
    let root = linux.root();
    let kernels = root.parent().context("no parent")?;
    fs::create_dir_all(kernels)?;
    let unpacked = TempDir::new_in(kernels)?;
    for file in fs::read_dir(&debs)? {
        let mut dpkg = command("dpkg-deb")?;
        dpkg.arg("--extract").arg(file?.path());
        dpkg.arg(unpacked.path()).run()?;
    }
    Ok(fs::rename(unpacked.keep(), root)?)
}

/// The mirror from which the system gets Debian's packages.
fn mirror() -> Result<String> {
    let mut apt = command("apt-get")?;
    apt.args(["indextargets", "--format=$(REPO_URI)", "Label: Debian"]);
    let mirror = apt.run()?.lines().next().map(str::to_owned);
    mirror.context("apt's sources name no mirror of Debian")
}

fn configuration(dir: &Path, arch: &str) -> String {
    let dir = dir.display();
    format!(
        r#"Dir::State::Lists "{dir}/lists";
           Dir::State::Status "/dev/null";
           Dir::Cache "{dir}";
           Dir::Etc::SourceList "{dir}/sources.list";
           Dir::Etc::SourceParts "/dev/null";
           APT::Architecture "{arch}";
           APT::Architectures "{arch}";
           #clear APT::Update::Post-Invoke;
           #clear APT::Update::Post-Invoke-Success;
"#
    )
}
