//! A reverse proxy before the real API server, with the habits of real load balancers.

use std::error::Error;
use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use dnsxdp_tests::{ControlPlane, Netns};
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

type Body = Channel<Bytes, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    None,
    OnlyHttp1,
    /// Sends GOAWAY on each connection after this time, and lets its streams finish.
    GoesAway(Duration),
    /// Passes a response's headers on at once, and its body only when that is complete.
    BuffersBodies,
    /// Passes nothing on until the response is complete.
    BuffersAll,
    /// Resets a stream that has been silent for this long.
    DropsIdle(Duration),
    /// Breaks the streams of Services, and answers new requests for them with 500.
    FailsServices,
}

/// It runs until it is dropped.
pub struct Front {
    pub port: u16,
    pub habit: watch::Sender<Habit>,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    connections: AtomicUsize,
    /// The `timeoutSeconds` of each watch.
    watches: Mutex<Vec<u32>>,
}

#[derive(Clone)]
struct Relay {
    server: kube::Client,
    habit: watch::Receiver<Habit>,
    seen: Arc<Seen>,
}

impl Front {
    /// It shows the API server's own certificate, and uses the administrator's rights.
    pub fn start(netns: &Netns, plane: &ControlPlane, habit: Habit) -> Result<Self> {
        let kubeconfig = Kubeconfig::read_from(plane.admin_kubeconfig())?;
        let cluster = kubeconfig.clusters[0].cluster.as_ref();
        let certificate = cluster.and_then(|it| it.certificate_authority.as_ref());
        let tls = acceptor(Path::new(certificate.context("no certificate")?), habit)?;
        netns.enter(|| {
            let listener = std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            listener.set_nonblocking(true)?;
            let front = Self {
                port: listener.local_addr()?.port(),
                habit: watch::Sender::new(habit),
                seen: Arc::default(),
            };
            let (habit, seen) = (front.habit.subscribe(), front.seen.clone());
            let serve = async move {
                let options = KubeConfigOptions::default();
                let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?;
                (config.disable_compression, config.default_retry) = (true, false);
                config.proxy_url = None;
                let server = config.try_into()?;
                let relay = Relay {
                    server,
                    habit,
                    seen,
                };
                relay.accept(TcpListener::from_std(listener)?, tls).await
            };
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            thread::spawn(move || runtime.block_on(serve).expect("the front runs"));
            Ok(front)
        })
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.seen.connections.load(Ordering::Relaxed)
    }

    /// How many watches were asked to last for minutes.
    pub fn long_watches(&self) -> usize {
        let watches = self.seen.watches.lock().unwrap();
        watches.iter().filter(|seconds| **seconds >= 300).count()
    }
}

fn acceptor(certificate: &Path, habit: Habit) -> Result<TlsAcceptor> {
    let chain =
        CertificateDer::pem_slice_iter(&fs::read(certificate)?).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(&fs::read(certificate.with_extension("key"))?)?;
    #[expect(deprecated, reason = "the agent builds ring anyway")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let mut config = config.with_single_cert(chain, key)?;
    let protocol = if habit == Habit::OnlyHttp1 {
        "http/1.1"
    } else {
        "h2"
    };
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config).into())
}

impl Relay {
    async fn accept(mut self, listener: TcpListener, tls: TlsAcceptor) -> Result<()> {
        loop {
            tokio::select! {
                accepted = listener.accept() => drop(tokio::spawn(self.clone().serve(accepted?.0, tls.clone()))),
                Err(_) = self.habit.changed() => return Ok(()),
            }
        }
    }

    async fn serve(self, stream: TcpStream, tls: TlsAcceptor) -> Result<()> {
        self.seen.connections.fetch_add(1, Ordering::Relaxed);
        stream.set_nodelay(true)?;
        let (stream, habit) = (
            TokioIo::new(tls.accept(stream).await?),
            *self.habit.borrow(),
        );
        let service = service_fn(move |request| self.clone().forward(request));
        if habit == Habit::OnlyHttp1 {
            return Ok(http1::Builder::new()
                .serve_connection(stream, service)
                .await?);
        }
        let connection =
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service);
        let mut connection = std::pin::pin!(connection);
        if let Habit::GoesAway(after) = habit {
            if let Ok(ended) = timeout(after, connection.as_mut()).await {
                return Ok(ended?);
            }
            connection.as_mut().graceful_shutdown();
        }
        Ok(connection.await?)
    }

    async fn forward(mut self, request: Request<Incoming>) -> Result<Response<Body>> {
        let target = request
            .uri()
            .path_and_query()
            .context("no path")?
            .to_string();
        let seconds = target
            .split('&')
            .find_map(|it| it.strip_prefix("timeoutSeconds=")?.parse::<u32>().ok());
        self.seen.watches.lock().unwrap().extend(seconds);
        let of_services = target.starts_with("/api/v1/services");
        let fails = move |habit: &Habit| of_services && *habit == Habit::FailsServices;
        let (habit, (mut sender, body)) = (*self.habit.borrow(), Channel::new(1));
        if fails(&habit) {
            return Ok(Response::builder()
                .status(StatusCode::INTERNAL_SERVER_ERROR)
                .body(body)?);
        }

        let mut onward = Request::get(target).body(kube::client::Body::empty())?;
        onward.headers_mut().clone_from(request.headers());
        onward.headers_mut().remove("authorization");
        let (head, mut source) = self.server.send(onward).await?.into_parts();
        if habit == Habit::BuffersAll {
            source = source.collect().await?.to_bytes().into();
        }
        tokio::spawn(async move {
            let copied = tokio::select! {
                copied = copy(source, &mut sender, habit) => copied,
                _ = self.habit.wait_for(fails) => Err(anyhow::anyhow!("broken on purpose")),
            };
            if let Err(error) = copied {
                sender.abort(error.into());
            }
        });
        let mut response = Response::new(body);
        *response.status_mut() = head.status;
        let encoding = head.headers.get("content-encoding").cloned();
        response
            .headers_mut()
            .extend(encoding.map(|it| (hyper::header::CONTENT_ENCODING, it)));
        Ok(response)
    }
}

async fn copy(
    mut source: kube::client::Body,
    sender: &mut Sender<Bytes, Box<dyn Error + Send + Sync>>,
    habit: Habit,
) -> Result<()> {
    if habit == Habit::BuffersBodies {
        source = source.collect().await?.to_bytes().into();
    }
    loop {
        let idle = async {
            match habit {
                Habit::DropsIdle(limit) => sleep(limit).await,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            frame = source.frame() => match frame {
                Some(frame) => sender.send(frame?).await?,
                None => return Ok(()),
            },
            () = idle => anyhow::bail!("idle"),
        }
    }
}
