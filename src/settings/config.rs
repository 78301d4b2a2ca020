//! `config.yaml` as the user wrote it, with the defaults for what it leaves out.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use super::{BuiltIn, Level, Rule, ToolName, UrlGlob};
use crate::deployment::is_web_address;

pub const FILE: &str = "config.yaml";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub default_agent: String,
    pub port: u16,
    pub network: Network,
    pub workspace_root: Option<PathBuf>,
    pub tools: Tools,
    pub web_tools: WebTools,
    pub web_search: WebSearch,
    pub mcp_idle_timeout_secs: u64,
    pub tool_search: ToolSearch,
    pub plugin_registries: Option<Vec<Registry>>,
    pub telemetry: Telemetry,
    pub budget: Budget,
    pub retention_days: Option<NonZeroU32>,
}

/// From loosest to strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    #[default]
    Full,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    pub default: Level,
    pub built_in: BTreeMap<BuiltIn, Rule>,
    pub blocked: Vec<ToolName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebTools {
    pub allow_private_hosts: bool,
    pub https_only: bool,
    pub allowlist_only: bool,
    pub allowed_urls: Vec<UrlGlob>,
    pub denied_urls: Vec<UrlGlob>,
    pub max_response_bytes: NonZeroUsize,
    pub max_content_chars: NonZeroUsize,
    pub default_format: PageFormat,
    pub user_agent: Option<String>,
}

/// The fields of [`WebTools`] that an agent sets for itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebOverrides {
    allow_private_hosts: Option<bool>,
    https_only: Option<bool>,
    allowlist_only: Option<bool>,
    allowed_urls: Option<Vec<UrlGlob>>,
    denied_urls: Option<Vec<UrlGlob>>,
    max_response_bytes: Option<NonZeroUsize>,
    max_content_chars: Option<NonZeroUsize>,
    default_format: Option<PageFormat>,
    user_agent: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PageFormat {
    Markdown,
    Text,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebSearch {
    pub provider: SearchProvider,
    pub api_key: Option<String>,
    #[serde(deserialize_with = "web_address")]
    pub base_url: Option<Url>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SearchProvider {
    #[default]
    DuckDuckGo,
    Brave,
    SearXng,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSearch {
    pub ranker: Ranker,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ranker {
    #[default]
    Auto,
    Lexical,
    Semantic,
    Jev,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub name: String,
    pub index_url: Url,
    #[serde(default)]
    pub trusted_keys: Vec<String>,
    #[serde(default = "yes")]
    pub require_signed: bool,
    #[serde(default)]
    pub allow_plaintext: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    #[serde(deserialize_with = "web_address")]
    pub otlp_endpoint: Option<Url>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub daily_tokens: Option<u64>,
    pub monthly_tokens: Option<u64>,
}

fn web_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    let parse = |written: String| Url::parse(&written).ok().filter(is_web_address);
    let mistake = || serde::de::Error::custom("must begin with http:// or https://, and hold no user name or password");
    Option::deserialize(deserializer)?.map(|written| parse(written).ok_or_else(mistake)).transpose()
}

fn yes() -> bool {
    true
}

impl Default for Config {
    fn default() -> Self {
        Self {
            default_agent: "starter".into(),
            port: 47321,
            network: Network::Full,
            workspace_root: None,
            tools: Tools::default(),
            web_tools: WebTools::default(),
            web_search: WebSearch::default(),
            mcp_idle_timeout_secs: 600,
            tool_search: ToolSearch::default(),
            plugin_registries: None,
            telemetry: Telemetry::default(),
            budget: Budget::default(),
            retention_days: None,
        }
    }
}

impl Default for Tools {
    fn default() -> Self {
        Self { default: Level::Ask, built_in: BTreeMap::new(), blocked: Vec::new() }
    }
}

impl Tools {
    /// Adds the default entry of each tool that has one and that the user did not name.
    pub(super) fn fill(&mut self) {
        for tool in BuiltIn::ALL {
            let level = match tool {
                BuiltIn::ReadFile | BuiltIn::ListDir | BuiltIn::Search => Level::Auto,
                BuiltIn::Memory | BuiltIn::Delegate => continue,
                _ => Level::Ask,
            };
            self.built_in.entry(tool).or_insert_with(|| level.into());
        }
    }
}

impl Default for WebTools {
    fn default() -> Self {
        Self {
            allow_private_hosts: false,
            https_only: true,
            allowlist_only: false,
            allowed_urls: Vec::new(),
            denied_urls: Vec::new(),
            max_response_bytes: const { NonZeroUsize::new(2 << 20).unwrap() },
            max_content_chars: const { NonZeroUsize::new(50_000).unwrap() },
            default_format: PageFormat::Markdown,
            user_agent: None,
        }
    }
}

impl WebOverrides {
    pub(super) fn over(self, base: WebTools) -> WebTools {
        WebTools {
            allow_private_hosts: self.allow_private_hosts.unwrap_or(base.allow_private_hosts),
            https_only: self.https_only.unwrap_or(base.https_only),
            allowlist_only: self.allowlist_only.unwrap_or(base.allowlist_only),
            allowed_urls: self.allowed_urls.unwrap_or(base.allowed_urls),
            denied_urls: self.denied_urls.unwrap_or(base.denied_urls),
            max_response_bytes: self.max_response_bytes.unwrap_or(base.max_response_bytes),
            max_content_chars: self.max_content_chars.unwrap_or(base.max_content_chars),
            default_format: self.default_format.unwrap_or(base.default_format),
            user_agent: self.user_agent.or(base.user_agent),
        }
    }
}
