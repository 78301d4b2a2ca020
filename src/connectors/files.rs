//! The `mcp.json` files: the user's, the deployment's, and each plugin's with its settings filled in.

use std::path::PathBuf;

use futures_util::future::try_join_all;

use super::registry::{self, Listed};
use super::{Connector, Transport};
use crate::error::{Code, Result};
use crate::plugins::manifest::{DIR_VARIABLE, secret_prefix};
use crate::plugins::{self, Origin, Plugin, mirror};
use crate::secrets::Author;
use crate::services::Services;
use crate::settings::yaml;

pub struct File {
    pub name: String,
    pub author: Author,
    pub plugin_dir: Option<PathBuf>,
    pub connectors: Vec<Listed>,
    /// The documents that it was made from, besides those that every install has.
    pub documents: Vec<String>,
}

impl File {
    /// In order of precedence.
    pub async fn all(services: &Services) -> Result<Vec<Self>> {
        let (own, mut plugins) = tokio::try_join!(services.bytes(registry::FILE), Plugin::active(services))?;
        // Agents' rules go by a connector's name, so an untrusted plugin must not be able to take one over.
        plugins.sort_by_key(|plugin| !plugin.entry.trusted);
        let mut of_plugins = try_join_all(plugins.iter().map(|plugin| Self::of(services, plugin))).await?.into_iter();
        let mut files = vec![Self::plain(registry::FILE.into(), Author::User, &own)?];
        files.extend(of_plugins.next().flatten());
        if let Some(path) = services.deployment.defaults_dir.as_ref().map(|dir| dir.join(registry::FILE)) {
            files.push(Self::plain(path.display().to_string(), Author::Operator, &yaml::read_supplied(&path)?)?);
        }
        Ok(files.into_iter().chain(of_plugins.flatten()).collect())
    }

    fn plain(name: String, author: Author, bytes: &[u8]) -> Result<Self> {
        Ok(Self { connectors: registry::parse(&name, bytes)?, name, author, plugin_dir: None, documents: Vec::new() })
    }

    /// A file that does not load is listed as one failed connector, so that it hides no other plugin's.
    async fn of(services: &Services, plugin: &Plugin) -> Result<Option<Self>> {
        let Some(read) = plugin.folder.read(services, registry::FILE).await.transpose() else { return Ok(None) };
        let mut file = Self::plain(plugin.locate(registry::FILE), Author::User, b"")?;
        if plugin.origin != Origin::Local {
            file.documents =
                vec![format!("{}/{}", plugins::home(&plugin.name), registry::FILE), plugin.values_document()];
        }
        if let Err(error) = async { file.fill(services, plugin, &read?).await }.await {
            file.connectors = vec![(plugin.name.clone(), Err(error.unless_outage()?))];
        }
        Ok(Some(file))
    }

    async fn fill(&mut self, services: &Services, plugin: &Plugin, bytes: &[u8]) -> Result<()> {
        let (json, values) = (yaml::decode(&self.name, bytes)?, plugin.values(services).await?);
        let mentions = |name: &str| crate::secrets::names_in(&json).any(|other| other == name);
        if mentions(DIR_VARIABLE) && plugin.entry.trusted {
            self.plugin_dir = Some(mirror::on_disk(services, &plugin.folder).await?);
        }
        // A value of the user's could send the operator's keys elsewhere.
        if plugin.origin == Origin::Deployment && !values.chosen.keys().any(|key| mentions(key)) {
            self.author = Author::Operator;
        }
        let dir = self.plugin_dir.clone().unwrap_or_default();
        let filled = values.fill_connectors(&json, &dir.to_string_lossy()).map_err(|error| error.within(&self.name))?;
        let listed = registry::parse(&self.name, filled.as_bytes())?.into_iter();
        self.connectors =
            listed.map(|(name, connector)| (name, connector.and_then(|connector| vet(plugin, connector)))).collect();
        Ok(())
    }
}

/// An untrusted plugin may run no program, and be sent no secret but its own.
fn vet(plugin: &Plugin, connector: Connector) -> Result<Connector> {
    let own = secret_prefix(&plugin.name);
    let wish = match (&connector.transport, connector.references().find(|name| !name.starts_with(&own))) {
        _ if plugin.entry.trusted => None,
        (Transport::Stdio { command, .. }, _) => Some(format!("run `{}`", command[0])),
        (_, name) => name.map(|name| format!("send ${{{name}}}")),
    };
    match wish {
        None => Ok(connector),
        Some(wish) => Err(Code::Untrusted.error(format_args!("it would {wish}, and its plugin is not trusted")).hint(
            format_args!("look at `muaz plugins show {0}`, and approve it with `muaz plugins trust {0}`", plugin.name),
        )),
    }
}
