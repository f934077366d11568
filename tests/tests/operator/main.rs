//! The operator's commands, run as a person would run them.

mod all_nodes;
mod audit;
mod bpftool;
mod disturbed;
mod docs;
mod dump;
mod explain;
mod fast_table;
mod outcome;
mod ring;
mod site;
mod status;
mod terminal;
mod top;
