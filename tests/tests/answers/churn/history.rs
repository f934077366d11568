//! All that the cluster has been, and what each state answers.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dnsxdp_tests::objects::{Endpoint, Kind, Service, Slice};

/// The names of the test are unique across its namespaces.
pub type Objects<T> = BTreeMap<String, Arc<T>>;

#[derive(Clone, Debug)]
pub enum Question {
    /// The A records of a Service, or of a host under it.
    Addresses(Service, Option<String>),
    Ptr(IpAddr),
}

/// The records' data, sorted. With none, the name doesn't exist.
pub type Answer = Vec<String>;

struct Version<T> {
    objects: Objects<T>,
    /// When the write that ended this version was acknowledged.
    until: Option<Instant>,
}

/// The versions of one kind of object. Each kind has its own watch, and so its own delay.
pub struct Timeline<T>(Vec<Version<T>>);

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self(vec![Version {
            objects: Objects::new(),
            until: None,
        }])
    }
}

impl<T> Timeline<T> {
    pub fn now(&self) -> &Objects<T> {
        &self.0.last().unwrap().objects
    }

    /// Call this before the API write. From then on, the old and the new version are both right.
    pub fn begin(&mut self, name: &str, object: Option<T>) {
        let mut objects = self.now().clone();
        match object {
            Some(object) => objects.insert(name.to_owned(), Arc::new(object)),
            None => objects.remove(name),
        };
        self.0.push(Version {
            objects,
            until: None,
        });
    }

    /// Call this after the API write. From then on, only the last version is true.
    pub fn commit(&mut self) {
        let earlier = self.0.iter_mut().rev().skip(1);
        for version in earlier.take_while(|version| version.until.is_none()) {
            version.until = Some(Instant::now());
        }
    }

    /// The versions that were true at most `limit` before `asked`, with how long before.
    fn recent(
        &self,
        asked: Instant,
        limit: Duration,
    ) -> impl Iterator<Item = (&Objects<T>, Duration)> {
        let aged = self.0.iter().rev().map(move |version| {
            let age = version
                .until
                .map(|until| asked.saturating_duration_since(until));
            (&version.objects, age.unwrap_or_default())
        });
        aged.take_while(move |(_, age)| *age <= limit)
    }
}

#[derive(Default)]
pub struct History {
    pub services: Timeline<Service>,
    pub slices: Timeline<Slice>,
}

impl History {
    /// For how long `given` had been untrue when it was asked for, if that is within `limit`.
    pub fn staleness(
        &self,
        question: &Question,
        given: &Answer,
        asked: Instant,
        limit: Duration,
    ) -> Option<Duration> {
        let mut least: Option<Duration> = None;
        let mut previous = None;
        for (services, service_age) in self.services.recent(asked, limit) {
            if least.is_some_and(|least| least <= service_age) {
                break;
            }
            let kind = kind(services, question);
            if previous.replace(kind) == Some(kind) {
                continue;
            }
            let mut slices = self.slices.recent(asked, limit);
            if let Some((_, age)) =
                slices.find(|(slices, _)| answer(kind, slices, question) == *given)
            {
                least = least.into_iter().chain([age.max(service_age)]).min();
            }
        }
        least
    }

    /// The true answer, and whether the kernel should be the one to give it.
    pub fn truth(&self, question: &Question) -> (Answer, bool) {
        let (services, slices) = (self.services.now(), self.slices.now());
        let kind = kind(services, question);
        let answer = answer(kind, slices, question);
        let headless = |target: &String| {
            let service = services.get(target.split('.').nth(1).unwrap());
            service.is_some_and(|service| service.kind == Kind::Headless)
        };
        let due = match (question, kind) {
            (Question::Ptr(_), _) => !answer.is_empty() && answer.iter().all(headless),
            (_, Some(Kind::Headless)) => !answer.is_empty(),
            (Question::Addresses(_, host), Some(_)) => host.is_none(),
            (_, None) => true,
        };
        (answer, due)
    }
}

fn kind<'a>(services: &'a Objects<Service>, question: &Question) -> Option<&'a Kind> {
    match question {
        Question::Addresses(service, _) => Some(&services.get(&service.name)?.kind),
        Question::Ptr(_) => None,
    }
}

fn answer(kind: Option<&Kind>, slices: &Objects<Slice>, question: &Question) -> Answer {
    fn ready(slice: &Slice) -> impl Iterator<Item = &Endpoint> {
        slice.endpoints.iter().filter(|e| e.ready != Some(false))
    }
    let mut data: Vec<_> = match (question, kind) {
        (Question::Ptr(address), _) => (slices.values())
            .flat_map(|slice| {
                ready(slice)
                    .filter(|e| e.addresses[0] == *address)
                    .map(|e| {
                        let (host, service) = (e.hostname.as_ref().unwrap(), &slice.service);
                        format!("{host}.{service}.{}.svc.cluster.local.", slice.namespace)
                    })
            })
            .collect(),
        (_, None) => Vec::new(),
        (Question::Addresses(_, None), Some(Kind::ClusterIp(addresses))) => {
            addresses.iter().map(ToString::to_string).collect()
        }
        (Question::Addresses(service, host), Some(_)) => (slices.values())
            .filter(|slice| slice.service == service.name)
            .flat_map(|slice| ready(slice))
            .filter(|e| host.is_none() || e.hostname == *host)
            .map(|e| e.addresses[0].to_string())
            .collect(),
    };
    data.sort_unstable();
    data.dedup();
    data
}
