//! `muaz plugins`

use std::path::PathBuf;
use std::sync::Arc;

use super::output::{self, Format};
use super::{ACTOR, authored, prompt};
use crate::error::{Error, Result};
use crate::manage::installs::{self, Updated};
use crate::manage::plugins::{self, Change, PluginView, SettingView};
use crate::plugins::{Origin, Plugin, publish};
use crate::services::Services;
use crate::store::Site;
use crate::text;

/// Install and manage plugins, and build registries of them
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  muaz plugins install auto-sde          the `coding` agent, from the registry inside muaz
  muaz plugins install ./my-plugin
  muaz plugins pack ./my-plugin --out site && muaz plugins index site && minisign -Sm site/index.json")]
pub enum Command {
    #[command(flatten)]
    Manage(Manage),
    /// Pack a plugin's directory as NAME-VERSION.tar.gz
    Pack {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// The directory to write it in
        #[arg(long, short, value_name = "DIR", default_value = ".")]
        out: PathBuf,
    },
    /// Write the index.json of the archives in a directory, for minisign to sign
    Index {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Its serial [default: one more than the index that is there]
        #[arg(long)]
        serial: Option<u64>,
    },
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Manage {
    /// List the plugins, in order of precedence
    List(Format),
    /// List what the registries offer
    Search {
        /// Words that the name or description must have
        query: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show what a plugin holds, and what trusting it would allow
    Show {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Install a plugin, untrusted
    Install {
        /// A name in a registry, a directory, an archive, or an archive's URL
        source: String,
    },
    /// Renew a plugin from where it came; without a name, all of them
    Update { name: Option<String> },
    /// Remove a plugin and its settings
    Remove { name: String },
    /// Use a disabled plugin again
    Enable { name: String },
    /// Keep a plugin, and use nothing in it
    Disable { name: String },
    /// Let a plugin run its commands and connectors, and raise its agents' and skills' access
    Trust { name: String },
    /// Take that back
    Untrust { name: String },
    /// Set which plugin wins a clash of names: the higher; the default is 0
    Priority {
        name: String,
        #[arg(allow_negative_numbers = true)]
        priority: i32,
    },
    /// List a plugin's settings, or set one. A secret's value is read from a prompt or standard input
    Config {
        name: String,
        key: Option<String>,
        value: Option<String>,
        /// Take the setting's value away
        #[arg(long, requires = "key", conflicts_with = "value")]
        unset: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(open: impl Future<Output = Result<(Arc<Services>, Site)>>, command: Command) -> Result<()> {
    match command {
        Command::Manage(command) => return manage(&open.await?.0, command).await,
        Command::Pack { dir, out } => {
            let packed = publish::pack(&dir, &out)?;
            packed.files.iter().for_each(|path| note!("  {path}"));
            packed.left_out.iter().for_each(|path| note!("Left out, as it may be a secret: {path}"));
            let contents = plugins::contents(&open.await?.0, &Plugin::unpublished(packed.name, dir)).await?;
            contents.iter().flat_map(|content| &content.error).for_each(|error| note!("warning: {error}"));
            say!("{}", packed.archive.display());
        }
        Command::Index { dir, serial } => {
            let (index, path) = (publish::index(&dir, serial)?, dir.join(publish::INDEX));
            index.plugins.iter().for_each(|offer| say!("{} {}", offer.name, offer.version));
            note!("Wrote {0} with serial {1}. Sign it with: minisign -Sm {0}", path.display(), index.serial);
        }
    }
    Ok(())
}

async fn manage(services: &Services, command: Manage) -> Result<()> {
    let change = async |name: String, change: Change, now: &str| {
        plugins::change(services, ACTOR, &name, change).await.map(|()| note!("`{name}` is now {now}."))
    };
    let (enabled, trusted) = (
        |on| Change { enabled: Some(on), ..Change::default() },
        |on| Change { trusted: Some(on), ..Change::default() },
    );
    match command {
        Manage::List(format) => {
            format.list(
                &plugins::list(services).await?,
                "",
                ["PLUGIN", "VERSION", "STATE", "PRIORITY", "DESCRIPTION"],
                |plugin| {
                    let state = if !plugin.enabled {
                        "disabled"
                    } else if plugin.trusted {
                        "trusted"
                    } else {
                        "untrusted"
                    };
                    let ranked = matches!(plugin.origin, Origin::Installed | Origin::Deployment);
                    let priority = if ranked { plugin.priority.to_string() } else { String::new() };
                    [
                        plugin.name.clone(),
                        plugin.version.clone(),
                        state.into(),
                        priority,
                        authored::about(&plugin.description, &plugin.error),
                    ]
                },
            );
        }
        Manage::Search { query, format } => {
            let found = installs::search(services, &query.join(" ")).await?;
            format.list(
                &found,
                "No registry has such a plugin.",
                ["PLUGIN", "VERSION", "REGISTRY", "INSTALLED", "DESCRIPTION"],
                |one| {
                    let installed = one.installed.clone().unwrap_or_default();
                    [
                        one.name.clone(),
                        one.version.clone(),
                        one.registry.clone(),
                        installed,
                        text::one_line(&one.description, 80),
                    ]
                },
            );
        }
        Manage::Show { name, format } => format.show(plugins::show(services, &name).await?, |plugin| show(&plugin)),
        Manage::Install { source } => {
            let spinner = output::spinner("Installing");
            let plugin = plugins::show(services, &installs::install(services, ACTOR, &source).await?).await?;
            drop(spinner);
            show(&plugin);
            if plugin.contents.iter().any(|content| content.asks_for.is_some()) {
                note!("\nInstalled. It gets what it asks for only after `muaz plugins trust {}`.", plugin.summary.name);
            } else {
                note!("\nInstalled.");
            }
        }
        Manage::Update { name } => update(services, name).await?,
        Manage::Remove { name } => {
            installs::remove(services, ACTOR, &name).await.map(|()| note!("Removed `{name}`."))?
        }
        Manage::Enable { name } => change(name, enabled(true), "enabled").await?,
        Manage::Disable { name } => change(name, enabled(false), "disabled").await?,
        Manage::Trust { name } => change(name, trusted(true), "trusted").await?,
        Manage::Untrust { name } => change(name, trusted(false), "untrusted").await?,
        Manage::Priority { name, priority } => {
            change(name, Change { priority: Some(priority), ..Change::default() }, &format!("at priority {priority}"))
                .await?
        }
        Manage::Config { name, key, value, unset, format } => {
            let plugins::PluginView { summary, mut settings, .. } = plugins::show(services, &name).await?;
            if let Some(error) = summary.error {
                return Err(crate::error::Code::InvalidSettings.error(error));
            }
            let is_secret = settings.iter().any(|setting| Some(&setting.name) == key.as_ref() && setting.secret);
            let value = match (&key, value) {
                (_, Some(_)) if is_secret => {
                    super::misuse("a secret's value is never an argument: give it at the prompt, or on standard input")
                }
                (Some(key), None) if is_secret && !unset => Some(prompt::secret(key)?),
                (_, value) => value,
            };
            match key {
                Some(key) if unset || value.is_some() || settings.iter().all(|setting| setting.name != key) => {
                    plugins::configure(services, ACTOR, &name, &key, value.as_deref())
                        .await
                        .map(|()| note!("Saved."))?
                }
                key => {
                    settings.retain(|setting| key.as_ref().is_none_or(|key| setting.name == *key));
                    list_settings(format, &settings);
                }
            }
        }
    }
    Ok(())
}

/// One that fails holds up no other.
async fn update(services: &Services, name: Option<String>) -> Result<()> {
    let tell = |Updated { name, from, to, changed, newly_asks_for, problems }| {
        match changed {
            true if from == to => note!("Read {name} {to} again."),
            true => note!("Updated {name} from {from} to {to}."),
            false => note!("{name} {to} is up to date."),
        }
        newly_asks_for.iter().for_each(|wish| note!("It now asks to run unasked, by its {wish}"));
        problems.iter().for_each(|problem| note!("warning: {problem}"));
    };
    if let Some(name) = name {
        return installs::update(services, ACTOR, &name).await.map(tell);
    }
    let (mut all, mut failed) = (plugins::list(services).await?, Vec::new());
    all.retain(|plugin| plugin.source.is_some());
    for plugin in &all {
        if let Err(error) = installs::update(services, ACTOR, &plugin.name).await.map(tell) {
            output::report(&error);
            failed.push(&*plugin.name);
        }
    }
    if all.is_empty() {
        note!("No plugin is installed.");
    }
    if failed.is_empty() { Ok(()) } else { Err(Error::invalid(format_args!("not updated: {}", failed.join(", ")))) }
}

fn show(PluginView { summary: plugin, contents, settings }: &PluginView) {
    say!("{}", format!("{} {}\n{}", plugin.name, plugin.version, plugin.description).trim());
    let from = plugin.source.as_ref().map(|source| format!("; from {source}")).unwrap_or_default();
    let key = plugin.key.as_ref().map(|key| format!("; signed by {key}")).unwrap_or_default();
    let state =
        [if plugin.enabled { "Enabled" } else { "Disabled" }, if plugin.trusted { "trusted" } else { "not trusted" }];
    say!("{}{from}{key}\n", state.join(", "));
    Format { json: false }.list(contents, "It holds nothing.", ["KIND", "NAME", "ASKS TO RUN UNASKED"], |content| {
        let hides = content.hides.as_ref().map(|other| format!(" (hides {other}'s)")).unwrap_or_default();
        [content.kind.clone(), format!("{}{hides}", content.name), content.asks_for.clone().unwrap_or_default()]
    });
    if !settings.is_empty() {
        say!("");
        list_settings(Format { json: false }, settings);
    }
    plugin
        .error
        .iter()
        .chain(contents.iter().flat_map(|content| &content.error))
        .for_each(|error| note!("warning: {error}"));
}

fn list_settings(format: Format, settings: &[SettingView]) {
    format.list(settings, "It has no settings.", ["SETTING", "VALUE", "DESCRIPTION"], |setting| {
        let value =
            setting.value.as_deref().unwrap_or(if setting.is_set { crate::redact::HIDDEN } else { "(not set)" });
        [setting.name.clone(), value.into(), setting.description.clone()]
    });
}
