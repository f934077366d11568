//! Says what a name resolves to and who answers it, or every reason why it doesn't resolve.
//!
//! The checks are plain functions of `Facts`, which reads from a `World`. Only `live` does I/O.

mod check;
mod client;
mod diagnosis;
mod facts;
mod files;
mod health;
mod host;
mod installed;
mod live;
mod merge;
mod name;
mod naming;
mod notes;
mod pod;
mod pod_record;
mod pod_view;
mod port;
mod records;
mod search;
mod service;
mod settings;
mod spelling;
#[cfg(test)]
mod tests;
mod world;

pub use check::Request;
pub use diagnosis::{Answer, Cause, Diagnosis, Effect, Server, Verdict, some_of};
pub use files::Files;
pub use live::{Objects, explain};
pub use name::{PodName, Subject};
