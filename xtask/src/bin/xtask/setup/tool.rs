//! A tool that a task needs: how to recognize it, and where it comes from.

use std::fmt::{self, Display};

use xtask::image::Arch;
use xtask::linux::Linux;
use xtask::{cache, find};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tool {
    pub kind: Kind,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A program. Any build on the search path will do.
    Program(&'static str),
    /// A program of which only the build in the cache will do, whatever is on the search path.
    OwnProgram(&'static str),
    /// A path in rustc's sysroot.
    Sysroot(&'static str),
    /// The standard library for a static binary.
    Target(Arch),
    CniPlugins,
    Linux(Linux),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A Debian package, installed.
    System(&'static str),
    /// Debian packages, unpacked into the cache. `a|b` is the first that exists.
    Unpacked(&'static [&'static str]),
    /// Packages of the Debian release with this code name, unpacked into the cache.
    Release(&'static str),
    /// A package of conda-forge, and its SHA-256.
    Conda((&'static str, &'static str)),
    /// The kind and the name in `rustup KIND add NAME`.
    Rustup(&'static str, &'static str),
    BpfLinker,
}

impl Tool {
    pub fn name(&self) -> String {
        match self.kind {
            Kind::Program(name) | Kind::OwnProgram(name) | Kind::Sysroot(name) => name.into(),
            Kind::Target(arch) => arch.target().into(),
            Kind::CniPlugins => "the CNI plugins".into(),
            Kind::Linux(linux) => format!("Linux {} for {}", linux.series, linux.arch.name()),
        }
    }

    /// What the user has to do, if this machine has no way to install the tool.
    pub fn by_hand(&self) -> Option<String> {
        let origin = match self.source {
            Source::System(package) if find("apt-get").is_err() => format!("Debian's {package}"),
            Source::Unpacked([package, ..]) if find("apt-get").is_err() => {
                format!("Debian's {}", package.replace('|', " or "))
            }
            Source::Conda((file, _)) if Arch::HOST != Arch::Amd64 => {
                format!("conda-forge's {file}")
            }
            Source::Rustup(..) if find("rustup").is_err() => {
                return Some(format!("{}: install rustup", self.name()));
            }
            _ => return None,
        };
        let place = match self.kind {
            Kind::OwnProgram(_) => cache().join("bin").display().to_string(),
            Kind::CniPlugins => "/opt/cni/bin".into(),
            _ => "a folder on PATH".into(),
        };
        Some(format!(
            "{} (as in {origin}): put it in {place}",
            self.name()
        ))
    }
}

impl Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        let cache = cache();
        let cache = cache.display();
        match self.source {
            Source::System(package) => write!(f, "{name}: apt-get install {package}, as root"),
            Source::Unpacked(_) => write!(f, "{name}: from Debian, unpacked into {cache}"),
            Source::Release(release) => {
                write!(f, "{name}: from Debian {release}, unpacked into {cache}")
            }
            Source::Conda(_) => write!(f, "{name}: from conda-forge, into {cache}"),
            Source::Rustup(kind, part) => write!(f, "{part}: rustup {kind} add"),
            Source::BpfLinker => write!(f, "{name}: cargo install"),
        }
    }
}
