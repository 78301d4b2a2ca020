//! Listing plugins, and changing what the user has decided about each.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::connectors::keys;
use super::{agents, secrets};
use crate::audit::Actor;
use crate::connectors::{Connector, Transport, registry};
use crate::error::{Error, Result};
use crate::plugins::agents::Agent;
use crate::plugins::commands::Command;
use crate::plugins::manifest::secret_prefix;
use crate::plugins::pipelines::Pipeline;
use crate::plugins::skills::Place;
use crate::plugins::{Entry, Kind, Origin, Plugin, Source, install};
use crate::redact::Secret;
use crate::services::Services;
use crate::text;

#[derive(Serialize, ToSchema)]
pub struct PluginSummary {
    pub name: String,
    pub version: String,
    pub description: String,
    pub origin: Origin,
    pub enabled: bool,
    pub trusted: bool,
    pub priority: i32,
    /// `registry:NAME`, a URL or a path.
    pub source: Option<String>,
    /// The key that must sign its updates.
    pub key: Option<String>,
    /// Why its `plugin.yaml` or `config.yaml` does not load.
    pub error: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct PluginView {
    #[serde(flatten)]
    pub summary: PluginSummary,
    pub contents: Vec<Content>,
    pub settings: Vec<SettingView>,
}

/// Something that a plugin holds.
#[derive(Serialize, ToSchema)]
#[schema(as = PluginContent)]
pub struct Content {
    /// `agent`, `skill`, `pipeline`, `command` or `connector`.
    pub kind: String,
    pub name: String,
    /// What trusting the plugin would let it do.
    pub asks_for: Option<String>,
    /// The plugin whose part of the same name it takes precedence over.
    pub hides: Option<String>,
    /// Why it does not load.
    pub error: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = PluginSetting)]
pub struct SettingView {
    pub name: String,
    pub description: String,
    pub secret: bool,
    /// Always null for a secret.
    pub value: Option<String>,
    pub is_set: bool,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = PluginChange)]
pub struct Change {
    pub enabled: Option<bool>,
    pub trusted: Option<bool>,
    pub priority: Option<i32>,
}

/// In order of precedence.
pub async fn list(services: &Services) -> Result<Vec<PluginSummary>> {
    let plugins = Plugin::all(services).await?;
    Ok(try_join_all(plugins.iter().map(|plugin| summary(services, plugin))).await?.into_iter().flatten().collect())
}

/// `None` for what is left of an install or a removal that was cut short.
pub(super) async fn summary(services: &Services, plugin: &Plugin) -> Result<Option<PluginSummary>> {
    let (manifest, error) = match plugin.manifest(services).await {
        Ok(None) => return Ok(None),
        Ok(Some(manifest)) => (manifest, plugin.values(services).await.err()),
        Err(error) => (Default::default(), Some(error)),
    };
    let error = error.map(Error::unless_outage).transpose()?.map(|error| error.to_string());
    let Entry { enabled, trusted, priority, source, key, .. } = plugin.entry.clone();
    let description = match plugin.origin {
        Origin::Local if manifest.description.is_empty() => "Your own agents, skills, pipelines and commands".into(),
        _ => manifest.description,
    };
    let version = if plugin.origin == Origin::Builtin { env!("CARGO_PKG_VERSION").into() } else { manifest.version };
    let (name, origin, source) = (plugin.name.clone(), plugin.origin, source.as_deref().map(secrets::shown_url));
    Ok(Some(PluginSummary { name, version, description, origin, enabled, trusted, priority, source, key, error }))
}

pub async fn show(services: &Services, name: &str) -> Result<PluginView> {
    let (plugin, summary) = find(services, name).await?;
    let mut settings = Vec::new();
    if summary.error.is_none() {
        let values = plugin.values(services).await?;
        let secrets = if values.manifest.settings.values().any(|one| one.secret) {
            services.vault.names().await?
        } else {
            Vec::new()
        };
        for (key, setting) in &values.manifest.settings {
            let value = values.plain(key).ok().map(String::from);
            let is_set = value.is_some() || secrets.contains(&format!("{}{key}", secret_prefix(name)));
            settings.push(SettingView {
                name: key.clone(),
                description: setting.description.clone(),
                secret: setting.secret,
                value,
                is_set,
            });
        }
    }
    Ok(PluginView { contents: contents(services, &plugin).await?, summary, settings })
}

pub(super) async fn find(services: &Services, name: &str) -> Result<(Plugin, PluginSummary)> {
    let missing = || {
        Error::not_found(format_args!("there is no plugin `{}`", text::head(name, 64)))
            .hint("`muaz plugins list` shows them")
    };
    let plugin = Plugin::all(services).await?.into_iter().find(|plugin| plugin.name == name).ok_or_else(missing)?;
    summary(services, &plugin).await?.map(|summary| (plugin, summary)).ok_or_else(missing)
}

/// What does not load, in any plugin that is enabled.
pub async fn problems(services: &Services) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for plugin in Plugin::active(services).await? {
        problems.extend(summary(services, &plugin).await?.and_then(|summary| summary.error));
        problems.extend(contents(services, &plugin).await?.into_iter().filter_map(|content| content.error));
    }
    Ok(problems)
}

