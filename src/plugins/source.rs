//! Finding the YAML file of an agent, a pipeline or a command, whether or not it loads.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use super::{LOCAL, Origin, Plugin, check_name, home};
use crate::error::{Code, Error, Result};
use crate::services::Services;
use crate::settings::yaml;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Agent,
    Pipeline,
    Command,
}

pub struct Source {
    pub kind: Kind,
    pub plugin: Plugin,
    pub name: String,
    pub bytes: Bytes,
    /// Within the plugin.
    path: String,
    /// Every active plugin, since finding the file took that.
    pub(super) plugins: Arc<[Plugin]>,
}

#[derive(Serialize, ToSchema)]
pub struct Summary {
    /// What to call it by: its name, or `@plugin/name` where another has taken that.
    pub name: String,
    pub plugin: String,
    pub description: String,
    /// Why it does not load.
    pub error: Option<String>,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&text::spelling(self))
    }
}

impl Kind {
    /// The files of this kind in one of `plugins`, by name.
    pub async fn sources_in(
        self,
        services: &Services,
        plugin: &Plugin,
        plugins: &Arc<[Plugin]>,
    ) -> Result<Vec<(String, Result<Source>)>> {
        let files = match plugin.folder.join(&format!("{self}s")).names(services).await {
            Ok(files) => files,
            Err(error) => return Ok(vec![(format!("{self}s/"), Err(error.unless_outage()?))]),
        };
        let names: BTreeSet<String> = files
            .iter()
            .filter_map(|file| file.strip_suffix(".yaml").or(file.strip_suffix(".yml")))
            .map(String::from)
            .collect();
        let sources = names.into_iter().map(|name| async move {
            let source = |(path, bytes)| Source {
                kind: self,
                plugin: plugin.clone(),
                name: name.clone(),
                path,
                bytes,
                plugins: plugins.clone(),
            };
            let read = check_name(&self.to_string(), &name).and(self.read(services, plugin, &name).await);
            read.map(|file| file.map(source)).transpose().map(|source| (name, source))
        });
        Ok(join_all(sources).await.into_iter().flatten().collect())
    }

    async fn read(self, services: &Services, plugin: &Plugin, name: &str) -> Result<Option<(String, Bytes)>> {
        let [yaml, yml] = ["yaml", "yml"].map(|extension| format!("{self}s/{name}.{extension}"));
        let (first, second) =
            tokio::try_join!(plugin.folder.read(services, &yaml), plugin.folder.read(services, &yml))?;
        Ok(first.map(|bytes| (yaml, bytes)).or(second.map(|bytes| (yml, bytes))))
    }
}

impl Source {
    /// `address` is `name` or `@plugin/name`.
    pub async fn find(services: &Services, kind: Kind, address: &str) -> Result<Self> {
        Self::find_for(services, kind, address, None).await
    }

    /// The same, for a file of the plugin `asking`, whose own parts come right after the user's.
    pub async fn find_for(services: &Services, kind: Kind, address: &str, asking: Option<&Plugin>) -> Result<Self> {
        let qualified = address.strip_prefix('@').and_then(|rest| rest.split_once('/'));
        let name = qualified.map_or(address, |(_, name)| name);
        check_name(&kind.to_string(), name)?;
        // Side by side, so that with nothing installed a database is waited for once.
        let local = Plugin::local(services);
        let (plugins, own) = tokio::try_join!(Plugin::active(services), kind.read(services, &local, name))?;
        let wanted = |plugin: &&Plugin| qualified.is_none_or(|(wanted, _)| wanted == plugin.name);
        let found = match own.filter(|_| wanted(&&local)) {
            Some(own) => Some((local, own)),
            None => {
                let others: Vec<&Plugin> = asking.into_iter().chain(&plugins[1..]).filter(wanted).collect();
                let files = try_join_all(others.iter().map(|plugin| kind.read(services, plugin, name))).await?;
                others.into_iter().zip(files).find_map(|(plugin, file)| Some((plugin.clone(), file?)))
            }
        };
        let Some((plugin, (path, bytes))) = found else {
            let lister = if kind == Kind::Command { "/help".into() } else { format!("`muaz {kind}s list`") };
            return Err(Error::not_found(format_args!("there is no {kind} `{address}`"))
                .hint(format!("{lister} shows them all")));
        };
        Ok(Self { kind, plugin, name: name.into(), path, bytes, plugins: plugins.into() })
    }

