//! The C libraries that the pods' image has a lookup program for.

/// The C library whose resolver does a lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libc {
    Glibc,
    Musl,
}

impl Libc {
    pub const ALL: [Self; 2] = [Self::Glibc, Self::Musl];

    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Glibc => "lookup-glibc",
            Self::Musl => "lookup-musl",
        }
    }
}
