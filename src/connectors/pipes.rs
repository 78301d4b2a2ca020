//! A stdio server's pipes. Calls of tools and their results go straight through, and rmcp gets every other message.
//!
//! rmcp tries each kind of result in turn, and passes a call through three tasks. That costs more than all the rest of
//! a call at the gateway.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use rmcp::model::{
    ClientJsonRpcMessage, ErrorData, JsonRpcMessage, RequestId, RequestMetaObject, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::{AsyncRwTransport, DEFAULT_MAX_LINE_LENGTH};
use rmcp::{RoleClient, ServiceError};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, Sink};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};
use tokio_util::io::StreamReader;

use super::connection::{Failure, failed};
use super::pace::{Pace, stay_awake};
use crate::error::lock;
use crate::text;

/// rmcp counts its own requests from 0. Some servers keep an id in 32 bits.
const IDS: std::ops::Range<i64> = 1 << 30..1 << 31;
const READ_BYTES: usize = 64 << 10;
const USUAL_LINE_BYTES: usize = 512;

type Reply = Result<Box<RawValue>, Failure>;
type Lines = StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>;

/// rmcp's end.
pub struct Pipes {
    rest: AsyncRwTransport<RoleClient, Lines, Sink>,
    calls: Calls,
}

/// The callers' end. It is empty once the connection has closed.
#[derive(Clone)]
pub struct Calls(Arc<Mutex<Option<Open>>>);

struct Open {
    input: Arc<Input>,
    queue: mpsc::UnboundedSender<Vec<u8>>,
    waiting: HashMap<i64, (oneshot::Sender<Reply>, Instant)>,
    pace: Pace,
    next_id: i64,
}

struct Input {
    pipe: pipe::Sender,
    /// The bytes that have been queued, and are not yet written.
    behind: AtomicUsize,
}

/// A call that has been sent. Once it is dropped, a late answer is discarded.
pub struct Sent {
    pub id: i64,
    answer: oneshot::Receiver<Reply>,
    calls: Calls,
}

#[derive(Serialize)]
struct Request<'a> {
    jsonrpc: &'static str,
    id: i64,
    method: &'static str,
    params: Params<'a>,
}

#[derive(Serialize)]
struct Params<'a> {
    name: &'a str,
    arguments: &'a Map<String, Value>,
    _meta: Meta<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Meta<'a> {
    progress_token: i64,
    #[serde(flatten)]
    rest: &'a RequestMetaObject,
}

impl Pipes {
    pub fn new(output: impl AsyncRead + Send + Unpin + 'static, pipe: pipe::Sender) -> (Self, Calls) {
        let (input, (queue, lines)) =
            (Arc::new(Input { pipe, behind: AtomicUsize::new(0) }), mpsc::unbounded_channel());
        tokio::spawn(input.clone().write(lines));
        let open = Open { input, queue, waiting: HashMap::new(), pace: Pace::default(), next_id: IDS.start };
        let calls = Calls(Arc::new(Mutex::new(Some(open))));
        let rest = AsyncRwTransport::new_client(without_results(output, calls.clone()), tokio::io::sink());
        (Self { rest, calls: calls.clone() }, calls)
    }
}

impl Transport<RoleClient> for Pipes {
    type Error = io::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let sent = lock(&self.calls.0).as_ref().and_then(|open| open.send(&message));
        std::future::ready(sent.ok_or_else(|| io::Error::other("it closed the connection")))
    }

    /// An answer that is too long or oddly written comes this way.
    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let Some(message) = self.rest.receive().await else {
                self.calls.close();
                return None;
            };
            match message {
                JsonRpcMessage::Response(response) if let Some(id) = own_id(&response.id) => {
                    self.calls.answer(id, Ok(text::to_raw(&response.result)))
                }
                JsonRpcMessage::Error(error) if let Some(id) = error.id.as_ref().and_then(own_id) => {
                    self.calls.answer(id, Err(ServiceError::McpError(error.error).into()))
                }
                message => return Some(message),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.calls.close();
        Ok(())
    }
}

impl Drop for Pipes {
    fn drop(&mut self) {
        self.calls.close();
    }
}

impl Calls {
    /// The call's id is its progress token too.
    pub fn send(
        &self,
        name: &str,
        arguments: &Map<String, Value>,
        meta: &RequestMetaObject,
    ) -> Result<Sent, ServiceError> {
        let mut open = lock(&self.0);
        let open = open.as_mut().ok_or(ServiceError::TransportClosed)?;
        let (id, (sender, answer)) = (open.next_id, oneshot::channel());
        open.next_id = if IDS.contains(&(id + 1)) { id + 1 } else { IDS.start };
        let request = Request {
            jsonrpc: "2.0",
            id,
            method: "tools/call",
            params: Params { name, arguments, _meta: Meta { progress_token: id, rest: meta } },
        };
        open.send(&request).ok_or(ServiceError::TransportClosed)?;
        let sent_at = Instant::now();
        if open.waiting.is_empty() && open.pace.is_quick() {
            let calls = self.clone();
            tokio::spawn(stay_awake(sent_at, move || calls.is_alone(id)));
        }
        open.waiting.insert(id, (sender, sent_at));
        Ok(Sent { id, answer, calls: self.clone() })
    }

