//! Connectors: the user's own with their status, the catalog, and the ways to add one.

use std::time::Duration;

use askama::Template;
use axum::Router;
use axum::routing::{get, post};
use http::HeaderMap;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::form::{Field, Form};
use super::input::{Answer, Done, Input, Refusal};
use super::page::{Heading, Shown, Visit, render};
use super::show;
use crate::connectors::catalog::{self, Listing};
use crate::connectors::{Connector, Transport, registry};
use crate::error::{Code, Error, Result};
use crate::gateway::App;
use crate::manage::connectors::{self, ConnectorView, ImportReport, Literals, Status};

/// The user's own connectors are not kept waiting for longer.
const REGISTRY_WAIT: Duration = Duration::from_secs(2);
const TRANSPORTS: [(&str, &str); 2] = [("stdio", "A command"), ("http", "An address")];
const LITERALS: &str = "Values go to the secret store. `${NAME}` refers to a secret.";

#[derive(Template)]
#[template(path = "connectors.html")]
struct Connectors<'a> {
    v: &'a Visit,
    connectors: Vec<ConnectorView>,
    core: Vec<Listing>,
    community: Vec<Listing>,
    /// Why the registries' entries are missing.
    unlisted: Option<Error>,
}

#[derive(Template)]
#[template(path = "imported.html")]
struct Imported<'a> {
    v: &'a Visit,
    report: ImportReport,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/connectors", get(list))
        .route("/connectors/new", get(new).post(add))
        .route("/connectors/paste", get(paste).post(import))
        .route("/connectors/discover", post(discover))
        .route("/connectors/authorize", post(authorize))
        .route("/connectors/remove", post(remove))
}

/// A status's tone and words.
pub fn chip(status: &Status) -> (&'static str, &'static str) {
    match status {
        Status::StartsOnFirstUse => ("", "Starts on first use"),
        Status::Connected => ("good", "Connected"),
        Status::NeedsSignIn => ("warn", "Needs sign-in"),
        Status::MissingSecret => ("warn", "Missing secret"),
        Status::Failed => ("bad", "Failed"),
        Status::Disabled => ("", "Disabled"),
    }
}

