//! `/healthz`, `/readyz` and `/metrics`. They have a thread of their own, as the agent's is busy for
//! seconds while it refills the maps.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{self, SocketAddr};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::report::Readiness;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST: usize = 16 << 10;
const MAX_TIME: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Without a heartbeat for this long, the agent's thread is taken to hang.
const MAX_SILENCE: Duration = Duration::from_mins(1);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn bind(address: Option<SocketAddr>) -> Result<Option<net::TcpListener>> {
    let Some(address) = address else {
        return Ok(None);
    };
    let listener = net::TcpListener::bind(address);
    let fix = || format!("listening on {address}: choose a free port of this node with --listen");
    listener.map(Some).with_context(fix)
}

/// Dropping it closes the port, which a successor needs as soon as it has the pins' lock.
pub struct Server(Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>);

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A panic has printed its own message.
            let _ = thread.join();
        }
    }
}

/// Call it on the agent's thread, whose health it reports.
pub fn start(
    listener: net::TcpListener,
    registry: Registry,
    readiness: watch::Receiver<Readiness>,
) -> Result<Server> {
    let (beat, heartbeat) = watch::channel(Instant::now());
    spawn_local(async move {
        while beat.send(Instant::now()).is_ok() {
            sleep(HEARTBEAT).await;
        }
    });
    let routes = Routes {
        registry,
        readiness,
        heartbeat,
    };
    listener.set_nonblocking(true)?;
    let (stop, stopped) = oneshot::channel();
    let thread = crate::threads::spawn("http", async move || {
        match TcpListener::from_std(listener) {
            Ok(listener) => tokio::select! {
                () = serve(listener, Rc::new(routes)) => {}
                _ = stopped => {}
            },
            Err(error) => tracing::error!(%error, "can't serve --listen; restart the agent"),
        }
    })?;
    Ok(Server(Some((stop, thread))))
}

async fn serve(listener: TcpListener, routes: Rc<Routes>) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // `accept` most likely ran out of file descriptors.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // The oldest connection is closed, so that idle connections can't lock out the kubelet's probes.
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(spawn_local(serve_connection(stream, routes.clone())));
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, routes: Rc<Routes>) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(routes.answer(&request))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST)
        .serve_connection(TokioIo::new(stream), service);
    // A client that errs or is too slow just loses its connection.
    let _ = timeout(MAX_TIME, connection).await;
}

struct Routes {
    registry: Registry,
    readiness: watch::Receiver<Readiness>,
    /// When the agent's thread last ran its tasks.
    heartbeat: watch::Receiver<Instant>,
}

impl Routes {
    fn answer<B>(&self, request: &Request<B>) -> Response<String> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        }
        match request.uri().path() {
            "/healthz" | "/livez" if self.heartbeat.borrow().elapsed() > MAX_SILENCE => {
                text(StatusCode::SERVICE_UNAVAILABLE, "the agent's loop hangs")
            }
            "/healthz" | "/livez" => text(StatusCode::OK, "ok"),
            "/readyz" => match *self.readiness.borrow() {
                Readiness::Ready => text(StatusCode::OK, "ok"),
                waiting => text(StatusCode::SERVICE_UNAVAILABLE, waiting.as_str()),
            },
            "/metrics" => {
                let mut body = String::new();
                match encode(&mut body, &self.registry) {
                    Ok(()) => response(StatusCode::OK, OPEN_METRICS, body),
                    Err(_) => text(StatusCode::INTERNAL_SERVER_ERROR, "can't read the counters"),
                }
            }
            _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
        }
    }
}

fn text(status: StatusCode, line: &str) -> Response<String> {
    response(status, "text/plain", format!("{line}\n"))
}

fn response(status: StatusCode, kind: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_unhealthy_after_a_minute_without_a_heartbeat() {
        let status = |seconds| {
            let last = Instant::now()
                .checked_sub(Duration::from_secs(seconds))
                .unwrap();
            let routes = Routes {
                registry: Registry::default(),
                readiness: watch::channel(Readiness::Ready).1,
                heartbeat: watch::channel(last).1,
            };
            routes
                .answer(&Request::get("/healthz").body(()).unwrap())
                .status()
        };
        assert_eq!(status(30), StatusCode::OK);
        assert_eq!(status(61), StatusCode::SERVICE_UNAVAILABLE);
    }
}
