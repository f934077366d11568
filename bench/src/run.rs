//! The results of the parts, as results.json holds them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::figures::Figures;
use crate::part::Part;

pub type Runs = BTreeMap<Part, Run>;

/// One run of one part.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub machine: String,
    /// The CPU load just before the part started, which shows whether something else disturbed it.
    pub busy_percent: f64,
    pub quick: bool,
    pub figures: Figures,
}
