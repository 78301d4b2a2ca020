//! Settings: `config.yaml` as forms, with what the deployment pins locked, and the secrets.

use askama::Template;
use axum::Router;
use axum::routing::{get, post};
use serde_json::Value;

use super::form::{Field, Form};
use super::input::{Answer, Beside, Done, Input};
use super::page::{Heading, Shown, Visit, render};
use super::{levels, show};
use crate::error::Result;
use crate::gateway::App;
use crate::manage::config::{self, ConfigView};
use crate::manage::{Replacing, secrets};
use crate::plugins::agents;
use crate::redact::Secret;
use crate::secrets::check_name;
use crate::settings::config::Config;
use crate::settings::keys::{self, Tree};
use crate::settings::{BuiltIn, Settings};

/// A key of `config.yaml`, its label, its control and its help.
struct Setting(&'static str, &'static str, Kind, &'static str);

enum Kind {
    Text,
    Secret,
    Number,
    Switch,
    Lines,
    Choice(&'static [(&'static str, &'static str)]),
}

use Kind::{Choice, Lines, Number, Switch, Text};

#[rustfmt::skip]
const GENERAL: &[Setting] = &[
    Setting("network", "Network", Choice(&[("full", "Full"), ("none", "None")]),
        "With none there are no web tools, no HTTP connectors and no network for commands. The model stays reachable."),
    Setting("workspace_root", "Workspace", Text, "A directory that every chat stays inside."),
    Setting("retention_days", "Days to keep a chat", Number, "One that is idle for longer is deleted. With no number, all are kept."),
];
#[rustfmt::skip]
const BUDGET: &[Setting] = &[
    Setting("budget.daily_tokens", "Tokens a day", Number, ""),
    Setting("budget.monthly_tokens", "Tokens a month", Number, ""),
];
#[rustfmt::skip]
const CONNECTORS: &[Setting] = &[
    Setting("mcp_idle_timeout_secs", "Seconds before an idle connector is closed", Number, "It starts again at its next call. With 0, none is closed."),
    Setting("tool_search.ranker", "Ranker for finding tools",
        Choice(&[("auto", "The best available"), ("lexical", "Lexical"), ("semantic", "Semantic"), ("jev", "Jev")]),
        "Semantic needs the embedding model, and Jev a key."),
];
#[rustfmt::skip]
const TOOLS: &[Setting] = &[
    Setting("tools.default", "Level of any other tool", Choice(&levels::LEVELS), "Such as a connector's, where its agent names none."),
    Setting("tools.blocked", "Blocked tools", Lines, "Off for every agent, and at the MCP gateway. One a line: `shell`, `server/tool` or `server/*`."),
];
#[rustfmt::skip]
const REACH: &[Setting] = &[
    Setting("web_tools.https_only", "HTTPS only", Switch, ""),
    Setting("web_tools.allow_private_hosts", "Allow private hosts", Switch, "This machine, and addresses on its own network."),
    Setting("web_tools.allowlist_only", "Allowed addresses only", Switch, "An empty list then allows nothing."),
    Setting("web_tools.allowed_urls", "Allowed addresses", Lines, "One glob a line, such as `https://*.example.com/*`. With any, only these are reached."),
    Setting("web_tools.denied_urls", "Denied addresses", Lines, "These win over the allowed ones."),
];
#[rustfmt::skip]
const PAGES: &[Setting] = &[
    Setting("web_tools.default_format", "Format", Choice(&[("markdown", "Markdown"), ("text", "Plain text")]), ""),
    Setting("web_tools.max_response_bytes", "Largest download", Number, "In bytes."),
    Setting("web_tools.max_content_chars", "Most characters given to the model", Number, ""),
    Setting("web_tools.user_agent", "User agent", Text, "With none, muaz presents itself as Chrome on a desktop."),
];
#[rustfmt::skip]
const SEARCH: &[Setting] = &[
    Setting("web_search.provider", "Search engine",
        Choice(&[("duckduckgo", "DuckDuckGo"), ("brave", "Brave"), ("searxng", "SearXNG")]), "DuckDuckGo needs no key."),
    Setting("web_search.api_key", "Brave API key", Kind::Secret, "It goes to the secret store."),
    Setting("web_search.base_url", "SearXNG address", Text, "A private one needs private hosts to be allowed, under Web tools."),
];

#[derive(Template)]
#[template(path = "secrets.html")]
struct Secrets<'a> {
    v: &'a Visit,
    names: Vec<String>,
    form: String,
}

/// What the fields are filled from.
struct Current {
    view: ConfigView,
    defaults: Tree,
    hosted: bool,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/settings", get(general).post(save))
        .route("/settings/tools", get(tools))
        .route("/settings/web", get(web))
        .route("/settings/search", get(search))
        .route("/settings/file", get(edit_file).post(save_file))
        .route("/settings/secrets", get(list_secrets).post(set_secret))
        .route("/settings/secrets/remove", post(remove_secret))
}

fn heading() -> Heading {
    let tabs = &[
        ("settings", "General"),
        ("settings/tools", "Tools"),
        ("settings/web", "Web tools"),
        ("settings/search", "Web search"),
        ("settings/secrets", "Secrets"),
        ("settings/file", "As YAML"),
    ];
    Heading { tabs, ..Heading::new("Settings", "They hold for every agent, and take effect at once.") }
}

fn written(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(items)) => items.iter().map(|item| written(Some(item))).collect::<Vec<_>>().join("\n"),
        Some(other) => other.to_string(),
    }
}

