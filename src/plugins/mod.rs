//! Authored content. Each piece belongs to a plugin: `local` for the user's own, the deployment's
//! plugins in `MUAZ_DEFAULTS_DIR`, and `builtin` inside the binary. On a clash they win in that order.

pub mod agents;

use std::path::PathBuf;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::services::Services;
use crate::store::local_files;

pub const LOCAL: &str = "local";

const BUILT_IN: &[(&str, &str)] = &[("agents/starter.yaml", include_str!("../../builtin/agents/starter.yaml"))];

#[derive(Clone)]
enum Plugin {
    Local,
    Supplied { name: String, dir: PathBuf },
    BuiltIn,
}

impl Plugin {
    /// In order of precedence.
    fn all(services: &Services) -> Result<Vec<Self>> {
        let supplied = supplied_dirs(services)?.into_iter().filter_map(|dir| {
            let name = dir.file_name()?.to_str().filter(|name| check_name("plugin", name).is_ok())?.to_owned();
            Some(Self::Supplied { name, dir })
        });
        Ok([Self::Local].into_iter().chain(supplied).chain([Self::BuiltIn]).collect())
    }

    fn name(&self) -> &str {
        match self {
            Self::Local => LOCAL,
            Self::Supplied { name, .. } => name,
            Self::BuiltIn => "builtin",
        }
    }

    /// A file's name in messages, which for the user's own plugin is also its document's path.
    fn locate(&self, path: &str) -> String {
        match self {
            Self::Supplied { dir, .. } => dir.join(path).display().to_string(),
            _ => format!("plugins/{}/{path}", self.name()),
        }
    }

    async fn read(&self, services: &Services, path: &str) -> Result<Option<Bytes>> {
        match self {
            Self::Local => Ok(services.store.documents.get(&self.locate(path)).await?.map(|document| document.bytes)),
            Self::Supplied { dir, .. } => local_files::read(&dir.join(path)),
            Self::BuiltIn => Ok(BUILT_IN.iter().find(|(name, _)| *name == path).map(|(_, text)| Bytes::from(*text))),
        }
    }

    /// The names of the files in one of its folders.
    async fn list(&self, services: &Services, folder: &str) -> Result<Vec<String>> {
        let prefix = self.locate(&format!("{folder}/"));
        let paths = match self {
            Self::Local => services.store.documents.list(&prefix).await?,
            Self::Supplied { dir, .. } => {
                local_files::entries(&dir.join(folder))?.iter().map(|path| path.display().to_string()).collect()
            }
            Self::BuiltIn => BUILT_IN.iter().map(|(path, _)| self.locate(path)).collect(),
        };
        Ok(paths.iter().filter_map(|path| path.strip_prefix(&prefix)).map(String::from).collect())
    }
}

/// The deployment's plugins, by name.
pub fn supplied_dirs(services: &Services) -> Result<Vec<PathBuf>> {
    let entries = services.deployment.defaults_dir.as_ref().map(|dir| local_files::entries(&dir.join("plugins")));
    let mut dirs = entries.transpose()?.unwrap_or_default();
    dirs.retain(|dir| dir.is_dir());
    dirs.sort();
    Ok(dirs)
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
