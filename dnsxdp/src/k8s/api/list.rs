//! Lists objects from the server's cache. That takes one reply without pages, so the reply is
//! parsed as it arrives, and only the slim objects are kept.

use std::{
    io::{self, Write},
    time::Duration,
};

use flate2::write::GzDecoder;
use http::{HeaderValue, header};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    connection::Connection,
    error::ApiError,
    query::{ApiQuery, Recency},
};
use crate::k8s::objects::{Change, Object, decode, printable};
use crate::k8s::{metrics::Metrics, resource::Resource};

/// The API server's own time limit for a request.
const TIMEOUT: Duration = Duration::from_mins(1);
/// etcd stores no object of over 1.5 MiB, unless told to.
pub const MAX_OBJECT_BYTES: usize = 32 << 20;
/// How much JSON is gathered before it is parsed. The object at its end is parsed twice.
const BATCH_BYTES: usize = 512 << 10;

pub struct Listing<T> {
    pub objects: Vec<T>,
    /// The resource version from which a watch continues.
    pub version: String,
}

pub async fn list<T: Object>(
    connection: &Connection,
    query: &ApiQuery,
    recency: Recency<'_>,
) -> Result<Listing<T>, ApiError> {
    let mut request = query.list(recency)?;
    let gzip = HeaderValue::from_static("gzip");
    request.headers_mut().insert(header::ACCEPT_ENCODING, gzip);
    let mut reply = connection.send(request, Instant::now() + TIMEOUT).await?;
    let mut parser = ListParser::new(&connection.metrics, query.resource, BATCH_BYTES);
    if reply.is_gzip() {
        let mut inflater = GzDecoder::new(&mut parser);
        while let Some(chunk) = reply.chunk().await? {
            inflater.write_all(&chunk).map_err(ApiError::bad_reply)?;
            tokio::task::yield_now().await;
        }
        inflater.try_finish().map_err(ApiError::bad_reply)?;
    } else {
        while let Some(chunk) = reply.chunk().await? {
            parser.write_all(&chunk).map_err(ApiError::bad_reply)?;
            tokio::task::yield_now().await;
        }
    }
    parser.finish().map_err(ApiError::bad_reply)
}

/// Turns a listed or watched object into a change. A malformed object is logged, and is replaced by
/// its stand-in or else taken for deleted. `None` if it has no name.
pub fn decode_change<T: Object>(
    metrics: &Metrics,
    resource: Resource,
    json: &RawValue,
) -> Option<Change<T>> {
    let malformed = match decode(json) {
        Ok(object) => return Some(Change::Apply(object)),
        Err(malformed) => *malformed,
    };
    metrics.watch_errors(resource).inc();
    tracing::warn!(
        resource = resource.name,
        object = malformed.key.as_ref().map(tracing::field::display),
        "can't read an object, so the queries that it affects pass: {}",
        printable(&malformed.cause.to_string())
    );
    let stand_in = malformed.stand_in.map(Change::Apply);
    stand_in.or(malformed.key.map(Change::Delete))
}

/// Where in `{"metadata": {...}, "items": [...]}` the next byte belongs.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    Fields,
    Items,
    End,
}

/// Follows the punctuation of a list, and leaves each value in it to serde.
struct ListParser<'a, T> {
    metrics: &'a Metrics,
    resource: Resource,
    batch: usize,
    /// The JSON that isn't parsed yet, and the length at which to try again.
    buffer: Vec<u8>,
    parse_at: usize,
    place: Place,
    objects: Vec<T>,
    version: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMetadata {
    resource_version: String,
}

/// The value at the start of `json`, and what follows it. `None` if it is incomplete.
fn value<'a, V: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<Option<(V, &'a [u8])>> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok(Some((value, &json[values.byte_offset()..]))),
        Some(Err(error)) if !error.is_eof() => Err(error),
        _ => Ok(None),
    }
}

impl<'a, T: Object> ListParser<'a, T> {
    fn new(metrics: &'a Metrics, resource: Resource, batch: usize) -> Self {
        Self {
            metrics,
            resource,
            batch,
            buffer: Vec::new(),
            parse_at: batch,
            place: Place::Start,
            objects: Vec::new(),
            version: None,
        }
    }

    fn finish(mut self) -> io::Result<Listing<T>> {
        self.flush()?;
        match (self.place, self.version) {
            (Place::End, Some(version)) => Ok(Listing {
                objects: self.objects,
                version,
            }),
            _ => Err(io::Error::other("an incomplete list")),
        }
    }

