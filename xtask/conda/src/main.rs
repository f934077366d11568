//! `xtask-conda FOLDER FILE=SHA256...` puts the programs of conda-forge's packages into a folder.
//!
//! The packages that the tests use are Go programs without dependencies, so nothing is solved.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use tempfile::TempDir;

fn main() -> Result<()> {
    let mut args = env::args().skip(1);
    let folder = &PathBuf::from(args.next().context("no folder is given")?);
    fs::create_dir_all(folder)?;
    thread::scope(|scope| {
        let start =
            |package: String| scope.spawn(move || unpack(&package, folder).context(package));
        let jobs: Vec<_> = args.map(start).collect();
        (jobs.into_iter()).try_for_each(|job| job.join().expect("no panic"))
    })
}

fn unpack(package: &str, folder: &Path) -> Result<()> {
    let (file, sha256) = package.split_once('=').context("it has no checksum")?;
    let config = ChannelConfig::default_with_root_dir(folder.into());
    let url = Channel::from_name("conda-forge", &config).platform_url(Subdir::Linux64);
    let scratch = TempDir::new_in(folder)?;
    let (archive, content) = (scratch.path().join(file), scratch.path().join("content"));
    // curl follows the user's settings for proxies and certificates.
    let mut curl = Command::new("curl");
    curl.args([
        "--fail",
        "--location",
        "--silent",
        "--show-error",
        "--retry",
        "3",
    ]);
    let status = curl
        .arg("--output")
        .arg(&archive)
        .arg(url.join(file)?.as_str())
        .status();
    ensure!(
        status.context("starting curl")?.success(),
        "its download failed"
    );

    let found = hex::encode(rattler_package_streaming::fs::extract(&archive, &content)?.sha256);
    ensure!(found == sha256, "what arrived has the SHA-256 {found}");
    for program in fs::read_dir(content.join("bin"))? {
        let program = program?;
        fs::rename(program.path(), folder.join(program.file_name()))?;
    }
    Ok(())
}
