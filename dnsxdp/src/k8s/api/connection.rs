//! The client for the API server: its credentials, its proxy, its time limits and its counters.

use std::{
    env,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
    core::Status,
};
use tokio::time::{Instant, timeout_at};

use super::error::ApiError;
use crate::k8s::{metrics::Metrics, objects::printable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Reading the credentials may run a program, so a burst of 401 replies reloads them only once.
const RELOAD_PAUSE: Duration = Duration::from_secs(1);
const MAX_ERROR_BYTES: usize = 16 << 10;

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
        let loaded = load.await.map_err(|error| first_line(&error));
        loaded.with_context(|| format!("can't use --kubeconfig {}", path.display()))?
    } else {
        // `incluster_env` takes the server's IP address from the environment, so it needs no DNS.
        match Config::incluster_env() {
            Ok(config) => config,
            Err(in_pod) => Config::from_kubeconfig(&options).await.map_err(|error| {
                if env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
                    first_line(&in_pod).context(
                        "can't use the pod's service account; set automountServiceAccountToken: \
                         true, or give --kubeconfig FILE",
                    )
                } else {
                    first_line(&error).context(
                        "found no cluster; give --kubeconfig FILE, or --manifests PATH to run \
                         without one",
                    )
                }
            })?,
        }
    };
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let agent = HeaderValue::from_static(concat!("dnsxdp/", env!("CARGO_PKG_VERSION")));
    config.headers.push((header::USER_AGENT, agent));
    Ok(config)
}

/// Keeps only an error's first line: a YAML error goes on to quote the kubeconfig, with its secrets.
fn first_line(error: &impl ToString) -> anyhow::Error {
    let text = error.to_string();
    anyhow::Error::msg(printable(text.lines().next().unwrap_or_default()))
}

fn build(config: Config) -> Result<Client> {
    Client::try_from(config).map_err(|error| match error {
        // kube's message quotes the URL, with any password in it.
        kube::Error::ProxyProtocolUnsupported { .. } => anyhow::anyhow!(
            "can't use the proxy in the kubeconfig's proxy-url or in HTTPS_PROXY; start its URL \
             with http://, https:// or socks5://"
        ),
        _ => first_line(&error).context("can't use the credentials for the API server"),
    })
}

/// The scheme, host and port of a URL, which leaves out any password.
fn origin(url: &Uri) -> String {
    let scheme = url.scheme_str().unwrap_or("https");
    let port = url.port().map(|port| format!(":{port}"));
    format!(
        "{scheme}://{}{}",
        url.host().unwrap_or_default(),
        port.unwrap_or_default()
    )
}

/// The client that all of the agent's lists and watches share.
pub struct Connection {
    /// The server's address for messages, with that of its proxy if there is one.
    pub server: String,
    pub metrics: Metrics,
    kubeconfig: Option<PathBuf>,
    /// The client, and when its credentials were last read.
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
        // kube's own retries would hide when a watch began, and its decompression how many bytes
        // a list took on the wire.
        config.default_retry = false;
        config.disable_compression = true;
        let mut server = origin(&config.cluster_url);
        if let Some(proxy) = &config.proxy_url {
            server = format!("{server} (through the proxy {})", origin(proxy));
        }
        Ok((build(config)?, server))
    }

    /// Sends a request, and fails unless the status is 200. `deadline` covers the reply's body too.
    pub async fn send(
        &self,
        request: Request<Vec<u8>>,
        deadline: Instant,
    ) -> Result<Reply<'_>, ApiError> {
        self.metrics.requests.inc();
        let client = self.lock().0.clone();
        let response = timeout_at(deadline, client.send(request.map(Body::from)))
            .await
            .map_err(|_| ApiError::TimedOut)?
            .map_err(ApiError::unreachable)?;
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
                Err(reply.into_error().await)
            }
        }
    }

    /// Reads the credentials again. kube rereads a token file only once a minute, and a kubeconfig
    /// never.
    async fn reload(&self) {
        {
            let (_, loaded) = &mut *self.lock();
            if loaded.elapsed() < RELOAD_PAUSE {
                return;
            }
            *loaded = Instant::now();
        }
        match Self::connect(self.kubeconfig.as_deref()).await {
            // The watches' resource versions would mean nothing to another cluster.
            Ok((client, server)) if server == self.server => self.lock().0 = client,
            Ok(_) => tracing::warn!(
                "the kubeconfig now names another server or proxy; restart the agent to use it"
            ),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }

    fn lock(&self) -> MutexGuard<'_, (Client, Instant)> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A response whose body is yet to be read.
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

    /// The next part of the body, or `None` once the body is complete.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let frame = timeout_at(self.deadline, self.response.body_mut().frame())
            .await
            .map_err(|_| ApiError::TimedOut)?
            .transpose()
            .map_err(ApiError::unreachable)?;
        let bytes = frame.map(|frame| frame.into_data().unwrap_or_default());
        let length = bytes.as_ref().map_or(0, Bytes::len);
        self.metrics.received_bytes.inc_by(length as u64);
        Ok(bytes)
    }

    async fn into_error(mut self) -> ApiError {
        let mut body = Vec::new();
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = self.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        // A proxy or load balancer may answer in plain text.
        let message = match serde_json::from_slice::<Status>(&body) {
            Ok(status) => status.message,
            Err(_) => String::from_utf8_lossy(&body).into_owned(),
        };
        let wait = self.response.headers().get(header::RETRY_AFTER);
        ApiError::Refused {
            status: self.response.status(),
            message: printable(&message),
            retry_after: wait
                .and_then(|seconds| seconds.to_str().ok()?.parse().ok())
                .map(Duration::from_secs),
        }
    }
}
