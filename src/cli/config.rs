//! `muaz config`

use serde_json::Value;

use super::output::{self, Format};
use super::{ACTOR, prompt};
use crate::error::Result;
use crate::manage::config::{self, ConfigView};
use crate::services::Services;
use crate::settings::config::Config;
use crate::settings::{keys, yaml};

/// Show and change the settings
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  muaz config set tools.built_in.edit_file auto
  muaz config set tools.built_in.shell.allow_when '[\"git status*\", \"program=ls\"]'
  muaz config unset budget.daily_tokens")]
pub enum Command {
    /// Print the effective settings, and what pins them
    Show(Format),
    /// Change settings one by one, from a list
    Edit,
    /// Change one setting; VALUE is YAML
    Set {
        key: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Return one setting to its default
    Unset { key: String },
}

pub async fn run(services: &Services, command: Command) -> Result<()> {
    match command {
        Command::Show(format) => config::show(services)
            .await
            .map(|view| format.show(view, |view| output::table(["SETTING", "VALUE", "FROM"], rows(&view).into_iter()))),
        Command::Edit => edit(services).await,
        Command::Set { key, value } => {
            config::set(services, ACTOR, &key, parse(&key, &value)).await.map(|()| note!("Saved."))
        }
        Command::Unset { key } => config::set(services, ACTOR, &key, None).await.map(|()| note!("Saved.")),
    }
}

/// Every setting, set or not, with its value and where that comes from.
fn rows(view: &ConfigView) -> Vec<[String; 3]> {
    let mut all = keys::tree(Config::default());
    keys::leaves(&view.effective).into_iter().for_each(|(key, value)| keys::set(&mut all, &key, Some(value.clone())));
    let row = |(key, value): (String, &Value)| {
        let source = match view.pins.iter().find(|pin| pin.key == key) {
            Some(pin) => format!("pinned by {}", pin.source),
            None if keys::get(&view.config, &key).is_some() => "config.yaml".into(),
            None => String::new(),
        };
        [key, plain(value), source]
    };
    let only_pins = view.pins.iter().filter(|pin| keys::get(&all, &pin.key).is_none());
    keys::leaves(&all).into_iter().chain(only_pins.map(|pin| (pin.key.clone(), &pin.value))).map(row).collect()
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A value as it was typed: YAML where that makes sense for the key, else text. Nothing means unset.
fn parse(key: &str, typed: &str) -> Option<Value> {
    let typed = typed.trim();
    let defaults = keys::tree(Config::default());
    let default = keys::get(&defaults, key);
    let is_list = default.is_some_and(Value::is_array) || key.ends_with(".allow_when");
    let is_text = default.is_some_and(Value::is_string)
        || ["api_key", "user_agent", "_url", "_root"].iter().any(|end| key.ends_with(end));
    match typed {
        "" | "null" => None,
        _ if is_list && !typed.starts_with('[') => Some(typed.split(',').map(str::trim).collect()),
        _ if is_text => Some(typed.into()),
        _ => Some(yaml::parse_untyped(key, typed.as_bytes()).unwrap_or_else(|_| typed.into())),
    }
}

async fn edit(services: &Services) -> Result<()> {
    prompt::need_terminal("in a script, use `muaz config set KEY VALUE`")?;
    loop {
        let rows = rows(&config::show(services).await?);
        let labels = rows.iter().map(|[key, value, source]| {
            format!(
                "{key}: {value}{}",
                if source.starts_with("pinned") { format!(" ({source})") } else { String::new() }
            )
        });
        let Ok(chosen @ 1..) = prompt::choose("Setting", ["Done".to_owned()].into_iter().chain(labels)) else {
            return Ok(());
        };
        let [key, value, _] = &rows[chosen - 1];
        let question = format!("{key} (empty for the default)");
        let Ok(typed) =
            (if key.ends_with("api_key") { prompt::hidden(&question) } else { prompt::line(&question, value) })
        else {
            continue;
        };
        if typed != *value {
            config::set(services, ACTOR, key, parse(key, &typed)).await.unwrap_or_else(|error| output::report(&error));
        }
    }
}
