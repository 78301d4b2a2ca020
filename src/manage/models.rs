//! Showing and changing `models.yaml`.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{edit_yaml, secrets};
use crate::agent::Engine;
use crate::audit::Actor;
use crate::error::{Error, Result};
use crate::plugins::check_name;
use crate::plugins::{self, Kind};
use crate::services::Services;
use crate::settings::keys::{self, Tree};
use crate::settings::models::{Binding, FILE, Model, Models, ModelsFile, Profile, Source};
use crate::settings::yaml;
use crate::usage::Allowance;

#[derive(Serialize, ToSchema)]
pub struct ProfileView {
    pub name: String,
    pub default: bool,
    pub source: Source,
    /// The agents bound to it, each with its own model if it has one.
    pub agents: std::collections::BTreeMap<String, Option<String>>,
    /// Literal keys and header values are hidden.
    pub profile: Profile,
}

pub async fn list(services: &Services) -> Result<Vec<ProfileView>> {
    let Models { profiles, default, agents, .. } = services.models().await?;
    let view = |(name, (mut profile, source)): (String, (Profile, Source))| {
        profile.api_key.iter_mut().chain(profile.headers.values_mut()).for_each(|value| *value = secrets::shown(value));
        profile.base_url = profile.base_url.as_deref().map(secrets::shown_url);
        let bound = agents.iter().filter(|(_, binding)| binding.profile == name);
        let agents = bound.map(|(agent, binding)| (agent.clone(), binding.model.clone())).collect();
        ProfileView { default: default.as_ref() == Some(&name), name, source, agents, profile }
    };
    Ok(profiles.into_iter().map(view).collect())
}

/// The user's own profile of that name, as it is saved.
pub async fn own(services: &Services, name: &str) -> Result<Option<Profile>> {
    Ok(services.read::<ModelsFile>(FILE).await?.profiles.shift_remove(name))
}

/// Adds or replaces a profile. The first one becomes the default.
pub async fn set(services: &Services, actor: Actor, name: &str, mut profile: Profile) -> Result<()> {
    check_name("profile", name)?;
    let saved = async {
        let was = own(services, name).await?.unwrap_or_default();
        if profile.base_url == was.base_url.as_deref().map(secrets::shown_url) {
            profile.base_url.clone_from(&was.base_url);
        }
        let mut literals = Vec::new();
        if let Some(url) = profile.base_url.as_ref().and_then(|url| url::Url::parse(url).ok()) {
            for (parameter, mut value) in crate::redact::keys_in(&url) {
                let secret = secret_name(name, &format!("query/{}", crate::connectors::slug(&parameter)));
                literals.extend(secrets::extract(&mut value, None, &secret)?);
                let is_it = |pair: &str| pair.split('=').next() == Some(&parameter);
                profile.base_url =
                    profile.base_url.as_ref().and_then(|url| url.split_once('?')).map(|(address, query)| {
                        let pairs = query
                            .split('&')
                            .map(|pair| if is_it(pair) { format!("{parameter}={value}") } else { pair.into() });
                        format!("{address}?{}", pairs.collect::<Vec<_>>().join("&"))
                    });
            }
        }
        if let Some(key) = &mut profile.api_key {
            literals.extend(secrets::extract(key, was.api_key.as_deref(), &secret_name(name, "api_key"))?);
        }
        for (header, value) in &mut profile.headers {
            let secret = secret_name(name, &format!("headers/{header}"));
            literals.extend(secrets::extract(value, was.headers.get(header).map(String::as_str), &secret)?);
        }
        let models = services.models().await?;
        models.admit(name, &profile, Source::User)?;
        profile.fallback.iter().try_for_each(|fallback| models.profile(fallback).map(drop))?;
        for (secret, value) in literals {
            secrets::set(services, actor, &secret, &value).await?;
        }
        let first = models.profiles.values().all(|(_, source)| *source == Source::Environment);
        let entry = Value::Object(yaml::without_nulls(keys::tree(&profile)));
        edit(services, |tree, _| {
            put(tree, "profiles", name, Some(entry.clone()));
            if first {
                tree.entry("default").or_insert_with(|| name.into());
            }
            Ok(())
        })
        .await
    };
    services.audited(actor, "models.set", name, saved.await).await
}

pub async fn set_model(services: &Services, actor: Actor, name: &str, model: &str) -> Result<()> {
    match services.models().await?.profile(name)? {
        (_, Source::Deployment) => Err(supplied(name).hint("choose its model for an agent with `muaz models bind`")),
        (profile, _) => set(services, actor, name, Profile { default_model: model.into(), ..profile.clone() }).await,
    }
}

pub async fn set_default(services: &Services, actor: Actor, name: &str) -> Result<()> {
    let saved =
        edit(services, |tree, models| models.profile(name).map(|_| keys::set(tree, "default", Some(name.into()))));
    services.audited(actor, "models.default", name, saved.await).await
}

