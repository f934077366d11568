//! The checks over a fake world, without root or a server.

use hickory_proto::rr::RecordType;
use serde_json::{Value, json};

use super::check::{Request, diagnose};
use super::diagnosis::{Code, Diagnosis, Server, Verdict};
use super::settings::Settings;
use super::world::{DnsReply, Selection, World};
use crate::k8s::objects::Key;
use crate::policy::Clients;
use crate::zone::{Domain, Level};

/// A cluster with the headless Service `nginx`, the StatefulSet `web` and a DNS Service.
struct Fake {
    objects: Vec<Value>,
    /// The resource that RBAC forbids.
    forbidden: &'static str,
    /// What the cluster's DNS says to everything, if it can be reached.
    dns: Option<DnsReply>,
    settings: Settings,
}

impl World for Fake {
    fn list(&self, selection: &Selection) -> Result<Vec<Value>, String> {
        if selection.resource.plural == self.forbidden {
            return Err("forbidden".to_owned());
        }
        selection.pick(&self.objects)
    }

    fn ask(&self, _: &str, _: RecordType) -> Result<DnsReply, String> {
        self.dns.clone().ok_or("unreachable".to_owned())
    }
}

impl Fake {
    fn new() -> Self {
        let labels = json!({"app": "web"});
        let service = json!({"clusterIP": "None", "selector": labels, "ports": [{"name": "http", "port": 80}]});
        let set = json!({"serviceName": "nginx", "replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        let dns = json!({"name": "kube-dns", "namespace": "kube-system"});
        Self {
            objects: vec![
                json!({"kind": "Service", "metadata": {"name": "nginx"}, "spec": service}),
                json!({"kind": "StatefulSet", "metadata": {"name": "web"}, "spec": set}),
                json!({"kind": "Service", "metadata": dns, "spec": {"clusterIP": "10.96.0.10"}}),
            ],
            forbidden: "",
            dns: None,
            settings: Settings {
                domain: Domain::cluster_local(),
                domain_assumed: false,
                pod_names: false,
                level: Level::Headless,
                always_pass: Vec::new(),
                clients: Clients::default(),
                other_policies: crate::k8s::OtherPolicies::Respect,
                host_clients: crate::hooks::HostClients::Auto,
                installation: super::installed::Installation::Flags,
                unread: None,
                let_go: Vec::new(),
                agent_namespaces: Vec::new(),
                agent_selector: None,
                dns_search: crate::k8s::DnsSearch::of(&crate::k8s::Options {
                    dns_service: Some(Key::new("kube-system", "kube-dns")),
                    ..Default::default()
                }),
                dns_addresses: Vec::new(),
            },
        }
    }

    /// Gives `nginx` the ready endpoints `web-0` and so on.
    fn endpoints(mut self, count: u8) -> Self {
        let endpoint =
            |n| json!({"addresses": [format!("10.0.0.{n}")], "hostname": format!("web-{n}")});
        self.objects.push(json!({
            "kind": "EndpointSlice",
            "metadata": {"name": "nginx-1", "labels": {"kubernetes.io/service-name": "nginx"}},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 80, "protocol": "TCP"}],
            "endpoints": (0..count).map(endpoint).collect::<Vec<_>>(),
        }));
        self
    }

    /// Adds a pod that has an address, and isn't Ready.
    fn pod(mut self, name: &str, mut spec: Value) -> Self {
        spec["containers"] = json!([]);
        let metadata = json!({"name": name, "labels": {"app": "web"}});
        let status = json!({"podIP": "10.0.1.1"});
        self.objects
            .push(json!({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status}));
        self
    }

    fn explain(&self, subject: &str, from: Option<&str>) -> Diagnosis {
        let request = Request {
            subject: subject.parse().unwrap(),
            namespace: "default".to_owned(),
            from: from.map(|pod| pod.parse().unwrap()),
            srv: false,
        };
        diagnose(&request, &self.settings, self).unwrap()
    }

    fn codes(&self, subject: &str) -> Vec<Code> {
        codes(&self.explain(subject, None))
    }
}

