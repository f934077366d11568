//! One watch request: a stream of changes, one a line.

use std::time::Duration;

use kube::core::Status;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    connection::{Connection, Reply},
    error::ApiError,
    list::decode_change,
    query::ApiQuery,
};
use crate::k8s::objects::{Change, Object};
use crate::k8s::resource::Resource;

/// etcd stores no object of over 1.5 MiB, unless told to.
const MAX_EVENT_BYTES: usize = 32 << 20;
/// What a watch keeps of its buffer between events.
const IDLE_BUFFER_BYTES: usize = 64 << 10;

pub struct Watch<'a> {
    connection: &'a Connection,
    resource: Resource,
    reply: Reply<'a>,
    buffer: Vec<u8>,
    /// Where the next line starts in the buffer.
    start: usize,
}

/// One line of a watch, with the resource version from which to resume after it.
pub struct VersionedEvent<T> {
    pub event: WatchEvent<T>,
    pub version: Option<String>,
}

pub enum WatchEvent<T> {
    /// `None` if the object doesn't even have a name.
    Change(Option<Change<T>>),
    Bookmark,
}

/// Unlike kube's `WatchEvent`, this keeps the object as JSON, so a malformed one doesn't end the
/// watch.
#[derive(Deserialize)]
#[serde(expecting = "a watch event")]
struct Line<'a> {
    r#type: EventType,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

impl<'a> Watch<'a> {
    /// Asks for the changes after `version`, for `seconds`. A watch that hasn't ended soon after
    /// that times out, since the server is then frozen or cut off.
    pub async fn open(
        connection: &'a Connection,
        query: &ApiQuery,
        version: &str,
        seconds: u32,
    ) -> Result<Self, ApiError> {
        let length = Duration::from_secs(seconds.into());
        let deadline = Instant::now() + length + (length / 4).max(Duration::from_secs(3));
        let request = query.watch(version, seconds)?;
        Ok(Self {
            connection,
            resource: query.resource,
            reply: connection.send(request, deadline).await?,
            buffer: Vec::new(),
            start: 0,
        })
    }

    /// `None` once the server has ended the watch normally.
    pub async fn next<T: Object>(&mut self) -> Result<Option<VersionedEvent<T>>, ApiError> {
        let mut searched = self.start;
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[searched..]) {
                let line = self.start..searched + offset;
                self.start = line.end + 1;
                return self.parse(&self.buffer[line]).map(Some);
            }
            self.buffer.drain(..self.start);
            self.start = 0;
            searched = self.buffer.len();
            if self.buffer.is_empty() {
                self.buffer.shrink_to(IDLE_BUFFER_BYTES);
            } else if self.buffer.len() > MAX_EVENT_BYTES {
                let limit = MAX_EVENT_BYTES >> 20;
                return Err(ApiError::bad_reply(format!("an event of over {limit} MiB")));
            }
            match self.reply.chunk().await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(ApiError::bad_reply("the watch ended within an event")),
            }
        }
    }

    fn parse<T: Object>(&self, line: &[u8]) -> Result<VersionedEvent<T>, ApiError> {
        let Line { r#type, object } = serde_json::from_slice(line).map_err(ApiError::bad_reply)?;
        let decode = || decode_change::<T>(self.connection, self.resource, object);
        let event = match r#type {
            EventType::Added | EventType::Modified => WatchEvent::Change(decode()),
            EventType::Deleted => WatchEvent::Change(decode().map(|change| match change {
                Change::Apply(last) => Change::Delete(last.key().clone()),
                other => other,
            })),
            EventType::Bookmark => WatchEvent::Bookmark,
            EventType::Error => {
                return Err(Status::deserialize(object)
                    .map_err(ApiError::bad_reply)?
                    .into());
            }
        };
        let versioned = Versioned::deserialize(object).ok();
        Ok(VersionedEvent {
            event,
            version: versioned.map(|object| object.metadata.resource_version),
        })
    }
}
