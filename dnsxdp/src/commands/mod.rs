//! One module for each subcommand.

pub mod audit;
pub mod detach;
pub mod dump;
pub mod explain;
pub mod output;
mod pinned;
mod progress;
mod queries;
pub mod run;
pub mod status;
pub mod top;