    fn is_alone(&self, id: i64) -> bool {
        lock(&self.0).as_ref().is_some_and(|open| open.waiting.len() == 1 && open.waiting.contains_key(&id))
    }

    fn answer(&self, id: i64, answer: Reply) {
        let _ = self.forget(id).map(|caller| caller.send(answer));
    }

    fn forget(&self, id: i64) -> Option<oneshot::Sender<Reply>> {
        let mut open = lock(&self.0);
        let open = open.as_mut()?;
        let (caller, sent_at) = open.waiting.remove(&id)?;
        open.pace.note(sent_at.elapsed());
        Some(caller)
    }

    /// Fails the calls that wait, and closes the server's input once what was sent has been written.
    fn close(&self) {
        lock(&self.0).take();
    }

    /// Whether the line was a call's answer.
    fn take(&self, line: &[u8]) -> bool {
        #[derive(Deserialize)]
        struct Answer {
            id: i64,
            result: Option<Box<RawValue>>,
            error: Option<Value>,
        }
        let answer = match serde_json::from_slice(line) {
            Ok(Answer { id, error: Some(error), .. }) => Some((id, Err(refusal(error)))),
            Ok(Answer { id, result, .. }) => result.map(|result| (id, Ok(result))),
            // Such as Python's `NaN`. Its caller would otherwise wait out the whole timeout.
            Err(error) if error.is_syntax() => id_beside_result(line)
                .map(|id| (id, Err(failed(format_args!("its result cannot be read: {error}")).into()))),
            Err(_) => None,
        };
        answer.filter(|(id, _)| IDS.contains(id)).map(|(id, answer)| self.answer(id, answer)).is_some()
    }
}

impl Open {
    fn send(&self, message: &impl Serialize) -> Option<()> {
        let mut line = Vec::with_capacity(USUAL_LINE_BYTES);
        serde_json::to_writer(&mut line, message).ok()?;
        line.push(b'\n');
        // A lone line goes at once. Beside other calls it is queued, so that those that are ready together take one write.
        if self.waiting.is_empty() && self.input.behind.load(Ordering::Relaxed) == 0 {
            line.drain(..self.input.pipe.try_write(&line).unwrap_or(0));
        }
        if line.is_empty() {
            return Some(());
        }
        self.input.behind.fetch_add(line.len(), Ordering::Relaxed);
        self.queue.send(line).ok()
    }
}

impl Input {
    async fn write(self: Arc<Self>, mut lines: mpsc::UnboundedReceiver<Vec<u8>>) -> io::Result<()> {
        while let Some(mut ready) = lines.recv().await {
            while let Ok(line) = lines.try_recv() {
                ready.extend(line);
            }
            let mut left = &ready[..];
            while !left.is_empty() {
                self.pipe.writable().await?;
                match self.pipe.try_write(left) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    written => left = &left[written?..],
                }
            }
            self.behind.fetch_sub(ready.len(), Ordering::Relaxed);
        }
        Ok(())
    }
}

impl Sent {
    pub async fn answer(mut self) -> Reply {
        (&mut self.answer).await.map_err(|_| ServiceError::TransportClosed)?
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        self.calls.forget(self.id);
    }
}

/// Some servers give a number back as a string.
fn own_id(id: &RequestId) -> Option<i64> {
    id.to_string().parse().ok().filter(|id| IDS.contains(id))
}

fn refusal(error: Value) -> Failure {
    match ErrorData::deserialize(&error) {
        Ok(error) => ServiceError::McpError(error).into(),
        Err(_) => failed(format_args!("it answered with the error {error}")).into(),
    }
}

/// Servers write the id either before the result or last of all.
fn id_beside_result(line: &[u8]) -> Option<i64> {
    let line = String::from_utf8_lossy(line);
    let (before, after) = line.strip_prefix('{')?.split_once(r#""result":"#)?;
    let (_, id) = before.split_once(r#""id":"#).or_else(|| after.rsplit_once(r#""id":"#))?;
    id.split([',', '}']).next()?.trim().parse().ok()
}

/// A line past rmcp's limit is passed on in pieces, for rmcp to refuse.
fn without_results(output: impl AsyncRead + Send + Unpin + 'static, calls: Calls) -> Lines {
    let start = (BufReader::with_capacity(READ_BYTES, output), calls, true);
    let lines = stream::try_unfold(start, async |(mut output, calls, at_start)| {
        loop {
            let mut line = Vec::new();
            if (&mut output).take(DEFAULT_MAX_LINE_LENGTH as u64).read_until(b'\n', &mut line).await? == 0 {
                return Ok(None);
            }
            let ended = line.ends_with(b"\n");
            if !(at_start && ended && calls.take(&line)) {
                return Ok(Some((line.into(), (output, calls, ended))));
            }
        }
    });
    StreamReader::new(lines.boxed())
}
