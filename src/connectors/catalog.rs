//! Connectors that can be installed by name. Core ones have pinned versions, and `scripts/check-catalog`
//! checks them; the rest are unverified.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::Connector;
use crate::error::{Error, Result};
use crate::plugins::registry::Registries;
use crate::services::Services;
use crate::store::local_files;
use crate::workspace::Workspace;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Listing {
    pub name: String,
    /// Otherwise it is a community entry, and unverified.
    #[serde(default)]
    pub core: bool,
    #[serde(default)]
    pub description: String,
    pub needs: Option<String>,
    /// The registry whose index has it, if it is not built in.
    pub registry: Option<String>,
    #[schema(value_type = Object)]
    pub entry: Value,
}

/// Core entries first.
pub fn listings() -> Vec<Listing> {
    serde_json::from_str(include_str!("../../builtin/connectors.json")).expect("the built-in catalog is valid")
}

/// The built-in entries, and then those of the registries.
pub async fn all(services: &Services) -> Result<Vec<Listing>> {
    let mut all = listings();
    for listing in Registries::open(services).await?.listings().await? {
        for entry in listing.index.connectors {
            match serde_json::from_value::<Listing>(entry) {
                Ok(entry) if all.iter().any(|other| other.name.eq_ignore_ascii_case(&entry.name)) => {}
                Ok(entry) => all.push(Listing { core: false, registry: Some(listing.registry.clone()), ..entry }),
                Err(error) => tracing::warn!("registry `{}`: skipped a connector: {error}", listing.registry),
            }
        }
    }
    Ok(all)
}

/// The connector for a catalog name, a URL, `uvx:PACKAGE` or an npm package, with `arguments` after its command.
pub async fn resolve(services: &Services, spec: &str, name: Option<&str>, arguments: &[String]) -> Result<Connector> {
    let find = |all: Vec<Listing>| all.into_iter().find(|listing| listing.name.eq_ignore_ascii_case(spec));
    let listing = match find(listings()) {
        None if !spec.contains([':', '/', '@']) => find(all(services).await?),
        listing => listing,
    };
    let (usual, mut entry) = match (listing, spec.strip_prefix("uvx:"), url::Url::parse(spec).ok().as_ref()) {
        (Some(listing), ..) => (listing.name, listing.entry),
        (_, Some(package), _) => (package_name(package)?, json!({"command": ["uvx", package]})),
        (.., Some(url)) if let Some(host) = url.host_str() => {
            let label = url.domain().and_then(|domain| domain.rsplit('.').nth(1));
            (label.unwrap_or(host).into(), json!({"url": spec}))
        }
        _ => (package_name(npm_package(spec)?)?, json!({"command": ["npx", "-y", spec]})),
    };
    if entry.get("url").is_some() && !arguments.is_empty() {
        return Err(Error::invalid("an HTTP connector takes no arguments"));
    }
    let (settings, name) = (services.settings().await?, name.unwrap_or(&usual));
    let directory = |wanted: Option<&str>| {
        Workspace::open(&services.deployment, &settings, wanted.map(Path::new)).map(|found| json!(found.dir()))
    };
    match &*spec.to_lowercase() {
        // It is started elsewhere, so its directories are made absolute now.
        "filesystem" if arguments.is_empty() => entry["args"] = json!([directory(None)?]),
        "filesystem" => entry["args"] = arguments.iter().map(|path| directory(Some(path))).collect::<Result<_>>()?,
        // Left to itself it keeps its file in the package cache.
        "memory" => {
            let dir = settings.workspace_root.clone().unwrap_or_else(|| services.deployment.own_workspace());
            local_files::create_dir(&dir)?;
            entry["env"] = json!({"MEMORY_FILE_PATH": dir.join(format!(".muaz-{}.jsonl", super::slug(name)))});
        }
        _ if !arguments.is_empty() => entry["args"] = json!(arguments),
        _ => {}
    }
    Connector::read(Some(name), &entry)
}

/// A slip must not fetch and run a stranger's package.
fn npm_package(spec: &str) -> Result<&str> {
    let refuse = |hint: String| {
        Err(Error::invalid(format_args!("`{spec}` is not a catalog name, a URL or a package")).hint(hint))
    };
    if !spec.starts_with('@') && spec.contains(['/', ':']) {
        return refuse("a URL begins with https:// or http://".into());
    }
    match listings().iter().find(|listing| strsim::damerau_levenshtein(&listing.name, spec) <= 1) {
        Some(near) => refuse(format!("did you mean `{}`? The npm package is `{spec}@latest`", near.name)),
        None => Ok(spec),
    }
}

/// `@scope/server-thing@1.2` is `thing`, and `@playwright/mcp` is `playwright`.
fn package_name(package: &str) -> Result<String> {
    if package.starts_with(['-', '.', '/']) || package.is_empty() || package.contains(char::is_whitespace) {
        return Err(Error::invalid(format_args!("`{package}` is not a catalog name, a URL or a package"))
            .hint("`muaz mcp catalog` lists the names"));
    }
    let bare = package.trim_start_matches('@').split(['@', '=', '[']).next().unwrap_or_default();
    let telling =
        |part: &str| part.split('-').filter(|word| !matches!(*word, "mcp" | "server")).collect::<Vec<_>>().join("-");
    Ok(bare.rsplit('/').map(telling).find(|name| !name.is_empty()).unwrap_or_else(|| bare.replace('/', "-")))
}