fn codes(diagnosis: &Diagnosis) -> Vec<Code> {
    diagnosis.causes.iter().map(|cause| cause.code).collect()
}

#[test]
fn the_size_of_a_reply_includes_its_opt_record() {
    // Without its OPT record, the reply with 74 addresses would take 1,229 bytes, and fit.
    for (pods, by, problem) in [
        (29, Server::Kernel, ""),
        (30, Server::ClusterDns, "takes 536 bytes"),
        (73, Server::ClusterDns, "takes 1224 bytes"),
        (74, Server::ClusterDns, "never truncates"),
    ] {
        let mut fake = Fake::new().endpoints(pods);
        fake.settings.domain = "k8s.local".parse().unwrap();
        let diagnosis = fake.explain("nginx", None);
        let said = diagnosis.causes.first().map_or("", |cause| &cause.problem);
        assert_eq!(diagnosis.answers[0].by, by, "{pods} pods");
        assert!(said.contains(problem), "{pods} pods: {said}");
    }
}

#[test]
fn a_given_dns_address_replaces_the_cluster_ip() {
    let asking = |server| json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": [server]}});
    let mut fake = Fake::new().endpoints(1);
    fake = fake.pod("usual", asking("10.96.0.10"));
    fake = fake.pod("local", asking("169.254.20.10"));
    let by = |fake: &Fake| {
        let name = "web-0.nginx.default.svc.cluster.local";
        ["pod/usual", "pod/local"].map(|pod| fake.explain(name, Some(pod)).answers[0].by)
    };
    assert_eq!(by(&fake), [Server::Kernel, Server::ClusterDns]);
    fake.settings.dns_addresses = vec![[169, 254, 20, 10].into()];
    assert_eq!(by(&fake), [Server::ClusterDns, Server::Kernel]);
}

#[test]
fn the_fix_names_the_lowest_level_that_answers() {
    let mut fake = Fake::new().endpoints(1);
    fake.settings.level = Level::PodA;
    for (subject, level) in [
        ("nginx", "headless"),
        ("_http._tcp.nginx", "headless"),
        ("10.0.0.0", "headless"),
        ("kube-dns.kube-system", "cluster"),
    ] {
        let diagnosis = fake.explain(subject, None);
        assert_eq!(codes(&diagnosis), [Code::AboveLevel], "{subject}");
        assert!(diagnosis.causes[0].fix.ends_with(level), "{subject}");
    }
}

#[test]
fn the_kernel_denies_misses_on_the_search_path_only_at_the_cluster_level() {
    let mut fake = Fake::new().endpoints(1);
    for (level, by) in [
        (Level::Headless, Server::ClusterDns),
        (Level::Cluster, Server::Kernel),
    ] {
        fake.settings.level = level;
        assert_eq!(fake.explain("nginx.default", None).search[0].by, by);
    }
}

#[test]
fn a_misspelt_name_gets_the_code_of_its_mistake() {
    let fake = Fake::new().endpoints(1);
    for (subject, expected) in [
        ("web-0.nginx", &[][..]),
        ("web-0.nginx.default.svc.other.test", &[Code::WrongDomain]),
        ("nginx.default.cluster.local", &[Code::SvcLabelMissing]),
        ("wbe-0.nginx", &[Code::NearMiss]),
        ("ngnix", &[Code::ServiceMissing, Code::NearMiss]),
        ("kube-dns", &[Code::ServiceElsewhere]),
        ("_http._udp.nginx", &[Code::PortWrong]),
    ] {
        assert_eq!(fake.codes(subject), expected, "{subject}");
    }
}

#[test]
fn a_stateful_sets_pod_is_missing_unready_or_waiting() {
    let fake = Fake::new().endpoints(0);
    assert_eq!(fake.codes("web-0.nginx"), [Code::PodMissing]);
    assert_eq!(fake.codes("web-2.nginx"), [Code::OrdinalOutOfRange]);
    let fake = fake.pod("web-0", json!({"hostname": "web-0", "subdomain": "nginx"}));
    assert_eq!(fake.codes("web-0.nginx"), [Code::NotReady]);
    assert_eq!(fake.codes("web-1.nginx"), [Code::OrdinalBlocked]);
}

