//! Finding, installing, updating and removing plugins.

use std::path::Path;

use serde::Serialize;
use utoipa::ToSchema;

use super::agents;
use super::plugins::{self, Content};
use crate::audit::Actor;
use crate::connectors;
use crate::error::{Code, Error, IoContext, Result, blocking};
use crate::plugins::archive::Package;
use crate::plugins::manifest::{secret_prefix, version};
use crate::plugins::registry::{Listing, Registries};
use crate::plugins::{Entry, Origin, Plugin, check_name, install};
use crate::services::Services;
use crate::workspace::Workspace;

const FROM_REGISTRY: &str = "registry:";

#[derive(Serialize, ToSchema)]
pub struct Available {
    pub name: String,
    pub version: String,
    pub description: String,
    pub registry: String,
    /// The version that is installed.
    pub installed: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Updated {
    pub name: String,
    pub from: String,
    pub to: String,
    /// False if there was nothing new.
    pub changed: bool,
    /// What it asks to run unasked, and did not before.
    pub newly_asks_for: Vec<String>,
    /// What in it does not load.
    pub problems: Vec<String>,
}

/// What the registries offer whose name or description has every word of `query`.
pub async fn search(services: &Services, query: &str) -> Result<Vec<Available>> {
    let registries = Registries::open(services).await?;
    let (listings, installed) = tokio::try_join!(registries.listings(), plugins::list(services))?;
    let (mut found, query) = (indexmap::IndexMap::new(), query.to_lowercase());
    for listing in listings {
        for offer in listing.offers() {
            found.entry(offer.name.clone()).or_insert_with(|| Available {
                name: offer.name.clone(),
                version: offer.version.clone(),
                description: offer.description.clone(),
                registry: listing.registry.clone(),
                installed: installed.iter().find(|own| own.name == offer.name).map(|own| own.version.clone()),
            });
        }
    }
    let fits = |one: &Available| {
        let text = format!("{} {}", one.name, one.description).to_lowercase();
        query.split_whitespace().all(|word| text.contains(word))
    };
    Ok(found.into_values().filter(fits).collect())
}

/// `source` is a name in a registry, a directory, an archive, or an archive's URL. Gives the plugin's name.
pub async fn install(services: &Services, actor: Actor, source: &str) -> Result<String> {
    let outcome = add(services, source).await;
    let target = outcome.clone().unwrap_or_else(|_| super::secrets::shown_url(source));
    services.audited(actor, "plugin.install", &target, outcome).await
}

async fn add(services: &Services, written: &str) -> Result<String> {
    let registries = Registries::open(services).await?;
    let is_name = check_name("plugin", written).is_ok() && !Package::is_archive(Path::new(written));
    let listing = if is_name { registries.offering(written).await? } else { None };
    let (package, source, key) = match listing {
        Some(listing) => (
            offered(&registries, &listing, written).await?,
            format!("{FROM_REGISTRY}{}", listing.registry),
            listing.key,
        ),
        None => match unlisted(services, &registries, written).await {
            Err(error) if is_name && matches!(error.code, Code::NotFound | Code::Pinned) => {
                let error = Error::not_found(format_args!("no registry has a plugin `{written}`"));
                let asked = registries.names().join(", ");
                return Err(error.hint(format_args!("`muaz plugins search` lists what those in use have: {asked}")));
            }
            found => found.map(|(package, source)| (package, source, None))?,
        },
    };
    let name = package.manifest.name.clone();
    match plugins::find(services, &name).await {
        Ok((Plugin { origin: Origin::Installed, .. }, _)) => return Err(install::taken(&name)),
        Ok(_) => {
            return Err(Code::AlreadyExists
                .error(format_args!("the name `{name}` is taken by a plugin that cannot be replaced")));
        }
        Err(error) if error.code != Code::NotFound => return Err(error),
        Err(_) => {}
    }
    // A removal that was cut short must not leave another plugin's secrets to this one.
    forget_secrets(services, &name).await?;
    install::put(services, package, Some(Entry::from_source(source)), key).await?;
    connectors::announce(services).await.map(|()| name)
}

/// Renews a plugin from where it came, keeping its trust, priority and settings.
pub async fn update(services: &Services, actor: Actor, name: &str) -> Result<Updated> {
    let outcome = renew(services, name).await;
    if outcome.as_ref().is_ok_and(|updated| !updated.changed) {
        return outcome;
    }
    services.audited(actor, "plugin.update", name, outcome).await
}

async fn renew(services: &Services, name: &str) -> Result<Updated> {
    let ((plugin, have), registries) = (installed(services, name).await?, Registries::open(services).await?);
    let source = plugin
        .entry
        .source
        .as_deref()
        .ok_or_else(|| Error::invalid(format_args!("plugins.yaml has no `source` for `{name}`")))?;
    let unchanged = Updated {
        name: name.into(),
        from: have.version.clone(),
        to: have.version.clone(),
        changed: false,
        newly_asks_for: Vec::new(),
        problems: Vec::new(),
    };
    let (package, key) = match source.strip_prefix(FROM_REGISTRY) {
        None => (unlisted(services, &registries, source).await?.0, None),
        Some(registry) => {
            let listing = registries.listing(registry).await?;
            if let Some(pinned) = plugin.entry.key.as_ref().filter(|pinned| listing.key.as_ref() != Some(pinned)) {
                return Err(Code::Untrusted
                    .error(format_args!(
                        "`{name}` is pinned to the key {pinned}, which did not sign the index of `{registry}`"
                    ))
                    .hint(format_args!("if its owner has changed keys, remove `{name}`, which deletes its settings, and install it again")));
            }
            if listing.offer(name).is_some_and(|offer| version(&offer.version).ok() <= version(&have.version).ok()) {
                return Ok(unchanged);
            }
            (offered(&registries, &listing, name).await?, listing.key)
        }
    };
    if package.manifest.name != name {
        return Err(Error::invalid(format_args!("its source now holds `{}`, not `{name}`", package.manifest.name)));
    }
    let before = plugins::contents(services, &plugin).await?;
    install::put(services, package, None, key).await?;
    connectors::announce(services).await?;
    let now = plugins::show(services, name).await?;
    let is_new =
        |content: &&Content| before.iter().all(|old| (&old.name, &old.asks_for) != (&content.name, &content.asks_for));
    let wish = |content: &Content| Some(format!("{} `{}`: {}", content.kind, content.name, content.asks_for.as_ref()?));
    Ok(Updated {
        newly_asks_for: now.contents.iter().filter(is_new).filter_map(wish).collect(),
        problems: now.contents.into_iter().filter_map(|content| content.error).collect(),
        to: now.summary.version,
        changed: true,
        ..unchanged
    })
}

/// Removes a plugin with the values of its settings, secret ones too.
pub async fn remove(services: &Services, actor: Actor, name: &str) -> Result<()> {
    let (plugin, _) = installed(services, name).await?;
    agents::ensure_default_stays(services, name, None).await?;
    let contents = plugins::contents(services, &plugin).await?;
    let its_agents: Vec<String> = contents.into_iter().filter(|one| one.kind == "agent").map(|one| one.name).collect();
    let work = async {
        install::remove(services, name).await?;
        forget_secrets(services, name).await?;
        connectors::announce(services).await?;
        agents::unbind_removed(services, actor, name, &its_agents).await
    };
    services.audited(actor, "plugin.remove", name, work.await).await
}

async fn forget_secrets(services: &Services, plugin: &str) -> Result<()> {
    for secret in services.vault.names().await?.iter().filter(|secret| secret.starts_with(&secret_prefix(plugin))) {
        services.vault.remove(secret).await?;
    }
    Ok(())
}

async fn installed(services: &Services, name: &str) -> Result<(Plugin, plugins::PluginSummary)> {
    let found = plugins::find(services, name).await?;
    if found.0.origin != Origin::Installed {
        return Err(Error::invalid(format_args!("`{name}` comes with muaz or the deployment, and was not installed")));
    }
    Ok(found)
}

async fn offered(registries: &Registries<'_>, listing: &Listing, name: &str) -> Result<Package> {
    let place = format!("registry `{}`: `{name}`", listing.registry);
    let offer = listing.offer(name).ok_or_else(|| Error::not_found("it is no longer there").within(&place))?;
    registries.package(listing, offer).await.map_err(|error| error.within(place))
}

/// A plugin at a path or a URL, and that source as it is to be remembered.
async fn unlisted(services: &Services, registries: &Registries<'_>, written: &str) -> Result<(Package, String)> {
    if services.pins.pins_registries() {
        return Err(Code::Pinned
            .error("this deployment pins `plugin_registries`, so nothing is installed from a path or a URL"));
    }
    if let Some(url) = url::Url::parse(written).ok().filter(url::Url::has_host) {
        let package = registries.download(&url).await.map_err(|error| error.within(crate::redact::url(&url)))?;
        // Its query or password may be a key.
        return Ok((package, crate::redact::url(&url)));
    }
    let root = match services.deployment.hosted {
        true => Some(Workspace::root(&services.deployment, &services.settings().await?)?),
        false => None,
    };
    let path = match &root {
        Some(root) => root.resolve(written)?,
        None => services.pins.expand(Path::new(written)).canonicalize().at("read", written)?,
    };
    let source = path.display().to_string();
    let package = blocking(move || match root {
        Some(root) if path.is_dir() => {
            if root.holds_private(&path) {
                return Err(Code::Forbidden.error("it holds muaz's own state"));
            }
            Package::read_dir(&root.handle()?.open_dir(root.relative(&path)).at("read", &path)?)
        }
        Some(root) => Package::read_archive(root.open_file(&path.to_string_lossy())?),
        None => Package::read(&path),
    });
    Ok((package.await.map_err(|error| error.within(written))?, source))
}