    /// Parses one token, field or item, and returns what follows. `None` if it is incomplete.
    fn step<'j>(&mut self, json: &'j [u8]) -> io::Result<Option<&'j [u8]>> {
        let json = json.trim_ascii_start();
        let Some((first, rest)) = json.split_first() else {
            return Ok(None);
        };
        self.place = match (self.place, first) {
            (Place::Start, b'{') | (Place::Items, b']') => Place::Fields,
            (Place::Fields, b'}') => Place::End,
            (place @ (Place::Fields | Place::Items), b',') => place,
            (Place::Fields, _) => return self.field(json),
            (Place::Items, _) => return Ok(self.item(json)?),
            (Place::Start | Place::End, _) => return Err(io::Error::other("expected a list")),
        };
        Ok(Some(rest))
    }

    fn field<'j>(&mut self, json: &'j [u8]) -> io::Result<Option<&'j [u8]>> {
        let Some((name, rest)) = value::<String>(json)? else {
            return Ok(None);
        };
        let rest = match rest.trim_ascii_start() {
            [] => return Ok(None),
            [b':', rest @ ..] => rest.trim_ascii_start(),
            _ => return Err(io::Error::other("expected a colon")),
        };
        Ok(match (name.as_str(), rest) {
            ("items", [b'[', rest @ ..]) => {
                self.place = Place::Items;
                Some(rest)
            }
            ("items", _) => value::<()>(rest)?.map(|((), rest)| rest),
            ("metadata", _) => value::<ListMetadata>(rest)?.map(|(metadata, rest)| {
                self.version = Some(metadata.resource_version);
                rest
            }),
            _ => value::<IgnoredAny>(rest)?.map(|(_, rest)| rest),
        })
    }

    fn item<'j>(&mut self, json: &'j [u8]) -> serde_json::Result<Option<&'j [u8]>> {
        if let Ok(parsed) = value::<T>(json) {
            return Ok(parsed.map(|(object, rest)| {
                self.objects.push(object);
                rest
            }));
        }
        Ok(value::<&RawValue>(json)?.map(|(malformed, rest)| {
            if let Some(Change::Apply(stand_in)) =
                decode_change(self.metrics, self.resource, malformed)
            {
                self.objects.push(stand_in);
            }
            rest
        }))
    }
}

impl<T: Object> Write for ListParser<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= self.parse_at {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    /// Parses all that is complete.
    fn flush(&mut self) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        // serde takes a number that is cut short for a whole one, or for a bad one.
        let in_number = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
        let held = buffer.iter().rev().take_while(in_number).count();
        let mut json = &buffer[..buffer.len() - held];
        while let Some(rest) = self.step(json)? {
            json = rest;
        }
        let left = json.len() + held;
        if left > MAX_OBJECT_BYTES {
            let limit = MAX_OBJECT_BYTES >> 20;
            return Err(io::Error::other(format!("an object of over {limit} MiB")));
        }
        buffer.drain(..buffer.len() - left);
        // Doubling keeps the work on one large object linear.
        (self.buffer, self.parse_at) = (buffer, (left * 2).max(self.batch));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::objects::Service;

    fn parse(json: &[u8], cut: usize) -> io::Result<(Vec<String>, String)> {
        let metrics = Metrics::default();
        let mut parser = ListParser::<Service>::new(&metrics, Resource::SERVICES, 1);
        parser.write_all(&json[..cut])?;
        parser.write_all(&json[cut..])?;
        let listing = parser.finish()?;
        let names = listing.objects.iter().map(|it| it.key.name.to_string());
        Ok((names.collect(), listing.version))
    }

    #[test]
    fn a_list_reads_the_same_wherever_it_is_cut_and_only_if_it_is_whole() {
        let service =
            |name, spec| json!({"metadata": {"name": name}, "spec": spec, "x": [-1.5e3, true]});
        let list = json!({
            "count": 12345,
            "items": [service("a\"]}é", json!({})), 17, service("bad", json!(1)), service("c", json!({}))],
            "metadata": {"resourceVersion": "9"},
        });
        for json in [format!("{list}"), format!("{list:#}")] {
            let json = json.as_bytes();
            for cut in 0..json.len() {
                let (names, version) = parse(json, cut).unwrap();
                assert_eq!(names, ["a\"]}é", "bad", "c"]);
                assert_eq!(version, "9");
                assert!(parse(&json[..cut], 0).is_err(), "{cut}");
            }
        }
    }

    #[test]
    fn what_is_no_list_is_refused() {
        let metadata = r#""metadata": {"resourceVersion": "1"}"#;
        assert!(parse(format!(r#"{{{metadata}, "items": null}}"#).as_bytes(), 0).is_ok());
        for json in [
            "<html>",
            "[]",
            "{}",
            &format!(r#"{{{metadata}, "items": 1}}"#),
        ] {
            assert!(parse(json.as_bytes(), 0).is_err(), "{json}");
        }
    }
}
