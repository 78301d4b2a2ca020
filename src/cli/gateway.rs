//! `muaz gateway`

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use crate::deployment::Deployment;
use crate::error::{Code, Error, Result};
use crate::gateway::{Credentials, Gateway, TokenSource};
use crate::services::Services;

/// Serve the browser UI and the HTTP API
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  muaz gateway
  muaz gateway --host 0.0.0.0 --port 8080
  muaz gateway link")]
pub struct Args {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// [default: PORT, or `port` in config.yaml, or 47321]
    #[arg(long, global = true)]
    port: Option<u16>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a link that signs in to the browser UI, good for 15 minutes
    Link,
}

pub async fn run(deployment: Deployment, args: Args, home: Option<&Path>) -> Result<()> {
    let (services, site) = Services::connect(deployment).await?;
    let (checked, settings, models) = tokio::join!(site.check(&services.store), services.settings(), services.models());
    let settings = checked.and(settings)?;
    drop(site);
    let deployment = services.deployment.clone();
    let usual_port = deployment.port.unwrap_or(settings.port);
    let port = args.port.unwrap_or(usual_port);
    let credentials = Credentials::load(&services).await?;

    if let Some(Command::Link) = args.command {
        if credentials.source == TokenSource::Unkept {
            return Err(Error::not_found("there is no saved token to make a link from")
                .hint("set MUAZ_GATEWAY_TOKEN as the gateway has it"));
        }
        say!("{}", credentials.link(&base(&deployment, (Ipv4Addr::LOCALHOST, port).into())));
        return Ok(());
    }

    let gateway = Gateway::bind(services, credentials, &args.host, port).await?;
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

fn base(deployment: &Deployment, mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    deployment.public_url.as_ref().map_or_else(|| format!("http://{address}/"), ToString::to_string)
}
