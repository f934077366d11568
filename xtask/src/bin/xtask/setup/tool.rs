//! A tool that a task needs: how to recognize it, and where it comes from.

use std::fmt::{self, Display};
use std::process::Command;

use anyhow::{Context, Result};
use xtask::image::Arch;
use xtask::linux::Linux;
use xtask::{cache, command};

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
    /// LLVM's libraries, needed only to build bpf-linker.
    Llvm,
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
    Conda(&'static str),
    /// The kind and the name in `rustup KIND add NAME`.
    Rustup(&'static str, &'static str),
    BpfLinker,
}

impl Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.kind {
            Kind::Program(name) | Kind::OwnProgram(name) | Kind::Sysroot(name) => name,
            Kind::Target(arch) => arch.target(),
            Kind::Llvm => "LLVM",
            Kind::CniPlugins => "the CNI plugins",
            Kind::Linux(linux) => &format!("Linux {} for {}", linux.series, linux.arch.name()),
        };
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

/// A package manager, which the user has to provide.
pub fn installer(name: &str) -> Result<Command> {
    command(name).ok().with_context(|| {
        format!("`{name}` is not on PATH; install it, or put the programs listed above on PATH")
    })
}
