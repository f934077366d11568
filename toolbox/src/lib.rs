//! What xtask and the test bed share. It has few dependencies, so that xtask starts soon.

mod command;
pub mod image;
mod paths;
pub mod release;

pub use command::CommandExt;
pub use paths::{cache, cni_plugins, command, find, repository, search_path};
