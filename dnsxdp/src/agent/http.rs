//! `/healthz`, `/readyz` and `/metrics`. They share the agent's thread, so a reply shows that it runs.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::report::Readiness;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST: usize = 16 << 10;
const MAX_TIME: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn bind(address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    let Some(address) = address else {
        return Ok(None);
    };
    let listener = TcpListener::bind(address).await;
    let fix = || format!("listening on {address}: choose a free port of this node with --listen");
    listener.map(Some).with_context(fix)
}

pub async fn serve(
    listener: TcpListener,
    registry: Registry,
    readiness: watch::Receiver<Readiness>,
) {
    let routes = Rc::new(Routes {
        registry,
        readiness,
    });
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
}

impl Routes {
    fn answer<B>(&self, request: &Request<B>) -> Response<String> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        }
        match request.uri().path() {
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
