//! `muaz mcp`

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::output::{self, Format};
use super::{ACTOR, login, prompt};
use crate::connectors::{Connector, Connectors, catalog};
use crate::error::{Code, Error, IoContext, Result};
use crate::manage::connectors::{self, ConnectorView, Discovery, Literals, MAX_IMPORT_BYTES, Status};
use crate::manage::gateway_tools;
use crate::text;

/// Add MCP servers as connectors, and choose the tools that the MCP gateway offers
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  muaz mcp install filesystem ~/notes
  muaz mcp add stdio crm -- uvx crm-mcp --region 'eu west'
  muaz mcp add http tickets https://tickets.example/mcp --oauth
  muaz mcp import ~/.cursor/mcp.json
  muaz mcp enable filesystem/read_text_file 'crm/*'")]
pub enum Command {
    /// List the connectors that can be installed by name
    Catalog(Format),
    /// Add a connector from a catalog name, a URL, an npm package or uvx:PACKAGE
    Install {
        spec: String,
        /// What to call it
        #[arg(long)]
        name: Option<String>,
        /// For the server's command
        arguments: Vec<String>,
    },
    /// Add a connector
    #[command(subcommand)]
    Add(Add),
    /// Add every server in another host's file; `-` reads standard input
    Import { file: PathBuf },
    /// List the connectors
    List(Format),
    /// Remove a connector, with its sign-in and the secrets that muaz made for it
    Remove { name: String },
    /// Connect now and refresh the tools; of every connector, without a name
    Discover { name: Option<String> },
    /// List the tools, and what has changed in those that were enabled
    Tools {
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Connect and refresh the tools, signing in if that is needed
    #[command(visible_alias = "login")]
    Connect {
        name: String,
        /// Where the browser is sent back to, on 127.0.0.1
        #[arg(long, default_value_t = 47322)]
        callback_port: u16,
    },
    /// Offer tools at the MCP gateway, as they are defined now: `server/tool` or `server/*`
    Enable {
        #[arg(required = true)]
        tools: Vec<String>,
    },
    /// Stop offering tools at the MCP gateway
    Disable {
        #[arg(required = true)]
        tools: Vec<String>,
    },
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Add {
    /// A server that runs as a command
    Stdio {
        name: String,
        /// A variable for it; a literal value is moved into the secret store
        #[arg(long, value_name = "NAME=VALUE")]
        env: Vec<String>,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// A server at a URL
    Http {
        name: String,
        url: String,
        /// A header for it; a literal value is moved into the secret store
        #[arg(long, value_name = "NAME: VALUE")]
        header: Vec<String>,
        /// It signs in with OAuth
        #[arg(long)]
        oauth: bool,
        /// For a server that does not register clients itself
        #[arg(long, value_name = "ID", requires = "oauth")]
        client_id: Option<String>,
    },
    /// One described in a JSON file, with `envRefs` and `headerRefs`
    Json { file: PathBuf },
}

pub async fn run(all: &Connectors, command: Command) -> Result<()> {
    match command {
        Command::Catalog(format) => {
            format.list(&catalog::all(&all.services).await?, "", ["NAME", "TIER", "DESCRIPTION", "NEEDS"], |listing| {
                let source = listing.registry.as_deref().unwrap_or("community");
                [
                    listing.name.clone(),
                    if listing.core { "core".into() } else { format!("{source}, unverified") },
                    listing.description.clone(),
                    listing.needs.clone().unwrap_or_default(),
                ]
            })
        }
        Command::Install { spec, name, arguments } => {
            add(all, catalog::resolve(&all.services, &spec, name.as_deref(), &arguments).await?, Literals::Keep)
                .await?;
        }
        Command::Add(Add::Stdio { name, env, command }) => {
            // One word is a whole command line, as it would be in the file.
            let command = if let [line] = &command[..]
                && !Path::new(line).exists()
            {
                json!(line)
            } else {
                command.iter().enumerate().map(|(at, word)| anchored(word, at == 0)).collect()
            };
            add(
                all,
                Connector::read(Some(&name), &json!({"command": command, "env": pairs(&env, '=')}))?,
                Literals::MoveToSecrets,
            )
            .await?;
        }
        Command::Add(Add::Http { name, url, header, oauth, client_id }) => {
            let entry = json!({"url": url, "headers": pairs(&header, ':'), "oauth": oauth.then(|| json!({"client_id": client_id}))});
            add(all, Connector::read(Some(&name), &entry)?, Literals::MoveToSecrets).await?;
        }
        Command::Add(Add::Json { file }) => import(all, &file, Literals::Refuse).await?,
        Command::Import { file } => import(all, &file, Literals::MoveToSecrets).await?,
        Command::List(format) => list(all, format).await?,
        Command::Remove { name } => connectors::remove(all, ACTOR, &name).await.map(|()| note!("Removed `{name}`."))?,
        Command::Discover { name: Some(name) } => report(&discover(all, &name).await?),
        Command::Discover { name: None } => {
            let spinner = output::spinner("Connecting");
            let outcomes = connectors::discover_all(all).await?;
            drop(spinner);
            outcomes.iter().for_each(|outcome| outcome.as_ref().map_or_else(output::report, report));
            if outcomes.is_empty() {
                note!("There are no connectors. See `muaz mcp catalog`.");
            }
            let failed = outcomes.iter().filter(|outcome| outcome.is_err()).count();
            if failed > 0 {
                return Err(
                    Code::ConnectorFailed.error(format_args!("{failed} of {} connectors failed", outcomes.len()))
                );
            }
        }
        Command::Tools { name, format } => tools(all, name.as_deref(), format).await?,
        Command::Connect { name, callback_port } => {
            let first = discover(all, &name).await;
            let refused = first.as_ref().is_err_and(|error| error.code != Code::OauthLoginRequired);
            if refused || connectors::show(all, &name).await?.status != Status::NeedsSignIn {
                return first.map(|found| report(&found));
            }
            login::run(all, &name, callback_port).await?;
            report(&discover(all, &name).await?);
        }
        Command::Enable { tools } => {
            note!("Tools enabled: {}", gateway_tools::set_enabled(all, ACTOR, &tools, true).await?)
        }
        Command::Disable { tools } => {
            note!("Tools disabled: {}", gateway_tools::set_enabled(all, ACTOR, &tools, false).await?)
        }
    }
    Ok(())
}

pub async fn list(all: &Connectors, format: Format) -> Result<()> {
    let views = connectors::list(all).await?;
    format.list(
        &views,
        "There are no connectors. See `muaz mcp catalog`.",
        ["CONNECTOR", "STATUS", "TOOLS", "SERVER"],
        |view| {
            let entry = view.entry.clone().unwrap_or_default();
            let command = entry["command"]
                .as_array()
                .map(|words| shlex::try_join(words.iter().filter_map(Value::as_str)).unwrap_or_default());
            let place = command.unwrap_or_else(|| entry["url"].as_str().unwrap_or_default().into());
            let status = in_words(view.status);
            [
                view.name.clone(),
                status,
                view.tools.map(|count| count.to_string()).unwrap_or_default(),
                text::one_line(&place, 80),
            ]
        },
    );
    views.iter().filter(|_| !format.json).for_each(advise);
    Ok(())
}

/// A server starts in other directories, so a path that is named from this one is given in full.
fn anchored(word: &str, is_program: bool) -> String {
    let is_path = (word.contains('/') || (!is_program && word.contains('.'))) && Path::new(word).exists();
    std::path::absolute(word).ok().filter(|_| is_path).map_or_else(|| word.into(), |path| path.display().to_string())
}

pub fn in_words(status: Status) -> String {
    text::spelling(status).replace("sign_in", "sign-in").replace('_', " ")
}

fn advise(view: &ConnectorView) {
    view.detail.iter().for_each(|detail| note!("{}: {detail}", view.name));
}

async fn add(all: &Connectors, connector: Connector, literals: Literals) -> Result<()> {
    let name = connector.name.clone();
    connectors::add(all, ACTOR, connector, literals).await?;
    note!(
        "Added `{name}`. To give an agent its tools, run `muaz agents edit starter` and add `{name}: ask` under `tools.mcp`."
    );
    note!("For the MCP gateway, run `muaz mcp discover`, then `muaz mcp enable`.");
    connectors::show(all, &name).await.map(|view| advise(&view))
}

async fn import(all: &Connectors, file: &Path, literals: Literals) -> Result<()> {
    let (name, bytes) = if file == Path::new("-") {
        ("standard input".into(), prompt::piped(MAX_IMPORT_BYTES)?.into_bytes())
    } else {
        let bytes = text::read_up_to(file, MAX_IMPORT_BYTES).at("read", file)?;
        (std::path::absolute(file).at("read", file)?.display().to_string(), bytes)
    };
    let report = connectors::import(all, ACTOR, &name, &bytes, literals).await?;
    report.added.iter().for_each(|name| say!("Added `{name}`."));
    report.notes.iter().for_each(|change| note!("{change}"));
    report.skipped.iter().for_each(|skipped| note!("Skipped `{}`: {}", skipped.name, skipped.reason));
    if report.added.is_empty() { Err(Error::invalid("nothing was added")) } else { Ok(()) }
}

async fn discover(all: &Connectors, name: &str) -> Result<Discovery> {
    let _spinner = output::spinner("Connecting");
    connectors::discover(all, name).await
}

fn report(found: &Discovery) {
    say!("{}: {} tools", found.name, found.tools);
}

async fn tools(all: &Connectors, name: Option<&str>, format: Format) -> Result<()> {
    let tools = gateway_tools::list(all, name).await?;
    format.list(
        &tools,
        "No tools are known. Learn them with `muaz mcp discover`.",
        ["TOOL", "GATEWAY", "DESCRIPTION"],
        |tool| {
            [
                tool.id.clone(),
                text::spelling(tool.gateway),
                text::one_line(tool.definition["description"].as_str().unwrap_or_default(), 80),
            ]
        },
    );
    for tool in tools.iter().filter(|_| !format.json) {
        tool.change
            .iter()
            .for_each(|diff| say!("\n{} has changed since it was enabled:\n{}", tool.id, diff.trim_end()));
    }
    Ok(())
}

fn pairs(given: &[String], separator: char) -> Value {
    let pair = |pair: &String| {
        let (name, value) =
            pair.split_once(separator).unwrap_or_else(|| super::misuse(&format!("expected NAME{separator}VALUE")));
        (name.trim().to_owned(), value.trim().to_owned())
    };
    given.iter().map(pair).collect()
}
