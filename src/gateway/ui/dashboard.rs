//! The MCP gateway's dashboard: its tools, clients, credentials and activity.

use std::fmt::Display;

use askama::Template;
use axum::Router;
use axum::response::Redirect;
use axum::routing::{get, post};
use indexmap::IndexMap;

use super::form::{Field, Form};
use super::input::{Answer, Beside, Done, Input, Refusal};
use super::page::{Heading, Shown, Visit, render};
use super::usage::Records;
use super::{connectors as connectors_page, show};
use crate::connectors::Connector;
use crate::error::{Code, Error, Result};
use crate::gateway::App;
use crate::manage::connectors::{self, ConnectorView, Status};
use crate::manage::gateway_tools::{self, ConnectorTool, Offer};
use crate::manage::hub_tokens::{self, Order};
use crate::manage::version;
use crate::mcp_gateway::clients::{Client, Grant, Role};
use crate::ranking::{Found, Query, Verdict};
use crate::text;

/// With more tools than this, the page lists one connector's at a time.
const MAX_LISTED: usize = 300;
const ROLES: [(&str, &str); 2] = [("agent", "Call tools at /mcp"), ("chat", "Chat, by the API and /v1")];

#[derive(Template)]
#[template(path = "dashboard/tools.html")]
struct Tools<'a> {
    v: &'a Visit,
    shelves: Vec<Shelf>,
}

struct Shelf {
    connector: ConnectorView,
    tools: Vec<ConnectorTool>,
    listed: bool,
}

#[derive(Template)]
#[template(path = "dashboard/found.html")]
struct Candidates {
    found: Found,
}

#[derive(Template)]
#[template(path = "dashboard/clients.html")]
struct Clients<'a> {
    v: &'a Visit,
    clients: Vec<Grant>,
    form: String,
}

#[derive(Template)]
#[template(path = "dashboard/token.html")]
struct Token<'a> {
    token: &'a str,
    note: String,
}

#[derive(Template)]
#[template(path = "dashboard/credentials.html")]
struct Credentials<'a> {
    v: &'a Visit,
    /// Each secret's name, with whether it is set and the connectors that use it.
    secrets: IndexMap<String, (bool, Vec<String>)>,
    sign_ins: Vec<ConnectorView>,
    has_jev: bool,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/dashboard", get(async |v: Visit| Redirect::to(&format!("{}dashboard/", v.base))))
        .route("/dashboard/", get(tools))
        .route("/dashboard/enable", post(enable))
        .route("/dashboard/find", post(find))
        .route("/dashboard/clients", get(clients).post(add_client))
        .route("/dashboard/token", post(show_token))
        .route("/dashboard/revoke", post(revoke))
        .route("/dashboard/hub-token", post(issue_hub_token))
        .route("/dashboard/revoke-hub-tokens", post(revoke_hub_tokens))
        .route("/dashboard/credentials", get(credentials))
        .route("/dashboard/activity", get(activity))
}

fn heading() -> Heading {
    let tabs = &[
        ("dashboard/", "Tools"),
        ("dashboard/clients", "Clients"),
        ("dashboard/credentials", "Credentials"),
        ("dashboard/activity", "Activity"),
    ];
    Heading {
        tabs,
        ..Heading::new("MCP gateway", "One address at which other agents reach the tools that you enable.")
    }
}

impl Shelf {
    fn digest_of_disabled(&self) -> String {
        digest(self.tools.iter().filter(|tool| tool.gateway == Offer::Disabled))
    }

    fn count(&self, offer: Offer) -> usize {
        self.tools.iter().filter(|tool| tool.gateway == offer).count()
    }
}

/// Stands for the definitions that a page showed, so that consent is to those.
fn digest<'a>(tools: impl IntoIterator<Item = &'a ConnectorTool>) -> String {
    version(&tools.into_iter().map(|tool| &*tool.digest).collect::<String>())
}

fn digest_of(tool: &ConnectorTool) -> String {
    digest([tool])
}

async fn tools(v: Visit) -> Shown {
    let all = &v.app.engine.connectors;
    let (views, mut tools) = tokio::try_join!(connectors::list(all), gateway_tools::list(all, None))?;
    let (few, wanted) = (tools.len() <= MAX_LISTED, v.query("connector"));
    let shelf = |connector: ConnectorView| {
        let prefix = format!("{}/", connector.name);
        let mut tools: Vec<_> = tools.extract_if(.., |tool| tool.id.starts_with(&prefix)).collect();
        tools.sort_by_key(|tool| tool.gateway != Offer::Changed);
        Shelf { listed: few || wanted.as_ref() == Some(&connector.name), connector, tools }
    };
    v.page(heading(), render(&Tools { v: &v, shelves: views.into_iter().map(shelf).collect() })).await
}

async fn enable(v: Visit, input: Input) -> Answer {
    let (id, on) = (input.text("name"), input.is_on("enabled"));
    let (all, mut ids) = (&v.app.engine.connectors, vec![id.to_owned()]);
    if on {
        // A changed tool is enabled only by its own switch, beside its diff.
        let mut tools = gateway_tools::list(all, id.split('/').next()).await?;
        tools.retain(|tool| if id.ends_with("/*") { tool.gateway == Offer::Disabled } else { tool.id == id });
        if digest(&tools) != input.text("seen") {
            return Err(Error::invalid("the tools have changed since this page was shown")
                .hint("reload it, and look again")
                .into());
        }
        ids = tools.into_iter().map(|tool| tool.id).collect();
    }
    gateway_tools::set_enabled(all, v.actor, &ids, on).await?;
    Ok(Done::saying(format_args!("{} `{id}`.", if on { "Enabled" } else { "Disabled" })))
}

