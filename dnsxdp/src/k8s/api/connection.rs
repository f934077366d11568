//! The HTTP client: its credentials, its time limits and its counters.

use std::{
    env,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use super::failure::Failure;
use crate::k8s::{Metrics, objects::printable};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// Reading the credentials may run a program, so a burst of refusals does it once.
const RELOAD_PAUSE: Duration = Duration::from_secs(1);
const MAX_REFUSAL_BYTES: usize = 16 << 10;

/// A client for `kubeconfig`; without one, for the pod's service account, else for the user's own
/// kubeconfig.
pub async fn client(kubeconfig: Option<&Path>) -> Result<Client> {
    build(configure(kubeconfig).await?)
}

async fn configure(kubeconfig: Option<&Path>) -> Result<Config> {
    let options = KubeConfigOptions::default();
    let mut config = if let Some(path) = kubeconfig {
        let load =
            async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
        let loaded = load.await.map_err(|error| plain(&error));
        loaded.with_context(|| format!("can't use --kubeconfig {}", path.display()))?
    } else {
        // This takes the server's address from the environment, so it needs no DNS.
        match Config::incluster_env() {
            Ok(config) => config,
            Err(in_pod) => Config::from_kubeconfig(&options).await.map_err(|error| {
                if env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
                    plain(&in_pod).context(
                        "can't use the pod's service account; set automountServiceAccountToken: \
                         true, or give --kubeconfig FILE",
                    )
                } else {
                    plain(&error).context(
                        "found no cluster; give --kubeconfig FILE, or --manifests PATH to run \
                         without one",
                    )
                }
            })?,
        }
    };
    config.connect_timeout = Some(CONNECT_LIMIT);
    let agent = HeaderValue::from_static(concat!("dnsxdp/", env!("CARGO_PKG_VERSION")));
    config.headers.push((header::USER_AGENT, agent));
    Ok(config)
}

/// The first line only: a YAML error goes on to quote the file, which holds secrets.
fn plain(error: &impl ToString) -> anyhow::Error {
    let text = error.to_string();
    anyhow::Error::msg(printable(text.lines().next().unwrap_or_default()))
}

fn build(config: Config) -> Result<Client> {
    let client = Client::try_from(config).map_err(|error| plain(&error));
    client.context("can't use the credentials for the API server")
}

pub struct Connection {
    pub server: String,
    pub metrics: Metrics,
    kubeconfig: Option<PathBuf>,
    /// With the time at which its credentials were read.
    client: Mutex<(Client, Instant)>,
}

impl Connection {
    pub async fn open(kubeconfig: Option<&Path>, metrics: Metrics) -> Result<Self> {
        let (client, server) = Self::connect(kubeconfig).await?;
        Ok(Self {
            server,
            metrics,
            kubeconfig: kubeconfig.map(Path::to_owned),
            client: Mutex::new((client, Instant::now())),
        })
    }

    async fn connect(kubeconfig: Option<&Path>) -> Result<(Client, String)> {
        let mut config = configure(kubeconfig).await?;
        // A hidden retry would blur when a watch began, and hidden inflating what a list cost.
        config.default_retry = false;
        config.disable_compression = true;
        let url = &config.cluster_url;
        let port = url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        let scheme = url.scheme_str().unwrap_or("https");
        let server = format!("{scheme}://{}{port}", url.host().unwrap_or_default());
        Ok((build(config)?, server))
    }

    /// Sends a request and returns its reply, if that is a success. All of it is due by `deadline`.
    pub async fn send(
        &self,
        request: Request<Vec<u8>>,
        deadline: Instant,
    ) -> Result<Reply<'_>, Failure> {
        self.metrics.requests.inc();
        let client = self.lock().0.clone();
        let response = timeout_at(deadline, client.send(request.map(Body::from)))
            .await
            .map_err(|_| Failure::Silent)?
            .map_err(Failure::unreachable)?;
        let reply = Reply {
            response,
            deadline,
            metrics: &self.metrics,
        };
        match reply.response.status() {
            StatusCode::OK => Ok(reply),
            status => {
                if status == StatusCode::UNAUTHORIZED {
                    self.reload().await;
                }
                Err(reply.into_refusal().await)
            }
        }
    }

    /// kube reads a token file again only once a minute, and a kubeconfig never.
    async fn reload(&self) {
        {
            let (_, loaded) = &mut *self.lock();
            if loaded.elapsed() < RELOAD_PAUSE {
                return;
            }
            *loaded = Instant::now();
        }
        match Self::connect(self.kubeconfig.as_deref()).await {
            // Our versions mean nothing to another cluster.
            Ok((client, server)) if server == self.server => self.lock().0 = client,
            Ok(_) => tracing::warn!("the kubeconfig now names another server; restart to use it"),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }

    fn lock(&self) -> MutexGuard<'_, (Client, Instant)> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Reply<'a> {
    response: Response<Body>,
    deadline: Instant,
    metrics: &'a Metrics,
}

impl Reply<'_> {
    pub fn is_gzip(&self) -> bool {
        let encoding = self.response.headers().get(header::CONTENT_ENCODING);
        encoding.is_some_and(|encoding| encoding == "gzip")
    }

    /// The next part of the body, or `None` at its proper end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        let frame = timeout_at(self.deadline, self.response.body_mut().frame())
            .await
            .map_err(|_| Failure::Silent)?
            .transpose()
            .map_err(Failure::unreachable)?;
        let bytes = frame.map(|frame| frame.into_data().unwrap_or_default());
        let length = bytes.as_ref().map_or(0, Bytes::len);
        self.metrics.received_bytes.inc_by(length as u64);
        Ok(bytes)
    }

    async fn into_refusal(mut self) -> Failure {
        let mut body = Vec::new();
        while body.len() < MAX_REFUSAL_BYTES
            && let Ok(Some(chunk)) = self.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let message = match serde_json::from_slice::<Status>(&body) {
            Ok(status) => status.message,
            Err(_) => String::from_utf8_lossy(&body).into_owned(),
        };
        let wait = self.response.headers().get(header::RETRY_AFTER);
        Failure::Refused {
            status: self.response.status(),
            message: printable(&message),
            retry_after: wait
                .and_then(|seconds| seconds.to_str().ok()?.parse().ok())
                .map(Duration::from_secs),
        }
    }
}

/// How the API reports a failure, as a reply's body or as a watch's last event.
#[derive(Deserialize)]
pub struct Status {
    #[serde(default)]
    code: u16,
    #[serde(default)]
    message: String,
    details: Option<Details>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    retry_after_seconds: Option<u64>,
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Refused {
            status: StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            message: printable(&status.message),
            retry_after: status
                .details
                .and_then(|details| details.retry_after_seconds)
                .map(Duration::from_secs),
        }
    }
}
