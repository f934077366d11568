//! The inside of the `dnsxdp` binary. It is a library only so that the tests and the benchmarks can
//! reach it, and promises no stable interface.
//!
//! Data flows one way: `source` → `zone` → `kernel`, and `source` → `policy` → `hooks`.
#![doc(hidden)]

pub mod agent;
pub mod cli;
pub mod commands;
pub mod explain;
pub mod hooks;
pub mod k8s;
pub mod kernel;
pub mod policy;
pub mod upstream;
pub mod zone;
