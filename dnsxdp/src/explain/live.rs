//! The [`World`] of a real diagnosis: the API server or manifests, and the cluster's DNS.

use std::cell::{OnceCell, RefCell};
use std::time::Duration;

use anyhow::{Result, bail};
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::RecordType;
use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use kube::error::DiscoveryError;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::check::{Request, diagnose};
use super::diagnosis::Diagnosis;
use super::facts::Facts;
use super::files::{Files, hide_placeholders};
use super::installed::{self, Installation};
use super::settings::Settings;
use super::world::{DnsReply, Scope, Selection, World};
use crate::config::{AnswerConfig, GivenFlags};
use crate::k8s::objects::{ClusterDns, Key};
use crate::upstream;

const API_TIMEOUT: Duration = Duration::from_secs(20);
/// From outside the cluster its DNS is usually out of reach, and nobody should wait long for that.
const DNS_TIMEOUT: Duration = Duration::from_secs(3);

/// Where the cluster's objects are read from.
pub enum Objects {
    Api(kube::Client),
    Manifests(Files),
}

impl Objects {
    pub fn default_namespace(&self) -> &str {
        match self {
            Self::Api(client) => client.default_namespace(),
            Self::Manifests(_) => "default",
        }
    }
}

/// Diagnoses `request`, for an agent that runs with `config` and has `let_go` of some Services. What
/// wasn't `given` of `config` is taken from the agent's DaemonSet.
pub async fn explain(
    request: Request,
    mut config: AnswerConfig,
    given: GivenFlags,
    objects: Objects,
    let_go: Vec<Key>,
) -> Result<Diagnosis> {
    let unknown = "its address is not known; --dns-address gives it";
    let cluster = Cluster {
        objects,
        runtime: Handle::current(),
        dns: RefCell::new(Err(unknown.to_owned())),
        api_failure: OnceCell::new(),
    };
    // The checks are plain blocking code, whose reads this runtime carries out.
    let task = move || {
        let (installation, unread) = match cluster.installed() {
            Ok(Some((installed, installation))) => {
                given.fill(&mut config, installed);
                (installation, None)
            }
            Ok(None) => (Installation::Flags, None),
            Err(why) => (Installation::Flags, (!given.has_level()).then_some(why)),
        };
        let learned = cluster.connect_dns(&config).unwrap_or_default();
        let settings = Settings {
            let_go,
            installation,
            unread,
            ..Settings::new(&config, learned)
        };
        let diagnosis = diagnose(&request, &settings, &cluster);
        if let Some(why) = cluster.api_failure.get() {
            bail!("can't use the API server: {why}. Check your kubeconfig, or give --manifests");
        }
        let mut diagnosis = diagnosis?;
        if let Objects::Manifests(files) = &cluster.objects {
            hide_placeholders(&mut diagnosis, &request, files);
        }
        Ok(diagnosis)
    };
    tokio::task::spawn_blocking(task).await?
}

struct Cluster {
    objects: Objects,
    runtime: Handle,
    /// The client of the cluster's DNS, or why it can't be asked.
    dns: RefCell<Result<upstream::Client, String>>,
    /// Set once the API server can't be reached, or rejects the credentials.
    api_failure: OnceCell<String>,
}

impl Cluster {
    /// A DaemonSet in manifests doesn't count, as it could name any server for `explain` to ask.
    fn installed(&self) -> Result<Option<(AnswerConfig, Installation)>, String> {
        match self.objects {
            Objects::Api(_) => installed::read(self),
            Objects::Manifests(_) => Ok(None),
        }
    }

    /// Finds the cluster's DNS, and learns its settings as the agent would, where that works.
    fn connect_dns(&self, config: &AnswerConfig) -> Option<upstream::Findings> {
        let assumed = Settings::new(config, upstream::Findings::default());
        let dns = Facts::new(self, &assumed).cluster_dns();
        let servers = match self.objects {
            Objects::Api(_) => upstream::servers(&dns, &config.dns_addresses),
            // The addresses in a manifest may be those of a cluster far from here.
            Objects::Manifests(_) => {
                upstream::servers(&ClusterDns::default(), &config.dns_addresses)
            }
        };
        if !servers.is_empty() {
            *self.dns.borrow_mut() = Ok(upstream::Client::new(servers));
        }
        // With a TTL given, learning doesn't wait to measure one.
        let mut options = config.upstream.clone();
        options.ttl = Some(0);
        let learn = async |client: &mut _| Ok(upstream::learn(&options, client, &dns).await.ok());
        self.with_dns(learn).ok()?
    }

