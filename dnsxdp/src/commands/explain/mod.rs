//! `dnsxdp explain`: the flags, and the cluster behind the diagnosis.

mod cluster;
mod render;

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use tokio::runtime::Handle;

use super::output::{self, Escaped, FINDING, TROUBLE};
use crate::explain::{self, PodName, Question, Report, Settings, Subject, Verdict};
use crate::k8s::objects::{Key, Service};
use crate::k8s::{self, Selector};
use crate::policy::Clients;
use crate::zone::{self, Domain};
use cluster::{Cluster, Objects};

const DISAGREES: u8 = 3;

/// Say what a name resolves to and who answers it, or why it doesn't resolve
///
/// It reads the cluster with your rights, and needs neither root nor an agent.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  dnsxdp explain web-0.nginx.default.svc.cluster.local
  dnsxdp explain web-0.nginx -n shop --from pod/frontend
  dnsxdp explain pod/web-0 -n shop

Exit codes: 0 it resolves, 1 it doesn't, 2 could not find out, 3 the cluster's DNS disagrees")]
pub struct Args {
    /// A whole or short name, an address, or pod/NAME
    #[arg(value_name = "NAME")]
    subject: Subject,

    /// Where to look for a short name or a pod [default: the kubeconfig's namespace]
    #[arg(short, long, value_name = "NAME", value_parser = label)]
    namespace: Option<String>,

    /// The pod that asks, as pod/NAME or pod/NAMESPACE/NAME: follow its search path, and check
    /// whether the kernel answers it
    #[arg(long, value_name = "POD")]
    from: Option<PodName>,

    /// Ask for the SRV records of a Service's own name, instead of its addresses
    #[arg(long)]
    srv: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Read objects from this YAML or JSON file, or folder of them, instead of the API server
    #[arg(long, env = "DNSXDP_MANIFESTS", value_name = "PATH")]
    manifests: Option<PathBuf>,

    /// How to reach the API server [default: the pod's service account, else $KUBECONFIG, else
    /// ~/.kube/config]
    #[arg(long, env = "DNSXDP_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    #[command(
        flatten,
        next_help_heading = "How the agent runs (in its pod, these are set already)"
    )]
    agent: AgentArgs,
}

#[derive(Debug, clap::Args)]
struct AgentArgs {
    #[command(flatten)]
    zone: zone::Args,

    /// Which pods the kernel answers
    #[arg(long, env = "DNSXDP_CLIENTS", value_enum, default_value_t)]
    clients: Clients,

    /// The cluster's domain [default: learned from its DNS, else cluster.local]
    #[arg(long, env = "DNSXDP_CLUSTER_DOMAIN", value_name = "NAME")]
    cluster_domain: Option<Domain>,

    /// Whether endpoints without a hostname are named after their pod [default: learned, else false]
    #[arg(long, env = "DNSXDP_ENDPOINT_POD_NAMES", value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    endpoint_pod_names: Option<bool>,

    /// Addresses of the cluster's DNS, to ask before those of its Service. With --manifests, no
    /// other is asked
    #[arg(
        long,
        env = "DNSXDP_DNS_ADDRESS",
        value_name = "IP",
        value_delimiter = ','
    )]
    dns_address: Vec<IpAddr>,

    /// The Service of the cluster's DNS
    #[arg(
        long,
        env = "DNSXDP_DNS_SERVICE",
        value_name = "NAMESPACE/NAME",
        default_value = "kube-system/kube-dns"
    )]
    dns_service: Key,

    /// The agent's --namespace
    #[arg(
        long,
        env = "DNSXDP_NAMESPACE",
        value_name = "NAME",
        value_delimiter = ','
    )]
    agent_namespace: Vec<String>,

    /// The agent's --selector
    #[arg(long, env = "DNSXDP_SELECTOR", value_name = "LABELS")]
    agent_selector: Option<Selector>,
}

fn label(text: &str) -> Result<String> {
    ensure!(
        zone::is_label(text),
        "a namespace's name has up to 63 lower-case letters, digits and dashes"
    );
    Ok(text.to_owned())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let json = args.json;
    // A kubeconfig on the command line outranks manifests that a variable names.
    let objects = match args
        .manifests
        .as_ref()
        .filter(|_| args.kubeconfig.is_none())
    {
        Some(path) => Objects::Manifests(k8s::manifests::objects(path, |flaw| {
            eprintln!("warning: {}", Escaped(flaw));
        })?),
        None => Objects::Api(k8s::client(args.kubeconfig.as_deref()).await?),
    };
    // The diagnosis is plain blocking code, whose reads this runtime carries out.
    let runtime = Handle::current();
    let report = tokio::task::spawn_blocking(move || diagnose(args, objects, runtime)).await??;
    output::print(&report, json, render::report)?;
    Ok(ExitCode::from(match report.verdict {
        Verdict::Resolves => 0,
        Verdict::Fails => FINDING,
        Verdict::Unknown => TROUBLE,
        Verdict::Disagrees => DISAGREES,
    }))
}

fn diagnose(args: Args, objects: Objects, runtime: Handle) -> Result<Report> {
    let question = Question {
        subject: args.subject,
        namespace: args
            .namespace
            .unwrap_or_else(|| objects.default_namespace().to_owned()),
        from: args.from,
        srv: args.srv,
    };
    let agent = args.agent;
    let mut cluster = Cluster::new(objects, runtime);
    let dns = cluster.find_dns(&agent.dns_service, &agent.dns_address);
    let (domain, pod_names) = cluster.learn(&dns, agent.cluster_domain, agent.endpoint_pod_names);
    let endpoints = dns
        .slices
        .iter()
        .flat_map(|slice| &slice.endpoints)
        .map(|endpoint| endpoint.address);
    let cluster_ips = dns.service.iter().flat_map(Service::cluster_ips).copied();
    let selector = agent.agent_selector.map(|selector| selector.to_string());
    let settings = Settings {
        domain_assumed: domain.is_none(),
        domain: domain.unwrap_or_else(Domain::cluster_local),
        pod_names: pod_names.unwrap_or(false),
        level: agent.zone.answer,
        always_pass: agent.zone.always_pass,
        clients: agent.clients,
        agent_namespaces: agent
            .agent_namespace
            .into_iter()
            .filter(|name| !name.is_empty())
            .collect(),
        agent_selector: selector.filter(|selector| !selector.is_empty()),
        dns_addresses: agent
            .dns_address
            .into_iter()
            .chain(cluster_ips)
            .chain(endpoints)
            .collect(),
        dns_service: agent.dns_service,
    };
    let report = explain::diagnose(&question, &settings, &cluster);
    cluster.ensure_reached()?;
    report
}
