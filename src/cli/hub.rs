//! `muaz hub`

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::ACTOR;
use crate::deployment::{Deployment, Role, Scope, absolute};
use crate::error::{Error, Result};
use crate::hub::{Hub, Placement, Policy, Uids, Upstream};
use crate::manage::hub_tokens::{self, DEFAULT_DAYS, Order};
use crate::mcp_gateway::clients;
use crate::settings::config::Config;

/// Serve many users, each with a gateway of their own
#[derive(clap::Args)]
#[group(skip)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "\
Examples:
  MUAZ_MASTER_KEY=… muaz hub --host 0.0.0.0
  MUAZ_MASTER_KEY=… muaz hub --upstream 'http://muaz-{scope}.tenants.svc'
  MUAZ_MASTER_KEY=… muaz hub token user:alice --role chat"
)]
pub struct Args {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// [default: PORT, or 47321]
    #[arg(long)]
    port: Option<u16>,
    /// Pass requests to gateways that run elsewhere; {scope} becomes the scope's DNS-safe name
    #[arg(long, value_name = "URL", conflicts_with = "Children")]
    upstream: Option<Upstream>,
    #[command(flatten)]
    children: Children,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Gateways on this machine")]
struct Children {
    /// Stop a gateway that has been idle for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    idle_secs: u32,
    /// The most gateways at once; the longest idle makes way for a new one
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    max_live: u32,
    /// Where each tenant's workspace is made [default: MUAZ_WORKSPACES, or beside the store]
    #[arg(long, value_name = "DIR", value_parser = |dir: &str| absolute(dir))]
    workspaces: Option<PathBuf>,
    /// The memory of one tenant's gateway, commands and connectors together
    #[arg(long, value_name = "MB", default_value_t = 1024, value_parser = value_parser!(u64).range(64..))]
    memory_mb: u64,
    /// The processes and threads of one tenant
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u64).range(16..))]
    max_processes: u64,
    /// The requests and streams that one tenant may have open
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u16).range(1..))]
    max_requests: u16,
    /// The UIDs that tenants get, or `none` [default: 1900000000-1999999999, if the hub is root]
    #[arg(long, value_name = "FIRST-LAST")]
    uids: Option<Uids>,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Print a token with which an API or MCP client reaches a scope through the hub
    Token {
        /// Such as user:alice
        #[arg(value_parser = parse_scope)]
        scope: Scope,
        #[arg(long, value_enum, default_value_t = TokenRole::Agent)]
        role: TokenRole,
        /// Until it expires
        #[arg(long, default_value_t = DEFAULT_DAYS)]
        days: u16,
    },
    /// End every hub token of a scope, at once
    Revoke {
        #[arg(value_parser = parse_scope)]
        scope: Scope,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TokenRole {
    /// Calls tools at /mcp
    Agent,
    /// Uses sessions and /v1
    Chat,
    /// Does all that the scope's user may
    Admin,
}

impl Args {
    pub fn role(&self) -> Role {
        if self.command.is_none() { Role::Hub } else { Role::Command }
    }
}

pub async fn run(mut deployment: Deployment, args: Args) -> Result<()> {
    match args.command {
        Some(Command::Token { scope, role, days }) => {
            let role = match role {
                TokenRole::Agent => clients::Role::Agent,
                TokenRole::Chat => clients::Role::Chat,
                TokenRole::Admin => clients::Role::Admin,
            };
            let services = super::open(deployment.in_scope(scope)).await?.0;
            say!("{}", hub_tokens::issue(&services, ACTOR, Order { role, days }).await?.token);
        }
        Some(Command::Revoke { scope }) => {
            let services = super::open(deployment.in_scope(scope.clone())).await?.0;
            if !hub_tokens::revoke(&services, ACTOR).await? {
                return Err(Error::not_found(format_args!("the scope `{scope}` has no hub tokens"))
                    .hint("names are case-sensitive; `muaz scopes list` shows them"));
            }
            say!("Revoked every hub token of `{scope}`.");
        }
        None => {
            let Children { idle_secs, max_live, workspaces, memory_mb, max_processes, max_requests, uids } =
                args.children;
            let (idle, max_live) = (Duration::from_secs(idle_secs.into()), max_live as usize);
            let policy = Policy {
                idle,
                max_live,
                memory_mb,
                max_processes,
                max_requests: max_requests.into(),
                uids: uids.unwrap_or_default(),
            };
            deployment.workspaces_dir = workspaces.or(deployment.workspaces_dir);
            let port = args.port.or(deployment.port).unwrap_or_else(|| Config::default().port);
            let placement = args.upstream.map_or(Placement::Local(policy), Placement::Upstream);
            let hub = Hub::bind(deployment, placement, &args.host, port).await?;
            let address = hub.address;
            hub.run(|| say!("muaz is listening on http://{address}")).await?;
        }
    }
    Ok(())
}

/// `local` is the operator's own, and its directory is the store itself.
fn parse_scope(name: &str) -> Result<Scope, &'static str> {
    Some(Scope::try_from(name.to_owned())?).filter(|scope| !scope.is_local()).ok_or("a hub does not serve `local`")
}
