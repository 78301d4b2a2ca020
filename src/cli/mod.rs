//! The command line: one file for each group of commands. Parsing opens nothing, so `--help` is instant.

#[macro_use]
mod output;

mod agents;
mod auth;
mod authored;
mod bridge;
mod clients;
mod config;
mod gateway;
mod hub;
mod logging;
mod login;
mod mcp;
mod models;
mod operator;
mod pipelines;
mod plugins;
mod prompt;
mod records;
mod repl;
mod run;
mod runtime;
mod secrets;
mod service;
mod sessions;
mod skills;
mod turn_view;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};

use self::output::Format;
use crate::agent::Engine;
use crate::audit::Actor;
use crate::deployment::{Deployment, Environment, Role};
use crate::error::{Code, Result};
use crate::process;
use crate::services::Services;
use crate::store::Site;

const ACTOR: Actor = Actor::Terminal;
/// Disk work, mostly syncs, is all that leaves the runtime's one thread.
const BLOCKING_THREADS: usize = 64;

/// A self-hosted gateway for AI agents. With no command, it opens a chat in the terminal.
#[derive(Parser)]
#[command(
    name = "muaz",
    version,
    after_help = "\
Examples:
  muaz                                 chat in this directory
  muaz --resume                        go on with the last session
  git diff | muaz run 'Review this'    one turn, for scripts
  muaz gateway                         the browser UI and the HTTP API"
)]
struct Cli {
    /// muaz's directory on this machine [default: MUAZ_HOME, or ~/.muaz]
    #[arg(long, global = true, value_name = "DIR")]
    home: Option<PathBuf>,
    #[command(flatten)]
    repl: repl::Args,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    #[command(visible_alias = "serve")]
    Gateway(gateway::Args),
    Hub(hub::Args),
    /// Set up a model: pick a provider, enter its key, and have it checked
    #[command(after_help = "Example:\n  muaz auth\n\nIn a script, use `muaz models set`.")]
    Auth,
    #[command(subcommand)]
    Models(models::Command),
    #[command(subcommand)]
    Agents(agents::Command),
    #[command(subcommand)]
    Skills(skills::Command),
    #[command(subcommand)]
    Plugins(plugins::Command),
    #[command(subcommand)]
    Pipelines(pipelines::Command),
    #[command(subcommand)]
    Commands(authored::Commands),
    #[command(subcommand)]
    Sessions(sessions::Command),
    #[command(subcommand)]
    Mcp(mcp::Command),
    #[command(flatten)]
    Clients(clients::Command),
    #[command(flatten)]
    Bridge(bridge::Command),
    #[command(subcommand)]
    Runtime(runtime::Command),
    #[command(subcommand)]
    Config(config::Command),
    #[command(subcommand)]
    Secret(secrets::Command),
    #[command(flatten)]
    Records(records::Command),
    /// Check everything that muaz depends on, and say how to fix what is wrong
    #[command(after_help = "Example:\n  muaz doctor --offline --json")]
    Doctor {
        #[command(flatten)]
        format: Format,
        /// Do not call the model's endpoint
        #[arg(long)]
        offline: bool,
    },
    #[command(flatten)]
    Operator(operator::Command),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  muaz completions bash > ~/.local/share/bash-completion/completions/muaz")]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    if cli.command.is_some() && cli.repl.is_given() {
        misuse("--agent and --resume go after the command, or without one");
    }
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build();
    let outcome = runtime.map_err(|error| Code::Io.error(error)).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli));
        runtime.block_on(crate::telemetry::finish());
        // A thread may still be waiting for a key press, or for a keychain.
        runtime.shutdown_background();
        crate::plugins::mirror::drop_temporary();
        outcome
    });
    outcome.inspect_err(logging::report).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Exits with status 2, as for any other mistake in the command line.
fn misuse(message: &str) -> ! {
    Cli::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit()
}

async fn dispatch(Cli { home, repl, command }: Cli) -> Result<()> {
    let role = match &command {
        Some(Command::Gateway(_)) => Role::Gateway,
        Some(Command::Hub(args)) => args.role(),
        _ => Role::Command,
    };
    let deployment = Deployment::read(Environment::of_process(), home.as_deref(), role);
    if let Ok(deployment) = &deployment {
        logging::start(deployment, role);
        output::choose_colour(deployment);
        if let Some(tenant) = &deployment.tenant {
            process::tenant::submit_to(tenant.limits).map_err(|error| Code::Io.error(error))?;
        }
        if deployment.hosted {
            process::shield();
        }
    }
    match command {
        None => with_engine(deployment, async |engine| repl::run(engine, repl).await).await,
        Some(Command::Run(args)) => with_engine(deployment, async |engine| run::run(engine, args).await).await,
        Some(Command::Gateway(args)) => gateway::run(deployment?, args, home.as_deref()).await,
        Some(Command::Hub(args)) => hub::run(deployment?, args).await,
        Some(Command::Auth) => auth::run(&*engine(deployment).await?).await,
        Some(Command::Models(command)) => models::run(&open(deployment).await?.0, command).await,
        Some(Command::Agents(command)) => agents::run(&open(deployment).await?.0, command).await,
        Some(Command::Skills(command)) => skills::run(&open(deployment).await?.0, command).await,
        Some(Command::Plugins(command)) => plugins::run(open(deployment), command).await,
        Some(Command::Pipelines(command)) => {
            with_engine(deployment, async |engine| pipelines::run(engine, command).await).await
        }
        Some(Command::Commands(command)) => authored::commands(&open(deployment).await?.0, command).await,
        Some(Command::Sessions(command)) => sessions::run(&*engine(deployment).await?, command).await,
        Some(Command::Mcp(command)) => mcp::run(&engine(deployment).await?.connectors, command).await,
        Some(Command::Clients(command)) => clients::run(engine(deployment).await?, command).await,
        Some(Command::Bridge(command)) => {
            with_engine(deployment, async |engine| bridge::run(engine, command).await).await
        }
        Some(Command::Runtime(command)) => runtime::run(deployment?, command).await,
        Some(Command::Config(command)) => config::run(&open(deployment).await?.0, command).await,
        Some(Command::Secret(command)) => secrets::run(open(deployment).await?, command).await,
        Some(Command::Records(command)) => records::run(&open(deployment).await?.0, command).await,
        Some(Command::Doctor { format, offline }) => operator::doctor(deployment, format, offline).await,
        Some(Command::Operator(command)) => operator::run(deployment?, command).await,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "muaz", &mut script);
            say!("{}", String::from_utf8_lossy(&script).trim_end());
            Ok(())
        }
    }
}

/// The scope's services, once its store has answered.
async fn open(deployment: Result<Deployment>) -> Result<(Arc<Services>, Site)> {
    let (services, site) = Services::connect(deployment?).await?;
    site.check(&services.store).await?;
    Ok((services, site))
}

/// Runs a command that takes turns, and then lets its connectors' servers end in good order.
async fn with_engine(
    deployment: Result<Deployment>,
    command: impl AsyncFnOnce(Arc<Engine>) -> Result<()>,
) -> Result<()> {
    let engine = engine(deployment).await?;
    let (outcome, ()) = tokio::join!(command(engine.clone()), crate::plugins::mirror::tidy(&engine.services));
    engine.connectors.close(|_, _| true).await;
    outcome
}

async fn engine(deployment: Result<Deployment>) -> Result<Arc<Engine>> {
    Ok(Engine::new(open(deployment).await?.0))
}
