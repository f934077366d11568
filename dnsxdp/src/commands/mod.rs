//! One module for each subcommand.

pub mod detach;
pub mod run;