impl Current {
    async fn load(v: &Visit) -> Result<Self> {
        let view = config::show(v.services()).await?;
        Ok(Self { view, defaults: keys::tree(Config::default()), hosted: v.services().deployment.hosted })
    }

    /// The user's own value, or else the default.
    fn own(&self, key: &str) -> String {
        written(keys::get(&self.view.config, key).or(keys::get(&self.defaults, key)))
    }

    /// What the deployment says of a key, and whether that leaves nothing to choose.
    fn pin(&self, key: &str) -> Option<(String, bool)> {
        let find = |key: &str| self.view.pins.iter().find(|pin| pin.key == key);
        let implied = find("web_tools.allowed_urls").filter(|_| key == "web_tools.allowlist_only");
        let Some(pin) = implied.or(find(key)) else {
            let shut = self.hosted && key == "web_tools.allow_private_hosts";
            return shut.then(|| ("Pinned by this hosted deployment".into(), true));
        };
        let (by, value) = (format!("Pinned by `{}`", pin.source), written(Some(&pin.value)));
        match (key, &*value) {
            ("network", "full") | ("web_tools.allow_private_hosts", "true") | ("web_tools.allowlist_only", "false") => {
                None
            }
            ("tools.blocked" | "web_tools.denied_urls", "") => None,
            ("tools.blocked" | "web_tools.denied_urls", _) => {
                Some((format!("{by}: `{}`. You can add more.", value.replace('\n', "`, `")), false))
            }
            ("budget.daily_tokens" | "budget.monthly_tokens" | "retention_days", _) => {
                Some((format!("{by} at {}. You can set it lower.", show::number(value)), false))
            }
            _ => Some((by, true)),
        }
    }

    fn fields(&self, settings: &'static [Setting]) -> impl Iterator<Item = Field> {
        settings.iter().map(|Setting(key, label, kind, help)| {
            let (pin, locked) = self.pin(key).unwrap_or_default();
            let value = if locked { written(keys::get(&self.view.effective, key)) } else { self.own(key) };
            let field = match kind {
                Text => Field::text(key, label).code().value(value),
                Kind::Secret => Field::secret(key, label).placeholder(if value.is_empty() { "" } else { "Saved" }),
                Number => Field::number(key, label).value(value),
                Switch => Field::switch(key, label).value(value),
                Lines => Field::area(key, label, 3).code().value(value),
                Choice(choices) => Field::select(key, label, choices.iter().copied()).value(value),
            };
            let when = match *key {
                "web_search.api_key" => "web_search.provider=brave",
                "web_search.base_url" => "web_search.provider=searxng",
                _ => "",
            };
            field.help(help).pin(pin).locked(locked).when(when)
        })
    }
}

fn form(v: &Visit) -> Form {
    Form::new(v, "settings", "Save")
}

async fn general(v: Visit) -> Shown {
    let (now, agents) = tokio::try_join!(Current::load(&v), agents::list(v.services()))?;
    let agent = Field::select("default_agent", "Default agent", agents.iter().map(|agent| (&agent.name, &agent.name)));
    let form = form(&v)
        .group("", "", [agent.value(now.own("default_agent"))].into_iter().chain(now.fields(GENERAL)))
        .group("Budget", "A turn stops once either is used up. Days and months are counted in UTC.", now.fields(BUDGET))
        .group("Connectors", "", now.fields(CONNECTORS));
    v.page(heading(), form.html()).await
}

