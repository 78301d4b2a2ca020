//! The user's files and the operator's pins, which together make the effective settings.
//!
//! Running code takes only [`Settings`] and [`models::Model`], and neither can be made without
//! applying the pins.

pub mod config;
pub mod keys;
pub mod models;
mod pins;
pub mod presets;
mod tool_rules;
mod url_glob;
pub mod yaml;

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use self::config::{Config, Network, WebOverrides};
pub use self::pins::{Pin, Pins};
pub use self::tool_rules::{BuiltIn, ConnectorRule, Level, Pattern, Rule, ToolName};
pub use self::url_glob::UrlGlob;
use crate::egress::Reach;
use crate::error::{Code, Result};

/// A config with the pins applied. It can be read as a [`Config`], and never changed.
#[derive(Clone, Debug)]
pub struct Settings {
    effective: Config,
    pins: Arc<Pins>,
}

impl Settings {
    pub fn new(mut config: Config, pins: Arc<Pins>) -> Result<Self> {
        config.tools.fill();
        let effective = pins.tighten(config);
        if effective.workspace_root.as_ref().is_some_and(|root| root.is_relative()) {
            let cause = format!("{}: `workspace_root` must be an absolute path", config::FILE);
            return Err(Code::InvalidSettings.error(cause));
        }
        Ok(Self { effective, pins })
    }

    /// These settings with an agent's own on top, and the pins on top of those.
    pub fn for_agent(&self, network: Network, web: &WebOverrides) -> Self {
        let mut config = self.effective.clone();
        config.network = config.network.max(network);
        config.web_tools = web.clone().over(config.web_tools);
        Self { effective: self.pins.tighten(config), pins: self.pins.clone() }
    }

    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    /// The outermost directory that sessions may use. Unlike `workspace_root`, no user can move it.
    pub fn boundary(&self) -> Option<&Path> {
        self.pins.boundary()
    }

    /// Whether a tool is off for everyone, agents and the MCP gateway alike.
    pub fn blocks(&self, tool: &ToolName) -> bool {
        let offline = self.network == Network::None && matches!(tool, ToolName::BuiltIn(tool) if tool.uses_web());
        offline || self.tools.blocked.iter().any(|blocked| blocked.covers(tool))
    }

    /// How far a request to a `what` that a user chose may reach, or why it may not be made.
    pub fn admit_url(&self, what: &str, url: &url::Url) -> Result<Reach> {
        if self.network == Network::None {
            return Err(Code::Forbidden.error(format_args!("no {what} can be reached under `network: none`")));
        }
        self.pins.admit_url(what, url)
    }

    pub fn shell_has_network(&self) -> bool {
        self.network == Network::Full && !self.pins.pins_egress()
    }

    pub fn sandbox_ports(&self) -> &[u16] {
        &self.pins.values.sandbox.tcp_ports
    }
}

impl Deref for Settings {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.effective
    }
}
