use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde_json::{Value, json, value::RawValue};

use super::*;
use crate::k8s::objects::PolicyKind;

fn parse<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

fn client(labels: &Value) -> Pod {
    parse(&json!({"metadata": {"namespace": "shop", "name": "web", "labels": labels}}))
}

fn dns_pod(name: &str, zone: &str, port: u16) -> Pod {
    parse(&json!({
        "metadata": {"namespace": "kube-system", "name": name, "labels": {"app": "dns", "zone": zone}},
        "spec": {"containers": [{"ports": [
            {"name": "dns", "protocol": "UDP", "containerPort": port},
            {"name": "dns-tcp", "containerPort": port},
        ]}]},
    }))
}

fn set_namespace(policy: &mut Policy, name: &str, labels: &Value) {
    let namespace = parse(&json!({"metadata": {"name": name, "labels": labels}}));
    policy.apply(PolicyChange::Namespaces(Change::Apply(namespace)));
}

fn dns_at(target: &Value, endpoints: &[&str]) -> ClusterDns {
    let service = parse(&json!({
        "metadata": {"namespace": "kube-system", "name": "kube-dns"},
        "spec": {"selector": {"app": "dns"}, "ports": [{"protocol": "UDP", "port": 53, "targetPort": target}]},
    }));
    let slice = json!({"metadata": {"name": "a"}, "endpoints": [{"addresses": endpoints}]});
    ClusterDns {
        service: Some(service),
        slices: vec![parse(&slice)],
        ..ClusterDns::default()
    }
}

fn set_dns(policy: &mut Policy, target: &Value, pods: Vec<Pod>) {
    policy.set_dns(&dns_at(target, &[]));
    policy.apply(PolicyChange::DnsPods(Change::Replace(pods)));
}

/// Two DNS pods, in zones `a` and `b`, and one policy named `p`.
fn cluster(namespace: &str, spec: &Value) -> Policy {
    let mut policy = Policy::new(Clients::All);
    set_namespace(&mut policy, "shop", &json!({"team": "shop"}));
    set_namespace(&mut policy, "kube-system", &json!({"team": "system"}));
    let pods = vec![dns_pod("one", "a", 53), dns_pod("two", "b", 53)];
    set_dns(&mut policy, &json!(53), pods);
    let document = json!({"metadata": {"namespace": namespace, "name": "p"}, "spec": spec});
    let object = serde_json::from_value(document.clone())
        .ok()
        .or_else(|| NetworkPolicy::stand_in(Key::new(namespace, "p"), RawValue::NULL));
    policy.apply(PolicyChange::Policies(Change::Apply(object.unwrap())));
    policy
}

fn egress(rules: &Value) -> Policy {
    cluster("shop", &json!({"policyTypes": ["Egress"], "egress": rules}))
}

fn answers(policy: &Policy) -> bool {
    policy.judge(&client(&json!({"role": "web"}))).is_ok()
}

#[test]
fn an_egress_rule_must_plainly_reach_every_dns_pod() {
    let pods =
        |selector: Value| json!({"to": [{"namespaceSelector": {}, "podSelector": selector}]});
    let zone = |operator, values: &[&str]| {
        pods(json!({"matchExpressions": [{"key": "zone", "operator": operator, "values": values}]}))
    };
    let team = |name| json!({"to": [{"namespaceSelector": {"matchLabels": {"team": name}}}]});
    let port = |port: Value| json!({"ports": [port]});
    let allowing = [
        json!([{}]),
        json!([port(json!({"protocol": "UDP"}))]),
        json!([port(json!({"protocol": "UDP", "port": 53}))]),
        json!([port(json!({"protocol": "UDP", "port": 50, "endPort": 53}))]),
        json!([port(json!({"protocol": "UDP", "port": "dns"}))]),
        json!([team("system")]),
        json!([pods(json!({"matchLabels": {"app": "dns"}}))]),
        json!([zone("In", &["a"]), zone("In", &["b"])]),
        json!([zone("NotIn", &["c"])]),
        json!([zone("Exists", &[])]),
    ];
    let refusing = [
        json!([]),
        json!([port(json!({"port": 53}))]),
        json!([port(json!({"protocol": "UDP", "port": 54, "endPort": 60}))]),
        json!([port(json!({"protocol": "UDP", "port": "dns-tcp"}))]),
        json!([team("shop")]),
        json!([{"to": [{"podSelector": {}}]}]),
        json!([{"to": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}]),
        json!([{"to": [{"namespaceSelector": {}}], "ports": [{"port": 80}]}]),
        json!([zone("In", &["a"])]),
        json!([zone("NotIn", &["b"])]),
        json!([zone("DoesNotExist", &[])]),
        json!([zone("Resembles", &["a"])]),
        json!([{"onlyOn": "Sundays"}]),
    ];
    for rules in allowing {
        assert!(answers(&egress(&rules)), "{rules}");
    }
    for rules in refusing {
        let verdict = egress(&rules).judge(&client(&json!({})));
        let expected = Refusal::Egress(vec![Key::new("shop", "p")]);
        assert_eq!(verdict, Err(expected), "{rules}");
    }
}