async fn tools(v: Visit) -> Shown {
    let (now, settings) = tokio::try_join!(Current::load(&v), v.services().settings())?;
    let untouched = Settings::new(Config::default(), v.services().pins.clone())?;
    let each = BuiltIn::ALL.map(|tool| {
        let usual = untouched.tools.built_in.get(&tool).map_or(settings.tools.default, |rule| rule.level);
        levels::field(&settings, tool, keys::get(&now.view.config, &levels::key(tool)).unwrap_or(&Value::Null), usual)
    });
    let form = form(&v).group("Built-in tools", levels::EXPLAINED, each).group("All tools", "", now.fields(TOOLS));
    v.page(heading(), form.html()).await
}

async fn web(v: Visit) -> Shown {
    let now = Current::load(&v).await?;
    let form = form(&v).group("What may be reached", "", now.fields(REACH)).group("Pages", "", now.fields(PAGES));
    v.page(heading(), form.html()).await
}

async fn search(v: Visit) -> Shown {
    let form = form(&v).group("", "", Current::load(&v).await?.fields(SEARCH));
    v.page(heading(), form.html()).await
}

/// Saves the fields that were changed, all or none.
async fn save(v: Visit, input: Input) -> Answer {
    let now = Current::load(&v).await?;
    let mut changes: Vec<_> = levels::read(&input, &now.view.config).collect();
    let all = [&[Setting("default_agent", "", Text, "")], GENERAL, BUDGET, CONNECTORS, TOOLS, REACH, PAGES, SEARCH];
    for Setting(key, _, kind, _) in all.into_iter().flatten() {
        if input.edited(key).is_none_or(|given| given.trim() == now.own(key)) {
            continue;
        }
        let value = match kind {
            Kind::Secret if input.text(key).is_empty() => continue,
            Text | Kind::Secret | Choice(_) => input.optional(key).map(Value::from),
            Number => input.number::<u64>(key)?.map(Value::from),
            Switch => Some(input.is_on(key).into()),
            Lines => Some(input.lines(key)).filter(|lines| !lines.is_empty()).map(Value::from),
        };
        changes.push(((*key).into(), value));
    }
    changes.retain(|(key, value)| keys::get(&now.view.config, key) != value.as_ref());
    config::set_many(v.services(), v.actor, &changes).await?;
    Ok(Done::saying("Saved."))
}

/// This page opens even when the file does not load.
async fn edit_file(v: Visit) -> Shown {
    let file = config::show_text(v.services()).await?;
    let field = Field::area("yaml", "config.yaml", 24).value(&file.yaml).code();
    let field = field.help("A mark such as `[hidden 1]` stands for a key in the file. Leave it to keep that key.");
    let form = Form::new(&v, "settings/file", "Save").replacing(Replacing::Version(file.version));
    let mistake = file.error.map(|error| error.to_string()).unwrap_or_default();
    v.page(heading(), form.line_ends_of(&file.yaml).group("", mistake, [field]).html()).await
}

async fn save_file(v: Visit, input: Input) -> Answer {
    config::replace_text(v.services(), v.actor, &input.file("yaml"), &input.replacing()).await.beside("yaml")?;
    Ok(Done::saying("Saved."))
}

async fn list_secrets(v: Visit) -> Shown {
    let wanted = v.query("name");
    let fields = [
        Field::text("name", "Name").maybe(wanted.as_ref()).required().code().placeholder("GITHUB_TOKEN"),
        Field::area("value", "Value", 2).code().required().focused(wanted.is_some()),
    ];
    let help = "Settings refer to it as `${NAME}`. Its value is never shown again, and replaces any of that name.";
    let form = Form::new(&v, "settings/secrets", "Save secret").hidden("back", v.query("back").unwrap_or_default());
    let form = form.group("Set a secret", help, fields).html()?;
    v.page(heading(), render(&Secrets { v: &v, names: v.services().vault.names().await?, form })).await
}

async fn set_secret(v: Visit, input: Input) -> Answer {
    let name = input.text("name");
    check_name(name).beside("name")?;
    secrets::set(v.services(), v.actor, name, &Secret::new(input.text("value"))).await.beside("value")?;
    let back = ["connectors", "providers", "dashboard/credentials"].into_iter().find(|own| *own == input.text("back"));
    Ok(Done::saying(format_args!("Saved `{name}`.")).then(back.unwrap_or("settings/secrets")))
}

async fn remove_secret(v: Visit, input: Input) -> Answer {
    secrets::remove(v.services(), v.actor, input.text("name")).await?;
    Ok(Done::saying(format_args!("Removed `{}`.", input.text("name"))))
}
