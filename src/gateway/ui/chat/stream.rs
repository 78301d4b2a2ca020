//! A running turn as pieces of HTML: items as they change, and the reply as it is written.

use std::time::Duration;

use axum::extract::Path;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::InSession;
use super::transcript::{Links, Transcript};
use crate::agent::Update;
use crate::error::{Error, Result, blocking};
use crate::gateway::reply;
use crate::gateway::ui::input::Refusal;
use crate::gateway::ui::markdown;
use crate::gateway::ui::page::Visit;
use crate::providers::Channel;

/// The block that is being written is sent whole each time, so a long one is sent less often.
const BYTES_PER_MILLISECOND: usize = 200;
const FRAME: Duration = Duration::from_millis(30);

struct Painter {
    links: Links,
    transcript: Transcript,
    /// The page has drawn the events up to this one.
    after: u64,
    /// The part of the reply that may still change.
    open: String,
    pause: Duration,
}

/// Goes on from a [`Transcript::cursor`]. It ends with the event `end`, unless the connection breaks.
pub async fn follow(v: Visit, Path(session): Path<InSession>) -> Result<Response, Refusal> {
    let cursor = v.query("cursor").unwrap_or_default();
    let place = cursor.split_once('-').and_then(|(turn, after)| Some((turn.parse().ok()?, after.parse().ok()?)));
    let (turn, after): (u64, u64) = place.ok_or_else(|| Error::invalid("`cursor` is not one that the page gave"))?;
    let id = session.id()?;
    let updates = v.app.engine.follow(id, turn.saturating_sub(1)).await?.ready_chunks(64);
    let (transcript, open, pause) = Default::default();
    let painter = Painter { links: Links::below(&v, id), transcript, after, open, pause };
    let chunks = stream::unfold(Some((painter, updates)), async |state| {
        let (mut painter, mut updates) = state?;
        if !painter.pause.is_zero() {
            tokio::time::sleep(painter.pause).await;
        }
        let Some(batches) = updates.next().await else { return Some((reply::event(None, Some("end"), &()), None)) };
        let painted = blocking(move || Ok((painter.paint(batches.concat())?, painter))).await;
        let (chunk, painter) = painted.inspect_err(|error| tracing::warn!("a turn cannot be drawn: {error}")).ok()?;
        Some((chunk, Some((painter, updates))))
    });
    Ok(reply::event_stream(chunks))
}

impl Painter {
    fn paint(&mut self, updates: Vec<Update>) -> Result<Vec<u8>> {
        let (mut reasoning, mut writing, mut stored) = (String::new(), false, false);
        for update in &updates {
            match update {
                Update::Delta(channel, text) => {
                    if *channel == Channel::Text { &mut self.open } else { &mut reasoning }.push_str(text);
                    writing = true;
                }
                Update::Event(logged) => {
                    self.transcript.apply(update.into());
                    if logged.seq.is_some_and(|seq| seq <= self.after) {
                        self.transcript.changed.clear();
                    } else {
                        // The whole reply takes the place of what was streamed.
                        (self.open, reasoning, writing, stored) = (String::new(), String::new(), false, true);
                    }
                }
            }
        }
        let mut chunk = Vec::new();
        if stored {
            let changed = std::mem::take(&mut self.transcript.changed).into_iter();
            let html = changed.map(|at| self.transcript.items[at].html(&self.links));
            let data = json!({"html": html.collect::<Result<String>>()?, "cursor": self.transcript.cursor()});
            chunk = reply::event(None, Some("items"), &data);
        }
        self.pause = Duration::ZERO;
        if writing {
            let settled: String = self.open.drain(..markdown::settled(&self.open)).collect();
            let [settled, open] = [&settled, &self.open].map(|text| markdown::render(text, &self.links.files()));
            self.pause = FRAME.max(Duration::from_millis((open.len() / BYTES_PER_MILLISECOND).min(1000) as u64));
            let data = json!({"settled": settled, "open": open, "reasoning": reasoning});
            chunk.extend(reply::event(None, Some("draft"), &data));
        }
        Ok(chunk)
    }
}