#[test]
fn a_policy_binds_only_the_pods_and_directions_that_it_names() {
    let deny =
        |role| json!({"podSelector": {"matchLabels": {"role": role}}, "policyTypes": ["Egress"]});
    assert!(!answers(&cluster("shop", &deny("web"))));
    assert!(answers(&cluster("shop", &deny("db"))));
    assert!(answers(&cluster("shop2", &deny("web"))));
    assert!(answers(&cluster("shop", &json!({}))));
    let implied = json!({"egress": [{"ports": [{"port": 80}]}]});
    assert!(!answers(&cluster("shop", &implied)));

    let mut policy = cluster("shop", &deny("web"));
    let removal = Change::Delete(Key::new("shop", "p"));
    assert!(policy.apply(PolicyChange::Policies(removal)));
    assert!(answers(&policy));
}

#[test]
fn an_ingress_policy_on_the_dns_pods_closes_uplinks_unless_it_admits_everyone() {
    let team = |name| json!([{"from": [{"namespaceSelector": {"matchLabels": {"team": name}}}]}]);
    for (rules, pod, uplinks) in [
        (json!([]), false, false),
        (team("system"), false, false),
        (team("shop"), true, false),
        (json!([{"ports": [{"port": 9153}]}]), false, false),
        (
            json!([{"ports": [{"protocol": "UDP", "port": 53}]}]),
            true,
            true,
        ),
    ] {
        let policy = cluster("kube-system", &json!({"ingress": rules}));
        assert_eq!(answers(&policy), pod, "{rules}");
        assert_eq!(policy.judge_uplinks().is_ok(), uplinks, "{rules}");
    }
}

#[test]
fn ports_are_those_of_the_dns_pods_and_not_of_their_service() {
    for target in [json!(5353), json!("dns")] {
        for (port, allowed) in [(53, false), (5353, true)] {
            let mut policy = egress(&json!([{"ports": [{"protocol": "UDP", "port": port}]}]));
            set_dns(&mut policy, &target, vec![dns_pod("one", "a", 5353)]);
            assert_eq!(answers(&policy), allowed, "{target} {port}");
        }
    }
}

#[test]
fn what_is_not_known_of_the_dns_pods_counts_against_the_client() {
    let to = |labels: Value| {
        egress(
            &json!([{"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": labels}}]}]),
        )
    };
    let isolate = |labels: Value| {
        cluster(
            "kube-system",
            &json!({"podSelector": {"matchLabels": labels}}),
        )
    };
    let unreadable = Pod::stand_in(Key::new("kube-system", "odd"), RawValue::NULL).unwrap();
    for pods in [vec![], vec![dns_pod("one", "a", 53), unreadable]] {
        for (mut policy, expected) in [
            (to(json!({"app": "dns"})), true),
            (to(json!({"zone": "a"})), false),
            (isolate(json!({"app": "other"})), true),
            (isolate(json!({"zone": "c"})), false),
        ] {
            set_dns(&mut policy, &json!(53), pods.clone());
            assert_eq!(answers(&policy), expected, "{policy:?}");
        }
    }

    let mut policy = to(json!({"app": "dns"}));
    let mut on_host = dns_pod("one", "a", 53);
    on_host.host_network = true;
    set_dns(&mut policy, &json!(53), vec![on_host]);
    assert!(!answers(&policy));
    policy.set_dns(&ClusterDns::default());
    assert!(!answers(&policy));
}

