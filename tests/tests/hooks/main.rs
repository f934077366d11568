//! The real agent on real interfaces: attaching, neighbours, policy, faults and the oldest kernel.

mod churn;
mod faults;
mod guest;
mod interfaces;
mod memory;
mod neighbours;
mod old_kernel;
mod pass_log;
mod policy;
mod program;
mod real_time;
mod scene;
mod uplinks;
