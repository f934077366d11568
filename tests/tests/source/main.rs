//! The real agent on its two sources: manifests and a real API server, healthy or not, at any size.

mod cluster;
mod cost;
mod faults;
mod history;
mod limits;
mod manifests;
mod proxy;
mod support;
mod witness;
