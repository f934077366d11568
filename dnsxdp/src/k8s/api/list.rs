//! A list, in compressed pages that are cut down one at a time.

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
    Resource,
    connection::{Connection, Reply},
    failure::Failure,
    query::Query,
};
use crate::k8s::objects::{Change, Object, decode, printable};

/// The API server's own limit on a request.
const PAGE_LIMIT: Duration = Duration::from_mins(1);
/// Pages are sized to come to about this much JSON, which is all that a list holds at a time.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE_OBJECTS: u32 = 50;
const MAX_PAGE_OBJECTS: u32 = 500;
/// Only a server that ignores `limit`, or isn't one, gets near this.
const MAX_PAGE_BYTES: usize = 512 << 20;

pub struct Listing<T> {
    pub objects: Vec<T>,
    /// Where a watch goes on from.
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
    query: &Query,
) -> Result<Listing<T>, Failure> {
    let mut objects = Vec::new();
    let mut json = Buffer(Vec::new());
    // A node's Pods fit one page. For a second, an older server would read all Pods from etcd.
    let mut limit = match query.resource {
        Resource::Pods => MAX_PAGE_OBJECTS,
        _ => FIRST_PAGE_OBJECTS,
    };
    let mut after = None;
    loop {
        let mut request = query.page(limit, after)?;
        let gzip = HeaderValue::from_static("gzip");
        request.headers_mut().insert(header::ACCEPT_ENCODING, gzip);
        let deadline = Instant::now() + PAGE_LIMIT;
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

async fn read(mut reply: Reply<'_>, json: &mut Buffer) -> Result<(), Failure> {
    if reply.is_gzip() {
        let mut inflater = GzDecoder::new(json);
        while let Some(chunk) = reply.chunk().await? {
            inflater.write_all(&chunk).map_err(Failure::garbled)?;
        }
        return inflater.try_finish().map_err(Failure::garbled);
    }
    while let Some(chunk) = reply.chunk().await? {
        json.write_all(&chunk).map_err(Failure::garbled)?;
    }
    Ok(())
}

fn parse<T: Object>(
    connection: &Connection,
    resource: Resource,
    json: &[u8],
) -> Result<Page<T>, Failure> {
    // Checking the text once is faster than string by string.
    let json = str::from_utf8(json).map_err(Failure::garbled)?;
    if let Ok(page) = serde_json::from_str(json) {
        return Ok(page);
    }
    // Something is malformed. Go through again, slower, an object at a time.
    let page: Page<&RawValue> = serde_json::from_str(json).map_err(Failure::garbled)?;
    let items = page.items.into_iter().flatten();
    let readable = items.filter_map(|item| match admit(connection, resource, item)? {
        Change::Apply(object) => Some(object),
        Change::Delete(_) | Change::Replace(_) => None,
    });
    Ok(Page {
        metadata: page.metadata,
        items: Some(readable.collect()),
    })
}

/// What an object's arrival amounts to. A malformed one is reported, and is replaced by its
/// stand-in or else taken for deleted.
pub fn admit<T: Object>(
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
        resource = resource.name(),
        object = malformed.key.as_ref().map(tracing::field::display),
        "can't read an object, so the queries that it affects pass: {}",
        printable(&malformed.cause.to_string())
    );
    let stand_in = malformed.stand_in.map(Change::Apply);
    stand_in.or(malformed.key.map(Change::Delete))
}

struct Buffer(Vec<u8>);

impl Write for Buffer {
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