/// Its address, or its command.
fn place(entry: &Value) -> String {
    let words = entry["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
    // Quoted only where it must be, which a package's `@` need not.
    let quote =
        |word: &str| match word.chars().all(|c| c.is_alphanumeric() || "@/.-_=:+,".contains(c)) && !word.is_empty() {
            true => word.into(),
            false => shlex::try_quote(word).unwrap_or_default().into_owned(),
        };
    entry["url"].as_str().map_or_else(|| words.map(quote).collect::<Vec<_>>().join(" "), String::from)
}

async fn list(v: Visit) -> Shown {
    let (connectors, offered) =
        tokio::join!(connectors::list(&v.app.engine.connectors), timeout(REGISTRY_WAIT, catalog::all(v.services())));
    let offered = offered.unwrap_or_else(|_| Err(Code::Network.error("a plugin registry is slow to answer")));
    let (connectors, unlisted) = (connectors?, offered.as_ref().err().cloned());
    let (core, community) =
        offered.unwrap_or_else(|_| catalog::listings()).into_iter().partition(|listing| listing.core);
    let heading = Heading::new("Connectors", "MCP servers, which give your agents more tools.");
    let links = &[("connectors/paste", "Paste config"), ("connectors/new", "Add connector")];
    v.page(Heading { links, ..heading }, render(&Connectors { v: &v, connectors, core, community, unlisted })).await
}

async fn listing(v: &Visit, name: Option<String>) -> Result<Option<Listing>> {
    let find = |all: Vec<Listing>| all.into_iter().find(|listing| Some(&listing.name) == name.as_ref());
    match find(catalog::listings()) {
        None if name.is_some() => catalog::all(v.services()).await.map(find),
        found => Ok(found),
    }
}

async fn new(v: Visit) -> Shown {
    let listing = listing(&v, v.query("from")).await?;
    let (from, entry) = listing.as_ref().map_or(("", &Value::Null), |listing| (&listing.name, &listing.entry));
    let pairs = |key: &str, separator: &str| {
        let line =
            |(name, value): (&String, &Value)| format!("{name}{separator}{}", value.as_str().unwrap_or_default());
        entry[key].as_object().into_iter().flatten().map(line).collect::<Vec<_>>().join("\n")
    };
    let (url, stdio, http) = (entry["url"].as_str(), "transport=stdio", "transport=http");
    let directories = Field::area("directories", "Directories", 2).code().when(stdio).focused(true);
    let fields = [
        Some(Field::text("name", "Name").value(from).required().focused(from.is_empty())),
        Some(Field::select("transport", "Reached by", TRANSPORTS).spread().value(url.map_or("stdio", |_| "http"))),
        Some(
            Field::text("command", "Command")
                .maybe(url.is_none().then(|| place(entry)))
                .placeholder("npx -y @example/mcp-server")
                .help("Quoted as in a shell, though no shell runs it. `npx` and `uvx` are fetched when first needed.")
                .required()
                .code()
                .when(stdio),
        ),
        (from == "filesystem").then(|| directories.help("One a line. With none, the default working directory.")),
        Some(
            Field::area("env", "Environment", 2)
                .value(pairs("env", "="))
                .help(format_args!("One `NAME=value` a line. {LITERALS}"))
                .code()
                .when(stdio),
        ),
        Some(
            Field::text("url", "Address")
                .maybe(url)
                .placeholder("https://example.com/mcp")
                .required()
                .code()
                .when(http),
        ),
        Some(
            Field::area("headers", "Headers", 2)
                .value(pairs("headers", ": "))
                .help(format_args!("One `Name: value` a line. {LITERALS}"))
                .code()
                .when(http),
        ),
        Some(Field::switch("oauth", "Sign in with OAuth").value(entry["oauth"] == true).when(http)),
        Some(Field::text("client_id", "Client ID").help("Only if the server gave you one.").when("oauth=true")),
    ];
    let about = listing.as_ref().map(|listing| {
        let needs = listing.needs.as_ref().map(|needs| format!(" It needs {needs}.")).unwrap_or_default();
        let trust = if listing.core { "" } else { " This is a community entry, and unverified." };
        format!("{}.{needs}{trust}", listing.description.trim_end_matches('.'))
    });
    let form = Form::new(&v, "connectors/new", "Add connector").hidden("from", from);
    let form = form.group("", about.unwrap_or_default(), fields.into_iter().flatten());
    let title = format!("Add {}", if from.is_empty() { "a connector" } else { from });
    v.page(Heading::new(title, "").under("connectors", "Connectors"), form.html()).await
}

async fn add(v: Visit, input: Input) -> Answer {
    let (name, is_http) = (input.text("name"), input.text("transport") == "http");
    let entry = match is_http {
        true => {
            let client = input.optional("client_id").map_or(json!(true), |id| json!({"client_id": id}));
            let oauth = input.is_on("oauth").then_some(client);
            json!({"url": input.text("url"), "headers": input.pairs("headers", ':')?, "oauth": oauth})
        }
        false => json!({"command": input.text("command"), "env": input.pairs("env", '=')?}),
    };
    let refuse = |error: Error| {
        Refusal::blaming(error, |error| match (&*error.message, is_http) {
            (cause, _) if error.code == Code::AlreadyExists || cause.contains("connector's name") => Some("name"),
            (cause, _) if cause.contains("director") && !cause.contains("command") => Some("directories"),
            (cause, true) => Some(if cause.contains("header's") { "headers" } else { "url" }),
            (cause, false) => Some(if cause.contains("`env`") { "env" } else { "command" }),
        })
    };
    let (mut connector, mut literals) = (Connector::read(Some(name), &entry).map_err(refuse)?, Literals::MoveToSecrets);
    let directories = input.lines("directories");
    // A catalog entry that was left as it is gets what the catalog adds to it.
    let unchanged = |listing: &Listing| Connector::read(Some(name), &listing.entry).is_ok_and(|own| own == connector);
    if let Some(listing) = listing(&v, input.optional("from")).await?.filter(unchanged) {
        connector = catalog::resolve(v.services(), &listing.name, Some(name), &directories).await.map_err(refuse)?;
        literals = Literals::Keep;
    } else if let Transport::Stdio { command, .. } = &mut connector.transport {
        command.extend(directories);
    }
    connectors::add(&v.app.engine.connectors, v.actor, connector, literals).await.map_err(refuse)?;
    Ok(Done::saying(format_args!("Added `{name}`.")).then("connectors"))
}

async fn paste(v: Visit) -> Shown {
    let example = json!({"mcpServers": {"example": {"command": "npx", "args": ["-y", "@example/mcp-server"]}}});
    let text =
        Field::area("text", "Config", 14).placeholder(format_args!("{example:#}")).code().required().focused(true);
    let help = "Keys in `env` and `headers` go to the secret store, and only references to them are saved.";
    let form = Form::new(&v, "connectors/paste", "Add all").group("", "", [text.help(help)]);
    let heading = Heading::new("Paste config", "The MCP servers that you use in Claude, Cursor or VS Code.");
    v.page(heading.under("connectors", "Connectors"), form.html()).await
}

async fn import(v: Visit, input: Input) -> Answer {
    let text = input.raw("text").unwrap_or_default().as_bytes();
    let report =
        connectors::import(&v.app.engine.connectors, v.actor, "the config", text, Literals::MoveToSecrets).await;
    let report = report.map_err(|error| Refusal::blaming(error, |_| Some("text")))?;
    Ok(match report.skipped.is_empty() && report.notes.is_empty() {
        true => {
            Done::saying(format_args!("Added {}.", show::counted(report.added.len(), "connector"))).then("connectors")
        }
        false => Done::showing(render(&Imported { v: &v, report })?),
    })
}

/// A failure becomes the connector's status, so the page is read again either way.
async fn discover(v: Visit, input: Input) -> Answer {
    let name = input.text("name");
    Ok(match connectors::discover(&v.app.engine.connectors, name).await {
        Ok(found) => {
            let left_out: String =
                found.warnings.iter().map(|warning| format!(" {}.", show::capital(warning))).collect();
            Done::saying(format_args!("`{name}` has {}.{left_out}", show::counted(found.tools, "tool")))
        }
        Err(error) => Done::regretting(&error),
    })
}

async fn authorize(v: Visit, headers: HeaderMap, input: Input) -> Answer {
    // Without a public address, only the browser knows the sub-path that a proxy has taken off.
    let root = input.optional("root").filter(|_| v.app.public_path().is_none()).unwrap_or_else(|| "/".into());
    let back = v.app.outside_url(&headers, &format!(".{root}oauth/callback"))?;
    Ok(Done::default().then(connectors::authorize(&v.app.engine.connectors, input.text("name"), &back).await?))
}

async fn remove(v: Visit, input: Input) -> Answer {
    connectors::remove(&v.app.engine.connectors, v.actor, input.text("name")).await?;
    Ok(Done::saying(format_args!("Removed `{}`.", input.text("name"))))
}
