//! Why `_<port>._<protocol>.<service>` has no SRV records.

use super::diagnosis::{Cause, Code, some_of};
use super::facts::{Facts, Service};
use super::name::{Prefix, ServiceName, nearest};
use super::records::if_resolving;
use crate::k8s::objects::ServicePort;

/// Why a Service has no SRV records for a port. `empty` means that it has no ready endpoint.
pub fn port_cause(
    facts: &Facts,
    service: &Service,
    name: &str,
    protocol: &str,
    empty: bool,
) -> Option<Cause> {
    let (key, ports) = (&service.slim.key, &service.slim.ports);
    let resolving = |port: &ServicePort| {
        let (name, protocol) = (port.name.to_string(), port.protocol.as_str().to_owned());
        let (prefix, service) = (Prefix::Port { name, protocol }, key.clone());
        if_resolving(facts, &ServiceName { prefix, service })
    };
    let labels = |port: &ServicePort| format!("_{}._{}", port.name, port.protocol.as_str());
    let named = |name: &str| ports.iter().enumerate().find(|(_, port)| port.name == name);
    let cause = |code, problem, fix, field: String| {
        Some(Cause::new(code, problem, fix).at(service.object(), format!("spec.ports{field}")))
    };
    if let Some((index, port)) = named(name) {
        let right = port.protocol.as_str();
        if right != protocol {
            let problem = format!("port {name:?} is {right}, not {protocol}");
            let fix = match resolving(port) {
                Some(name) => format!("use {name}"),
                None => format!("ask for _{right}, once the port has a ready endpoint"),
            };
            return cause(Code::PortWrong, problem, fix, format!("[{index}].protocol"));
        }
        let problem = format!("no ready pod has the port that {name:?} targets");
        let fix = "set targetPort to a number, or to the name of one of the containers' ports";
        let field = format!("[{index}].targetPort");
        return cause(Code::PortWrong, problem, fix.to_owned(), field).filter(|_| !empty);
    }
    if let Some((index, ServicePort { port, .. })) = named("") {
        let problem = format!("port {port} has no name, and only named ports have SRV names");
        let fix = format!("name the port {name:?}");
        return cause(Code::PortUnnamed, problem, fix, format!("[{index}].name"));
    }
    let similar = nearest(name, ports.iter().map(|port| port.name.as_str()));
    let is_meant =
        |port: &&ServicePort| Some(&*port.name) == similar || port.port.to_string() == name;
    let others = some_of(
        ports
            .iter()
            .filter(|it| resolving(it).is_some())
            .map(labels),
    );
    let fix = match ports.iter().find(is_meant).and_then(resolving) {
        Some(name) => format!("did you mean {name}?"),
        None if others.is_empty() => "add the port".to_owned(),
        None => format!("add the port, or use one of {others}"),
    };
    let problem = format!("the Service has no port named {name:?}");
    cause(Code::PortWrong, problem, fix, String::new())
}
