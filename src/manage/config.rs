//! Showing and changing `config.yaml`.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{Replacing, edit_yaml, secrets, version};
use crate::audit::Actor;
use crate::error::{Code, Error, Result};
use crate::plugins::{Kind, Source};
use crate::redact::Secret;
use crate::services::Services;
use crate::settings::config::{Config, FILE};
use crate::settings::keys::{self, Tree};
use crate::settings::{Pin, Settings, yaml};
use crate::text;

const SEARCH_KEY: &str = "web_search.api_key";
const SEARCH_SECRET: &str = "web_search/api_key";

#[derive(Serialize, ToSchema)]
pub struct ConfigView {
    /// What the user has saved.
    #[schema(value_type = Object)]
    pub config: Tree,
    /// With the defaults filled in and the pins applied.
    #[schema(value_type = Object)]
    pub effective: Tree,
    pub pins: Vec<Pin>,
}

/// The file as it was written, whether or not it loads, with a numbered mark in place of each literal key.
pub struct ConfigText {
    pub yaml: String,
    pub version: String,
    /// Why it does not load.
    pub error: Option<Error>,
}

/// What must hold before a changed file is saved.
struct Needs {
    /// To be stored, as the file now refers to it.
    secret: Option<(String, Secret)>,
    /// Must exist, as it has become the default.
    agent: Option<String>,
}

pub async fn show(services: &Services) -> Result<ConfigView> {
    let saved = services.bytes(FILE).await?;
    let effective = yaml::without_nulls(keys::tree(&*services.settings_in(&saved)?));
    let [config, effective] = [yaml::parse_mapping(FILE, &saved)?, effective].map(|mut tree| {
        if let Some(key) = keys::get(&tree, SEARCH_KEY) {
            let shown = secrets::shown(&key.as_str().map_or_else(|| key.to_string(), String::from));
            keys::set(&mut tree, SEARCH_KEY, Some(shown.into()));
        }
        tree
    });
    Ok(ConfigView { config, effective, pins: services.pins.list().into() })
}

/// Sets one key, or with `None` returns it to its default.
pub async fn set(services: &Services, actor: Actor, key: &str, value: Option<Value>) -> Result<()> {
    let known = |tree: &Tree| keys::get(tree, key).is_some();
    if value.is_none()
        && !known(&keys::tree(&*Settings::new(Config::default(), services.pins.clone())?))
        && !known(&yaml::parse_mapping(FILE, &services.bytes(FILE).await?)?)
    {
        return Err(Error::not_found(format_args!("`{key}` is not set in {FILE}")));
    }
    let edit = |tree: &mut Tree| {
        // A rule written as a bare level keeps that level when it gains `allow_when`.
        let rule = key
            .strip_suffix(".allow_when")
            .and_then(|tool| Some((tool, keys::get(tree, tool).filter(|rule| rule.is_string())?.clone())));
        keys::set(tree, key, value.clone());
        if let Some((tool, level)) = rule {
            keys::set(tree, &format!("{tool}.level"), Some(level));
        }
    };
    services.audited(actor, "config.set", key, save(services, actor, edit).await).await
}

/// Sets or removes several keys, all or none.
pub async fn set_many(services: &Services, actor: Actor, changes: &[(String, Option<Value>)]) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let edit = |tree: &mut Tree| changes.iter().for_each(|(key, value)| keys::set(tree, key, value.clone()));
    let named: Vec<&str> = changes.iter().map(|(key, _)| key.as_str()).collect();
    services.audited(actor, "config.set", &named.join(", "), save(services, actor, edit).await).await
}

pub async fn replace(services: &Services, actor: Actor, config: Tree) -> Result<()> {
    // Measured first, since a change makes several copies of it.
    yaml::decode(FILE, &text::to_json(&config))?;
    let saved = save(services, actor, |tree| tree.clone_from(&config)).await;
    services.audited(actor, "config.set", FILE, saved).await
}

pub async fn show_text(services: &Services) -> Result<ConfigText> {
    let saved = services.bytes(FILE).await?;
    let content = text::decode(&saved);
    Ok(ConfigText {
        yaml: hide_keys(&content).0,
        version: version(&content),
        error: services.settings_in(&saved).err(),
    })
}

