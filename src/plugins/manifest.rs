//! `plugin.yaml`, and the values of the settings that it declares.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Origin, Plugin, check_name, home};
use crate::error::{Code, Error, Result};
use crate::redact::Secret;
use crate::services::Services;
use crate::settings::yaml;
use crate::{secrets, text};

pub const FILE: &str = "plugin.yaml";
/// Beside a plugin's files, and not one of them: an update keeps it.
pub const VALUES: &str = "config.yaml";
/// What a plugin's connectors and commands call its folder.
pub const DIR_VARIABLE: &str = "PLUGIN_DIR";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub description: String,
    #[serde(deserialize_with = "by_name")]
    pub settings: IndexMap<String, Setting>,
    pub author: Option<String>,
    pub license: Option<String>,
    pub homepage: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setting {
    #[serde(alias = "key")]
    name: String,
    pub description: String,
    pub default: Option<String>,
    pub secret: bool,
}

/// A plugin's settings as they stand.
pub struct Values {
    plugin: String,
    pub manifest: Manifest,
    /// Those that the user has set, secrets aside.
    pub chosen: BTreeMap<String, String>,
}

impl Manifest {
    /// The manifest of a plugin that is to be packed or installed.
    pub fn parse(location: &str, bytes: &[u8]) -> Result<Self> {
        let manifest: Self = yaml::parse(location, bytes)?;
        let mistake = |error: Error| Error { code: Code::InvalidSettings, ..error.within(location) };
        for (key, value) in [("name", &manifest.name), ("version", &manifest.version)] {
            if value.is_empty() {
                return Err(mistake(Error::invalid(format_args!("it has no `{key}`"))));
            }
        }
        check_name("plugin", &manifest.name).and_then(|()| version(&manifest.version)).map_err(mistake)?;
        for (key, setting) in &manifest.settings {
            let sound = key.starts_with(|c: char| c.is_ascii_alphabetic())
                && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !sound || key == DIR_VARIABLE {
                let error = Error::invalid(format_args!("{key:?} cannot be a setting's name"));
                return Err(mistake(error.hint("use letters, digits and `_`")));
            }
            if setting.secret && setting.default.is_some() {
                return Err(mistake(Error::invalid(format_args!("the secret `{key}` cannot have a default"))));
            }
        }
        Ok(manifest)
    }
}

/// `1`, `1.2` and `v1.2.0` are versions too.
pub fn version(written: &str) -> Result<semver::Version> {
    let plain = written.strip_prefix('v').unwrap_or(written);
    let parsed = ["", ".0", ".0.0"].iter().find_map(|rest| format!("{plain}{rest}").parse().ok());
    parsed.ok_or_else(|| Error::invalid(format_args!("`{}` is not a version such as 1.2.0", text::head(written, 64))))
}

/// A mapping, or a list of settings that each have a `name`.
fn by_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IndexMap<String, Setting>, D::Error> {
    struct Either;

    impl<'de> Visitor<'de> for Either {
        type Value = IndexMap<String, Setting>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a mapping of names to settings")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
            let settings = IndexMap::<String, Option<Setting>>::deserialize(MapAccessDeserializer::new(map))?;
            Ok(settings.into_iter().map(|(name, setting)| (name, setting.unwrap_or_default())).collect())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
            let mut settings = IndexMap::new();
            for setting in Vec::<Setting>::deserialize(SeqAccessDeserializer::new(list))? {
                if let Some(first) = settings.insert(setting.name.clone(), setting) {
                    return Err(serde::de::Error::custom(format_args!("`{}` is there twice", first.name)));
                }
            }
            Ok(settings)
        }
    }

    deserializer.deserialize_any(Either)
}

