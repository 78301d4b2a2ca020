//! `find_tool` and `execute_tool` for an agent with too many connector tools to show the model.
//!
//! There is no selection here: the agent's levels and approvals decide, as if it had called the real tool.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Call, Output, Toolbox, call};
use crate::error::{Error, Result};
use crate::plugins::agents::ToolSearch;
use crate::providers::ToolDefinition;
use crate::ranking::{EXECUTE, FIND, Query};
use crate::text;

const MOST_SHOWN: usize = 40;

#[derive(Deserialize)]
struct Choice {
    tool_id: String,
    arguments: Option<Map<String, Value>>,
}

impl Toolbox {
    pub(super) fn searches(&self) -> bool {
        match self.tool_search {
            ToolSearch::Auto => self.connector_tools().nth(MOST_SHOWN).is_some(),
            ToolSearch::On => self.connector_tools().next().is_some(),
            ToolSearch::Off => false,
        }
    }

    pub(super) fn search_definitions(&self) -> [ToolDefinition; 2] {
        let servers =
            Vec::from_iter(self.connector_tools().map(|tool| &*tool.server).collect::<BTreeSet<_>>()).join(", ");
        let choice = json!({"tool_id": {"type": "string"}, "arguments": {"type": "object"}});
        [
            ToolDefinition {
                name: FIND.into(),
                description: format!(
                    "Find the tool for one step of a task, among those of: {}.",
                    text::clip(&servers, 800)
                ),
                parameters: Query::schema().into(),
            },
            ToolDefinition {
                name: EXECUTE.into(),
                description: "Run a tool that find_tool gave, with arguments that fit its input_schema.".into(),
                parameters: json!({"type": "object", "properties": choice, "required": ["tool_id", "arguments"]})
                    .into(),
            },
        ]
    }

    pub(super) async fn find(&self, query: &Query) -> Result<Output> {
        let shelf = self.finder.shelf(self.connector_tools().cloned().collect());
        Ok(text::to_value(self.finder.find(&shelf, query, &self.terms().settings).await?).to_string().into())
    }

    pub(super) fn chosen(&self, arguments: &Value) -> Result<Call> {
        let Choice { tool_id, arguments } = call::read(arguments, EXECUTE)?;
        let missing = || {
            Error::not_found(format_args!("there is no tool `{}`", text::head(&tool_id, 200))).hint("call find_tool")
        };
        let tool = self.connector_tools().find(|tool| tool.id == tool_id).ok_or_else(missing)?;
        Ok(Call::Connector { arguments: tool.check(arguments.unwrap_or_default())?, tool: tool.clone() })
    }
}
