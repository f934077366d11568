//! Runs the reflectors, and merges their changes and proofs into one stream of events.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::mpsc, task::JoinHandle};

use super::{
    connection::Connection,
    query::ApiQuery,
    reflector::{Reflector, ReflectorEvent},
    timing::WatchTiming,
};
use crate::k8s::{
    cluster_dns::DnsTracker,
    event::{BACKLOG, Event},
    objects::{Change, ClusterDns, EndpointSlice, Labels, Object, PolicyChange, Service},
    options::Options,
    resource::Resource,
};

/// How often the same failure is logged.
const LOG_INTERVAL: Duration = Duration::from_mins(1);

/// A change, tagged with the watch that it comes from.
enum WatchedChange {
    Services(Change<Service>),
    Slices(Change<EndpointSlice>),
    Policy(PolicyChange),
    // These three are watched only if `--namespace` or `--selector` narrows the first two.
    DnsService(Change<Service>),
    DnsSlices(Change<EndpointSlice>),
    ApiService(Change<Service>),
}

struct ReflectorHandle {
    task: JoinHandle<()>,
    /// The reflector has sent every change up to this time.
    proof: Option<Instant>,
    failing: bool,
}

impl Drop for ReflectorHandle {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The reader of the events has gone.
type Closed = mpsc::error::SendError<Event>;

pub struct Supervisor {
    connection: Arc<Connection>,
    options: Options,
    partial: bool,
    out: mpsc::Sender<Event>,
    events: mpsc::Sender<(u64, ReflectorEvent<WatchedChange>)>,
    reflectors: HashMap<u64, ReflectorHandle>,
    next_id: u64,
    tracker: DnsTracker,
    sent_dns: Option<ClusterDns>,
    /// Whether the DNS Service's slices, and the `kubernetes` Service, have been listed.
    slices_listed: bool,
    api_listed: bool,
    /// The DNS Service's selector, and the reflector of its pods unless the selector is empty.
    dns_pods: Option<(Labels, Option<u64>)>,
    /// The time in the last `Event::Live`.
    live: Option<Instant>,
    /// When each failure's message was last logged.
    logged: HashMap<String, Instant>,
}

impl Supervisor {
    pub async fn run(
        connection: Arc<Connection>,
        options: Options,
        node: String,
        out: mpsc::Sender<Event>,
    ) {
        let (events, mut inbox) = mpsc::channel(BACKLOG);
        let mut this = Self {
            connection,
            partial: options.is_partial(),
            tracker: DnsTracker::new(&options.dns_service),
            options,
            out,
            events,
            reflectors: HashMap::new(),
            next_id: 0,
            sent_dns: None,
            slices_listed: false,
            api_listed: false,
            dns_pods: None,
            live: None,
            logged: HashMap::new(),
        };
        this.follow_all(&node);
        while let Some((id, event)) = inbox.recv().await {
            if this.handle(id, event).await.is_err() {
                break;
            }
        }
    }

    fn follow_all(&mut self, node: &str) {
        let shared = self.options.namespaces.len() > 1;
        for query in ApiQuery::records(Resource::SLICES, &self.options) {
            self.follow(query, shared, WatchedChange::Slices);
        }
        for query in ApiQuery::records(Resource::SERVICES, &self.options) {
            self.follow(query, shared, WatchedChange::Services);
        }
        if self.partial {
            let dns = self.options.dns_service.clone();
            self.follow(ApiQuery::service(&dns), false, WatchedChange::DnsService);
            self.follow(ApiQuery::slices_of(&dns), false, WatchedChange::DnsSlices);
            self.follow(ApiQuery::api_service(), false, WatchedChange::ApiService);
        }
        self.follow(ApiQuery::pods_on(node), false, |change| {
            WatchedChange::Policy(PolicyChange::NodePods(change))
        });
        self.follow(ApiQuery::all(Resource::NAMESPACES), false, |change| {
            WatchedChange::Policy(PolicyChange::Namespaces(change))
        });
        self.follow(ApiQuery::all(Resource::POLICIES), false, |change| {
            WatchedChange::Policy(PolicyChange::Policies(change))
        });
    }

    fn follow<T: Object>(
        &mut self,
        query: ApiQuery,
        shared: bool,
        wrap: fn(Change<T>) -> WatchedChange,
    ) -> u64 {
        self.next_id += 1;
        let reflector = Reflector {
            id: self.next_id,
            connection: Arc::clone(&self.connection),
            query,
            timing: WatchTiming::new(self.options.max_stale),
            wrap,
            events: self.events.clone(),
            shared_keys: shared.then(HashSet::new),
        };
        let running = ReflectorHandle {
            task: tokio::spawn(reflector.run()),
            proof: None,
            failing: false,
        };
        self.reflectors.insert(self.next_id, running);
        self.next_id
    }