impl Plugin {
    /// `None` for an installed plugin whose files are not there.
    pub async fn manifest(&self, services: &Services) -> Result<Option<Manifest>> {
        match self.folder.read(services, FILE).await? {
            Some(bytes) => Manifest::parse(&self.locate(FILE), &bytes).map(Some),
            None if self.origin != Origin::Installed => Ok(Some(Manifest::default())),
            None if self.folder.on_disk().is_some()
                && self.folder.names(services).await?.iter().any(|name| name != VALUES) =>
            {
                Ok(Some(Manifest::default()))
            }
            None => Ok(None),
        }
    }

    pub fn values_document(&self) -> String {
        format!("{}/{VALUES}", home(&self.name))
    }

    pub async fn values(&self, services: &Services) -> Result<Values> {
        let document = self.values_document();
        let (manifest, chosen) = tokio::try_join!(self.manifest(services), services.read(&document))?;
        Ok(Values { plugin: self.name.clone(), manifest: manifest.unwrap_or_default(), chosen })
    }

    /// A prompt with each `{{ settings.NAME }}` filled in.
    pub(super) async fn fill_prompt(&self, services: &Services, prompt: String) -> Result<String> {
        let key = |name: &str| name.strip_prefix("settings.").map(String::from);
        if !text::placeholders(&prompt, "{{", "}}").any(|(_, name)| name.and_then(key).is_some()) {
            return Ok(prompt);
        }
        let values = Box::pin(self.values(services)).await?;
        text::fill(&prompt, "{{", "}}", |name| key(name).map(|key| values.plain(&key).map(String::from)).transpose())
    }
}

impl Values {
    pub fn declared(&self, key: &str) -> Result<&Setting> {
        self.manifest.settings.get(key).ok_or_else(|| {
            Error::not_found(format_args!("the plugin `{}` has no setting `{}`", self.plugin, text::head(key, 64)))
                .hint(format_args!("`muaz plugins config {}` lists them", self.plugin))
        })
    }

    pub fn plain(&self, key: &str) -> Result<&str> {
        let setting = self.declared(key)?;
        if setting.secret {
            return Err(Error::invalid(format_args!(
                "`{key}` is a secret, which only connectors and commands are given"
            )));
        }
        self.chosen.get(key).or(setting.default.as_ref()).map(String::as_str).ok_or_else(|| {
            Code::InvalidSettings
                .error(format_args!("the setting `{key}` has no value"))
                .hint(format_args!("give it one with `muaz plugins config {} {key} VALUE`", self.plugin))
        })
    }

    /// `mcp.json` with `${NAME}` filled in for each setting; a secret one becomes a reference to where it is kept.
    pub fn fill_connectors(&self, json: &str, dir: &str) -> Result<String> {
        text::fill(json, "${", "}", |name| {
            let value = match self.manifest.settings.get(name) {
                None if name == DIR_VARIABLE => dir,
                None => return Ok(None),
                Some(setting) if setting.secret => {
                    return Ok(Some(format!("${{{}{name}}}", secret_prefix(&self.plugin))));
                }
                Some(_) => self.plain(name)?,
            };
            if !secrets::is_literal(value) {
                return Err(Error::invalid(format_args!(
                    "the setting `{name}` holds a reference, which only a secret may"
                )));
            }
            let quoted = text::to_value(value).to_string();
            Ok(Some(quoted[1..quoted.len() - 1].into()))
        })
    }

    /// Each setting that has a value, for a command's environment. The prefix keeps one from being `PATH`.
    pub async fn variables(&self, services: &Services) -> Result<Vec<(String, Secret)>> {
        let mut variables = Vec::new();
        for (key, setting) in &self.manifest.settings {
            let value = match setting.secret {
                true => services.vault.get(&format!("{}{key}", secret_prefix(&self.plugin))).await?,
                false => self.plain(key).ok().map(Secret::unlisted),
            };
            variables.extend(value.map(|value| (format!("SETTING_{key}"), value)));
        }
        Ok(variables)
    }
}

/// What the names of a plugin's secrets begin with.
pub fn secret_prefix(plugin: &str) -> String {
    format!("plugin/{plugin}/")
}