pub async fn bind(services: &Services, actor: Actor, agent: &str, binding: Binding) -> Result<()> {
    plugins::Source::find(services, Kind::Agent, agent).await?;
    let entry = Value::Object(yaml::without_nulls(keys::tree(&binding)));
    let saved = edit(services, |tree, models| {
        models.profile(&binding.profile).map(|_| drop(put(tree, "agents", agent, Some(entry.clone()))))
    });
    services.audited(actor, "models.bind", agent, saved.await).await
}

pub async fn unbind(services: &Services, actor: Actor, agent: &str) -> Result<()> {
    let unbound = || Error::not_found(format_args!("the agent `{agent}` is not bound to a profile in {FILE}"));
    let saved = edit(services, |tree, _| put(tree, "agents", agent, None).map(drop).ok_or_else(unbound));
    services.audited(actor, "models.unbind", agent, saved.await).await
}

/// Removes a profile that nothing else names, and the secrets that muaz made for it.
pub async fn remove(services: &Services, actor: Actor, name: &str) -> Result<()> {
    let saved = edit(services, |tree, models| {
        if models.profile(name)?.1 != Source::User {
            return Err(supplied(name));
        }
        if let Some((agent, _)) = models.agents.iter().find(|(_, binding)| binding.profile == name) {
            return Err(Error::invalid(format_args!("the agent `{agent}` uses `{name}`"))
                .hint(format_args!("run `muaz models unbind {agent}` first")));
        }
        if let Some((other, _)) = models
            .profiles
            .iter()
            .find(|(other, (profile, _))| *other != name && profile.fallback.as_deref() == Some(name))
        {
            return Err(Error::invalid(format_args!("`{name}` is the fallback of `{other}`")).hint("change that first"));
        }
        put(tree, "profiles", name, None);
        if tree.get("default").is_some_and(|default| default == name) {
            tree.shift_remove("default");
        }
        Ok(())
    });
    services.audited(actor, "models.remove", name, saved.await).await?;
    let still_used = services.models().await?.key_variables();
    for secret in services.vault.names().await? {
        if secret.starts_with(&secret_name(name, "")) && !still_used.contains(&secret) {
            secrets::remove(services, actor, &secret).await?;
        }
    }
    Ok(())
}

/// Asks a saved profile's model for one word.
pub async fn test(engine: &Engine, name: &str) -> Result<()> {
    let models = engine.services.models().await?;
    models.profile(name)?;
    ask(engine, &models.model(name, None)?).await
}

/// The same for a profile that the user means to save.
pub async fn test_draft(engine: &Engine, name: &str, profile: &Profile) -> Result<()> {
    ask(engine, &engine.services.models().await?.admit(name, profile, Source::User)?).await
}

/// The models that such a profile's endpoint has.
pub async fn offered(engine: &Engine, name: &str, profile: &Profile) -> Result<Vec<String>> {
    let unchosen = Profile { default_model: "any".into(), ..profile.clone() };
    engine.providers.list_models(&engine.services.models().await?.admit(name, &unchosen, Source::User)?).await
}

async fn ask(engine: &Engine, model: &Model) -> Result<()> {
    Allowance::load(&engine.services.store, engine.services.settings().await?.budget).await?.check()?;
    engine.providers.try_model(model).await
}

/// `change` is given the file, and the models as they stand before it.
async fn edit(services: &Services, change: impl Fn(&mut Tree, &Models) -> Result<()> + Sync) -> Result<()> {
    // A mistake that is already in the file is reported with its line.
    services.read::<ModelsFile>(FILE).await?;
    edit_yaml(services, FILE, |tree| {
        let models = Models::layer(yaml::from_tree(FILE, tree)?, &services.deployment, &services.pins)?;
        change(tree, &models)
    })
    .await
}

/// Sets or removes an entry, whose name may hold dots; gives the old one.
fn put(tree: &mut Tree, section: &str, name: &str, entry: Option<Value>) -> Option<Value> {
    let mut entries = tree.get(section).and_then(Value::as_object).cloned().unwrap_or_default();
    let old = match entry {
        Some(entry) => entries.insert(name.into(), entry),
        None => entries.shift_remove(name),
    };
    keys::set(tree, section, (!entries.is_empty()).then_some(entries.into()));
    old
}

fn secret_name(profile: &str, field: &str) -> String {
    let escape = |c: char| if c.is_ascii() { c.to_string() } else { format!("u{:x}", u32::from(c)) };
    format!("models/{}/{field}", profile.chars().map(escape).collect::<String>())
}

fn supplied(name: &str) -> Error {
    Error::invalid(format_args!(
        "the profile `{name}` comes from the deployment or the environment, not from your {FILE}"
    ))
}
