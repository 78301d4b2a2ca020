//! `muaz models`

use super::ACTOR;
use super::output::Format;
use crate::error::Result;
use crate::manage::models;
use crate::services::Services;
use crate::settings::models::{Binding, Kind, Profile};
use crate::text;

/// List and change model profiles
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  muaz models set main --type anthropic --model claude-sonnet-5-6 --api-key '${ANTHROPIC_API_KEY}'
  muaz models set laptop --type openai-compatible --base-url http://127.0.0.1:11434/v1 --model qwen3
  muaz models bind starter --profile laptop")]
pub enum Command {
    /// List the profiles
    List(Format),
    /// Add or change a profile; its other settings stay, but a key does not follow it to another address
    Set(Set),
    /// Change a profile's model
    SetModel { name: String, model: String },
    /// Choose the profile for agents that are not bound to one
    Default { name: String },
    /// Give an agent a profile of its own
    Bind {
        agent: String,
        #[arg(long)]
        profile: String,
        /// [default: the profile's]
        #[arg(long)]
        model: Option<String>,
    },
    /// Return an agent to the default profile
    Unbind { agent: String },
    /// Remove a profile
    Remove { name: String },
}

#[derive(clap::Args)]
pub struct Set {
    name: String,
    /// The API that the provider speaks
    #[arg(long = "type", value_name = "TYPE")]
    kind: Kind,
    /// The provider's id for the model
    #[arg(long)]
    model: String,
    /// The provider's address, where it is not the vendor's own
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// A reference such as '${NAME}', or a key, which is moved into the secret store
    #[arg(long, value_name = "KEY_OR_REFERENCE")]
    api_key: Option<String>,
    /// Bedrock's region
    #[arg(long)]
    region: Option<String>,
    /// The model's context size in tokens
    #[arg(long, value_name = "TOKENS")]
    context_window: Option<std::num::NonZeroU32>,
}

pub async fn run(services: &Services, command: Command) -> Result<()> {
    match command {
        Command::List(format) => return list(services, format).await,
        Command::Set(set) => {
            let mut old =
                models::own(services, &set.name).await?.unwrap_or(Profile { kind: set.kind, ..Profile::default() });
            // One provider's key is never sent to another.
            if old.kind != set.kind || (set.base_url.is_some() && set.base_url != old.base_url) {
                if (old.api_key.is_some() && set.api_key.is_none()) || !old.headers.is_empty() {
                    note!("The provider has changed, so the old one's key and headers are dropped.");
                }
                old = Profile { base_url: None, api_key: None, headers: Default::default(), ..old };
            }
            let profile = Profile {
                kind: set.kind,
                default_model: set.model,
                base_url: set.base_url.or(old.base_url),
                api_key: set.api_key.or(old.api_key),
                region: set.region.or(old.region),
                context_window: set.context_window.or(old.context_window),
                ..old
            };
            models::set(services, ACTOR, &set.name, profile).await
        }
        Command::SetModel { name, model } => models::set_model(services, ACTOR, &name, &model).await,
        Command::Default { name } => models::set_default(services, ACTOR, &name).await,
        Command::Bind { agent, profile, model } => {
            models::bind(services, ACTOR, &agent, Binding { profile, model }).await
        }
        Command::Unbind { agent } => models::unbind(services, ACTOR, &agent).await,
        Command::Remove { name } => models::remove(services, ACTOR, &name).await,
    }
    .map(|()| note!("Saved."))
}

async fn list(services: &Services, format: Format) -> Result<()> {
    let header = ["PROFILE", "TYPE", "MODEL", "ADDRESS", "FROM", "USED BY"];
    format.list(&models::list(services).await?, "No model is set up. Add one with `muaz auth`.", header, |view| {
        let bound = view
            .agents
            .iter()
            .map(|(agent, model)| model.as_ref().map_or_else(|| agent.clone(), |model| format!("{agent} ({model})")));
        let users: Vec<String> = view.default.then(|| "default".into()).into_iter().chain(bound).collect();
        let Profile { kind, default_model, base_url, region, .. } = view.profile.clone();
        let place = base_url.or(region).unwrap_or_default();
        [view.name.clone(), text::spelling(kind), default_model, place, text::spelling(view.source), users.join(", ")]
    });
    Ok(())
}