#[test]
fn a_pods_label_overrides_its_namespaces() {
    let labels = |value: Option<&str>| value.map_or(json!({}), |it| json!({ENABLED_LABEL: it}));
    let out = |on| Err(Refusal::OptedOut(on));
    for (clients, namespace, pod, expected) in [
        (Clients::All, None, None, Ok(())),
        (Clients::All, Some("false"), None, out(LabelOn::Namespace)),
        (Clients::All, Some("false"), Some("true"), Ok(())),
        (Clients::All, None, Some("no"), out(LabelOn::Pod)),
        (Clients::OptIn, None, None, Err(Refusal::NotOptedIn)),
        (Clients::OptIn, Some("true"), None, Ok(())),
        (
            Clients::OptIn,
            Some("true"),
            Some("false"),
            out(LabelOn::Pod),
        ),
    ] {
        let mut policy = Policy::new(clients);
        let pod = client(&labels(pod));
        assert_eq!(policy.judge(&pod), Err(Refusal::UnknownNamespace));
        set_namespace(&mut policy, "shop", &labels(namespace));
        assert_eq!(policy.judge(&pod), expected);
    }
}

fn pod_at(name: &str, host: u8) -> Pod {
    parse(&json!({"metadata": {"name": name}, "status": {"podIP": format!("10.0.0.{host}")}}))
}

/// The verdict for each veth, in order: a pod's name, `?` for unknown or `!` for contested.
fn match_pods(owners: &mut VethOwners, veths: &[&[u8]], pods: &[&Pod]) -> String {
    let addresses: Vec<Vec<IpAddr>> = (veths.iter())
        .map(|hosts| hosts.iter().map(|host| [10, 0, 0, *host].into()).collect())
        .collect();
    let numbered = || (0..).zip(addresses.iter().map(Vec::as_slice));
    let matched = owners.match_pods(numbered(), pods.iter().copied());
    numbered()
        .map(|(index, _)| match &matched[&index] {
            Ok(pod) => pod.key.name.as_str(),
            Err(Refusal::Contested) => "!",
            Err(_) => "?",
        })
        .collect()
}

#[test]
fn a_forged_address_gains_nothing() {
    let (a, b) = (pod_at("a", 1), pod_at("b", 2));
    let (owners, pods) = (&mut VethOwners::default(), &[&a, &b]);
    assert_eq!(match_pods(owners, &[&[1], &[2], &[9]], pods), "ab?");
    assert_eq!(match_pods(owners, &[&[1, 2], &[2]], pods), "!!");
    assert_eq!(match_pods(owners, &[&[2], &[2]], pods), "!!");
    // Not even once the neighbour's own veth is gone.
    assert_eq!(match_pods(owners, &[&[2]], pods), "!");
    assert_eq!(match_pods(owners, &[&[1], &[2]], pods), "ab");
}

#[test]
fn a_reused_address_goes_to_the_new_pod_once_the_old_one_is_gone() {
    let (mut old, new) = (pod_at("o", 1), pod_at("n", 1));
    let owners = &mut VethOwners::default();
    assert_eq!(match_pods(owners, &[&[1]], &[&old]), "o");
    old.state = PodState::Terminating;
    assert_eq!(match_pods(owners, &[&[1]], &[&old]), "o");
    owners.forget(0);
    assert_eq!(match_pods(owners, &[&[1]], &[&old]), "?");
    assert_eq!(match_pods(owners, &[&[1]], &[&old, &new]), "!");
    assert_eq!(match_pods(owners, &[&[1]], &[&new]), "n");
}

#[test]
fn pods_that_swap_addresses_across_a_reboot_get_their_own_veths() {
    let (owners, veths): (_, &[&[u8]]) = (&mut VethOwners::default(), &[&[1], &[2]]);
    let mut report = |a, b| match_pods(owners, veths, &[&pod_at("a", a), &pod_at("b", b)]);
    assert_eq!(report(1, 2), "ab");
    assert_eq!(report(2, 2), "?!");
    assert_eq!(report(2, 1), "ba");
}

/// Like `cluster`, but the DNS pods have never been watched.
fn unwatched(namespace: &str, spec: &Value) -> Policy {
    let mut policy = cluster(namespace, spec);
    policy.set_dns(&ClusterDns::default());
    policy.apply(PolicyChange::DnsPodsUnwatched);
    policy.set_dns(&dns_at(&json!(53), &[]));
    policy.apply(PolicyChange::NodePods(Change::Apply(client(
        &json!({"role": "web"}),
    ))));
    policy
}

