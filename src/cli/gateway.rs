//! `muaz gateway`

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use futures_util::future::OptionFuture;

use super::output::Format;
use super::{clients, service};
use crate::deployment::Deployment;
use crate::error::{Code, Result};
use crate::gateway::{Credentials, Gateway, Presence, TokenSource, listen, reachable};
use crate::services::Services;

/// Serve the browser UI, the HTTP API and the MCP gateway
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  muaz gateway
  muaz gateway --host 0.0.0.0 --port 8080
  muaz gateway start && muaz gateway link")]
pub struct Args {
    /// The address to listen on
    #[arg(long, global = true, default_value = "127.0.0.1")]
    host: String,
    /// [default: PORT, or `port` in config.yaml, or 47321]
    #[arg(long, global = true)]
    port: Option<u16>,
    /// Leave the terminal's session, for `start`
    #[arg(long, hide = true)]
    detached: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Print a link that signs in to the browser UI, good for 15 minutes
    Link,
    /// Start it in the background, and return once it answers
    Start,
    /// Stop it, and return once it has gone
    Stop,
    /// Show whether it is running, its connectors and tools, and recent activity
    Status(Format),
    /// Print a systemd unit or launchd plist that runs it; nothing is installed
    ServiceFile,
}

pub async fn run(deployment: Deployment, args: Args, home: Option<&Path>) -> Result<()> {
    let port = args.port.into_iter().flat_map(|port| ["--port".into(), port.to_string()]);
    let listen: Vec<String> = ["--host".into(), args.host.clone()].into_iter().chain(port).collect();
    match args.command {
        Some(Command::Start) => service::start(&deployment, &listen).await,
        Some(Command::Stop) => service::stop(&deployment).await,
        Some(Command::Status(format)) => {
            service::status(&super::engine(Ok(deployment)).await?.connectors, format).await
        }
        Some(Command::ServiceFile) => service::file(&deployment, &listen),
        Some(Command::Link) | None => serve(deployment, args, home).await,
    }
}

async fn serve(deployment: Deployment, args: Args, home: Option<&Path>) -> Result<()> {
    if args.detached {
        rustix::process::setsid().map_err(|error| Code::Io.error(error))?;
    }
    // Where the port is known, a caller can connect while the store is being opened, and need not try again.
    let known_port = args.port.or(deployment.port).filter(|_| args.command.is_none() && deployment.tenant.is_none());
    let socket = OptionFuture::from(known_port.map(|port| listen(&args.host, port))).await.transpose()?;
    let (services, site) = Services::connect(deployment).await?;
    if let Some(limits) = services.deployment.tenant.as_ref().map(|tenant| tenant.limits) {
        // The hub has checked the database's shape. A mistake in the user's settings must not shut them out of the UI.
        drop(site);
        return crate::gateway::serve_hub(services, limits).await;
    }
    let (checked, settings, models) = tokio::join!(site.check(&services.store), services.settings(), services.models());
    let settings = checked.and(settings)?;
    drop(site);
    let deployment = services.deployment.clone();
    let usual_port = deployment.port.unwrap_or(settings.port);
    let port = args.port.unwrap_or(usual_port);
    let credentials = Credentials::load(&services).await?;

    if let Some(Command::Link) = args.command {
        let running = Presence::find(&deployment).filter(|_| args.port.is_none());
        let address = running.map_or((Ipv4Addr::LOCALHOST, port).into(), |running| running.address);
        say!("{}", clients::kept(credentials)?.link(&base(&deployment, address)));
        return Ok(());
    }

    let socket = match socket {
        Some(socket) => socket,
        None => listen(&args.host, port).await?,
    };
    let gateway = Gateway::new(services, credentials, socket)?;
    let address = gateway.address;
    let announce = |credentials: &Credentials| {
        say!("muaz is listening on http://{address}");
        if std::io::stdout().is_terminal() {
            say!("Sign in: {}", credentials.link(&base(&deployment, address)));
        } else if credentials.source == TokenSource::Kept {
            let home = home
                .and_then(|_| shlex::try_quote(deployment.home.to_str()?).ok())
                .map(|home| format!(" --home {home}"));
            let port = (address.port() != usual_port).then(|| format!(" --port {}", address.port()));
            say!(
                "For a link that signs in, run: muaz gateway link{}{}",
                home.unwrap_or_default(),
                port.unwrap_or_default()
            );
        }
        if credentials.source == TokenSource::Unkept {
            say!(
                "There is nowhere to keep a token, so this one lasts until the gateway stops: {}",
                credentials.token().expose()
            );
        }
        match models.and_then(|models| models.for_agent(&[])) {
            Err(error) if error.code == Code::NoModel => {
                say!("No model is set up yet: {}", error.hint.unwrap_or_default())
            }
            Err(error) => tracing::warn!("{error}"),
            Ok(_) => {}
        }
    };
    gateway.run(announce).await
}

fn base(deployment: &Deployment, address: SocketAddr) -> String {
    let address = reachable(address);
    deployment.public_url.as_ref().map_or_else(|| format!("http://{address}/"), ToString::to_string)
}
