//! Every connector with its remembered tools, as one value that is rebuilt only when something has changed.
//!
//! Tool lists are documents under `state/connectors/`. Whoever writes one then rewrites `generation`, so
//! that a reader checks a fixed few stamps however many connectors there are.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::try_join_all;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::File;
use super::tool::{Tool, slug};
use super::{Connector, registry};
use crate::error::{Error, Result};
use crate::secrets::Author;
use crate::services::Services;

use crate::{plugins, text};

const GENERATION: &str = "state/connectors/generation";
/// The documents whose change makes any [`Known`] stale.
pub const SOURCES: [&str; 4] = [registry::FILE, "plugins/local/mcp.json", plugins::FILE, GENERATION];

pub struct Known {
    /// Those, and the ones of each plugin that has connectors.
    pub(super) sources: Vec<String>,
    pub entries: IndexMap<String, Arc<Entry>>,
    /// By id and by wire name, which cannot clash since only an id has a slash.
    tools: HashMap<String, Arc<Tool>>,
}

pub struct Entry {
    pub name: String,
    /// The file that it comes from.
    pub file: String,
    pub author: Author,
    /// Its plugin's folder, if it refers to that.
    pub plugin_dir: Option<PathBuf>,
    pub connector: Result<Connector>,
    /// None until they have been learnt.
    pub tools: Option<Vec<Arc<Tool>>>,
    pub memory: Memory,
}

/// What muaz keeps about one connector.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// Of the connector when its tools were listed.
    pub fingerprint: String,
    /// It speaks only revisions that begin with `initialize`, so there is no need to ask for a newer one.
    pub legacy: bool,
    pub tools: Vec<Value>,
    /// The tools enabled at the MCP gateway, each as it was defined when it was enabled.
    pub enabled: BTreeMap<String, Value>,
}

fn document(name: &str) -> String {
    format!("state/connectors/{}.json", slug(name))
}

impl Known {
    pub async fn load(services: &Services) -> Result<Self> {
        let (mut listed, mut sources) = (IndexMap::new(), Vec::from(SOURCES.map(String::from)));
        for File { name: file, author, plugin_dir, connectors, documents } in File::all(services).await? {
            sources.extend(documents);
            for (name, connector) in connectors {
                listed.entry(name).or_insert((file.clone(), author, plugin_dir.clone(), connector));
            }
        }
        let entries = listed.into_iter().map(|(name, (file, author, plugin_dir, connector))| async move {
            let mut memory: Memory =
                serde_json::from_slice(&services.bytes(&document(&name)).await?).unwrap_or_default();
            let current = connector.as_ref().is_ok_and(|connector| connector.fingerprint() == memory.fingerprint);
            let tools = std::mem::take(&mut memory.tools).into_iter().filter_map(|tool| {
                let mut tool = Tool::new(&name, tool).ok()?;
                tool.enabled = memory.enabled.get(&tool.name) == Some(&tool.definition);
                Some(Arc::new(tool))
            });
            let entry = Entry {
                tools: current.then(|| tools.collect()),
                name: name.clone(),
                file,
                author,
                plugin_dir,
                connector,
                memory,
            };
            Result::<_>::Ok((name, Arc::new(entry)))
        });
        let entries: IndexMap<String, Arc<Entry>> = try_join_all(entries).await?.into_iter().collect();
        let all = entries.values().flat_map(|entry| entry.usable_tools());
        let tools = all.flat_map(|tool| [&tool.id, &tool.wire_name].map(|key| (key.clone(), tool.clone()))).collect();
        Ok(Self { sources, entries, tools })
    }

    pub fn entry(&self, name: &str) -> Result<&Arc<Entry>> {
        self.entries.get(name).ok_or_else(|| {
            Error::not_found(format_args!("there is no connector `{}`", text::head(name, 64)))
                .hint("`muaz mcp list` shows them")
        })
    }

    /// By `server/tool`, or by the name that models and `/mcp/direct` know it by.
    pub fn tool(&self, key: &str) -> Option<&Arc<Tool>> {
        self.tools.get(key)
    }

    /// The definition that a tool had when it was enabled.
    pub fn enabled_as(&self, tool: &Tool) -> Option<&Value> {
        self.entries.get(&tool.server)?.memory.enabled.get(&tool.name)
    }
}

impl Entry {
    pub fn is_on(&self) -> bool {
        self.connector.as_ref().is_ok_and(|connector| connector.enabled)
    }

    pub fn usable_tools(&self) -> &[Arc<Tool>] {
        self.tools.as_deref().filter(|_| self.is_on()).unwrap_or_default()
    }
}

impl Memory {
    pub async fn change(services: &Services, name: &str, change: impl Fn(&mut Self) + Sync) -> Result<()> {
        let edit = |old: Option<&[u8]>| {
            let mut memory = old.and_then(|old| serde_json::from_slice(old).ok()).unwrap_or_default();
            change(&mut memory);
            Ok(Some(text::to_json(&memory)))
        };
        services.store.documents.update(&document(name), edit).await?;
        announce(services).await
    }

    pub fn vectors_document(name: &str) -> String {
        format!("state/vectors/{}", slug(name))
    }

    pub async fn forget(services: &Services, name: &str) -> Result<()> {
        services.store.documents.delete(&Self::vectors_document(name)).await?;
        services.store.documents.delete(&document(name)).await?;
        announce(services).await
    }
}

/// Has every process read the connectors again.
pub async fn announce(services: &Services) -> Result<()> {
    services.store.documents.put(GENERATION, uuid::Uuid::new_v4().to_string().as_bytes()).await
}
