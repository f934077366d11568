//! Writes OCI image archives from local files, with no container engine.
//!
//! The system's `tar` and `sha256sum` do the heavy work, which is slow in an unoptimized xtask.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{CommandExt, command};

const BIN: &str = "usr/local/bin";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

/// A processor architecture that dnsxdp is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::Amd64
    };

    /// The architecture's name, as OCI and Kubernetes spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The Rust target of a static binary.
    pub fn target(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-unknown-linux-musl",
            Self::Arm64 => "aarch64-unknown-linux-musl",
        }
    }
}

/// The files of a one-layer image for one architecture.
pub struct Image {
    arch: Arch,
    root: TempDir,
    entrypoint: Vec<String>,
}

impl Image {
    pub fn new(arch: Arch, entrypoint: &[&str]) -> Result<Self> {
        Ok(Self {
            arch,
            root: TempDir::with_prefix("dnsxdp-image-")?,
            entrypoint: entrypoint.iter().map(ToString::to_string).collect(),
        })
    }

    pub fn add_file(&self, source: &Path, path: impl AsRef<Path>) -> Result<()> {
        copy(source, &self.root.path().join(path))
    }

    /// Puts a program on the image's `PATH`, with the shared libraries that it needs.
    pub fn add_program(&self, source: &Path, name: &str) -> Result<()> {
        self.add_file(source, Path::new(BIN).join(name))?;
        // `ldd` fails on a static or foreign program, and then lists nothing.
        let listing = command("ldd")?.arg(source).output()?.stdout;
        String::from_utf8_lossy(&listing)
            .split_whitespace()
            .filter_map(|word| Some((word, word.strip_prefix('/')?)))
            .try_for_each(|(library, path)| self.add_file(library.as_ref(), path))
    }

    /// Gives a program on the `PATH` a second name.
    pub fn add_alias(&self, program: &str, name: &str) -> Result<()> {
        Ok(symlink(program, self.root.path().join(BIN).join(name))?)
    }
}

/// Writes `images` as one multi-platform image called `repository:tag`. Equal input gives equal
/// bytes.
pub fn write_archive(repository: &str, tag: &str, images: &[Image], path: &Path) -> Result<()> {
    let layout = Layout(TempDir::with_prefix("dnsxdp-layout-")?);
    fs::create_dir_all(layout.path("blobs/sha256"))?;
    let manifests = images.iter().map(|image| layout.add_image(image));
    let mut index = layout.add_json(INDEX, &index_of(&manifests.collect::<Result<Vec<_>>>()?))?;
    index["annotations"] = json!({
        "io.containerd.image.name": format!("{repository}:{tag}"),
        "org.opencontainers.image.ref.name": tag,
    });
    fs::write(layout.path("index.json"), index_of(&[index]).to_string())?;
    let version = json!({"imageLayoutVersion": "1.0.0"});
    fs::write(layout.path("oci-layout"), version.to_string())?;
    tar(layout.0.path(), path)?.run().map(drop)
}

struct Layout(TempDir);

impl Layout {
    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn add_image(&self, image: &Image) -> Result<Value> {
        let layer = self.add_blob(LAYER, |path| tar(image.root.path(), path)?.run().map(drop))?;
        let config = json!({
            "os": "linux",
            "architecture": image.arch.name(),
            "config": {"Entrypoint": image.entrypoint, "Env": [format!("PATH=/{BIN}")]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.add_json(CONFIG, &config)?,
            "layers": [layer],
        });
        let mut descriptor = self.add_json(MANIFEST, &manifest)?;
        descriptor["platform"] = json!({"os": "linux", "architecture": image.arch.name()});
        Ok(descriptor)
    }

    fn add_json(&self, media_type: &str, document: &Value) -> Result<Value> {
        self.add_blob(media_type, |path| {
            Ok(fs::write(path, document.to_string())?)
        })
    }

    /// Returns the blob's descriptor.
    fn add_blob(&self, media_type: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<Value> {
        let draft = self.path("draft");
        write(&draft)?;
        let size = fs::metadata(&draft)?.len();
        let line = command("sha256sum")?.stdin(fs::File::open(&draft)?).run()?;
        let (sum, _) = line.split_once(' ').context("sha256sum printed no sum")?;
        fs::rename(&draft, self.path("blobs/sha256").join(sum))?;
        Ok(json!({"mediaType": media_type, "digest": format!("sha256:{sum}"), "size": size}))
    }
}

fn index_of(manifests: &[Value]) -> Value {
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})
}

/// Copies a file, and makes the folders on the way.
pub(crate) fn copy(source: &Path, destination: &Path) -> Result<()> {
    fs::create_dir_all(destination.parent().context("no folder to copy to")?)?;
    let copied = fs::copy(source, destination);
    copied.with_context(|| format!("copying {}", source.display()))?;
    Ok(())
}

/// A command that archives what is in `dir`, free of this machine's times, owners and umask.
pub(crate) fn tar(dir: &Path, archive: &Path) -> Result<Command> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort();
    let mut tar = command("tar")?;
    tar.args([
        "--create",
        "--sort=name",
        "--mtime=@0",
        "--mode=u=rwX,go=rX",
    ]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--force-local"]);
    tar.arg("--file").arg(archive);
    tar.arg("--directory").arg(dir).args(names);
    Ok(tar)
}