pub async fn contents(services: &Services, plugin: &Plugin) -> Result<Vec<Content>> {
    let mut contents = Vec::new();
    let mut add = |kind: &str, name: &str, loaded: Result<Option<String>>| {
        let error = loaded.as_ref().err().map(Error::to_string);
        contents.push(Content {
            kind: kind.into(),
            name: name.into(),
            asks_for: loaded.ok().flatten(),
            hides: None,
            error,
        });
    };
    let plugins = Plugin::active(services).await?.into_iter().filter(|other| other.name != plugin.name);
    let plugins = plugins.chain([plugin.clone()]).collect();
    for kind in [Kind::Agent, Kind::Pipeline, Kind::Command] {
        for (name, source) in kind.sources_in(services, plugin, &plugins).await? {
            add(
                &kind.to_string(),
                &name,
                match source {
                    Ok(source) => asks_for(services, &source).await,
                    Err(error) => Err(error),
                },
            );
        }
    }
    for found in Place::in_plugin(plugin, "skills").list(services).await? {
        add("skill", &found.name, found.front.map(|front| Some(front.allowed_tools).filter(|tools| !tools.is_empty())));
    }
    let file = plugin.folder.read(services, registry::FILE).await;
    let listed = file
        .and_then(|file| registry::parse(&plugin.locate(registry::FILE), &file.unwrap_or_default()))
        .unwrap_or_else(|error| vec![(plugin.name.clone(), Err(error))]);
    for (name, connector) in listed {
        add("connector", &name, connector.map(|connector| runs(plugin, &connector)));
    }
    let below = Plugin::active(services).await?.into_iter().skip_while(|other| other.name != plugin.name).skip(1);
    for other in below {
        for kind in ["agent", "skill", "pipeline", "command"] {
            let files = other.folder.join(&format!("{kind}s")).names(services).await.unwrap_or_default();
            let clashes =
                |name: &str| ["", ".yaml", ".yml"].iter().any(|ending| files.contains(&format!("{name}{ending}")));
            for content in contents.iter_mut().filter(|content| content.kind == kind && clashes(&content.name)) {
                content.hides.get_or_insert_with(|| other.name.clone());
            }
        }
    }
    Ok(contents)
}

/// A connector's command, or its address with the secrets that are sent there.
fn runs(plugin: &Plugin, connector: &Connector) -> Option<String> {
    let is_own = plugin.origin == Origin::Local;
    match &connector.transport {
        // The operator's arguments are not the user's to read.
        _ if plugin.origin == Origin::Deployment => None,
        // The user's own may hold keys, while a stranger's must be seen whole to be judged.
        Transport::Stdio { command, env, .. } => {
            let value = |value: &str| if is_own { secrets::shown(value) } else { value.into() };
            let words = if is_own { keys::hide(command) } else { command.clone() };
            let env = env.iter().map(|(name, written)| format!("{name}={}", value(written)));
            Some(env.chain(words).collect::<Vec<_>>().join(" "))
        }
        Transport::Http { url, .. } => {
            let sent: String = connector.references().map(|name| format!(" ${{{name}}}")).collect();
            Some(format!("{}{sent}", crate::redact::url(url)))
        }
    }
}

async fn asks_for(services: &Services, source: &Source) -> Result<Option<String>> {
    let wishes = match source.kind {
        Kind::Agent => Agent::parse(services, source).await?.file.wishes(),
        Kind::Pipeline => Pipeline::parse(services, source).await.map(|_| Vec::new())?,
        Kind::Command => vec![Command::parse(source)?.line.trim().into()],
    };
    Ok(Some(wishes.join(", ")).filter(|wishes| !wishes.is_empty()))
}

pub async fn change(services: &Services, actor: Actor, name: &str, change: Change) -> Result<()> {
    let (plugin, _) = find(services, name).await?;
    match plugin.origin {
        Origin::Local | Origin::Builtin => {
            return Err(Error::invalid(format_args!("`{name}` is always enabled and trusted, and has a fixed place")));
        }
        Origin::Deployment if change.trusted == Some(false) => {
            return Err(Error::invalid(format_args!("`{name}` is the deployment's, and always trusted"))
                .hint("you can disable it"));
        }
        _ => {}
    }
    if change.enabled == Some(false) {
        agents::ensure_default_stays(services, name, None).await?;
    }
    let edit = |entry: Option<Entry>| {
        let mut entry = entry.unwrap_or_default();
        entry.enabled = change.enabled.unwrap_or(entry.enabled);
        entry.trusted = change.trusted.unwrap_or(entry.trusted);
        entry.priority = change.priority.unwrap_or(entry.priority);
        Ok(Some(entry))
    };
    let mut outcome = install::edit_entry(services, name, edit).await.map(drop);
    let either = |choice: Option<bool>, yes, no| choice.map(|choice| if choice { yes } else { no });
    let actions = [
        either(change.enabled, "enable", "disable"),
        either(change.trusted, "trust", "untrust"),
        change.priority.map(|_| "priority"),
    ];
    for action in actions.into_iter().flatten() {
        outcome = services.audited(actor, &format!("plugin.{action}"), name, outcome).await;
    }
    outcome
}

/// Gives a setting a value, or takes it away.
pub async fn configure(services: &Services, actor: Actor, name: &str, key: &str, value: Option<&str>) -> Result<()> {
    let (plugin, _) = find(services, name).await?;
    let secret = format!("{}{key}", secret_prefix(name));
    let saved = match (plugin.values(services).await?.declared(key)?.secret, value) {
        (true, Some(value)) => services.vault.set(&secret, &Secret::new(value)).await.map(drop),
        (true, None) => services.vault.remove(&secret).await.map(drop),
        (false, _) => {
            let edit = |tree: &mut crate::settings::keys::Tree| {
                match value {
                    Some(value) => tree.insert(key.into(), value.into()),
                    None => tree.shift_remove(key),
                };
                Ok(())
            };
            super::edit_yaml(services, &plugin.values_document(), edit).await
        }
    };
    services.audited(actor, "plugin.config", &format!("{name}.{key}"), saved).await
}
