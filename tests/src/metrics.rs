//! Reads Prometheus endpoints, and other plain HTTP, inside a namespace.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::Netns;

/// The status and body of a GET.
pub(crate) fn http_get(netns: &Netns, url: &str) -> Result<(u16, String)> {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(10)));
    netns.enter(|| {
        let mut response = config.build().new_agent().get(url).call()?;
        Ok((
            response.status().as_u16(),
            response.body_mut().read_to_string()?,
        ))
    })
}

/// The text of one scrape.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    pub fn scrape(netns: &Netns, url: &str) -> Result<Self> {
        let (status, body) = http_get(netns, url).with_context(|| format!("scraping {url}"))?;
        ensure!(status == 200, "{url} answered {status}: {body}");
        Ok(Self(body))
    }

    /// The sum of the series that match `name` or `name{label="value",...}`.
    ///
    /// No match is an error, so that a misspelt name can't pass for zero. Fractions are cut off.
    pub fn count(&self, selector: &str) -> Result<u64> {
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "counts are whole and not negative"
        )]
        self.value(selector).map(|value| value as u64)
    }

    /// Like [`count`](Self::count), for values with fractions.
    pub fn value(&self, selector: &str) -> Result<f64> {
        let (name, labels) = split(selector);
        self.0
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| {
                let (found, has) = split(series);
                found == name && labels.iter().all(|label| has.contains(label))
            })
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .reduce(|sum, value| sum + value)
            .with_context(|| format!("no series matches {selector}"))
    }
}

fn split(series: &str) -> (&str, Vec<&str>) {
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    (
        name,
        labels.trim_end_matches('}').split_terminator(',').collect(),
    )
}
