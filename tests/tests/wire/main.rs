//! The real agent over real veths, on each hook.

mod bed;
mod cases;
mod odd_packets;
mod tap;
