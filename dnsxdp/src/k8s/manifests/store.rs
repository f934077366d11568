//! The last good content of each manifest.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow};
use prometheus_client::metrics::counter::Counter;

use super::{
    files::{self, Scan, Stamp},
    parse::{self, Manifest, printable_path},
};
use crate::{
    k8s::objects::{Change, ClusterDns, EndpointSlice, Service},
    k8s::{Options, cluster_dns::DnsTracker},
};

/// Files are read once they have been still for this long. It is longer than a tick of the clock
/// behind their stamps, so a later write always shows.
const SETTLE: Duration = Duration::from_millis(15);
/// How many times to wait for that. Files that change all the time must be read too.
const SETTLE_ROUNDS: usize = 20;
/// How long to wait for a writer that has a file open and doesn't write.
const IDLE_WRITER: Duration = Duration::from_secs(5);
/// The same for a file that it has emptied: `kubectl get … > file` writes nothing until the end.
const SILENT_WRITER: Duration = Duration::from_mins(1);

#[derive(Default)]
struct Entry {
    good: Manifest,
    /// The version last read, whether good or broken.
    read: Option<Stamp>,
    /// A version that couldn't be read, and has been reported.
    unreadable: Option<Stamp>,
    /// A version that a writer has open, and since when.
    open: Option<(Stamp, Instant)>,
}

pub struct Store {
    path: PathBuf,
    files: BTreeMap<PathBuf, Entry>,
    errors: Counter,
    scan_time: Duration,
    /// Why the last scan failed.
    scan_error: Option<String>,
}

/// What one look at the files brought.
#[derive(Default)]
struct Pass {
    changed: bool,
    broken: Vec<Error>,
}

impl Store {
    /// Reads every manifest, and fails if one is broken.
    pub fn open(path: &Path, errors: Counter) -> Result<Self> {
        let mut store = Self {
            path: path.to_owned(),
            files: BTreeMap::new(),
            errors,
            scan_time: Duration::ZERO,
            scan_error: None,
        };
        loop {
            if let Some(error) = store.pass()?.broken.into_iter().next() {
                return Err(error);
            }
            if store.files.values().all(|entry| entry.read.is_some()) {
                break;
            }
        }
        if store.manifests().all(|file| file.services.is_empty()) {
            tracing::warn!(
                "{} holds no Service yet. In a folder, only the *.yaml, *.yml and *.json files \
                 directly inside count",
                printable_path(path)
            );
        }
        Ok(store)
    }

    /// Reads what has changed, logs what is broken, and tells whether there is news.
    pub fn refresh(&mut self) -> bool {
        let pass = self.pass().inspect(|_| self.scan_error = None);
        let pass = pass.unwrap_or_else(|error| {
            let cause = Some(format!("{error:#}"));
            let known = std::mem::replace(&mut self.scan_error, cause.clone()) == cause;
            Pass {
                changed: false,
                broken: if known { Vec::new() } else { vec![error] },
            }
        });
        for error in pass.broken {
            self.errors.inc();
            tracing::error!("{error:#}. The last good records keep serving");
        }
        pass.changed
    }

    /// What looking for changes costs.
    pub fn scan_time(&self) -> Duration {
        self.scan_time
    }

    fn pass(&mut self) -> Result<Pass> {
        let started = Instant::now();
        let mut scan = files::scan(&self.path)?;
        // A scan that the scheduler held up must not slow the polling down.
        self.scan_time = started
            .elapsed()
            .min(self.scan_time * 2 + Duration::from_micros(50));
        let known = self.files.iter().map(|(path, entry)| (path, entry.read));
        if known.eq(scan.iter().map(|(path, stamp)| (path, Some(*stamp)))) {
            return Ok(Pass::default());
        }
        for _ in 0..SETTLE_ROUNDS {
            thread::sleep(SETTLE);
            let earlier = std::mem::replace(&mut scan, files::scan(&self.path)?);
            if earlier == scan {
                break;
            }
        }
        Ok(self.read(scan))
    }

