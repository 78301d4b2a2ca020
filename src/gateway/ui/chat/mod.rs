//! Chat: a new session, one session, and the list of them all.

mod files;
mod stream;
mod transcript;

use std::path::PathBuf;

use askama::Template;
use axum::Router;
use axum::extract::Path;
use axum::response::Html;
use axum::routing::{get, post};
use indexmap::IndexSet;
use serde::Deserialize;
use uuid::Uuid;

use self::transcript::{Links, Transcript};
use super::input::{Answer, Beside, Done, Input, Refusal};
use super::page::{Heading, Shown, Visit, render};
use super::{providers, show};
use crate::agent::{Caller, EventView, Op};
use crate::error::{Code, Error, Result, blocking};
use crate::gateway::App;
use crate::gateway::request::session_id;
use crate::plugins::Summary;
use crate::plugins::agents::{self, Agent};
use crate::providers::Image;
use crate::store::SessionInfo;
use crate::usage::Tokens;
use crate::workspace::{EntryKind, Workspace};

/// A page has about this many items, and asks for more as it is scrolled.
const WINDOW: usize = 30;
const LISTED: usize = 50;
/// How many sessions one search reads before it offers to go on.
const SEARCHED: usize = 5000;

#[derive(Deserialize)]
pub struct InSession {
    id: String,
}

#[derive(Template)]
#[template(path = "start.html")]
struct Start<'a> {
    v: &'a Visit,
    agents: Vec<Summary>,
    agent: String,
    /// The default one first.
    directories: IndexSet<PathBuf>,
    /// Why a message could not be answered just now.
    problem: Option<Error>,
}

#[derive(Template)]
#[template(path = "session.html")]
struct Session<'a> {
    v: &'a Visit,
    info: SessionInfo,
    model: Option<String>,
    usage: Tokens,
    running: bool,
    cursor: String,
    items: String,
}

#[derive(Template)]
#[template(path = "sessions.html")]
struct Sessions<'a> {
    v: &'a Visit,
    wanted: String,
    found: Vec<SessionInfo>,
    next: Option<String>,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(start))
        .route("/sessions", get(list).post(create))
        .route("/sessions/{id}", get(session))
        .route("/sessions/{id}/earlier", get(earlier))
        .route("/sessions/{id}/stream", get(stream::follow))
        .route("/sessions/{id}/files", get(files::list))
        .route("/sessions/{id}/events/{seq}/{part}", get(files::part))
        .route("/sessions/{id}/turn", post(take_turn))
        .route("/sessions/{id}/rename", post(rename))
        .route("/sessions/{id}/delete", post(delete))
}

impl InSession {
    fn id(&self) -> Result<Uuid> {
        session_id(&self.id)
    }
}

async fn start(v: Visit) -> Shown {
    let services = v.services();
    let (settings, models, agents, recent) = tokio::join!(
        services.settings(),
        services.models(),
        agents::list(services),
        services.store.sessions.list(None, LISTED)
    );
    let problem = settings.as_ref().err().cloned().or(models.and_then(|models| models.for_agent(&[])).err());
    if problem.as_ref().is_some_and(|problem| problem.code == Code::NoModel) {
        return v.frame("Welcome", None, providers::welcome(&v)?).await;
    }
    let workspace = settings.clone().and_then(|settings| Workspace::open(&services.deployment, &settings, None));
    let used = recent?.items.into_iter().map(|session| session.working_dir);
    let mut directories: IndexSet<_> = workspace.iter().map(|own| own.dir().into()).chain(used).collect();
    if let Ok(workspace) = workspace {
        let root = workspace.dir().to_owned();
        let inside = blocking(move || workspace.list(".")).await.unwrap_or_default().into_iter();
        let inside = inside.filter(|entry| entry.kind == EntryKind::Directory && !entry.name.starts_with('.'));
        directories.extend(inside.take(LISTED).map(|entry| root.join(entry.name)));
    }
    let agent = v.query("agent").or(settings.ok().map(|settings| settings.default_agent.clone())).unwrap_or_default();
    let agents: Vec<Summary> = agents?.into_iter().filter(|agent| agent.error.is_none()).collect();
    // The list has each by its name or by its address, and otherwise falls to its first.
    let (agent, problem) = match Agent::load(services, &agent).await {
        Ok(loaded) if agents.iter().any(|own| own.name == loaded.address) => (loaded.address, problem),
        Ok(loaded) => (loaded.name, problem),
        Err(error) => (agent, problem.or(Some(error))),
    };
    v.frame("New chat", None, render(&Start { v: &v, agents, agent, directories, problem })?).await
}

