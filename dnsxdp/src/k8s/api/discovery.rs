//! Asks the server which resources it serves. Every account may.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{Request, StatusCode};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIGroupList, APIResourceList};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{connection::Connection, error::ApiError};
use crate::k8s::{objects::PolicyKind, resource::Resource};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 4 << 20;

/// The most preferred version of its group that has `resource`.
pub async fn version_of(connection: &Connection, resource: Resource) -> Result<String, ApiError> {
    let group = get(connection, &format!("/apis/{}", resource.group)).await?;
    let version = versions(connection, group).await?.remove(resource.name);
    version.ok_or(ApiError::Refused {
        status: StatusCode::NOT_FOUND,
        message: String::new(),
        retry_after: None,
    })
}

/// The kinds of policy that the server has.
pub async fn policy_kinds(connection: &Connection) -> Result<Vec<PolicyKind>, ApiError> {
    let mut served = BTreeMap::new();
    for group in get::<APIGroupList>(connection, "/apis").await?.groups {
        if PolicyKind::ALL
            .iter()
            .any(|kind| kind.group() == group.name)
        {
            served.append(&mut versions(connection, group).await?);
        }
    }
    let all = PolicyKind::ALL.into_iter();
    Ok(all
        .filter(|kind| served.contains_key(kind.definition))
        .collect())
}

/// A version for each `PLURAL.GROUP`. The server lists a group's versions by preference.
async fn versions(
    connection: &Connection,
    group: APIGroup,
) -> Result<BTreeMap<String, String>, ApiError> {
    let mut versions = BTreeMap::new();
    for version in group.versions {
        let path = format!("/apis/{}", version.group_version);
        for resource in get::<APIResourceList>(connection, &path).await?.resources {
            let name = format!("{}.{}", resource.name, group.name);
            versions
                .entry(name)
                .or_insert_with(|| version.version.clone());
        }
    }
    Ok(versions)
}

async fn get<T: DeserializeOwned>(connection: &Connection, path: &str) -> Result<T, ApiError> {
    let request = Request::get(path)
        .body(Vec::new())
        .map_err(ApiError::bad_reply)?;
    let mut reply = connection.send(request, Instant::now() + TIMEOUT).await?;
    serde_json::from_slice(&reply.body(MAX_BYTES).await?).map_err(ApiError::bad_reply)
}
