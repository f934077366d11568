//! Counts of queries by outcome, as `status` and `top` show them.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Serialize;

use super::output::{DIM, share};
use super::pinned::meaning;
use crate::kernel::{Counts, Outcome};

#[derive(Serialize)]
pub struct Queries {
    pub total: u64,
    pub answered: u64,
    /// The queries that only `--dry-run` kept from being answered.
    pub would_answer: u64,
    /// Those of them that would have got NXDOMAIN.
    pub would_deny: u64,
    /// The outcomes that occurred, the most frequent first.
    outcomes: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    outcome: &'static str,
    reason: &'static str,
    count: u64,
    #[serde(skip)]
    meaning: &'static str,
}

impl Queries {
    pub fn new(counts: &Counts) -> Self {
        let sum = |wanted: fn(Outcome) -> bool| {
            counts
                .iter()
                .filter(|(outcome, _)| wanted(*outcome))
                .map(|(_, count)| count)
                .sum()
        };
        let occurred = counts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|&(each, count)| {
                let (outcome, reason) = each.labels();
                Row {
                    outcome,
                    reason,
                    count,
                    meaning: meaning(each),
                }
            });
        let mut outcomes: Vec<_> = occurred.collect();
        outcomes.sort_by_key(|each| Reverse(each.count));
        Self {
            total: sum(|_| true),
            answered: sum(Outcome::is_answer),
            would_answer: sum(|outcome| matches!(outcome, Outcome::DryRun | Outcome::DryRunDenial)),
            would_deny: sum(|outcome| outcome == Outcome::DryRunDenial),
            outcomes,
        }
    }

    pub fn between(earlier: &Counts, later: &Counts) -> Self {
        let pairs = earlier.iter().zip(later);
        Self::new(
            &pairs
                .map(|((_, before), (outcome, now))| (*outcome, now.saturating_sub(*before)))
                .collect(),
        )
    }

    pub fn headline(&self) -> String {
        if self.would_answer > 0 {
            let answered = share(self.would_answer - self.would_deny, self.total);
            let denied = share(self.would_deny, self.total);
            format!("{answered} would be answered, and {denied} denied")
        } else {
            format!("{} answered", share(self.answered, self.total))
        }
    }

    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        for Row {
            outcome,
            reason,
            count,
            meaning,
        } in &self.outcomes
        {
            let share = share(*count, self.total);
            writeln!(
                out,
                "{count:>10} {share:>6}  {outcome:<8} {reason:<13} {DIM}{meaning}{DIM:#}"
            )?;
        }
        Ok(())
    }
}
