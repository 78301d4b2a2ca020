//! A response's body as a sequence of events, from either framing that providers use.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use reqwest::Response;
use sse_stream::SseByteStream;

use super::failure::Failure;
use crate::error::{Code, Error, causes};

/// Far above any real reply, and the bound on what a broken server can make muaz hold.
const MAX_STREAM_BYTES: usize = 256 << 20;
const MAX_EVENT_BYTES: usize = 16 << 20;

pub struct Frame {
    pub event: String,
    pub data: String,
}

pub type Frames = BoxStream<'static, Result<Frame, Failure>>;

pub fn server_sent(response: Response) -> Frames {
    let pending = Arc::new(AtomicUsize::new(0));
    // Some servers end without the blank line that completes their last event.
    let body = limited(response, pending.clone()).chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]));
    let frames = SseByteStream::new(body).filter_map(move |event| {
        pending.store(0, Ordering::Relaxed);
        std::future::ready(match event {
            Ok(event) => {
                let data = event.data.filter(|data| !data.trim().is_empty());
                data.map(|data| Ok(Frame { event: event.event.unwrap_or_default(), data }))
            }
            Err(sse_stream::Error::Body(error)) => Some(Err(broken(error.downcast_ref()))),
            Err(error) => Some(Err(Failure::garbled(error))),
        })
    });
    frames.boxed()
}

/// AWS's binary framing. An exception becomes an event whose name ends in `Exception`.
pub fn aws_event_stream(response: Response) -> Frames {
    let pending = Arc::new(AtomicUsize::new(0));
    let state = (limited(response, pending.clone()).boxed(), MessageFrameDecoder::new(), BytesMut::new(), pending);
    let frames = stream::try_unfold(state, async |(mut body, mut decoder, mut buffer, pending)| {
        loop {
            if let DecodedFrame::Complete(message) = decoder.decode_frame(&mut buffer).map_err(Failure::garbled)? {
                pending.store(0, Ordering::Relaxed);
                let header = |name: &str| {
                    let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
                    Some(header.value().as_string().ok()?.as_str().to_owned())
                };
                let event = header(":event-type").or_else(|| header(":exception-type")).unwrap_or("Exception".into());
                let data = header(":error-message").map(|text| serde_json::Value::from(text).to_string());
                let data = data.unwrap_or_else(|| String::from_utf8_lossy(message.payload()).into());
                return Ok(Some((Frame { event, data }, (body, decoder, buffer, pending))));
            }
            let Some(chunk) = body.next().await else { return Ok(None) };
            buffer.extend_from_slice(&chunk.map_err(|error| broken(Some(&error)))?);
        }
    });
    frames.boxed()
}

/// The body's chunks, until there are too many bytes in all or since `pending` was last reset.
fn limited(response: Response, pending: Arc<AtomicUsize>) -> impl Stream<Item = Result<Bytes, Error>> + Send {
    let mut total = 0;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| Code::Network.error(causes(&error.without_url())))?;
        total += chunk.len();
        if total > MAX_STREAM_BYTES || pending.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_EVENT_BYTES {
            return Err(Code::TooLarge.error("it is past the limit of 16 MiB for an event, or 256 MiB in all"));
        }
        Ok(chunk)
    })
}

fn broken(error: Option<&Error>) -> Failure {
    match error {
        Some(error) if error.code == Code::TooLarge => Failure::garbled(error),
        Some(error) => Failure::cut_off(error),
        None => Failure::cut_off("the connection broke"),
    }
}

impl Frame {
    pub fn parse<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, Failure> {
        serde_json::from_str(&self.data).map_err(|error| {
            let quoted = crate::text::one_line(&crate::redact::scrub(self.data.clone()), 80);
            Failure::garbled(format_args!("{error} in `{quoted}`"))
        })
    }
}
