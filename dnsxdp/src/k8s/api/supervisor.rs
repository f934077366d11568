//! Runs the followers, and merges what they tell into one stream of events.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::mpsc, task::JoinHandle};

use super::{
    Resource,
    connection::Connection,
    follower::{Follower, Report},
    pace::Pace,
    query::Query,
};
use crate::{
    k8s::objects::{Change, ClusterDns, EndpointSlice, Labels, Object, PolicyChange, Service},
    k8s::{BACKLOG, Event, Options, cluster_dns::DnsTracker},
};

/// How often the same failure is logged.
const REMINDER: Duration = Duration::from_mins(1);

/// A change, by the watch that it comes from.
enum Seen {
    Services(Change<Service>),
    Slices(Change<EndpointSlice>),
    Policy(PolicyChange),
    // These three are watched only if the first two may leave them out.
    DnsService(Change<Service>),
    DnsSlices(Change<EndpointSlice>),
    ApiService(Change<Service>),
}

struct Running {
    task: JoinHandle<()>,
    proof: Option<Instant>,
    failing: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The reader of the events has gone.
type Closed = mpsc::error::SendError<Event>;

pub struct Supervisor {
    connection: Arc<Connection>,
    args: Options,
    partial: bool,
    out: mpsc::Sender<Event>,
    reports: mpsc::Sender<(u64, Report<Seen>)>,
    followers: HashMap<u64, Running>,
    next_id: u64,
    tracker: DnsTracker,
    told_dns: Option<ClusterDns>,
    /// Whether the tracker has seen the list of slices, and the `kubernetes` Service's.
    slices_listed: bool,
    api_listed: bool,
    /// The DNS Service's selector, and the follower of those pods unless it is empty.
    dns_pods: Option<(Labels, Option<u64>)>,
    live: Option<Instant>,
    logged: HashMap<String, Instant>,
}

impl Supervisor {
    pub async fn run(
        connection: Arc<Connection>,
        args: Options,
        node: String,
        out: mpsc::Sender<Event>,
    ) {
        let (reports, mut inbox) = mpsc::channel(BACKLOG);
        let mut this = Self {
            connection,
            partial: args.is_partial(),
            tracker: DnsTracker::new(&args.dns_service),
            args,
            out,
            reports,
            followers: HashMap::new(),
            next_id: 0,
            told_dns: None,
            slices_listed: false,
            api_listed: false,
            dns_pods: None,
            live: None,
            logged: HashMap::new(),
        };
        this.follow_all(&node);
        while let Some((id, report)) = inbox.recv().await {
            if this.handle(id, report).await.is_err() {
                break;
            }
        }
    }

    fn follow_all(&mut self, node: &str) {
        let shared = self.args.namespaces().len() > 1;
        for query in Query::records(Resource::Slices, &self.args) {
            self.follow(query, shared, Seen::Slices);
        }
        for query in Query::records(Resource::Services, &self.args) {
            self.follow(query, shared, Seen::Services);
        }
        if self.partial {
            let dns = self.args.dns_service.clone();
            self.follow(Query::service(&dns), false, Seen::DnsService);
            self.follow(Query::slices_of(&dns), false, Seen::DnsSlices);
            self.follow(Query::api_service(), false, Seen::ApiService);
        }
        self.follow(Query::pods_on(node), false, |change| {
            Seen::Policy(PolicyChange::NodePods(change))
        });
        self.follow(Query::all(Resource::Namespaces), false, |change| {
            Seen::Policy(PolicyChange::Namespaces(change))
        });
        self.follow(Query::all(Resource::Policies), false, |change| {
            Seen::Policy(PolicyChange::Policies(change))
        });
    }

    fn follow<T: Object>(
        &mut self,
        query: Query,
        shared: bool,
        wrap: fn(Change<T>) -> Seen,
    ) -> u64 {
        self.next_id += 1;
        let follower = Follower {
            id: self.next_id,
            connection: Arc::clone(&self.connection),
            query,
            pace: Pace::new(self.args.max_stale),
            wrap,
            reports: self.reports.clone(),
            share: shared.then(HashSet::new),
        };
        let running = Running {
            task: tokio::spawn(follower.run()),
            proof: None,
            failing: false,
        };
        self.followers.insert(self.next_id, running);
        self.next_id
    }

    async fn handle(&mut self, id: u64, report: Report<Seen>) -> Result<(), Closed> {
        // A follower that was replaced may have left reports in the queue.
        let Some(follower) = self.followers.get_mut(&id) else {
            return Ok(());
        };
        match report {
            Report::Change(seen) => self.forward(seen).await,
            Report::Failure(advice) => {
                follower.failing = true;
                self.logged.retain(|_, at| at.elapsed() < REMINDER);
                self.logged.entry(advice).or_insert_with_key(|advice| {
                    tracing::warn!("{advice}. Retrying");
                    Instant::now()
                });
                Ok(())
            }
            Report::Proof(time) => {
                follower.proof = follower.proof.max(Some(time));
                if std::mem::take(&mut follower.failing)
                    && !self.followers.values().any(|other| other.failing)
                {
                    tracing::info!("all watches work again");
                    self.logged.clear();
                }
                self.prove().await
            }
        }
    }

    async fn forward(&mut self, seen: Seen) -> Result<(), Closed> {
        let whole = !self.partial;
        let mut dns_service_known = false;
        let event = match seen {
            Seen::Services(change) => {
                if whole {
                    self.tracker.see_dns_service(&change);
                    self.tracker.see_api_service(&change);
                    self.api_listed = true;
                    dns_service_known = true;
                }
                Some(Event::Services(change))
            }
            Seen::Slices(change) => {
                if whole {
                    self.tracker.see_slices(&change);
                    self.slices_listed = true;
                }
                Some(Event::Slices(change))
            }
            Seen::Policy(change) => {
                if matches!(&change, PolicyChange::NodePods(Change::Replace(pods)) if pods.is_empty())
                {
                    tracing::warn!(
                        "the cluster has no pod on this node; if it should, correct --node-name"
                    );
                }
                Some(Event::Policy(change))
            }
            Seen::DnsService(change) => {
                self.tracker.see_dns_service(&change);
                dns_service_known = true;
                None
            }
            Seen::DnsSlices(change) => {
                self.tracker.see_slices(&change);
                self.slices_listed = true;
                None
            }
            Seen::ApiService(change) => {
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
        // Not before all its parts have been listed: the absence of one would be news.
        let listed = self.dns_pods.is_some() && self.slices_listed && self.api_listed;
        if listed && self.told_dns.as_ref() != Some(self.tracker.dns()) {
            let dns = self.told_dns.insert(self.tracker.dns().clone());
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
            Some((_, Some(id))) => drop(self.followers.remove(id)),
            _ => {}
        }
        let id = if selector.is_empty() {
            let none = PolicyChange::DnsPods(Change::Replace(Vec::new()));
            self.out.send(Event::Policy(none)).await?;
            None
        } else {
            let query = Query::pods_with(&self.args.dns_service.namespace, &selector);
            Some(self.follow(query, false, |change| {
                Seen::Policy(PolicyChange::DnsPods(change))
            }))
        };
        self.dns_pods = Some((selector, id));
        Ok(())
    }

    /// The source is as live as its oldest proof.
    async fn prove(&mut self) -> Result<(), Closed> {
        // `None` sorts first, so there is no proof until every follower has one.
        let oldest = self.followers.values().map(|one| one.proof).min().flatten();
        if let Some(time) = oldest
            && oldest > self.live
        {
            self.live = oldest;
            self.out.send(Event::Live(time)).await?;
        }
        Ok(())
    }
}
