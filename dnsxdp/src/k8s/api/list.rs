//! Lists objects in compressed pages. Each page becomes slim objects before the next is requested.

use std::{
    io::{self, Write},
    time::Duration,
};

use flate2::write::GzDecoder;
use http::{HeaderValue, header};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    connection::{Connection, Reply},
    error::ApiError,
    query::ApiQuery,
};
use crate::k8s::objects::{Change, Object, decode, printable};
use crate::k8s::resource::Resource;

/// The API server's own time limit for a request.
const PAGE_TIMEOUT: Duration = Duration::from_mins(1);
/// Pages are sized to come to about this much JSON, which is all that a list holds at a time.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE_OBJECTS: u32 = 50;
const MAX_PAGE_OBJECTS: u32 = 500;
/// Only a server that ignores `limit`, or isn't an API server, sends a page near this size.
const MAX_PAGE_BYTES: usize = 512 << 20;

pub struct Listing<T> {
    pub objects: Vec<T>,
    /// The resource version from which a watch continues.
    pub version: String,
}

#[derive(Deserialize)]
#[serde(expecting = "a list")]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: Option<String>,
}

pub async fn list<T: Object>(
    connection: &Connection,
    query: &ApiQuery,
) -> Result<Listing<T>, ApiError> {
    let mut objects = Vec::new();
    let mut json = PageBuffer(Vec::new());
    // A node's Pods fit one page. For a second page, an older server would read all Pods from etcd.
    let mut limit = if query.resource.name == Resource::PODS.name {
        MAX_PAGE_OBJECTS
    } else {
        FIRST_PAGE_OBJECTS
    };
    let mut after = None;
    loop {
        let mut request = query.page(limit, after)?;
        let gzip = HeaderValue::from_static("gzip");
        request.headers_mut().insert(header::ACCEPT_ENCODING, gzip);
        let deadline = Instant::now() + PAGE_TIMEOUT;
        json.0.clear();
        read(connection.send(request, deadline).await?, &mut json).await?;

        let page = parse(connection, query.resource, &json.0)?;
        let items = page.items.unwrap_or_default();
        let fitting = items.len() * PAGE_BYTES / json.0.len();
        limit = u32::try_from(fitting).map_or(limit, |fit| fit.clamp(10, MAX_PAGE_OBJECTS));
        objects.extend(items);

        after = page.metadata.r#continue.filter(|token| !token.is_empty());
        if after.is_none() {
            let version = page.metadata.resource_version;
            return Ok(Listing { objects, version });
        }
    }
}

async fn read(mut reply: Reply<'_>, json: &mut PageBuffer) -> Result<(), ApiError> {
    if reply.is_gzip() {
        let mut inflater = GzDecoder::new(json);
        while let Some(chunk) = reply.chunk().await? {
            inflater.write_all(&chunk).map_err(ApiError::bad_reply)?;
        }
        return inflater.try_finish().map_err(ApiError::bad_reply);
    }
    while let Some(chunk) = reply.chunk().await? {
        json.write_all(&chunk).map_err(ApiError::bad_reply)?;
    }
    Ok(())
}

fn parse<T: Object>(
    connection: &Connection,
    resource: Resource,
    json: &[u8],
) -> Result<Page<T>, ApiError> {
    // Validating UTF-8 once for the page is faster than once for each string.
    let json = str::from_utf8(json).map_err(ApiError::bad_reply)?;
    if let Ok(page) = serde_json::from_str(json) {
        return Ok(page);
    }
    // Some object is malformed. Parse the page again, an object at a time, to keep the others.
    let page: Page<&RawValue> = serde_json::from_str(json).map_err(ApiError::bad_reply)?;
    let items = page.items.into_iter().flatten();
    let readable = items.filter_map(|item| match decode_change(connection, resource, item)? {
        Change::Apply(object) => Some(object),
        Change::Delete(_) | Change::Replace(_) => None,
    });
    Ok(Page {
        metadata: page.metadata,
        items: Some(readable.collect()),
    })
}

/// Turns a listed or watched object into a change. A malformed object is logged, and is replaced by
/// its stand-in or else taken for deleted. `None` if it has no name.
pub fn decode_change<T: Object>(
    connection: &Connection,
    resource: Resource,
    json: &RawValue,
) -> Option<Change<T>> {
    let malformed = match decode(json) {
        Ok(object) => return Some(Change::Apply(object)),
        Err(malformed) => *malformed,
    };
    connection.metrics.watch_errors(resource).inc();
    tracing::warn!(
        resource = resource.name,
        object = malformed.key.as_ref().map(tracing::field::display),
        "can't read an object, so the queries that it affects pass: {}",
        printable(&malformed.cause.to_string())
    );
    let stand_in = malformed.stand_in.map(Change::Apply);
    stand_in.or(malformed.key.map(Change::Delete))
}

/// Holds one page, and refuses to grow past [`MAX_PAGE_BYTES`].
struct PageBuffer(Vec<u8>);

impl Write for PageBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_PAGE_BYTES {
            let limit = MAX_PAGE_BYTES >> 20;
            return Err(io::Error::other(format!("a page of over {limit} MiB")));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
