//! The slices that the EndpointSlice controller would make.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, Service};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{key_of, placeholder, pods};
use crate::explain::world::{Scope, Selection};
use crate::k8s::objects::{Key, Labels};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const CONTROLLER: &str = "endpointslice-controller.k8s.io";

/// The selected slices of the Services that have a selector, and no slice among those `given`.
///
/// None in a namespace of which the files hold the controller's own slices: there, a Service without
/// one really lacks it.
pub(super) fn derived(
    objects: &[Value],
    selection: &Selection,
    given: &[Value],
) -> Result<Vec<Value>, String> {
    let service_of = |slice: &Value| {
        let name = slice["metadata"]["labels"][SERVICE_NAME].as_str()?;
        Some(Key::new(&key_of(slice)?.namespace, name))
    };
    let covered: BTreeSet<_> = given.iter().filter_map(service_of).collect();
    let mut services = Selection::all::<Service>();
    services.scope = selection.scope.clone();
    let labels = selection.labels.as_deref();
    services.name = labels.and_then(|it| Some(it.split_once('=')?.1.to_owned()));

    let mut pods = Selection::all::<Pod>();
    pods.scope = selection.scope.clone();
    let mut pods = pods.pick(objects)?;
    // All slices are read only to find an address, which a planned pod lacks.
    pods.retain(|pod| selection.scope != Scope::AllNamespaces || !pods::is_planned(pod));

    let is_dumped = |it: &&Value| {
        it["kind"] == "EndpointSlice" && it["metadata"]["labels"][MANAGED_BY] == CONTROLLER
    };
    let dumped = objects.iter().filter(is_dumped).filter_map(key_of);
    let dumped: BTreeSet<_> = dumped.map(|key| key.namespace).collect();
    let lacks_slices = |key: &Key| !covered.contains(key) && !dumped.contains(&key.namespace);

    let mut slices = Vec::new();
    for service in services.pick(objects)? {
        if let Some(key) = key_of(&service).filter(lacks_slices) {
            slices.extend(of_service(&key, &service["spec"], &pods));
        }
    }
    Ok(slices)
}

fn of_service(key: &Key, spec: &Value, pods: &[Value]) -> Vec<Value> {
    let labels = |value| Labels::deserialize(value).unwrap_or_default();
    let selector = labels(&spec["selector"]);
    if selector.is_empty() || spec["type"] == "ExternalName" {
        return Vec::new();
    }
    // A slice holds one family and one set of ports.
    let mut groups: BTreeMap<_, (Value, Vec<Value>)> = BTreeMap::new();
    for (index, pod) in pods.iter().enumerate() {
        let ended = ["Succeeded", "Failed"].map(Value::from);
        if pod["metadata"]["namespace"] != *key.namespace
            || !labels(&pod["metadata"]["labels"]).includes(&selector)
            || ended.contains(&pod["status"]["phase"])
        {
            continue;
        }
        let ports = ports(spec, pod);
        for address in addresses(spec, pod, index) {
            let group = groups.entry((family(address), ports.to_string()));
            let (_, endpoints) = group.or_insert_with(|| (ports.clone(), Vec::new()));
            endpoints.push(endpoint(key, spec, pod, address));
        }
    }
    let slice = |(index, ((family, _), (ports, endpoints)))| {
        let (name, labels) = (
            format!("{}-{index}", key.name),
            json!({SERVICE_NAME: key.name}),
        );
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": name, "namespace": key.namespace, "labels": labels},
            "addressType": family,
            "ports": ports,
            "endpoints": endpoints,
        })
    };
    groups.into_iter().enumerate().map(slice).collect()
}

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The pod's addresses of the Service's families.
fn addresses(spec: &Value, pod: &Value, index: usize) -> BTreeSet<IpAddr> {
    if pods::is_planned(pod) {
        return [placeholder(index).into()].into();
    }
    let parse = |text: &Value| text.as_str()?.parse::<IpAddr>().ok();
    let status = &pod["status"];
    let all = each(&status["podIPs"]).map(|it| &it["ip"]);
    let all: Vec<_> = [&status["podIP"]]
        .into_iter()
        .chain(all)
        .filter_map(parse)
        .collect();
    let dual = (spec["ipFamilyPolicy"].as_str()).is_some_and(|it| it.ends_with("DualStack"));
    let wanted = |address: &&IpAddr| match spec["ipFamilies"].as_array() {
        Some(families) => families.iter().any(|it| it == family(**address)),
        None => dual || address.is_ipv4() == all[0].is_ipv4(),
    };
    all.iter().filter(wanted).copied().collect()
}

/// The Service's ports that the pod has, each with its number there.
fn ports(spec: &Value, pod: &Value) -> Value {
    let protocol = |port: &Value| port["protocol"].as_str().unwrap_or("TCP").to_owned();
    let port = |port: &Value| {
        let number = match &port["targetPort"] {
            Value::Null => &port["port"],
            name @ Value::String(_) => {
                let mut all = each(&pod["spec"]["containers"]).flat_map(|it| each(&it["ports"]));
                &all.find(|it| it["name"] == *name && protocol(it) == protocol(port))?["containerPort"]
            }
            number => number,
        };
        let name = port["name"].as_str().unwrap_or_default();
        Some(json!({"name": name, "protocol": protocol(port), "port": number}))
    };
    each(&spec["ports"]).filter_map(port).collect()
}

fn endpoint(service: &Key, spec: &Value, pod: &Value, address: IpAddr) -> Value {
    let mut conditions = each(&pod["status"]["conditions"]);
    let serving = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
    let ready = spec["publishNotReadyAddresses"] == true
        || (serving && pod["metadata"]["deletionTimestamp"].is_null());
    let target =
        json!({"kind": "Pod", "name": pod["metadata"]["name"], "namespace": service.namespace});
    let mut endpoint =
        json!({"addresses": [address], "conditions": {"ready": ready}, "targetRef": target});
    if pod["spec"]["subdomain"] == *service.name && !super::is_blank(&pod["spec"]["hostname"]) {
        endpoint["hostname"] = pod["spec"]["hostname"].clone();
    }
    endpoint
}