/// Saves an edit of what [`show_text`] gave, under the same rules as any other change.
pub async fn replace_text(services: &Services, actor: Actor, edited: &str, replacing: &Replacing) -> Result<()> {
    let work = async {
        let saved = services.bytes(FILE).await?;
        replacing.check(FILE, Some(&saved[..]))?;
        let hidden = hide_keys(&text::decode(&saved)).1;
        let content = hidden.iter().fold(edited.to_owned(), |content, (mark, key)| content.replace(mark, key));
        yaml::parse::<Config>(FILE, content.as_bytes())?;
        let mut tree = yaml::parse_mapping(FILE, content.as_bytes())?;
        let needs = vet(services, &yaml::parse_mapping(FILE, &saved).unwrap_or_default(), &mut tree)?;
        let new = yaml::rewrite(FILE, content.as_bytes(), &tree)?;
        needs.meet(services, actor).await?;
        replacing.put(services, FILE, FILE, &new).await
    };
    services.audited(actor, "config.set", FILE, work.await).await
}

/// The text with a mark in place of the word after each `api_key`, and what each mark stands for. It goes by words,
/// since the text may not parse, and the mistake may be in that very name.
fn hide_keys(content: &str) -> (String, Vec<(String, String)>) {
    let ends_a_word = |c: char| c.is_whitespace() || "\"':,{}".contains(c);
    let (mut shown, mut hidden, mut follows_name) = (String::new(), Vec::new(), false);
    for piece in content.split_inclusive(ends_a_word) {
        let (word, end) = piece.split_at(piece.trim_end_matches(ends_a_word).len());
        // Not the `$` that begins a reference, nor the sign of a block of text.
        let is_word = word.contains(char::is_alphanumeric);
        if follows_name && is_word {
            let mark = format!("[hidden {}]", hidden.len() + 1);
            shown += &mark;
            hidden.push((mark, word.to_owned()));
        } else {
            shown += word;
        }
        shown += end;
        if is_word || word == "$" {
            let name = word.trim_start_matches('#').to_lowercase();
            follows_name = name.len() > 3 && name.starts_with("api") && !name.contains('.');
        }
    }
    (shown, hidden)
}

async fn save(services: &Services, actor: Actor, edit: impl Fn(&mut Tree) + Sync) -> Result<()> {
    let change = |tree: &mut Tree| {
        let old = tree.clone();
        edit(tree);
        vet(services, &old, tree)
    };
    // A trial first: the secret must be stored before the file refers to it, and only if the change is sound.
    let saved = services.bytes(FILE).await?;
    let trial = change(&mut yaml::parse_mapping(FILE, &saved)?);
    // A mistake that is already in the file is reported with its line.
    let needs = trial.map_err(|error| yaml::parse::<Config>(FILE, &saved).err().unwrap_or(error))?;
    needs.meet(services, actor).await?;
    edit_yaml(services, FILE, |tree| change(tree).map(drop)).await
}

/// Checks a change, and takes out of `tree` what the file must not hold: a literal key, and what is pinned.
fn vet(services: &Services, old: &Tree, tree: &mut Tree) -> Result<Needs> {
    *tree = yaml::without_nulls(std::mem::take(tree));
    let mut secret = None;
    if let Some(Value::String(mut key)) = keys::get(tree, SEARCH_KEY).cloned() {
        secret = secrets::extract(&mut key, keys::get(old, SEARCH_KEY).and_then(Value::as_str), SEARCH_SECRET)?;
        keys::set(tree, SEARCH_KEY, Some(key.into()));
    }
    let config: Config = yaml::from_tree(FILE, tree)?;
    services.pins.vet(old, tree, &config)?;
    let changed = |key: &str| old.get(key) != tree.get(key);
    let settings = Settings::new(config, services.pins.clone())?;
    if let Some(root) = settings
        .workspace_root
        .as_ref()
        .filter(|root| tree.contains_key("workspace_root") && changed("workspace_root") && !root.is_dir())
    {
        return Err(Error::invalid(format_args!("`workspace_root`: {} is not a directory", root.display())));
    }
    Ok(Needs { secret, agent: changed("default_agent").then(|| settings.default_agent.clone()) })
}

impl Needs {
    async fn meet(self, services: &Services, actor: Actor) -> Result<()> {
        if let Some(agent) = self.agent {
            Source::find(services, Kind::Agent, &agent)
                .await
                .map_err(|error| Error { code: Code::InvalidSettings, ..error }.within("`default_agent`"))?;
        }
        if let Some((name, value)) = self.secret {
            secrets::set(services, actor, &name, &value).await?;
        }
        Ok(())
    }
}
