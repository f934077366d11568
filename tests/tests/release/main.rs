//! What the first release offered must still be there. Additions are fine.
//!
//! Each test observes the real binary, writes down what it finds as one line a fact, and looks for
//! the lines of its file in `snapshot/`.

mod chart;
mod commands;
mod explain;
mod flags;
mod service;
mod snapshot;
mod takeover;
