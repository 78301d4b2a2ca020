//! What a deployment fixes, which its users may tighten and never loosen.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use figment::Figment;
use figment::providers::Serialized;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;
use utoipa::ToSchema;

use super::config::{Budget, Config, Network, Registry};
use super::keys::{self, Tree};
use super::{BuiltIn, ToolName, UrlGlob, yaml};
use crate::deployment::{Deployment, resolve_links};
use crate::egress::Reach;
use crate::error::{Code, Error, IoContext, Result};
use crate::{redact, text};

#[derive(Debug, Default)]
pub struct Pins {
    pub(super) values: Values,
    listed: Vec<Pin>,
    hosted: bool,
    /// Under a hub, where this machine is the operator's and every other tenant's too.
    shares_machine: bool,
    /// The directory that no session may leave: the pinned root, or a hosted user's own workspace.
    boundary: Option<PathBuf>,
    user_home: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Pin {
    pub key: String,
    pub value: Value,
    /// The variable or the file that sets it.
    pub source: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Values {
    network: Network,
    workspace_root: Option<PathBuf>,
    tools: ToolPins,
    web_tools: WebPins,
    plugin_registries: Option<Vec<Registry>>,
    mcp: McpPins,
    models: ModelPins,
    budget: Budget,
    retention_days: Option<NonZeroU32>,
    pub sandbox: SandboxPins,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ToolPins {
    blocked: Vec<ToolName>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WebPins {
    allowlist_only: bool,
    allowed_urls: Option<Vec<UrlGlob>>,
    denied_urls: Vec<UrlGlob>,
    allow_private_hosts: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct McpPins {
    allowed_commands: Option<Vec<String>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ModelPins {
    allowed_base_urls: Option<Vec<UrlGlob>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SandboxPins {
    pub tcp_ports: Vec<u16>,
}

impl Pins {
    pub fn load(deployment: &Deployment) -> Result<Self> {
        let (values, listed) = read(deployment)?;
        if values.web_tools.allowlist_only && values.web_tools.allowed_urls.is_none() {
            return Err(Code::InvalidEnvironment
                .error("`web_tools.allowlist_only` is pinned without `web_tools.allowed_urls`, so users would write the list")
                .hint("pin the list too, with MUAZ_ALLOWED_URLS or in the pin file"));
        }
        if values.workspace_root.as_ref().is_some_and(|root| root.is_relative()) {
            return Err(Code::InvalidEnvironment.error("the pinned `workspace_root` must be an absolute path"));
        }
        let boundary = values.workspace_root.clone().or_else(|| deployment.hosted.then(|| deployment.own_workspace()));
        Ok(Self {
            boundary: boundary.map(|root| resolve_links(&root).at("resolve", &root)).transpose()?,
            user_home: deployment.environment.get("HOME").filter(|_| !deployment.hosted).map(PathBuf::from),
            hosted: deployment.hosted,
            shares_machine: deployment.tenant.is_some(),
            values,
            listed,
        })
    }

    pub fn list(&self) -> &[Pin] {
        &self.listed
    }

    pub fn boundary(&self) -> Option<&Path> {
        self.boundary.as_deref()
    }

    pub fn pins_workspace(&self) -> bool {
        self.values.workspace_root.is_some()
    }

    pub fn pins_registries(&self) -> bool {
        self.values.plugin_registries.is_some()
    }

    /// Whether the operator limits where this scope's requests may go.
    pub fn pins_egress(&self) -> bool {
        self.values.network == Network::None || self.values.web_tools.allowed_urls.is_some()
    }

    /// The config with every pin applied.
    pub(super) fn tighten(&self, mut config: Config) -> Config {
        let pins = &self.values;
        config.network = config.network.max(pins.network);
        config.workspace_root = self.root(config.workspace_root);
        union(&mut config.tools.blocked, &pins.tools.blocked);
        let web = &mut config.web_tools;
        if let Some(allowed) = &pins.web_tools.allowed_urls {
            (web.allowed_urls, web.allowlist_only) = (allowed.clone(), true);
        }
        union(&mut web.denied_urls, &pins.web_tools.denied_urls);
        web.allow_private_hosts &= pins.web_tools.allow_private_hosts.unwrap_or(!self.hosted);
        config.plugin_registries = pins.plugin_registries.clone().or(config.plugin_registries);
        config.budget.daily_tokens = lower(config.budget.daily_tokens, pins.budget.daily_tokens);
        config.budget.monthly_tokens = lower(config.budget.monthly_tokens, pins.budget.monthly_tokens);
        config.retention_days = lower(config.retention_days, pins.retention_days);
        if self.hosted {
            config.telemetry = Default::default();
        }
        config
    }

    /// Refuses any value that this save changes and the pins would override, then takes out of `new`
    /// whatever only repeats a pin, so that a pinned value never becomes the user's own.
    pub fn vet(&self, old: &Tree, new: &mut Tree, parsed: &Config) -> Result<()> {
        let wanted = Config {
            workspace_root: parsed.workspace_root.as_deref().map(|root| self.resolve(root)),
            ..parsed.clone()
        };
        let (allowed, wanted) = (keys::tree(self.tighten(parsed.clone())), keys::tree(wanted));
        let imposed = keys::tree(self.tighten(Config::default()));
        let written: Vec<String> = keys::leaves(new).into_iter().map(|(key, _)| key).collect();
        for key in written {
            let before = keys::get(old, &key);
            if before == keys::get(new, &key) {
                continue;
            }
            if matches!(&*key, "tools.blocked" | "web_tools.denied_urls") {
                let has = |list: Option<&Value>, item: &Value| {
                    list.and_then(Value::as_array).is_some_and(|list| list.contains(item))
                };
                let mut own = keys::get(new, &key).and_then(Value::as_array).cloned().unwrap_or_default();
                let count = own.len();
                own.retain(|item| !has(keys::get(&imposed, &key), item) || has(before, item));
                keys::set(new, &key, (!own.is_empty() || count == 0 || before.is_some()).then_some(own.into()));
            } else if keys::get(&allowed, &key) != keys::get(&wanted, &key) {
                return Err(self.refusal(&key, keys::get(&imposed, &key)));
            } else if self.imposes(&key) && keys::get(&imposed, &key) == keys::get(&wanted, &key) {
                keys::set(new, &key, before.cloned());
            }
        }
        Ok(())
    }

    /// How far a user's own profile may reach, or why it may not point there at all.
    pub(super) fn admit_model(&self, url: &Url, at_a_preset: bool) -> Result<Reach> {
        let list = self.values.models.allowed_base_urls.as_ref();
        if list.is_some_and(|list| list.iter().any(|glob| glob.admits(url))) {
            return Ok(Reach::Private);
        }
        if list.is_some() || (self.pins_egress() && !at_a_preset) {
            return Err(Code::Pinned
                .error(format_args!("this deployment does not allow a model at {}", redact::url(url)))
                .hint("the operator can list it in the pin `models.allowed_base_urls`"));
        }
        Ok(self.own_reach())
    }

    /// How far a URL that a user gives for a `what` may reach, or why it may not point there.
    pub fn admit_url(&self, what: &str, url: &Url) -> Result<Reach> {
        let WebPins { allowed_urls, denied_urls, .. } = &self.values.web_tools;
        let listed = allowed_urls.as_ref().map(|list| list.iter().any(|glob| glob.admits(url)));
        if self.values.network == Network::None
            || listed == Some(false)
            || denied_urls.iter().any(|glob| glob.covers(url))
        {
            return Err(
                Code::Pinned.error(format_args!("this deployment does not allow a {what} at {}", redact::url(url)))
            );
        }
        Ok(if listed == Some(true) { Reach::Private } else { self.own_reach() })
    }

    /// The only commands that a user's own connectors may run, where there is such a limit. A stdio server
    /// would otherwise be a way round a blocked shell or pinned egress.
    pub fn allowed_commands(&self) -> Option<&[String]> {
        let shut = self.pins_egress() || self.values.tools.blocked.contains(&ToolName::BuiltIn(BuiltIn::Shell));
        self.values.mcp.allowed_commands.as_deref().or(shut.then_some(&[]))
    }

    fn own_reach(&self) -> Reach {
        if !self.hosted || self.values.web_tools.allow_private_hosts == Some(true) {
            Reach::Private
        } else if self.shares_machine {
            Reach::Public
        } else {
            Reach::ThisMachine
        }
    }

    /// A path that a user wrote, with `~` expanded.
    pub fn expand(&self, path: &Path) -> PathBuf {
        let expanded = path.strip_prefix("~").ok().zip(self.user_home.as_ref()).map(|(rest, home)| home.join(rest));
        expanded.unwrap_or_else(|| path.into())
    }

    fn resolve(&self, root: &Path) -> PathBuf {
        let root = self.boundary.as_deref().unwrap_or(Path::new("")).join(self.expand(root));
        resolve_links(&root).unwrap_or(root)
    }

    fn root(&self, chosen: Option<PathBuf>) -> Option<PathBuf> {
        let chosen = chosen.map(|root| self.resolve(&root));
        let Some(boundary) = &self.boundary else { return chosen };
        let inside = |root: &PathBuf| root.starts_with(boundary) && resolve_links(root).is_ok_and(|real| real == *root);
        chosen.filter(inside).or_else(|| Some(boundary.clone()))
    }

    fn imposes(&self, key: &str) -> bool {
        self.source(key).is_some() || (key == "workspace_root" && self.boundary.is_some())
    }

    fn source(&self, key: &str) -> Option<&str> {
        let find = |key: &str| self.listed.iter().find(|pin| pin.key == key).map(|pin| &*pin.source);
        find(key).or_else(|| find("web_tools.allowed_urls").filter(|_| key == "web_tools.allowlist_only"))
    }

    fn refusal(&self, key: &str, imposed: Option<&Value>) -> Error {
        let by = self.source(key).unwrap_or("this hosted deployment");
        Code::Pinned
            .error(format_args!("cannot loosen `{key}`: {by} pins it to {}", imposed.unwrap_or(&Value::Null)))
            .hint("`muaz config show` lists each pinned setting and its source")
    }
}

/// The pin file with the variables on top.
fn read(deployment: &Deployment) -> Result<(Values, Vec<Pin>)> {
    let sources = &deployment.pins;
    if sources.is_empty() {
        return Ok(Default::default());
    }
    let invalid = |error: Error| Error { code: Code::InvalidEnvironment, ..error };
    let mut listed = Vec::new();
    if let Some(path) = &sources.file {
        let name = path.display().to_string();
        let bytes =
            text::read_small(path).at("read", path).map_err(|error| invalid(error.within("MUAZ_CONFIG_FILE")))?;
        yaml::parse::<Values>(&name, &bytes).map_err(|error| invalid(error.within("MUAZ_CONFIG_FILE")))?;
        for (key, value) in keys::leaves(&yaml::parse_untyped(&name, &bytes)?) {
            if value.is_null() {
                let cause = format!("MUAZ_CONFIG_FILE: {name}: `{key}` has no value");
                return Err(Code::InvalidEnvironment
                    .error(cause)
                    .hint("write `[]` for an empty list, or remove the key"));
            }
            listed.push(Pin { key, value: value.clone(), source: name.clone() });
        }
    }
    for variable in &sources.variables {
        let items = variable.value.as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(item) = items.filter(|_| variable.key == "tools.blocked").find(|item| is_several_tools(item)) {
            return Err(Code::InvalidEnvironment
                .error(format_args!("{}: `{item}` looks like several tools; put a comma between them", variable.name))
                .hint("a connector that really has such a name can be blocked in the pin file"));
        }
        listed.retain(|pin| pin.key != variable.key);
        listed.push(Pin { key: variable.key.into(), value: variable.value.clone(), source: variable.name.into() });
    }
    let merged = listed.iter().fold(Figment::new(), |all, pin| all.merge(Serialized::default(&pin.key, &pin.value)));
    let values = merged.extract_lossy().map_err(|error| {
        let key = error.path.join(".");
        let source = listed.iter().find(|pin| key.starts_with(&pin.key)).map_or("the pins", |pin| &pin.source);
        Code::InvalidEnvironment.error(format_args!("{source}: {}", text::one_line(&error.kind.to_string(), 300)))
    })?;
    Ok((values, listed))
}

/// A connector's name may hold spaces, so `shell github/*` would pass for one connector, and block nothing.
fn is_several_tools(item: &str) -> bool {
    item.split([' ', ';']).rev().skip(1).any(|word| word.contains('/') || BuiltIn::named(word).is_ok())
}

fn union<T: Clone + Into<String>>(own: &mut Vec<T>, pinned: &[T]) {
    let mut seen: HashSet<String> = own.iter().cloned().map(Into::into).collect();
    own.extend(pinned.iter().filter(|item| seen.insert(T::clone(item).into())).cloned());
}

fn lower<T: Ord>(own: Option<T>, pinned: Option<T>) -> Option<T> {
    own.into_iter().chain(pinned).min()
}
