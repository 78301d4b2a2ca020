//! What every page shares: who is visiting, the way to the gateway's root, and the frame around the content.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;

use askama::Template;
use axum::extract::{FromRequestParts, Request, State};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use http::request::Parts;
use http::{HeaderMap, Uri};
use jiff::Timestamp;

use super::input::Refusal;
use super::{assets, show};
use crate::audit::Actor;
use crate::error::{Code, Error, Result};
use crate::gateway::{App, access};
use crate::identity::Visitor;
use crate::services::Services;
use crate::store::SessionInfo;

const RECENT_SESSIONS: usize = 40;

/// Said of a plugin's file that is opened for editing.
pub const COPY: &str = "Saving makes a copy of your own, which is trusted, and takes its place under the same name.";

/// The sidebar's links: path, icon and name.
const SECTIONS: [(&str, &str, &str); 7] = [
    ("agents", "agent", "Agents"),
    ("providers", "provider", "Providers"),
    ("connectors", "connector", "Connectors"),
    ("library", "library", "Library"),
    ("dashboard/", "gateway", "MCP gateway"),
    ("usage", "usage", "Usage"),
    ("settings", "settings", "Settings"),
];

pub type Shown = Result<Html<String>, Refusal>;

/// A request from someone who is signed in.
#[derive(Clone)]
pub struct Visit {
    pub app: App,
    pub actor: Actor,
    /// The gateway's root as this page reaches it, with its trailing slash.
    pub base: String,
    /// Whom a hub or a sign-in proxy vouches for. Signing out is then theirs to offer.
    pub visitor: Option<Arc<Visitor>>,
    uri: Uri,
}

/// What stands above a page's content.
#[derive(Default)]
pub struct Heading {
    pub title: String,
    pub lead: &'static str,
    /// Each of these is a path and a label.
    pub back: Option<(&'static str, &'static str)>,
    pub tabs: &'static [(&'static str, &'static str)],
    pub links: &'static [(&'static str, &'static str)],
}

#[derive(Template)]
#[template(path = "shell.html")]
struct Shell<'a> {
    v: &'a Visit,
    base: &'a str,
    title: &'a str,
    /// A chat has none, and lays itself out.
    heading: Option<&'a Heading>,
    content: String,
    recent: Vec<(&'static str, Vec<SessionInfo>)>,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct Problem<'a> {
    v: &'a Visit,
    error: Error,
}

/// Lets in only those who are signed in, and shows a page's failure as a page.
pub async fn admit(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let (base, as_page) = (base(&app, request.uri()), wants_page(request.headers()) && request.method().is_safe());
    let Some(actor) = app.identify(request.headers()) else {
        let page = request.uri().path_and_query().map_or("", |target| target.as_str()).trim_start_matches('/');
        return match as_page {
            true if page.is_empty() => Redirect::to(&format!("{base}login")).into_response(),
            true => Redirect::to(&format!("{base}login?next={}", show::encoded(page))).into_response(),
            false => Code::Unauthorized.error("you are signed out").into_response(),
        };
    };
    let visit = Visit { app, actor, base, visitor: access::visitor(), uri: request.uri().clone() };
    request.extensions_mut().insert(visit.clone());
    let mut response = next.run(request).await;
    let Some(error) = response.extensions_mut().remove::<Error>().filter(|_| as_page) else { return response };
    let title = if error.code == Code::NotFound { "Not found" } else { "This page cannot be shown" };
    (response.status(), visit.page(Heading::new(title, ""), render(&Problem { v: &visit, error })).await)
        .into_response()
}

/// The pages' scripts ask for JSON, or for an event stream.
fn wants_page(headers: &HeaderMap) -> bool {
    headers.get(http::header::ACCEPT).is_none_or(|accept| accept != "application/json")
}

/// Without a public address, links are relative, which works under any prefix.
pub fn base(app: &App, uri: &Uri) -> String {
    let relative = || match uri.path().matches('/').count() {
        0 | 1 => "./".into(),
        slashes => "../".repeat(slashes - 1),
    };
    app.public_path().map_or_else(relative, String::from)
}

pub fn render(template: &impl Template) -> Result<String> {
    template.render().map_err(|error| Code::Internal.error(error))
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.remove().expect("every page's route is behind `admit`"))
    }
}

impl Heading {
    pub fn new(title: impl Display, lead: &'static str) -> Self {
        Self { title: title.to_string(), lead, ..Self::default() }
    }

    pub fn under(self, path: &'static str, label: &'static str) -> Self {
        Self { back: Some((path, label)), ..self }
    }
}

impl Visit {
    pub fn services(&self) -> &Services {
        &self.app.services
    }

    /// A parameter of the page's address. An empty one counts as left out.
    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        pairs.find(|(own, value)| own == name && !value.is_empty()).map(|(_, value)| value.into())
    }

    pub fn is_through_hub(&self) -> bool {
        self.visitor.as_ref().is_some_and(|visitor| visitor.through_hub)
    }

    pub fn is_at(&self, path: impl Display) -> bool {
        self.uri.path()[1..] == path.to_string()
    }

    fn is_under(&self, path: &str) -> bool {
        self.uri.path()[1..].starts_with(path)
    }

    pub async fn page(&self, heading: Heading, content: Result<String>) -> Shown {
        self.frame(&heading.title, Some(&heading), content?).await
    }

    pub async fn frame(&self, title: &str, heading: Option<&Heading>, content: String) -> Shown {
        // The page that says why the store does not answer has a sidebar too.
        let sessions = self.services().store.sessions.list(None, RECENT_SESSIONS).await;
        let mut recent: Vec<(&str, Vec<SessionInfo>)> = Vec::new();
        for session in sessions.into_iter().flat_map(|page| page.items).filter(show::is_chat) {
            let age = match Timestamp::now().duration_since(session.updated_at).as_hours() {
                ..24 => "Recent",
                24..168 => "Past week",
                _ => "Earlier",
            };
            match recent.last_mut() {
                Some((last, group)) if *last == age => group.push(session),
                _ => recent.push((age, vec![session])),
            }
        }
        Ok(Html(render(&Shell { v: self, base: &self.base, title, heading, content, recent })?))
    }
}
