//! The cluster's DNS records, as a pure function of its Services and EndpointSlices.

mod name;
mod record;
mod rules;

pub use name::{Domain, MAX_LABEL, MAX_NAME, Stem, is_label};
pub use record::{MAX_V4, MAX_V6, Owner, Record, SrvTarget};
pub use rules::{Args, Level, Rules};
