//! Why `_<port>._<protocol>.<service>` has no SRV records.

use super::Inquiry;
use super::facts::Service;
use super::name::{Part, ServiceName, nearest};
use super::report::{Cause, Code, some_of};

impl Inquiry<'_> {
    /// Why a Service has no SRV records for a port. `empty` means that it has no ready endpoint.
    pub(super) fn port(
        &self,
        service: &Service,
        name: &str,
        protocol: &str,
        empty: bool,
    ) -> Option<Cause> {
        let ports = &service.slim.ports;
        let whole = |name: &str, protocol: &str| {
            let part = Part::Port {
                name: name.to_owned(),
                protocol: protocol.to_owned(),
            };
            ServiceName {
                part,
                service: service.slim.key.clone(),
            }
            .whole(&self.settings.domain)
        };
        let cause = |code, problem: String, fix: String, field: String| {
            Some(Cause::new(code, problem, fix).at(service.object(), field))
        };
        if let Some((index, port)) = ports.iter().enumerate().find(|(_, port)| port.name == name) {
            let right = port.protocol.as_str();
            if right != protocol {
                let problem = format!("port {name:?} is {right}, not {protocol}");
                return cause(
                    Code::PortWrong,
                    problem,
                    format!("use {}", whole(name, right)),
                    format!("spec.ports[{index}].protocol"),
                );
            }
            if empty {
                return None;
            }
            let problem = format!("no ready pod has the port that {name:?} targets");
            let fix = "set targetPort to a number, or to the name of one of the containers' ports"
                .to_owned();
            return cause(
                Code::PortWrong,
                problem,
                fix,
                format!("spec.ports[{index}].targetPort"),
            );
        }
        if let Some((index, port)) = ports
            .iter()
            .enumerate()
            .find(|(_, port)| port.name.is_empty())
        {
            let problem = format!(
                "port {} has no name, and only named ports have SRV names of their own",
                port.port
            );
            return cause(
                Code::PortUnnamed,
                problem,
                format!("name it {name:?}"),
                format!("spec.ports[{index}].name"),
            );
        }
        let slip = nearest(name, ports.iter().map(|port| port.name.as_str()));
        let meant = ports
            .iter()
            .find(|port| Some(port.name.as_str()) == slip || port.port.to_string() == name);
        let fix = match meant {
            Some(port) => format!(
                "did you mean {}?",
                whole(&port.name, port.protocol.as_str())
            ),
            None if ports.is_empty() => "add it".to_owned(),
            None => format!(
                "add it, or use one of {}",
                some_of(ports.iter().map(|port| format!(
                    "_{}._{}",
                    port.name,
                    port.protocol.as_str()
                )))
            ),
        };
        cause(
            Code::PortWrong,
            format!("the Service has no port named {name:?}"),
            fix,
            "spec.ports".to_owned(),
        )
    }
}
