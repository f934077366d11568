//! What is shipped: the tarball, the chart and the image, on a whole node.

mod chart;
mod footprint;
mod lifecycle;
mod lookups;
mod monitoring;
mod node;
mod observe;
mod operating;
mod tarball;
mod whole_node;
