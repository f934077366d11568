//! The real agent beside a real API server and real CoreDNS: it must learn CoreDNS's settings, give
//! CoreDNS's answers, and stand down where it can't.

mod audit;
mod churn;
mod differential;
mod learning;
mod site;