#[test]
fn a_pod_needs_both_a_hostname_and_a_subdomain() {
    let fake = Fake::new().endpoints(1).pod("bare", json!({}));
    let expected = [
        Code::SubdomainMissing,
        Code::HostnameMissing,
        Code::NotReady,
    ];
    assert_eq!(fake.codes("bare.nginx"), expected);
}

#[test]
fn a_name_that_does_not_resolve_is_not_suggested() {
    let fake = Fake::new().endpoints(0);
    let fake = fake.pod("web-0", json!({"hostname": "web-0", "subdomain": "nginx"}));
    for subject in [
        "wbe-0.nginx",
        "ngnix",
        "web-0.ngnix",
        "nginx.defualt.svc",
        "web-0.kube-dns",
        "_htpp._tcp.nginx",
        "_http._udp.nginx",
    ] {
        let causes = fake.explain(subject, None).causes;
        assert!(!causes.is_empty(), "{subject}");
        for cause in causes {
            assert!(!cause.fix.contains(".svc."), "{subject}: {}", cause.fix);
        }
    }
}

#[test]
fn pods_with_one_fault_share_one_cause() {
    let mut fake = Fake::new().endpoints(0);
    for index in 0..7 {
        fake = fake.pod(&format!("web-{index}"), json!({}));
    }
    let diagnosis = fake.explain("nginx", None);
    assert_eq!(codes(&diagnosis), [Code::NotReady]);
    assert_eq!(diagnosis.causes[0].also.len(), 4);
    let rest = "2 more of the Service's pods";
    assert!(diagnosis.unchecked.iter().any(|it| it.what == rest));
}

#[test]
fn no_pod_is_to_be_created_where_a_stateful_set_may_own_it() {
    let mut fake = Fake::new().endpoints(1);
    let fix = |fake: &Fake| fake.explain("db-1.nginx", None).causes.remove(0).fix;
    assert!(fix(&fake).starts_with("create the pod"));
    fake.forbidden = "statefulsets";
    assert!(fix(&fake).starts_with("ask again with the right to read StatefulSets"));
}

#[test]
fn what_may_not_be_read_is_listed_and_not_taken_for_absent() {
    let mut fake = Fake::new().endpoints(1);
    fake.forbidden = "services";
    let diagnosis = fake.explain("nginx.default.svc.cluster.local", None);
    assert_eq!(diagnosis.verdict, Verdict::Unknown);
    assert_eq!(diagnosis.unchecked[0].what, "services in namespace default");
}

#[test]
fn a_denial_by_the_clusters_dns_of_a_name_that_exists_is_a_disagreement() {
    let mut fake = Fake::new().endpoints(1);
    assert_eq!(fake.explain("web-0.nginx", None).verdict, Verdict::Resolves);
    fake.dns = Some(DnsReply {
        nxdomain: true,
        records: [].into(),
        ttl: Some(30),
    });
    assert_eq!(
        fake.explain("web-0.nginx", None).verdict,
        Verdict::Disagrees
    );
}

#[test]
fn a_reply_that_only_the_clusters_dns_has_is_cached_at_all() {
    let mut fake = Fake::new();
    let spec = json!({"type": "ExternalName", "externalName": "example.com"});
    (fake.objects).push(json!({"kind": "Service", "metadata": {"name": "alias"}, "spec": spec}));
    let below = fake.explain("alias", None);
    assert!(
        below.causes[0].fix.contains("--answer all"),
        "{:?}",
        below.causes
    );
    assert_eq!(below.answers[0].by, Server::ClusterDns);

    fake.settings.level = Level::All;
    assert_eq!(fake.codes("alias"), [Code::Cached]);
    assert_eq!(fake.explain("alias", None).answers[0].by, Server::Kernel);
    fake.settings.always_pass = vec!["alias.default.svc.cluster.local".parse().unwrap()];
    assert_eq!(fake.codes("alias"), [Code::NeverAnswered]);
}
