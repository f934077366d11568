//! Logs the watches' failures without flooding the log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How often the same failure is logged.
const INTERVAL: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct TroubleLog {
    /// When each message was last logged.
    logged: HashMap<String, Instant>,
}

impl TroubleLog {
    pub fn failed(&mut self, advice: &str) {
        self.logged.retain(|_, at| at.elapsed() < INTERVAL);
        if !self.logged.contains_key(advice) {
            tracing::warn!("{advice}. Retrying");
            self.logged.insert(advice.to_owned(), Instant::now());
        }
    }

    pub fn recovered(&mut self) {
        tracing::info!("all watches work again");
        self.logged.clear();
    }
}