    /// Runs `exchange` with the cluster's DNS. After a failure it is not asked again.
    fn with_dns<T>(
        &self,
        exchange: impl AsyncFnOnce(&mut upstream::Client) -> Result<T>,
    ) -> Result<T, String> {
        let mut dns = self.dns.borrow_mut();
        let client = dns.as_mut().map_err(|why| why.clone())?;
        let limited = async { timeout(DNS_TIMEOUT, exchange(client)).await };
        let why = match self.runtime.block_on(limited) {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => format!("no reply within {DNS_TIMEOUT:?}, as is usual outside the cluster"),
        };
        *dns = Err(why.clone());
        Err(why)
    }
}

impl World for Cluster {
    fn list(&self, selection: &Selection) -> Result<Vec<Value>, String> {
        let client = match (&self.objects, self.api_failure.get()) {
            (Objects::Manifests(files), _) => return files.list(selection),
            (_, Some(why)) => return Err(why.clone()),
            (Objects::Api(client), None) => client.clone(),
        };
        let limited = async { timeout(API_TIMEOUT, fetch(client, selection)).await };
        let why = match self.runtime.block_on(limited) {
            Ok(Ok(objects)) => return Ok(objects.into_iter().map(to_json).collect()),
            Ok(Err(kube::Error::Api(status))) => match status.code {
                404 => return Ok(Vec::new()),
                403 => return Err("you may not read them".to_owned()),
                401 => "it doesn't accept your credentials".to_owned(),
                _ => return Err(status.message),
            },
            Ok(Err(error)) => anyhow::Error::new(error).root_cause().to_string(),
            Err(_) => format!("no reply within {API_TIMEOUT:?}"),
        };
        Err(self.api_failure.get_or_init(|| why).clone())
    }

    fn ask(&self, name: &str, kind: RecordType) -> Result<DnsReply, String> {
        let message = self.with_dns(async |client| client.ask(name, kind).await)?;
        dns_reply(&message, name, kind)
    }
}

async fn fetch(client: kube::Client, selection: &Selection) -> kube::Result<Vec<DynamicObject>> {
    let Selection {
        resource,
        scope,
        name,
        labels,
    } = selection;
    let Some(resource) = &served(&client, resource).await? else {
        return Ok(Vec::new());
    };
    let api: Api<DynamicObject> = match scope {
        Scope::Namespace(namespace) => Api::namespaced_with(client, namespace, resource),
        Scope::Cluster | Scope::AllNamespaces => Api::all_with(client, resource),
    };
    // Some users may get an object but not list its kind. With the agent's role it is the reverse.
    if let (Some(name), None, Scope::Cluster | Scope::Namespace(_)) = (name, labels, scope) {
        match api.get(name).await {
            Err(kube::Error::Api(status)) if status.code == 403 => {}
            got => return Ok(vec![got?]),
        }
    }
    let params = ListParams {
        label_selector: labels.clone(),
        field_selector: name.as_ref().map(|name| format!("metadata.name={name}")),
        ..ListParams::default()
    };
    Ok(api.list(&params).await?.items)
}

/// Fills in the version of a resource that has none. `None` if the server lacks the resource.
async fn served(
    client: &kube::Client,
    resource: &ApiResource,
) -> kube::Result<Option<ApiResource>> {
    if !resource.version.is_empty() {
        return Ok(Some(resource.clone()));
    }
    let group = match kube::discovery::group(client, &resource.group).await {
        Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => return Ok(None),
        group => group?,
    };
    let mut all = group.resources_by_stability().into_iter().map(|(it, _)| it);
    Ok(all.find(|it| it.plural == resource.plural))
}

fn to_json(mut object: DynamicObject) -> Value {
    // No check reads these, and they are often half of an object.
    object.metadata.managed_fields = None;
    json!(object)
}

fn dns_reply(message: &Message, name: &str, kind: RecordType) -> Result<DnsReply, String> {
    let nxdomain = match message.metadata.response_code {
        ResponseCode::NoError => false,
        ResponseCode::NXDomain => true,
        other => return Err(format!("to {name} it replies: {other}")),
    };
    let answers = message.answers.iter().filter(|it| it.record_type() == kind);
    let records = answers.map(|record| record.data.to_string().to_ascii_lowercase());
    let all = message.answers.iter().chain(&message.authorities);
    Ok(DnsReply {
        nxdomain,
        records: records.collect(),
        ttl: all.map(|record| record.ttl).min(),
    })
}
