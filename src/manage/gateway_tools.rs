//! Which of the connectors' tools the MCP gateway offers. Consent is to a tool as it is defined at that moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::audit::{Actor, Audit};
use crate::connectors::{Connectors, Memory, Tool};
use crate::error::{Code, Error, Result};
use crate::mcp_gateway::ACTIVITY;
use crate::mcp_gateway::clients::{Clients, Role};
use crate::redact::Secret;
use crate::services::Services;
use crate::settings::ToolName;
use crate::store::{Entry, Stream};

#[derive(Serialize, ToSchema)]
pub struct ConnectorTool {
    /// `server/tool`
    pub id: String,
    pub gateway: Offer,
    /// As its server gave it.
    #[schema(value_type = Object)]
    pub definition: Value,
    /// A diff from the definition that was enabled.
    pub change: Option<String>,
    /// Of the definition, in hex.
    #[serde(skip)]
    pub digest: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Offer {
    Enabled,
    Disabled,
    /// Off until it is enabled again.
    Changed,
    /// By `tools.blocked`.
    Blocked,
}

pub async fn list(connectors: &Connectors, name: Option<&str>) -> Result<Vec<ConnectorTool>> {
    let (known, settings) = tokio::try_join!(connectors.known(), connectors.services.settings())?;
    name.map(|name| known.entry(name)).transpose()?;
    let view = |tool: &Arc<Tool>| {
        let was = known.enabled_as(tool).filter(|was| **was != tool.definition);
        let gateway = match was {
            _ if settings.blocks(&ToolName::Connector(tool.id.clone())) => Offer::Blocked,
            Some(_) => Offer::Changed,
            None if tool.enabled => Offer::Enabled,
            None => Offer::Disabled,
        };
        let diff = |was: &Value| {
            similar::TextDiff::from_lines(format!("{was:#}\n"), format!("{:#}\n", tool.definition))
                .unified_diff()
                .to_string()
        };
        ConnectorTool {
            id: tool.id.clone(),
            gateway,
            definition: tool.definition.clone(),
            change: was.map(diff),
            digest: hex::encode(tool.digest()),
        }
    };
    let entries = known.entries.values().filter(|entry| name.is_none_or(|name| name == entry.name));
    Ok(entries.flat_map(|entry| entry.usable_tools()).map(view).collect())
}

/// Takes `server/tool` and `server/*`, all or none. Gives the number of tools named.
pub async fn set_enabled(connectors: &Connectors, actor: Actor, ids: &[String], on: bool) -> Result<usize> {
    let (known, services) = (connectors.known().await?, &connectors.services);
    let mut chosen = BTreeMap::<&str, BTreeMap<&str, &Value>>::new();
    for id in ids {
        let (server, name) = id
            .split_once('/')
            .ok_or_else(|| Error::invalid(format_args!("`{id}` is not `server/tool` or `server/*`")))?;
        let entry = known.entry(server)?;
        let current = entry.usable_tools().iter().map(|tool| (&*tool.name, &tool.definition));
        // One that has gone from the server can still be disabled.
        let gone = entry.memory.enabled.iter().filter(|_| !on).map(|(name, was)| (&**name, was));
        let named: Vec<(&str, &Value)> = current.chain(gone).filter(|(own, _)| name == "*" || *own == name).collect();
        if named.is_empty() && (name != "*" || (on && entry.tools.is_none())) {
            return Err(Error::not_found(format_args!("there is no known tool `{id}`"))
                .hint(format_args!("run `muaz mcp discover {server}`, then `muaz mcp tools`")));
        }
        chosen.entry(server).or_default().extend(named);
    }
    for (server, tools) in &chosen {
        let change = |memory: &mut Memory| match on {
            true => {
                memory.enabled.extend(tools.iter().map(|(name, definition)| ((*name).into(), (*definition).clone())))
            }
            false => memory.enabled.retain(|name, _| !tools.contains_key(&**name)),
        };
        Memory::change(services, server, change).await?;
    }
    for id in ids {
        services.audited(actor, if on { "tool.enable" } else { "tool.disable" }, id, Ok(())).await?;
    }
    Ok(chosen.values().map(BTreeMap::len).sum())
}

/// A client's token, to be sent over the network, which the admin's never is.
pub async fn client_token(services: &Services, clients: &Clients, actor: Actor, name: &str) -> Result<Secret> {
    let client = clients.named(actor, name).await?;
    if client.role == Role::Admin {
        return Err(Code::Forbidden.error("the admin's token is never sent").hint("run `muaz token admin`"));
    }
    services.audited(actor, "client.token", name, clients.token(&client).await).await
}

/// The gateway's searches and calls among the audit log's last thousand records, newest first.
pub async fn activity(services: &Services) -> Result<Vec<Entry<Audit>>> {
    let mut entries = services.store.journal.page::<Audit>(Stream::Audit, None, 1000).await?.items;
    entries.retain(|entry| entry.body.action.starts_with(ACTIVITY));
    Ok(entries)
}
