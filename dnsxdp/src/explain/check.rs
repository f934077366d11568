//! Runs the checks that a request calls for, and draws the verdict.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;

use super::client::{SearchPath, client_causes};
use super::diagnosis::{Cause, Code, Diagnosis, Draft, Effect, Server, Verdict};
use super::facts::{Facts, Found};
use super::merge::distinct;
use super::name::{PodName, Subject};
use super::pod::diagnose_pod;
use super::pod_view::PodView;
use super::search::diagnose_name;
use super::settings::Settings;
use super::world::World;

/// gRPC asks for these before each target, and goes on without them.
const GRPC_PROBES: [&str; 2] = ["_grpc_config.", "_grpclb._tcp."];

/// What the user wants explained.
pub struct Request {
    pub subject: Subject,
    /// Where a short name or a pod is looked for.
    pub namespace: String,
    /// The pod that asks.
    pub from: Option<PodName>,
    /// Ask for SRV records instead of addresses.
    pub srv: bool,
}

pub fn diagnose(request: &Request, settings: &Settings, world: &dyn World) -> Result<Diagnosis> {
    let (facts, domain) = (Facts::new(world, settings), &settings.domain);
    if let Some(why) = &settings.unread {
        facts.could_not_check("the installed agent's settings", why);
    }
    let mut client = None;
    if let Some(key) = request.from.as_ref().map(|pod| pod.key(&request.namespace)) {
        client = match facts.get::<Pod>(&key) {
            Found::No => bail!("--from names the pod {key}, which doesn't exist"),
            found => found.some().map(PodView::existing),
        };
    }
    let mut draft = match &request.subject {
        Subject::Pod(pod) => diagnose_pod(&facts, &pod.key(&request.namespace)),
        Subject::Name { name, absolute, .. } => {
            let (name, namespace) = (name.as_str(), &*request.namespace);
            let (namespace, path) = match &client {
                Some(client) => (&*client.key.namespace, SearchPath::of(client, domain)),
                None => (namespace, SearchPath::usual(namespace, domain)),
            };
            // Without a client, a name that ends in the domain isn't searched for.
            let absolute = *absolute || (request.from.is_none() && domain.contains(name));
            let diagnose = |name: &str, srv| {
                let candidates = path.candidates(name, absolute);
                diagnose_name(&facts, name, namespace, &candidates, srv)
            };
            let draft = diagnose(name, request.srv);
            match GRPC_PROBES.iter().find_map(|it| name.strip_prefix(it)) {
                Some(target) if draft.answers.is_empty() => as_probe(diagnose(target, false), name),
                _ => draft,
            }
        }
    };
    let of_client = client.map_or_else(Vec::new, |client| client_causes(&facts, &client));
    if !of_client.is_empty() {
        let answers = draft.answers.iter_mut().map(|answer| &mut answer.by);
        for by in answers.chain(draft.search.iter_mut().map(|miss| &mut miss.by)) {
            *by = Server::ClusterDns;
        }
        draft.causes.extend(of_client);
    }
    draft.causes = distinct(draft.causes);
    Ok(Diagnosis {
        asked: request.subject.to_string(),
        verdict: verdict(&draft),
        once_applied: false,
        level: settings.level.to_string(),
        name: draft.name,
        search: draft.search,
        answers: draft.answers,
        causes: draft.causes,
        unchecked: facts.into_unchecked(),
    })
}

/// Adds to the diagnosis of a gRPC client's `target` that its `probe` is meant to fail.
fn as_probe(mut target: Draft, probe: &str) -> Draft {
    let problem = format!(
        "{probe} is a probe that gRPC sends before each lookup. It is meant to find nothing, so \
         this report is on the name that gRPC connects to"
    );
    let cause = Cause::new(Code::HarmlessProbe, problem, "none is needed");
    target.causes.push(cause.with(Effect::Note));
    target
}

fn verdict(draft: &Draft) -> Verdict {
    let disagrees = |cause: &Cause| cause.code == Code::DnsDisagrees;
    let fails = |cause: &Cause| cause.effect == Effect::Fails && !disagrees(cause);
    if draft.causes.iter().any(fails) {
        Verdict::Fails
    } else if draft.causes.iter().any(disagrees) {
        Verdict::Disagrees
    } else if draft.answers.is_empty() {
        Verdict::Unknown
    } else {
        Verdict::Resolves
    }
}