    fn read(&mut self, scan: Scan) -> Pass {
        let mut pass = Pass::default();
        let before = self.files.len();
        self.files.retain(|path, _| scan.contains_key(path));
        pass.changed = self.files.len() < before;

        for (path, stamp) in scan {
            let entry = self.files.entry(path.clone()).or_default();
            if entry.read == Some(stamp) || entry.awaits_writer(&path, stamp) {
                continue;
            }
            let parsed = match files::read(&path) {
                // Written or swapped since the scan; the next pass gets it whole.
                Ok(content) if content.stamp != stamp => continue,
                Ok(content) => parse::manifest(content.bytes, files::format(&path))
                    .map_err(|fault| anyhow!(fault.in_file(&path))),
                // The cause may pass without a change to the file, so it is tried again.
                Err(error) => {
                    if entry.unreadable.replace(stamp) != Some(stamp) {
                        pass.broken.push(error);
                    }
                    continue;
                }
            };
            entry.read = Some(stamp);
            match parsed {
                Ok(manifest) => {
                    self.errors.inc_by(manifest.warning_count);
                    for warning in &manifest.warnings {
                        tracing::warn!("{}", warning.in_file(&path));
                    }
                    entry.good = manifest;
                    pass.changed = true;
                }
                Err(error) => pass.broken.push(error),
            }
        }
        pass
    }

    fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.files.values().map(|entry| &entry.good)
    }

    /// The objects that `args` asks for. Of two with one name the later counts, as with
    /// `kubectl apply`.
    pub fn select(&self, args: &Options) -> (Vec<Service>, Vec<EndpointSlice>, ClusterDns) {
        let services = self.manifests().flat_map(|file| &file.services);
        let services: BTreeMap<_, _> = services.map(|found| (&found.0.key, found)).collect();
        let slices = self.manifests().flat_map(|file| &file.slices);
        let slices: BTreeMap<_, _> = slices.map(|slice| (&slice.key, slice)).collect();

        let mut tracker = DnsTracker::new(&args.dns_service);
        for key in [&args.dns_service, &crate::k8s::cluster_dns::api_service()] {
            if let Some((service, _)) = services.get(key) {
                let change = Change::Apply(service.clone());
                tracker.see_dns_service(&change);
                tracker.see_api_service(&change);
            }
        }
        let dns_slices = slices
            .values()
            .filter(|slice| slice.belongs_to(&args.dns_service));
        tracker.see_slices(&Change::Replace(dns_slices.copied().cloned().collect()));

        let namespaces = args.namespaces();
        let services: Vec<_> = services
            .into_values()
            .filter(|(service, labels)| {
                (namespaces.is_empty() || namespaces.contains(service.key.namespace.as_str()))
                    && args.labels().is_none_or(|wanted| wanted.matches(labels))
            })
            .map(|(service, _)| service.clone())
            .collect();
        // A slice goes with its Service, whatever its own labels.
        let keys = services.iter().map(|service| &service.key);
        let kept: HashSet<_> = keys.map(|key| (&key.namespace, Some(&key.name))).collect();
        let partial = args.is_partial();
        let slices = slices
            .into_values()
            .filter(|slice| {
                !partial || kept.contains(&(&slice.key.namespace, slice.service.as_ref()))
            })
            .cloned()
            .collect();
        (services, slices, tracker.dns().clone())
    }
}

impl Entry {
    fn awaits_writer(&mut self, path: &Path, stamp: Stamp) -> bool {
        if !files::has_writer(path) {
            self.open = None;
            return false;
        }
        if self.open.is_none() {
            tracing::info!(
                "waiting for the writer of {} to close it",
                printable_path(path)
            );
        }
        let open = self.open.filter(|(seen, _)| *seen == stamp);
        let (_, since) = *self.open.insert(open.unwrap_or((stamp, Instant::now())));
        let emptied = stamp.is_empty() && self.read.is_some();
        since.elapsed() < if emptied { SILENT_WRITER } else { IDLE_WRITER }
    }
}