async fn session(v: Visit, Path(session): Path<InSession>) -> Shown {
    let view = v.app.engine.show(session.id()?).await?;
    let (info, links) = (view.info, Links { base: v.base.clone(), session: session.id()? });
    let (drawn, agent, models) = tokio::join!(
        blocking(move || window(view.events, u64::MAX, &links)),
        Agent::load(v.services(), &info.agent),
        v.services().models()
    );
    let chain = agent.and_then(|agent| models?.for_agent(&[&agent.address, &agent.name]));
    let model = chain.ok().and_then(|chain| Some(chain.first()?.id.clone()));
    let (items, cursor) = drawn?;
    let page = Session { v: &v, info, model, usage: view.usage, running: view.status == "running", cursor, items };
    v.frame(show::title(&page.info), None, render(&page)?).await
}

async fn earlier(v: Visit, Path(session): Path<InSession>) -> Shown {
    let before = v.query("before").and_then(|seq| seq.parse().ok());
    let before = before.ok_or_else(|| Error::invalid("`before` is not an event's number"))?;
    let links = Links::below(&v, session.id()?);
    let events = v.app.engine.show(links.session).await?.events;
    Ok(Html(blocking(move || window(events, before, &links)).await?.0))
}

/// The last items before an event, led by a button for the rest, and the cursor at the session's end.
fn window(events: Vec<EventView>, before: u64, links: &Links) -> Result<(String, String)> {
    let mut transcript = Transcript::default();
    events.into_iter().for_each(|event| transcript.apply(event));
    let items = &transcript.items;
    let end = items.iter().position(|item| item.seq >= Some(before)).unwrap_or(items.len());
    // From a question, if one is near.
    let start = end.saturating_sub(WINDOW);
    let start = (start.saturating_sub(WINDOW)..=start)
        .rfind(|at| items.get(*at).is_some_and(|item| item.is_from_user()))
        .unwrap_or(start);
    let button =
        |seq| Ok(format!("<button id=\"earlier\" class=\"button small\" value=\"{seq}\">Earlier messages</button>"));
    let more = items.get(start).and_then(|first| first.seq).filter(|_| start > 0).map(button);
    let drawn = more.into_iter().chain(items[start..end].iter().map(|item| item.html(links)));
    Ok((drawn.collect::<Result<_>>()?, transcript.cursor()))
}

async fn list(v: Visit) -> Shown {
    let wanted = v.query("q").unwrap_or_default();
    let (words, step) = (wanted.to_lowercase(), if wanted.is_empty() { LISTED } else { 500 });
    let matches = |session: &SessionInfo| {
        let title = show::title(session).to_lowercase();
        show::is_chat(session) && words.split_whitespace().all(|word| title.contains(word))
    };
    let (mut found, mut next) = (Vec::new(), v.query("cursor"));
    for _ in 0..SEARCHED / step {
        let page = v.services().store.sessions.list(next, step).await?;
        found.extend(page.items.into_iter().filter(matches));
        next = page.next;
        if next.is_none() || found.len() >= LISTED {
            break;
        }
    }
    v.page(Heading::new("Chats", ""), render(&Sessions { v: &v, wanted, found, next })).await
}

async fn create(v: Visit, input: Input) -> Answer {
    let (agent, directory) = (input.optional("agent"), input.optional("working_dir").map(PathBuf::from));
    let made = v.app.engine.create(agent.as_deref(), directory.as_deref()).await;
    let blame = |error: &Error| (error.code == Code::InvalidRequest).then_some("working_dir");
    Ok(Done::default().then(format_args!("sessions/{}", made.map_err(|error| Refusal::blaming(error, blame))?.id)))
}

/// Answers once the turn has begun. The page then follows its stream, as it does after a reload.
async fn take_turn(v: Visit, Path(session): Path<InSession>, input: Input) -> Answer {
    let op = match input.choice("decision")? {
        Some(decision) => Op::Decide { approval: input.text("approval").into(), decision },
        None if input.is_on("compact") => Op::Compact,
        None => Op::Message {
            text: input.raw("text").unwrap_or_default().into(),
            images: input.all("image").map(Image::from_text).collect::<Result<_>>()?,
        },
    };
    drop(v.app.engine.start(session.id()?, op, Caller::attended(v.actor)).await?);
    Ok(Done::default())
}

async fn rename(v: Visit, Path(session): Path<InSession>, input: Input) -> Answer {
    let renamed = v.app.engine.rename(session.id()?, input.text("title")).await.beside("title")?;
    Ok(Done::default().then(format_args!("sessions/{}", renamed.id)))
}

async fn delete(v: Visit, Path(session): Path<InSession>, input: Input) -> Answer {
    v.app.engine.delete(session.id()?, v.actor).await?;
    let done = Done::saying("The chat is deleted.");
    Ok(if input.is_on("leave") { done.then("") } else { done })
}
