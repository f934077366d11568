//! `getaddrinfo("api.example.com")` in a pod: eight queries, six of them search-path misses.

use anyhow::{Result, ensure};
use dnsxdp_tests::cluster::{Libc, Pod};

use super::node::Node;
use super::{ALL, NODE_CACHE, THROUGH_PROXY};
use crate::figures::{Figures, Samples};
use crate::progress;
use crate::servers::answered;

pub const MEDIAN: &str = "median, µs";
pub const P99: &str = "p99, µs";

pub fn case(libc: Libc, way: &str) -> String {
    format!("{}, {way}", crate::lookups::libc_name(libc))
}

pub fn measure(quick: bool) -> Result<Figures> {
    let (rounds, count) = if quick { (2, 300) } else { (7, 1000) };
    let node = Node::start()?;
    node.cluster.install(&["answer=all"])?;
    let pods = node.pods()?;
    let time = |pod: &Pod, libc, count| {
        let times =
            pod.time_checked_lookups(libc, "api.example.com", count, [192, 0, 2, 80].into());
        times.map(|times| Samples::microseconds(&times))
    };
    let ways = [
        (THROUGH_PROXY, &pods.plain),
        (NODE_CACHE, &pods.cached),
        (ALL, &pods.hooked),
    ];
    for (_, pod) in ways {
        time(pod, Libc::Glibc, 100)?;
    }

    let mut figures = Figures::default();
    for _ in progress::rounds("outside names", rounds) {
        let before = answered(&node.cluster.agent_metrics()?)?;
        for libc in Libc::ALL {
            for (way, pod) in ways {
                let times = time(pod, libc, count)?;
                figures.note(&case(libc, way), MEDIAN, times.median());
                figures.note(&case(libc, way), P99, times.quantile(0.99));
            }
        }
        // A few queries pass whenever an entry expires.
        let found = answered(&node.cluster.agent_metrics()?)? - before;
        let sent = 2 * 8 * u64::from(count);
        ensure!(
            (sent * 9 / 10..=sent).contains(&found),
            "the kernel answered {found} of {sent}"
        );
    }
    Ok(figures)
}