    async fn handle(
        &mut self,
        id: u64,
        event: ReflectorEvent<WatchedChange>,
    ) -> Result<(), Closed> {
        // A reflector that was replaced may have left events in the queue.
        let Some(reflector) = self.reflectors.get_mut(&id) else {
            return Ok(());
        };
        match event {
            ReflectorEvent::Change(change) => self.forward(change).await,
            ReflectorEvent::Failed(advice) => {
                reflector.failing = true;
                self.logged.retain(|_, at| at.elapsed() < LOG_INTERVAL);
                self.logged.entry(advice).or_insert_with_key(|advice| {
                    tracing::warn!("{advice}. Retrying");
                    Instant::now()
                });
                Ok(())
            }
            ReflectorEvent::Proof(time) => {
                reflector.proof = reflector.proof.max(Some(time));
                if std::mem::take(&mut reflector.failing)
                    && !self.reflectors.values().any(|other| other.failing)
                {
                    tracing::info!("all watches work again");
                    self.logged.clear();
                }
                self.send_live().await
            }
        }
    }

    async fn forward(&mut self, change: WatchedChange) -> Result<(), Closed> {
        let whole = !self.partial;
        let mut dns_service_known = false;
        let event = match change {
            WatchedChange::Services(change) => {
                if whole {
                    self.tracker.see_dns_service(&change);
                    self.tracker.see_api_service(&change);
                    self.api_listed = true;
                    dns_service_known = true;
                }
                Some(Event::Services(change))
            }
            WatchedChange::Slices(change) => {
                if whole {
                    self.tracker.see_slices(&change);
                    self.slices_listed = true;
                }
                Some(Event::Slices(change))
            }
            WatchedChange::Policy(change) => {
                if matches!(&change, PolicyChange::NodePods(Change::Replace(pods)) if pods.is_empty())
                {
                    tracing::warn!(
                        "the cluster has no pod on this node; if it should have one, correct --node-name"
                    );
                }
                Some(Event::Policy(change))
            }
            WatchedChange::DnsService(change) => {
                self.tracker.see_dns_service(&change);
                dns_service_known = true;
                None
            }
            WatchedChange::DnsSlices(change) => {
                self.tracker.see_slices(&change);
                self.slices_listed = true;
                None
            }
            WatchedChange::ApiService(change) => {
                self.tracker.see_api_service(&change);
                self.api_listed = true;
                None
            }
        };
        if let Some(event) = event {
            self.out.send(event).await?;
        }
        if dns_service_known {
            self.follow_dns_pods().await?;
        }
        // `Event::Dns` waits until all its parts are listed, or a missing part would look deleted.
        let listed = self.dns_pods.is_some() && self.slices_listed && self.api_listed;
        if listed && self.sent_dns.as_ref() != Some(self.tracker.dns()) {
            let dns = self.sent_dns.insert(self.tracker.dns().clone());
            self.out.send(Event::Dns(dns.clone())).await?;
        }
        Ok(())
    }

    /// Keeps a watch on the pods that the DNS Service selects, for the policies that apply to them.
    async fn follow_dns_pods(&mut self) -> Result<(), Closed> {
        let service = self.tracker.dns().service.as_ref();
        let selector = service.map(|dns| dns.selector.clone()).unwrap_or_default();
        match &self.dns_pods {
            Some((followed, _)) if *followed == selector => return Ok(()),
            Some((_, Some(id))) => drop(self.reflectors.remove(id)),
            _ => {}
        }
        let id = if selector.is_empty() {
            let none = PolicyChange::DnsPods(Change::Replace(Vec::new()));
            self.out.send(Event::Policy(none)).await?;
            None
        } else {
            let query = ApiQuery::pods_with(&self.options.dns_service.namespace, &selector);
            Some(self.follow(query, false, |change| {
                WatchedChange::Policy(PolicyChange::DnsPods(change))
            }))
        };
        self.dns_pods = Some((selector, id));
        Ok(())
    }

    /// Sends `Event::Live` if the oldest of the reflectors' proofs has advanced.
    async fn send_live(&mut self) -> Result<(), Closed> {
        // `None` sorts first, so there is no proof until every reflector has one.
        let oldest = self
            .reflectors
            .values()
            .map(|one| one.proof)
            .min()
            .flatten();
        if let Some(time) = oldest
            && oldest > self.live
        {
            self.live = oldest;
            self.out.send(Event::Live(time)).await?;
        }
        Ok(())
    }
}
