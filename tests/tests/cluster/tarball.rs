//! The tarball, away from the checkout.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use dnsxdp_tests::{CommandExt, Node, Process, Shared, tools};
use tempfile::TempDir;
use xtask::image::Arch;
use xtask::release::{self, Binary, VERSION};

use crate::observe::{WEB_0, ask};

fn binary() -> Result<Binary> {
    Ok(Binary {
        arch: Arch::HOST,
        path: tools::agent()?.into(),
    })
}

/// Packs the agent under test, and unpacks it in `dir`. Returns the tarball's one folder.
fn unpack(dir: &Path) -> Result<PathBuf> {
    let tarball = release::write_tarball(&binary()?, tools::agent()?, dir)?;
    let mut tar = tools::command("tar")?;
    tar.arg("-xf").arg(tarball).current_dir(dir).run()?;
    Ok(dir.join(format!("dnsxdp-{VERSION}-linux-{}", Arch::HOST.name())))
}

/// The tarball, unpacked once for all tests, as compressing a debug build takes long.
static UNPACKED: Shared<(TempDir, PathBuf)> = Shared::new(|| {
    let dir = TempDir::new()?;
    let folder = unpack(dir.path())?;
    Ok((dir, folder))
});

/// The tarball's one folder.
pub fn unpacked() -> Result<PathBuf> {
    let mut path = PathBuf::new();
    UNPACKED.concurrently(|(_, folder)| {
        path.clone_from(folder);
        Ok(())
    })?;
    Ok(path)
}

#[test]
fn the_tarballs_binary_answers_from_the_examples() -> Result<()> {
    let unpacked = unpacked()?;
    let completions = fs::read_to_string(unpacked.join("completions/dnsxdp.bash"))?;
    assert!(completions.contains("--manifests"));

    let node = Node::new()?;
    let client = node.add_client()?;
    let mut agent = node
        .netns
        .command(&unpacked.join("dnsxdp").to_string_lossy())?;
    agent.env_clear().current_dir(&unpacked);
    agent.args(["run", "--pin-dir"]).arg(node.pin_dir());
    agent
        .arg("--manifests")
        .arg(tools::repository().join("examples"));
    let address = "10.244.1.10".parse()?;
    Process::spawn(agent)?.wait_until("it answers", || ask(&client.dns(), WEB_0, address))
}

#[test]
fn the_same_binary_gives_the_same_image() -> Result<()> {
    let image = || -> Result<Vec<u8>> {
        let dir = TempDir::new()?;
        Ok(fs::read(release::write_image(&[binary()?], dir.path())?)?)
    };
    let first = image()?;
    // Archives keep times in seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(first == image()?);
    Ok(())
}

#[test]
fn the_demonstration_runs_to_its_end() -> Result<()> {
    let printed = tools::command(env!("CARGO_BIN_EXE_dnsxdp-demo"))?.run()?;
    for expected in [
        "10.244.7.42",
        "\"web-0.nginx",
        "passed to dnsmasq",
        "Cleaned up",
    ] {
        assert!(printed.contains(expected), "no {expected} in\n{printed}");
    }
    Ok(())
}
