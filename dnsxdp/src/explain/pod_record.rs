//! Names of the form `<dashed address>.<namespace>.pod.<domain>`, which the Corefile alone decides.

use hickory_proto::rr::RecordType;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};

use super::diagnosis::{Cause, Code, Draft, Effect, Object};
use super::facts::Facts;
use super::name::undashed;
use super::records::{passed, with_cache};
use super::world::Selection;
use crate::k8s::objects::Key;

/// Diagnoses a pod record that the cluster's DNS didn't give. `None` for any other name.
pub fn diagnose_pod_record(facts: &Facts, asked: &str) -> Option<Draft> {
    let domain = &facts.settings.domain;
    let stem = asked.strip_suffix(&format!(".{domain}")).unwrap_or(asked);
    let (label, namespace) = stem.strip_suffix(".pod")?.split_once('.')?;
    let (address, fqdn) = (undashed(label)?, format!("{stem}.{domain}"));
    let kind = if address.is_ipv4() {
        RecordType::A
    } else {
        RecordType::AAAA
    };
    // Where kubeadm, k3s, EKS and AKS keep the Corefile.
    let config = Key::new("kube-system", "coredns");
    let corefile =
        (facts.get::<ConfigMap>(&config).some()).and_then(|it| it.data?.remove("Corefile"));
    let option = corefile.as_deref().map(pods_option);
    let has_pod = || {
        let pods = facts.pods(&Selection::within::<Pod>(namespace))?;
        Some(pods.iter().any(|it| it.addresses().contains(&address)))
    };
    let resolves = match (facts.ask(&fqdn, kind), option) {
        (Some(reply), _) => Some(!reply.records.is_empty()),
        (None, Some("verified")) => has_pod(),
        (None, option) => option.map(|it| it == "insecure"),
    };
    let set = option.map_or(String::new(), |it| format!(", and that is {it:?}"));
    let problem = format!("this is a pod record, which depends on CoreDNS's `pods` option{set}");
    let fix = "`pods verified` gives it for a pod with this address and namespace, and `pods \
               insecure` for any; a name under a headless Service needs neither";
    let mut cause = Cause::new(Code::PodRecord, problem, fix);
    if option.is_some() {
        cause = cause.at(Object::new("ConfigMap", &config), "data.Corefile");
    }
    if resolves == Some(false) {
        return Some(Draft::new(fqdn, vec![cause]));
    }
    let mut draft = Draft::new(&fqdn, vec![cause.with(Effect::Note)]);
    if resolves == Some(true) {
        let problem = "the kernel holds no pod records of its own";
        let cause = Cause::new(Code::NeverAnswered, problem, "none is needed");
        let records = Some([address.to_string()].into());
        let (answer, cause) = with_cache(facts, &fqdn, passed(kind, records, cause));
        draft.answers.push(answer);
        draft.causes.extend(cause);
    }
    Some(draft)
}

fn pods_option(corefile: &str) -> &str {
    let mut lines = corefile.lines().map(str::split_whitespace);
    let given =
        lines.find_map(|mut words| words.next().filter(|it| *it == "pods").and(words.next()));
    given.unwrap_or("disabled")
}