async fn find(v: Visit, input: Input) -> Answer {
    let query = Query { task: input.text("task").into(), context: None };
    let found = v.app.mcp.search(&Client::admin(), &query).await.beside("task")?;
    Ok(Done::showing(render(&Candidates { found })?))
}

async fn clients(v: Visit) -> Shown {
    // A named client's token does not say whose it is, so a hub cannot route it.
    let form = if v.is_through_hub() {
        let roles = ROLES.into_iter().chain([("admin", "Do everything that you can")]);
        let days = Field::number("days", "Days until it expires").value(hub_tokens::DEFAULT_DAYS).required();
        let fields = [Field::select("role", "It may", roles).value("agent"), days];
        Form::new(&v, "dashboard/hub-token", "Make a token").group("A token for a client", "", fields)
    } else {
        let tools = Field::area("tools", "Only these tools", 2).code().when("role=agent");
        let fields = [
            Field::text("name", "Name").required().placeholder("laptop"),
            Field::select("role", "It may", ROLES).value("agent"),
            tools.help("One `server/tool` or `server/*` a line. With none, every enabled tool."),
        ];
        Form::new(&v, "dashboard/clients", "Add client").group("Add a client", "", fields)
    };
    let clients = v.app.mcp.clients.list().await?;
    v.page(heading(), render(&Clients { v: &v, clients, form: form.html()? })).await
}

async fn issue_hub_token(v: Visit, input: Input) -> Answer {
    let role = input.choice("role")?.unwrap_or_default();
    let order = Order { role, days: input.number("days")?.unwrap_or(hub_tokens::DEFAULT_DAYS) };
    let issued = hub_tokens::issue(v.services(), v.actor, order).await.beside("days")?;
    let until = issued.expires_at.strftime("%Y-%m-%d");
    Ok(token(format_args!("It is shown only now, and lasts until {until}."), &issued.token)?)
}

async fn revoke_hub_tokens(v: Visit) -> Answer {
    let had_any = hub_tokens::revoke(v.services(), v.actor).await?;
    Ok(Done::saying(if had_any { "Your tokens are revoked." } else { "You had no tokens." }))
}

fn token(about: impl Display, token: &str) -> Result<Done> {
    let note = format!("{about} It goes in the header `Authorization: Bearer …`.");
    render(&Token { token, note }).map(Done::revealing)
}

async fn add_client(v: Visit, input: Input) -> Answer {
    let name = input.text("name");
    let grant =
        Grant { name: name.into(), role: input.choice("role")?.unwrap_or_default(), tools: input.lines("tools") };
    let made = v.app.mcp.clients.add(v.actor, &*v.app.engine.connectors.known().await?, grant).await;
    let blame = |error: &Error| Some(if error.code == Code::NotFound { "tools" } else { "name" });
    Ok(token(format_args!("This is for `{name}`."), made.map_err(|error| Refusal::blaming(error, blame))?.expose())?)
}

async fn show_token(v: Visit, input: Input) -> Answer {
    let name = input.text("name");
    let kept = gateway_tools::client_token(v.services(), &v.app.mcp.clients, v.actor, name).await?;
    Ok(token(format_args!("This is for `{name}`."), kept.expose())?)
}

async fn revoke(v: Visit, input: Input) -> Answer {
    v.app.mcp.clients.revoke(v.actor, input.text("name")).await?;
    Ok(Done::saying(format_args!("Revoked `{}`.", input.text("name"))))
}

async fn credentials(v: Visit) -> Shown {
    let all = &v.app.engine.connectors;
    let (known, views, names) = tokio::try_join!(all.known(), connectors::list(all), v.services().vault.names())?;
    let (mut secrets, mut sign_ins) = (IndexMap::<String, (bool, Vec<String>)>::new(), Vec::new());
    for view in views {
        // What the deployment's own connectors use is the operator's to set.
        let own = known.entries.get(&view.name).filter(|entry| entry.author == crate::secrets::Author::User);
        let used = own.into_iter().flat_map(|entry| &entry.connector).flat_map(Connector::references);
        for name in used.chain(view.missing_secrets.iter().map(String::as_str)) {
            let (is_set, users) = secrets.entry(name.into()).or_insert((true, Vec::new()));
            *is_set &= view.missing_secrets.iter().all(|missing| missing != name);
            users.extend((!users.contains(&view.name)).then(|| view.name.clone()));
        }
        if view.status == Status::NeedsSignIn || view.entry.as_ref().is_some_and(|entry| entry.get("oauth").is_some()) {
            sign_ins.push(view);
        }
    }
    let has_jev = names.iter().any(|name| name == "jev");
    v.page(heading(), render(&Credentials { v: &v, secrets, sign_ins, has_jev })).await
}

async fn activity(v: Visit) -> Shown {
    let mut entries = gateway_tools::activity(v.services()).await?;
    entries.truncate(200);
    let empty = "Searches and calls appear here once a client connects. Their arguments and results are never kept.";
    v.page(heading(), render(&Records { v: &v, entries, next: None, empty })).await
}