    /// A file that the user means to save in their own plugin, in place of the one that is there.
    pub async fn local(services: &Services, kind: Kind, name: &str, bytes: Bytes) -> Result<Self> {
        let name = name.strip_prefix("@local/").unwrap_or(name);
        match Self::find(services, kind, &format!("@{LOCAL}/{name}")).await {
            Err(error) if error.code == Code::NotFound => {
                let (plugin, plugins) = (Plugin::local(services), Plugin::active(services).await?.into());
                Ok(Self { kind, plugin, name: name.into(), path: format!("{kind}s/{name}.yaml"), bytes, plugins })
            }
            found => found.map(|found| Self { bytes, ..found }),
        }
    }

    /// All of a kind, each with its description. One that is broken is given with the reason, and hides no other.
    pub async fn list<F: Future<Output = Result<String>>>(
        services: &Services,
        kind: Kind,
        describe: impl Fn(Self) -> F,
    ) -> Result<Vec<Summary>> {
        let (plugins, mut all) = (Arc::<[Plugin]>::from(Plugin::active(services).await?), Vec::<Summary>::new());
        for plugin in plugins.iter() {
            for (name, source) in kind.sources_in(services, plugin, &plugins).await? {
                let loaded = match source {
                    Ok(source) => describe(source).await,
                    Err(error) => Err(error),
                };
                all.push(Summary {
                    name: if all.iter().any(|other| other.name == name) { address(plugin, &name) } else { name },
                    plugin: plugin.name.clone(),
                    error: loaded.as_ref().err().map(Error::to_string),
                    description: loaded.unwrap_or_default(),
                });
            }
        }
        Ok(all)
    }

    /// `@plugin/name`
    pub fn address(&self) -> String {
        address(&self.plugin, &self.name)
    }

    /// Its name in messages, which for the user's own is also its document's path.
    pub fn location(&self) -> String {
        self.plugin.locate(&self.path)
    }

    /// `name` picks the file's own `name` key, which must agree with what the file is called.
    pub fn parse<T: DeserializeOwned + Clone + Send + 'static>(
        &self,
        name: impl FnOnce(&T) -> Option<&str>,
    ) -> Result<T> {
        let file: T = yaml::parse_again(&self.location(), &self.bytes)?;
        match name(&file).filter(|name| *name != self.name) {
            Some(name) => Err(self
                .mistake(format_args!("`name` is `{name}`, but the file is named for `{}`", self.name))
                .hint("make them the same")),
            None => Ok(file),
        }
    }

    pub fn mistake(&self, cause: impl std::fmt::Display) -> Error {
        Code::InvalidSettings.error(format_args!("{}: {cause}", self.location()))
    }

    /// A failure to read something that the file names is the file's mistake, unless the store is down.
    pub fn blame(&self, key: &str, error: Error) -> Error {
        error.unless_outage().map_or_else(|outage| outage, |error| self.mistake(format_args!("{key}: {error}")))
    }
}

impl Plugin {
    /// One of its files' name in messages.
    pub fn locate(&self, path: &str) -> String {
        match self.folder.on_disk().filter(|_| self.origin == Origin::Deployment) {
            Some(dir) => dir.join(path).display().to_string(),
            None => format!("{}/{path}", home(&self.name)),
        }
    }
}

fn address(plugin: &Plugin, name: &str) -> String {
    format!("@{}/{name}", plugin.name)
}
