//! Why a request failed, and what to do about it.

use std::{error::Error, time::Duration};

use http::StatusCode;

use super::Resource;
use crate::k8s::objects::printable;

#[derive(Debug)]
pub enum Failure {
    /// No connection, or one that broke.
    Unreachable(String),
    /// No reply, or no end to it, in time.
    Silent,
    Refused {
        status: StatusCode,
        message: String,
        retry_after: Option<Duration>,
    },
    /// A reply that isn't what the API sends.
    Garbled(String),
}

impl Failure {
    pub fn unreachable(error: impl Error) -> Self {
        // The outer errors only name the layers that it passed through.
        let mut cause: &dyn Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self::Unreachable(printable(&cause.to_string()))
    }

    #[expect(clippy::needless_pass_by_value, reason = "to fit `map_err`")]
    pub fn garbled(error: impl ToString) -> Self {
        Self::Garbled(printable(&error.to_string()))
    }

    pub fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }

    /// Whether the server can't resume from our version, so that only a new list helps: it has
    /// dropped that part of its history, or says that it hasn't reached it. Its watch cache never says
    /// that, so a restore of etcd to an earlier revision goes unnoticed.
    pub fn needs_list(&self) -> bool {
        self.is(StatusCode::GONE)
            || matches!(self, Self::Refused { message, .. } if message.contains("Too large resource version"))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// The cause and the fix. It names the resource only if the fix depends on it.
    pub fn advice(&self, resource: Resource, server: &str) -> String {
        const ADDRESS: &str = "Check that it is up, and that this node can reach that address, which \
            comes from the kubeconfig or, in a pod, from KUBERNETES_SERVICE_HOST and \
            KUBERNETES_SERVICE_PORT. To run without a cluster, use --manifests";
        let name = resource.name();
        match self {
            Self::Unreachable(cause) if cause.contains("certificate") => format!(
                "can't trust the API server at {server}: {cause}. Check the certificate authority \
                 and the server's name in the kubeconfig, and this node's clock"
            ),
            Self::Unreachable(cause) => {
                format!("can't reach the API server at {server}: {cause}. {ADDRESS}")
            }
            Self::Silent => {
                format!("the API server at {server} didn't answer in time. {ADDRESS}")
            }
            Self::Garbled(cause) => format!(
                "can't read what {server} sent for {name}: {cause}. Check that this address is a \
                 Kubernetes API server's, and any proxy before it"
            ),
            Self::Refused {
                status, message, ..
            } => match *status {
                StatusCode::UNAUTHORIZED => format!(
                    "the API server at {server} rejects our credentials (401). Renew those in the \
                     kubeconfig, or check that the pod's service account still exists"
                ),
                StatusCode::FORBIDDEN => format!(
                    "RBAC forbids reading {name} (403): {message}. Bind a ClusterRole that allows \
                     list and watch on {name} in the API group {:?}, as the Helm chart does",
                    resource.group()
                ),
                StatusCode::TOO_MANY_REQUESTS => format!(
                    "the API server at {server} asks us to slow down (429). If that lasts, give \
                     dnsxdp's FlowSchema more room, or raise --max-stale for fewer requests"
                ),
                StatusCode::NOT_FOUND => format!(
                    "the server at {server} doesn't serve {name} (404). dnsxdp needs an API server \
                     of Kubernetes 1.21 or later"
                ),
                _ => format!(
                    "the API server at {server} failed to send {name} ({status}): {message}. See \
                     its log"
                ),
            },
        }
    }
}
