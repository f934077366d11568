//! The inside of the `dnsxdp` binary. It is a library only so that the tests and the benchmarks can
//! reach it, and promises no stable interface.
//!
//! Data flows one way: `k8s` → `zone` → `kernel`, and `k8s` → `policy` → `hooks`.
#![doc(hidden)]

pub mod agent;
pub mod commands;
mod config;
pub mod explain;
pub mod hooks;
pub mod k8s;
pub mod kernel;
mod logging;
pub mod policy;
pub mod upstream;
pub mod zone;

pub use commands::main;
