//! `muaz init`, `muaz token` and `muaz client`

use std::sync::Arc;

use super::ACTOR;
use super::output::Format;
use crate::agent::Engine;
use crate::error::{Error, Result};
use crate::gateway::{Credentials, TokenSource};

use crate::mcp_gateway::clients::{AGENT, Client, Clients, Grant, Role};
use crate::redact::Secret;
use crate::services::Services;
use crate::text;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Create the admin and agent tokens, unless they exist
    #[command(after_help = "Example:\n  muaz init && muaz token agent")]
    Init,
    /// Print a client's token, and nothing else
    #[command(
        after_help = "Example:\n  curl -H \"Authorization: Bearer $(muaz token admin)\" localhost:47321/api/clients"
    )]
    Token {
        /// admin, agent, or a client that you added
        name: String,
    },
    #[command(subcommand)]
    Client(ClientCommand),
}

/// Give other programs tokens of their own
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  muaz client add editor files/read_text_file 'notes/*'
  muaz client add chat-app --role chat
  muaz client revoke editor")]
pub enum ClientCommand {
    /// Add one
    Add {
        name: String,
        /// The only tools that it may call, as server/tool or server/* [default: every enabled tool]
        #[arg(value_name = "TOOL_ID")]
        tools: Vec<String>,
        #[arg(long, default_value = "agent")]
        role: Role,
    },
    /// List them, without their tokens
    List(Format),
    /// End one's access, at once
    Revoke { name: String },
}

pub async fn run(engine: Arc<Engine>, command: Command) -> Result<()> {
    let (services, clients) = (&engine.services, &Clients::new(engine.services.clone()));
    match command {
        Command::Init => {
            clients.named(ACTOR, AGENT).await?;
            token(services, clients, &Client::admin()).await?;
            say!("The admin and agent tokens are ready. `muaz token NAME` prints one.");
        }
        Command::Token { name } => {
            let token = token(services, clients, &*clients.named(ACTOR, &name).await?).await?;
            say!("{}", token.expose());
        }
        Command::Client(ClientCommand::Add { name, tools, role }) => {
            clients.add(ACTOR, &*engine.connectors.known().await?, Grant { name: name.clone(), role, tools }).await?;
            say!("Added `{name}`. `muaz token {name}` prints its token.");
        }
        Command::Client(ClientCommand::List(format)) => {
            format.list(&clients.list().await?, "", ["NAME", "ROLE", "TOOLS"], |Grant { name, role, tools }| {
                let all = if *role == Role::Chat { "none" } else { "all enabled" };
                [name.clone(), text::spelling(role), if tools.is_empty() { all.into() } else { tools.join(", ") }]
            });
        }
        Command::Client(ClientCommand::Revoke { name }) => {
            clients.revoke(ACTOR, &name).await?;
            say!("Revoked `{name}`.");
            if name == AGENT {
                note!("The next `muaz bridge` makes a new one. To shut a program out, give it a client of its own.");
            }
        }
    }
    Ok(())
}

pub async fn token(services: &Services, clients: &Clients, client: &Client) -> Result<Secret> {
    if client.role != Role::Admin {
        return clients.token(client).await;
    }
    Ok(kept(Credentials::load(services).await?)?.token().clone())
}

pub fn kept(credentials: Credentials) -> Result<Credentials> {
    if credentials.source == TokenSource::Unkept {
        return Err(Error::not_found("there is nowhere to keep the admin token")
            .hint("set MUAZ_GATEWAY_TOKEN, as the gateway has it"));
    }
    Ok(credentials)
}
