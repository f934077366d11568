//! What the tasks share with the test bed: finding programs, running them, and packaging.

mod command;
pub mod image;
pub mod linux;
mod paths;
pub mod release;

pub use command::CommandExt;
pub use paths::{cache, cni_plugins, command, find, repository, search_path};