#[test]
fn the_dns_pods_are_needed_only_where_they_could_lift_a_refusal() {
    let out =
        |rules: Value| unwatched("shop", &json!({"policyTypes": ["Egress"], "egress": rules}));
    let guard = |labels: Value| {
        unwatched(
            "kube-system",
            &json!({"podSelector": {"matchLabels": labels}}),
        )
    };
    let port = |port: Value| json!([{"ports": [{"protocol": "UDP", "port": port}]}]);
    for (policy, answered, needed) in [
        (unwatched("other", &json!({})), true, false),
        (out(port(json!(53))), true, false),
        (out(port(json!(80))), false, false),
        (out(json!([])), false, false),
        (out(port(json!("dns"))), false, true),
        (guard(json!({"app": "other"})), true, false),
        (guard(json!({"app": "dns"})), false, false),
        (guard(json!({"zone": "c"})), false, true),
    ] {
        assert_eq!(
            (answers(&policy), policy.needs_dns_pods()),
            (answered, needed),
            "{policy:?}"
        );
    }
}

#[test]
fn one_look_at_the_dns_pods_shows_their_network_until_an_endpoint_is_new() {
    let rule =
        json!({"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "dns"}}}]});
    let mut policy = unwatched("shop", &json!({"egress": [rule]}));
    let state = |policy: &Policy| (answers(policy), policy.needs_dns_pods());
    let mut pod = dns_pod("one", "a", 53);
    pod.addresses = vec![[10, 0, 0, 1].into()];
    assert_eq!(state(&policy), (false, true));

    policy.set_dns(&dns_at(&json!(53), &["10.0.0.1"]));
    policy.apply(PolicyChange::DnsPods(Change::Replace(vec![pod.clone()])));
    policy.apply(PolicyChange::DnsPodsUnwatched);
    assert_eq!(state(&policy), (true, false));

    policy.set_dns(&dns_at(&json!(53), &["10.0.0.1", "10.0.0.2"]));
    assert_eq!(state(&policy), (false, true));
    (pod.host_network, pod.addresses) = (true, vec![[10, 0, 0, 2].into()]);
    policy.apply(PolicyChange::DnsPods(Change::Apply(pod)));
    assert_eq!(state(&policy), (false, true));
}

/// Whether `shop/web`, labelled `role=web`, and the uplinks are answered beside one policy in `shop`.
fn answered_beside(kind: &str, spec: &Value) -> [bool; 2] {
    let kind = PolicyKind::ALL
        .into_iter()
        .find(|it| it.to_string().starts_with(kind))
        .unwrap();
    let metadata = json!({"namespace": "shop", "name": "p"});
    let field = if spec.is_array() { "specs" } else { "spec" };
    let object =
        json!({"apiVersion": format!("{}/v1", kind.group()), "metadata": metadata, field: spec});
    let mut policy = cluster("other", &json!({}));
    let labels = json!({"team": "shop", "kubernetes.io/metadata.name": "shop"});
    set_namespace(&mut policy, "shop", &labels);
    policy.apply(PolicyChange::OtherPolicies(
        kind,
        Change::Apply(parse(&object)),
    ));
    let pod = client(&json!({"role": "web", "pod-template-hash": "1"}));
    [policy.judge(&pod).is_ok(), policy.judge_uplinks().is_ok()]
}

#[test]
#[rustfmt::skip]
fn a_policy_of_another_kind_refuses_whom_it_might_select() {
    const ALL: [bool; 2] = [true, true];
    const NOT_POD: [bool; 2] = [false, true];
    const NOBODY: [bool; 2] = [false, false];
    let is = |key: &str, value: &str| json!({"matchLabels": {key: value}});
    let lacks = |key: &str| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
    let cilium = |selector: Value| json!({"endpointSelector": selector, "egress": [{}]});
    let (admin, wide) = ("AdminNetworkPolicy", "CiliumClusterwide");
    let (calico, antrea) = ("GlobalNetworkPolicy", "ClusterNetworkPolicy.crd.antrea");
    for (kind, spec, expected) in [
        (admin, json!({"subject": {"namespaces": {}}}), ALL),
        (admin, json!({"subject": {"namespaces": is("team", "shop")}, "egress": [{}]}), NOT_POD),
        (admin, json!({"subject": {"namespaces": is("team", "shop")}, "ingress": [{}]}), ALL),
        (admin, json!({"subject": {"namespaces": is("team", "system")}, "ingress": [{}]}), NOBODY),
        (admin, json!({"subject": {"pods": {"podSelector": is("role", "db")}}, "egress": [{}]}), ALL),
        (admin, json!({"subject": {"pods": {"podSelector": is("role", "db"), "or": 1}}, "egress": [{}]}), NOT_POD),
        (admin, json!({"subject": {"nodes": {}}, "egress": "odd"}), NOT_POD),
        (admin, json!("no object"), NOBODY),
        (wide, cilium(is("role", "db")), ALL),
        (wide, cilium(is("k8s:role", "web")), NOT_POD),
        (wide, cilium(is("any:role", "db")), ALL),
        (wide, cilium(is("reserved:init", "")), NOT_POD),
        (wide, cilium(is("k8s:io.kubernetes.pod.namespace", "shop")), NOT_POD),
        (wide, cilium(is("io.kubernetes.pod.namespace", "other")), ALL),
        (wide, cilium(is("io.cilium.k8s.namespace.labels.team", "shop")), NOT_POD),
        (wide, cilium(is("io.cilium.k8s.namespace.labels.team", "other")), ALL),
        (wide, cilium(is("io.cilium.k8s.policy.serviceaccount", "a")), NOT_POD),
        (wide, cilium(lacks("role")), ALL),
        (wide, cilium(lacks("pod-template-hash")), NOT_POD),
        (wide, json!([cilium(is("role", "db")), cilium(is("role", "web"))]), NOT_POD),
        (wide, json!({"endpointSelector": {}, "egressDeny": [{}]}), NOT_POD),
        (wide, json!({"endpointSelector": {}, "enableDefaultDeny": {"ingress": true}}), NOBODY),
        ("CiliumNetworkPolicy", json!({"endpointSelector": {}, "ingress": [{}]}), ALL),
        (calico, json!({"selector": "role == 'db'", "egress": [{}]}), NOT_POD),
        (calico, json!({"types": ["Egress"]}), NOT_POD),
        (calico, json!({}), NOBODY),
        (antrea, json!({"appliedTo": [{"podSelector": is("role", "db")}], "egress": [{}]}), ALL),
        (antrea, json!({"egress": [{"appliedTo": [{"podSelector": is("role", "web")}]}]}), NOT_POD),
        (antrea, json!({"appliedTo": [{"group": "g"}], "ingress": [{}]}), NOBODY),
        ("Application", json!({"podSelector": is("role", "web"), "policyTypes": ["Egress"]}), NOT_POD),
        ("Application", json!({"podSelector": is("role", "db"), "egress": [{}]}), ALL),
    ] {
        assert_eq!(answered_beside(kind, &spec), expected, "{kind} {spec}");
    }
}

/// Whether a client is answered whose egress is open to these peers, on these UDP ports.
fn reaches(dns: &ClusterDns, to: &Value, ports: &[u16]) -> bool {
    let ports = ports
        .iter()
        .map(|it| json!({"protocol": "UDP", "port": it}));
    let mut policy = egress(&json!([{"to": to, "ports": ports.collect::<Vec<_>>()}]));
    policy.set_dns(dns);
    answers(&policy)
}

#[test]
fn a_port_that_only_the_slices_name_must_be_open_too() {
    let mut dns = dns_at(&json!(53), &[]);
    dns.slices = vec![parse(&json!({
        "metadata": {"name": "a"},
        "ports": [{"protocol": "UDP", "port": 5353}],
        "endpoints": [{"addresses": ["10.244.0.5"]}],
    }))];
    assert!(!reaches(&dns, &json!([]), &[53]));
    assert!(reaches(&dns, &json!([]), &[53, 5353]));
}

#[test]
fn a_rule_for_the_dns_pods_does_not_open_a_cache_in_front_of_them() {
    let dns_pods =
        json!([{"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "dns"}}}]);
    let plain = dns_at(&json!(53), &[]);
    let link_local = ClusterDns {
        nameserver: "169.254.20.10".parse().ok(),
        ..plain.clone()
    };
    let no_service = ClusterDns {
        service: None,
        ..link_local.clone()
    };
    let redirected = ClusterDns {
        local_caches: vec![parse(
            &json!({"metadata": {"namespace": "kube-system", "name": "c"}}),
        )],
        ..plain.clone()
    };
    assert!(reaches(&plain, &dns_pods, &[53]));
    for dns in [link_local, no_service, redirected] {
        assert!(!reaches(&dns, &dns_pods, &[53]), "{dns:?}");
        assert!(reaches(&dns, &json!([]), &[53]), "{dns:?}");
    }
}
