//! Finds manifests, and tells whether they have changed or are still being written.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io::{ErrorKind, Read},
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{errno::Errno, libc};
use walkdir::{DirEntry, WalkDir};

use super::parse::{Format, printable_path};

const MAX_FILE_BYTES: u64 = 512 << 20;
const MAX_FILES: usize = 20_000;

/// The parts of a file's metadata that change whenever its content may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileVersion {
    inode: (u64, u64),
    size: u64,
    /// The inode's change time, which unlike the modification time can't be set back.
    changed: (i64, i64),
}

impl FileVersion {
    fn of(metadata: &Metadata) -> Self {
        // A pipe can be read only once, so it never changes.
        if metadata.file_type().is_fifo() {
            return Self::default();
        }
        Self {
            inode: (metadata.dev(), metadata.ino()),
            size: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.size == 0
    }
}

pub type Scan = BTreeMap<PathBuf, FileVersion>;

/// `path` itself, or the manifests directly in it. Symlinks are followed.
pub fn scan(path: &Path) -> Result<Scan> {
    let unusable = || format!("can't read the manifests at {}", printable_path(path));
    let metadata = fs::metadata(path).with_context(unusable)?;
    if !metadata.is_dir() {
        ensure!(
            metadata.is_file() || metadata.file_type().is_fifo(),
            "{}: it isn't a file, a folder or a pipe",
            unusable()
        );
        return Ok(Scan::from([(path.to_owned(), FileVersion::of(&metadata))]));
    }
    let mut found = Scan::new();
    for entry in fs::read_dir(path).with_context(unusable)? {
        let file = entry.with_context(unusable)?.path();
        if !is_manifest(&file) {
            continue;
        }
        match fs::metadata(&file) {
            Ok(metadata) if metadata.is_file() => {
                found.insert(file, FileVersion::of(&metadata));
            }
            Ok(_) => {}
            // A ConfigMap's link dangles for a moment when its key is removed.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                return Err(error).context(format!("can't read {}", printable_path(&file)));
            }
        }
        ensure!(
            found.len() <= MAX_FILES,
            "{} holds over {MAX_FILES} manifests, which is the limit; join some with `---`",
            printable_path(path)
        );
    }
    Ok(found)
}

/// Like [`scan`], with the folders below `path` that aren't hidden.
pub fn scan_tree(path: &Path) -> Result<Scan> {
    let mut found = scan(path)?;
    let is_folder = |it: &DirEntry| {
        it.file_type().is_dir() && !it.file_name().as_encoded_bytes().starts_with(b".")
    };
    for folder in WalkDir::new(path)
        .min_depth(1)
        .into_iter()
        .filter_entry(is_folder)
    {
        found.extend(scan(folder?.path())?);
        ensure!(
            found.len() <= MAX_FILES,
            "{} holds over {MAX_FILES} manifests, which is the limit; name a folder further down",
            printable_path(path)
        );
    }
    Ok(found)
}

/// Hidden names are editors' and a ConfigMap's own files.
fn is_manifest(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default();
    !name.as_encoded_bytes().starts_with(b".")
        && ["yaml", "yml", "json"]
            .iter()
            .any(|known| has_extension(file, known))
}

fn has_extension(file: &Path, wanted: &str) -> bool {
    let extension = file.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case(wanted)
}

pub fn format(file: &Path) -> Format {
    if has_extension(file, "json") {
        Format::Json
    } else {
        Format::Any
    }
}

pub struct Content {
    pub bytes: Vec<u8>,
    /// Taken after reading, so it differs from the scan's version if the file changed meanwhile.
    pub version: FileVersion,
}

pub fn read(path: &Path) -> Result<Content> {
    let read = || {
        let too_large = || {
            let limit = MAX_FILE_BYTES >> 20;
            format!("it has over {limit} MiB, which is the limit; split it into several files")
        };
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        ensure!(size <= MAX_FILE_BYTES, too_large());
        let mut bytes = Vec::with_capacity(usize::try_from(size)? + 1);
        (&file).take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, too_large());
        let version = FileVersion::of(&file.metadata()?);
        Ok(Content { bytes, version })
    };
    read().with_context(|| format!("can't read {}", printable_path(path)))
}

/// Whether some process has the file open for writing. Half a YAML file is often valid YAML.
///
/// The kernel refuses a read lease on such a file. Where no lease can be taken (another user's
/// file without `CAP_LEASE`), this returns false.
pub fn has_writer(path: &Path) -> bool {
    /// Missing from `libc` for some targets; the same on all that Linux runs eBPF on.
    const F_SETSIG: libc::c_int = 10;

    // Opening a pipe would wait for a writer, and closing it cut that writer off.
    let Some(file) = path.is_file().then(|| File::open(path).ok()).flatten() else {
        return false;
    };
    // SAFETY: the descriptor is open, and both commands take an integer.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // A writer that comes during the lease raises a signal, by default the fatal SIGIO. SIGURG is
    // ignored. The lease ends as the file is closed.
    set(F_SETSIG, libc::SIGURG) == 0
        && Errno::result(set(libc::F_SETLEASE, libc::F_RDLCK)) == Err(Errno::EAGAIN)
}
