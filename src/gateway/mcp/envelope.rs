//! Telling a session's ordinary messages from those that are unusual or amiss, which are rmcp's to answer.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName};
use rmcp::model::{InitializeRequestParams, ProtocolVersion, RequestId, RequestMetaObject};
use rmcp::transport::common::http_header::JSON_MIME_TYPE;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::SESSION;
use super::plain::{Call, Plain};

const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const USUAL_ACCEPT: [&str; 2] = ["application/json, text/event-stream", "text/event-stream, application/json"];

/// The little of a message that tells who answers it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Envelope<'a> {
    jsonrpc: &'a str,
    #[serde(deserialize_with = "never_null")]
    id: Option<RequestId>,
    #[serde(borrow)]
    pub method: Cow<'a, str>,
    #[serde(borrow, deserialize_with = "object")]
    pub params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Params<'a> {
    pub request_id: Option<RequestId>,
    pub name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(borrow)]
    cursor: Option<&'a RawValue>,
    #[serde(rename = "_meta")]
    meta: Option<RequestMetaObject>,
}

#[derive(Deserialize)]
struct Hello {
    params: Box<InitializeRequestParams>,
}

fn never_null<'de, D: Deserializer<'de>>(id: D) -> Result<Option<RequestId>, D::Error> {
    RequestId::deserialize(id).map(Some)
}

/// serde would also fill a struct from an array, by position.
fn object<'de, D: Deserializer<'de>, T: Deserialize<'de>>(json: D) -> Result<T, D::Error> {
    struct Object<T>(PhantomData<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for Object<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
            T::deserialize(MapAccessDeserializer::new(fields))
        }
    }
    json.deserialize_map(Object(PhantomData))
}

impl<'a> Envelope<'a> {
    /// An empty one, for a message that is amiss.
    pub fn read(body: &'a [u8]) -> Self {
        let mut json = serde_json::Deserializer::from_slice(body);
        object(&mut json).and_then(|envelope| json.end().map(|()| envelope)).unwrap_or_default()
    }

    /// `body` is what this was read from.
    pub fn plain(&self, headers: &HeaderMap, body: &[u8]) -> Option<Plain> {
        let only = |name: HeaderName| {
            let mut values = headers.get_all(name).into_iter();
            values.next().filter(|_| values.next().is_none())?.to_str().ok()
        };
        let has_sessions = |version: &str| {
            ProtocolVersion::KNOWN_VERSIONS.iter().any(|known| known.as_str() == version && known.has_initialize())
        };
        let asks_more =
            |meta: &RequestMetaObject| meta.get_traceparent().is_some() || meta.protocol_version().is_some();
        let usual = self.jsonrpc == "2.0"
            && !self.params.meta.as_ref().is_some_and(asks_more)
            && USUAL_ACCEPT.contains(&only(ACCEPT)?)
            && only(CONTENT_TYPE)? == JSON_MIME_TYPE;
        let in_session = only(SESSION).and(only(VERSION)).is_some_and(has_sessions);
        match (&*self.method, self.id.clone()) {
            _ if !usual => None,
            ("tools/call", Some(id)) if in_session => {
                let arguments = serde_json::from_str(self.params.arguments.map_or("{}", RawValue::get)).ok()?;
                let progress = self.params.meta.as_ref().and_then(RequestMetaObject::get_progress_token);
                Some(Plain::Call(Call { id, name: self.params.name.clone()?, arguments, progress }))
            }
            ("tools/list", Some(id)) if in_session && self.params.cursor.is_none() => Some(Plain::List(id)),
            ("notifications/initialized", None) if in_session => Some(Plain::Initialized),
            ("initialize", Some(id)) => {
                let Hello { params } = serde_json::from_slice(body).ok()?;
                let version = params.protocol_version.as_str();
                let agreed = has_sessions(version) && headers.get_all(VERSION).iter().all(|stated| stated == version);
                agreed.then_some(Plain::Initialize(id, params))
            }
            _ => None,
        }
    }
}
