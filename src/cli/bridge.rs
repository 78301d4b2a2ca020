//! `muaz bridge` and `muaz register-claude`: the MCP gateway on standard input and output.

use std::sync::Arc;
use std::time::Duration;

use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{RoleServer, ServiceExt};
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::{ACTOR, clients, service};
use crate::agent::Engine;
use crate::connectors::{CallOptions, Connection, ToolResult, connect_http};
use crate::egress::{Reach, sensitive_header};
use crate::error::{Code, Error, Result};
use crate::gateway::Presence;
use crate::mcp_gateway::clients::{AGENT, Role};
use crate::mcp_gateway::{Backend, Caller, Handler, McpGateway};
use crate::ranking::{EXECUTE, FIND};
use crate::services::Services;
use crate::{process, text};

const CONNECT: Duration = Duration::from_secs(10);
/// The gateway times each call itself.
const CALL: Duration = Duration::from_hours(24);

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Serve find_tool and execute_tool over stdio, through the running gateway if there is one
    #[command(after_help = "Example, as the command in an MCP client's config:\n  muaz bridge --client editor")]
    Bridge {
        #[arg(long, default_value = AGENT, value_name = "NAME")]
        client: String,
        /// Serve by itself, even if a gateway is running
        #[arg(long)]
        standalone: bool,
    },
    /// Add the bridge to Claude Code's MCP servers
    #[command(after_help = "Example:\n  muaz register-claude --scope user")]
    RegisterClaude {
        /// This directory's project, or all of yours
        #[arg(long, default_value = "project", value_parser = ["project", "user", "local"])]
        scope: String,
        #[arg(long, default_value = AGENT, value_name = "NAME")]
        client: String,
    },
}

struct Bridge {
    services: Arc<Services>,
    gateway: Arc<McpGateway>,
    caller: Caller,
    standalone: bool,
    upstream: Mutex<Option<(Presence, Arc<Connection>)>>,
}

pub async fn run(engine: Arc<Engine>, command: Command) -> Result<()> {
    let (services, gateway) = (engine.services.clone(), McpGateway::new(engine.finder.clone()));
    let (Command::Bridge { client, .. } | Command::RegisterClaude { client, .. }) = &command;
    let client = gateway.clients.named(ACTOR, client).await?;
    if client.role == Role::Chat {
        return Err(Code::Forbidden.error(format_args!("`{}` is a chat client, which cannot call tools", client.name)));
    }
    match command {
        Command::RegisterClaude { scope, client } => register(&services, &scope, &client).await,
        Command::Bridge { standalone, .. } => {
            let bridge = Bridge {
                services,
                gateway,
                caller: Caller { client, session: None },
                standalone,
                upstream: Mutex::default(),
            };
            match Box::pin(Handler(bridge).serve((tokio::io::stdin(), tokio::io::stdout()))).await {
                Ok(running) => running.waiting().await.map(drop).map_err(|error| Code::Internal.error(error)),
                Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
                Err(error) => Err(Error::invalid(format_args!("the client did not begin as MCP does: {error}"))),
            }
        }
    }
}

impl Bridge {
    /// Looked for at each call, so a gateway may start, stop or move while the bridge runs.
    async fn upstream(&self) -> Result<Option<Arc<Connection>>> {
        let found = (!self.standalone).then(|| Presence::find(&self.services.deployment));
        let Some(presence) = found.flatten() else { return Ok(None) };
        let mut upstream = self.upstream.lock().await;
        if let Some((_, connection)) =
            upstream.as_ref().filter(|(known, connection)| *known == presence && !connection.is_closed())
        {
            return Ok(Some(connection.clone()));
        }
        let token = clients::token(&self.services, &self.gateway.clients, &self.caller.client).await?;
        let headers =
            [(http::header::AUTHORIZATION, sensitive_header("Authorization", &format!("Bearer {}", token.expose()))?)];
        let url = format!("http://{}/mcp", presence.address).parse().map_err(Error::invalid)?;
        let connect = connect_http(&self.services.egress, &url, headers.into(), Reach::Operator, None, false);
        let connection = match tokio::time::timeout(CONNECT, Box::pin(connect)).await {
            Ok(outcome) => outcome.map_err(|failure| from_gateway(failure.error))?,
            Err(_) => return Err(from_gateway(Code::Network.error("it does not answer"))),
        };
        Ok(Some(upstream.insert((presence, Arc::new(connection))).1.clone()))
    }
}

impl Backend for Bridge {
    async fn call(
        &self,
        _: &RequestContext<RoleServer>,
        name: &str,
        arguments: Map<String, Value>,
        options: CallOptions,
    ) -> Result<ToolResult> {
        self.gateway.clients.confirm(&self.caller.client).await?;
        match self.upstream().await?.filter(|_| matches!(name, FIND | EXECUTE)) {
            None => self.gateway.call(&self.caller, name, arguments, options).await,
            Some(upstream) => upstream.call(name, arguments, CALL, options).await.map_err(|failure| {
                from_gateway(failure.error).hint("the call was sent, so the action may have happened")
            }),
        }
    }
}

fn from_gateway(error: Error) -> Error {
    error.within("the running gateway").hint("see `muaz gateway status`")
}

async fn register(services: &Services, scope: &str, client: &str) -> Result<()> {
    let claude = async |arguments: &[String]| {
        let output = process::output_of(&services.deployment, "claude", arguments).await.map_err(|error| {
            Code::Io.error(format_args!("cannot run `claude`: {error}")).hint("install Claude Code, or put it on PATH")
        })?;
        let said = text::one_line(&text::decode(&[output.stderr, output.stdout].concat()), 500);
        if output.status.success() { Ok(()) } else { Err(Code::Io.error(format_args!("`claude mcp` failed: {said}"))) }
    };
    let entry = |verb: &str| vec!["mcp".into(), verb.to_owned(), "--scope".into(), scope.into(), "muaz".into()];
    let mut add = entry("add");
    add.extend(service::settings(&services.deployment).flat_map(|setting| ["--env".into(), setting]));
    add.push("--".into());
    add.extend(service::own_command(&services.deployment, "bridge")?);
    add.extend(["--client".into(), client.into()].into_iter().filter(|_| client != AGENT));
    match claude(&add).await {
        Err(error) if error.message.contains("already exists") => {
            claude(&entry("remove")).await?;
            claude(&add).await?;
        }
        outcome => outcome?,
    }
    let approval =
        if scope == "project" { " Claude Code asks you to approve it when it next starts here." } else { "" };
    say!("Registered `muaz` with Claude Code, in the {scope} scope.{approval}");
    Ok(())
}
