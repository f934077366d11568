//! `dnsxdp explain`: the flags, and the cluster behind the diagnosis.

mod cluster;
mod render;

use std::process::ExitCode;

use anyhow::Result;
use tokio::runtime::Handle;

use super::output::{self, Escaped, FINDING, TROUBLE};
use crate::config::{self, AnswerConfig, AnswerFlags};
use crate::explain::{self, PodName, Question, Report, Settings, Subject, Verdict};
use crate::k8s::{self, objects::Service};
use crate::zone::Domain;
use cluster::{Cluster, Objects};

const DISAGREES: u8 = 3;

/// Say what a name resolves to and who answers it, or why it doesn't resolve
///
/// It reads the cluster with your rights, and needs neither root nor an agent. The flags that it
/// shares with `dnsxdp run` say how the agent runs; in the agent's pod they are set already.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  dnsxdp explain web-0.nginx.default.svc.cluster.local
  dnsxdp explain web-0.nginx -n shop --from pod/frontend
  dnsxdp explain pod/web-0 -n shop

Exit codes: 0 it resolves, 1 it doesn't, 2 could not find out, 3 the cluster's DNS disagrees")]
#[command(mut_arg("namespaces", |flag| flag.long("agent-namespace")))]
#[command(mut_arg("selector", |flag| flag.long("agent-selector")))]
pub struct Args {
    /// A whole or short name, an address, or pod/NAME
    #[arg(value_name = "NAME")]
    subject: Subject,

    /// Where to look for a short name or a pod [default: the kubeconfig's namespace]
    #[arg(short, long, value_name = "NAME", value_parser = config::namespace)]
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

    #[command(flatten)]
    agent: AnswerFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let json = args.json;
    let agent = AnswerConfig::from(args.agent);
    let source = &agent.source;
    // A kubeconfig on the command line outranks manifests that a variable names.
    let objects = match source
        .manifests
        .as_ref()
        .filter(|_| source.kubeconfig.is_none())
    {
        Some(path) => Objects::Manifests(k8s::manifests::objects(path, |flaw| {
            eprintln!("warning: {}", Escaped(flaw));
        })?),
        None => Objects::Api(k8s::client(source.kubeconfig.as_deref()).await?),
    };
    let question = Question {
        subject: args.subject,
        namespace: args
            .namespace
            .unwrap_or_else(|| objects.default_namespace().to_owned()),
        from: args.from,
        srv: args.srv,
    };
    // The diagnosis is plain blocking code, whose reads this runtime carries out.
    let runtime = Handle::current();
    let report =
        tokio::task::spawn_blocking(move || diagnose(&question, agent, objects, runtime)).await??;
    output::print(&report, json, render::report)?;
    Ok(ExitCode::from(match report.verdict {
        Verdict::Resolves => 0,
        Verdict::Fails => FINDING,
        Verdict::Unknown => TROUBLE,
        Verdict::Disagrees => DISAGREES,
    }))
}

fn diagnose(
    question: &Question,
    agent: AnswerConfig,
    objects: Objects,
    runtime: Handle,
) -> Result<Report> {
    let mut cluster = Cluster::new(objects, runtime);
    let dns = cluster.find_dns(&agent.source.dns_service, &agent.dns_addresses);
    let (domain, pod_names) = cluster.learn(
        &dns,
        agent.upstream.cluster_domain,
        agent.upstream.endpoint_pod_names,
    );
    let endpoints = dns
        .slices
        .iter()
        .flat_map(|slice| &slice.endpoints)
        .map(|endpoint| endpoint.address);
    let cluster_ips = dns.service.iter().flat_map(Service::cluster_ips).copied();
    let selector = agent.source.selector.map(|selector| selector.to_string());
    let settings = Settings {
        domain_assumed: domain.is_none(),
        domain: domain.unwrap_or_else(Domain::cluster_local),
        pod_names: pod_names.unwrap_or(false),
        level: agent.zone.answer,
        always_pass: agent.zone.always_pass,
        clients: agent.clients,
        agent_namespaces: agent.source.namespaces.into_iter().collect(),
        agent_selector: selector,
        dns_addresses: agent
            .dns_addresses
            .into_iter()
            .chain(cluster_ips)
            .chain(endpoints)
            .collect(),
        dns_service: agent.source.dns_service,
    };
    let report = explain::diagnose(question, &settings, &cluster);
    cluster.ensure_reached()?;
    report
}
