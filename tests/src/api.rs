//! JSON requests to the API server over kept connections, fast enough for thousands of changes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::http::Request;
use ureq::tls::TlsConfig;

use crate::Netns;

/// A client of the API server. Clones share connections, and threads may share one.
#[derive(Clone)]
pub struct Api {
    netns: Netns,
    http: ureq::Agent,
    server: &'static str,
    authorization: String,
}

impl Api {
    pub(crate) fn new(netns: &Netns, server: &'static str, token: &str) -> Self {
        #[expect(deprecated, reason = "the agent builds ring anyway")]
        let provider = rustls::crypto::ring::default_provider();
        // The server makes its own certificate, and nothing else listens in its namespace.
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .disable_verification(true);
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_mins(1)))
            .tls_config(tls.build());
        Self {
            netns: netns.clone(),
            http: config.build().new_agent(),
            server,
            authorization: format!("Bearer {token}"),
        }
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.request("GET", path, &Value::Null)
    }

    /// Adds `object` to the collection at `path`.
    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.request("POST", path, object)
    }

    pub fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.request("PUT", path, object)
    }

    /// Applies a JSON merge patch.
    pub fn patch(&self, path: &str, changes: &Value) -> Result<Value> {
        self.request("PATCH", path, changes)
    }

    pub fn delete(&self, path: &str) -> Result<Value> {
        self.request("DELETE", path, &Value::Null)
    }

    /// Any status but 2xx is an error. A null body is left out; a reply that isn't JSON is a string.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let content_type = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header("authorization", &self.authorization)
            .header("content-type", content_type);
        let reply = self.netns.enter(|| {
            let mut response = match body {
                Value::Null => self.http.run(request.body(())?)?,
                _ => self.http.run(request.body(body.to_string())?)?,
            };
            let text = response.body_mut().with_config().read_to_string()?;
            ensure!(
                response.status().is_success(),
                "{}: {text}",
                response.status()
            );
            Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
        });
        reply.with_context(|| format!("{method} {path}"))
    }
}
