//! Authored content. Each piece belongs to a plugin: `local` for the user's own, the deployment's in
//! `MUAZ_DEFAULTS_DIR`, those that the user installed, and `builtin` inside the binary.
//!
//! On a clash of names `local` wins, then the higher priority, and `builtin` comes last. Content is looked up by
//! name, so what is installed and not used costs nothing.

pub mod agents;
pub mod archive;
pub mod commands;
mod folder;
pub mod front_matter;
pub mod install;
pub mod manifest;
pub mod mirror;
pub mod pipelines;
pub mod publish;
pub mod registry;
pub mod skills;
mod source;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

pub use self::folder::Folder;
pub use self::source::{Kind, Source, Summary};
use crate::error::{Error, Result};
use crate::services::Services;
use crate::store::local_files;

pub const FILE: &str = "plugins.yaml";
pub const LOCAL: &str = "local";
const BUILT_IN: &str = "builtin";

#[derive(Clone, Debug)]
pub struct Plugin {
    pub name: String,
    pub origin: Origin,
    pub entry: Entry,
    pub folder: Folder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = PluginOrigin)]
pub enum Origin {
    Local,
    Deployment,
    Installed,
    Builtin,
}

/// What `plugins.yaml` holds under a plugin's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub enabled: bool,
    pub priority: i32,
    pub trusted: bool,
    /// `registry:NAME`, a URL or a path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The key that signed it when it was installed, and must sign its updates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Names its files on a store that cannot replace a folder in one step.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<Uuid>,
}

impl Default for Entry {
    fn default() -> Self {
        Self { enabled: true, priority: 0, trusted: false, source: None, key: None, revision: None }
    }
}

impl Entry {
    pub fn from_source(source: String) -> Self {
        Self { source: Some(source), ..Self::default() }
    }
}

impl Plugin {
    /// The enabled ones, in order of precedence.
    pub async fn active(services: &Services) -> Result<Vec<Self>> {
        Ok(Self::all(services).await?.into_iter().filter(|plugin| plugin.entry.enabled).collect())
    }

    pub async fn all(services: &Services) -> Result<Vec<Self>> {
        let mut entries: BTreeMap<String, Entry> = services.read(FILE).await?;
        let mut plugins = vec![Self::local(services), Self::own(BUILT_IN, Origin::Builtin, Folder::built_in())];
        if let Some(defaults) = &services.deployment.defaults_dir {
            for name in folders_in(&defaults.join("plugins"))? {
                let entry = Entry { trusted: true, ..entries.remove(&name).unwrap_or_default() };
                let folder = Folder::Disk(defaults.join("plugins").join(&name));
                plugins.push(Self { name, origin: Origin::Deployment, entry, folder });
            }
        }
        // A folder that was put there by hand is installed too.
        for name in services.store.documents.on_disk("plugins").as_deref().map_or(Ok(Vec::new()), folders_in)? {
            entries.entry(name).or_default();
        }
        let supplied = plugins.len();
        for (name, entry) in entries {
            check_name("plugin", &name).map_err(|error| error.within(FILE))?;
            if plugins[..supplied].iter().all(|other| other.name != name) {
                let path = entry.revision.map_or_else(|| home(&name), |revision| install::revision(&name, revision));
                plugins.push(Self { folder: Folder::in_store(services, path), name, origin: Origin::Installed, entry });
            }
        }
        plugins.sort_by_key(|Self { origin, entry, .. }| {
            (*origin != Origin::Local, *origin == Origin::Builtin, Reverse(entry.priority), *origin)
        });
        Ok(plugins)
    }

    pub fn local(services: &Services) -> Self {
        Self::own(LOCAL, Origin::Local, Folder::in_store(services, home(LOCAL)))
    }

    /// One that its author is working on, as it would be once installed and trusted.
    pub fn unpublished(name: String, dir: std::path::PathBuf) -> Self {
        Self::own(&name, Origin::Installed, Folder::Disk(dir))
    }

    fn own(name: &str, origin: Origin, folder: Folder) -> Self {
        Self { name: name.into(), origin, entry: Entry { trusted: true, ..Entry::default() }, folder }
    }
}

/// A plugin's folder in the store.
pub fn home(name: &str) -> String {
    format!("plugins/{name}")
}

fn folders_in(dir: &std::path::Path) -> Result<Vec<String>> {
    let names = local_files::entries(dir)?.into_iter().filter(|path| path.is_dir()).filter_map(|path| {
        Some(path.file_name()?.to_str().filter(|name| check_name("plugin", name).is_ok())?.to_owned())
    });
    let mut names: Vec<String> = names.collect();
    names.sort();
    Ok(names)
}

/// A name that is safe as a file's name and in a URL.
pub fn check_name(kind: &str, name: &str) -> Result<()> {
    let fits = name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if fits && name.len() <= 64 && name.starts_with(char::is_alphanumeric) {
        return Ok(());
    }
    let name = crate::text::head(name, 80);
    Err(Error::invalid(format_args!("{name:?} is not a valid {kind} name"))
        .hint("use up to 64 letters, digits, `-`, `_` and `.`"))
}
