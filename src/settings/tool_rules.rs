//! How settings and agents name tools and say what each may do.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use globset::Glob;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use super::UrlGlob;
use crate::text;

/// From least access to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Off,
    Ask,
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum BuiltIn {
    ReadFile,
    ListDir,
    Search,
    WriteFile,
    EditFile,
    PatchFile,
    Shell,
    FetchWebpage,
    WebSearch,
    Memory,
    Delegate,
}

/// `ask`, or `{level: ask, allow_when: […]}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub level: Level,
    pub allow_when: Vec<Pattern>,
}

/// An agent's access to one connector: `auto`, or `{level: ask, tools: {get_issue: auto}}`.
#[derive(Clone, Debug, Default)]
pub struct ConnectorRule {
    pub level: Option<Level>,
    pub tools: BTreeMap<String, Rule>,
}

/// Lets some calls of an `ask` tool through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Pattern {
    Program(String),
    Dir(PathBuf),
    Glob(String),
}

/// An entry of `tools.blocked`: a built-in tool, `server/tool` or `server/*`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ToolName {
    BuiltIn(BuiltIn),
    Connector(String),
}

impl BuiltIn {
    pub const ALL: [Self; 11] = [
        Self::ReadFile,
        Self::ListDir,
        Self::Search,
        Self::WriteFile,
        Self::EditFile,
        Self::PatchFile,
        Self::Shell,
        Self::FetchWebpage,
        Self::WebSearch,
        Self::Memory,
        Self::Delegate,
    ];

    pub fn named(name: &str) -> Result<Self, String> {
        Self::deserialize(StrDeserializer::<serde::de::value::Error>::new(name)).map_err(|_| {
            let names = Self::ALL.map(text::spelling);
            let nearest = text::nearest(name, names.iter().map(String::as_str));
            let advice = nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default();
            format!("there is no tool `{}`{advice}", text::head(name, 64))
        })
    }

    pub fn uses_web(self) -> bool {
        matches!(self, Self::FetchWebpage | Self::WebSearch)
    }
}

impl Serialize for BuiltIn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for BuiltIn {
    /// As a string, so that a mistake under this key is reported with the key.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::named(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl From<Level> for Rule {
    fn from(level: Level) -> Self {
        Self { level, allow_when: Vec::new() }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LongRule {
    level: Option<Level>,
    #[serde(default)]
    allow_when: Vec<Pattern>,
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.allow_when.is_empty() {
            return self.level.serialize(serializer);
        }
        LongRule { level: Some(self.level), allow_when: self.allow_when.clone() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rule = LevelOr::<LongRule>::deserialize(deserializer)?;
        Ok(match rule {
            LevelOr::Level(level) => level.into(),
            LevelOr::Map(LongRule { level, allow_when }) => Self { level: level.unwrap_or(Level::Ask), allow_when },
        })
    }
}

impl<'de> Deserialize<'de> for ConnectorRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Long {
            level: Option<Level>,
            #[serde(default)]
            tools: BTreeMap<String, Rule>,
        }
        Ok(match Option::<LevelOr<Long>>::deserialize(deserializer)? {
            None => Self::default(),
            Some(LevelOr::Level(level)) => Self { level: Some(level), ..Self::default() },
            Some(LevelOr::Map(Long { level, tools })) => Self { level, tools },
        })
    }
}

enum LevelOr<T> {
    Level(Level),
    Map(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for LevelOr<T> {
    /// By hand, since an untagged enum would report "no variant matched" instead of the mistake.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = LevelOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("off, ask, auto or {level: …}")
            }

            fn visit_str<E: serde::de::Error>(self, level: &str) -> Result<Self::Value, E> {
                // On its way to being saved, a word that YAML read as false is text.
                if ["off", "no", "n"].iter().any(|word| level.eq_ignore_ascii_case(word)) {
                    return self.visit_bool(false);
                }
                Level::deserialize(StrDeserializer::new(level)).map(LevelOr::Level)
            }

            /// YAML 1.1 reads `off` and `no` as false.
            fn visit_bool<E: serde::de::Error>(self, on: bool) -> Result<Self::Value, E> {
                if on { Err(E::custom("say `ask` or `auto`")) } else { Ok(LevelOr::Level(Level::Off)) }
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(LevelOr::Map)
            }
        }

        deserializer.deserialize_any(Either(PhantomData))
    }
}

impl ToolName {
    /// Whether this is `other`, or a `server/*` that takes it in.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Connector(own), Self::Connector(id)) if own.ends_with("/*") => id.starts_with(&own[..own.len() - 1]),
            _ => self == other,
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        match written.split_once('=') {
            Some(("program" | "dir", value)) if value.trim().is_empty() => Err(format!("`{written}` names nothing")),
            Some(("program", name)) => Ok(Self::Program(name.trim().into())),
            Some(("dir", path)) => Ok(Self::Dir(path.trim().into())),
            _ if UrlGlob::try_from(written.clone()).is_ok() => Ok(Self::Glob(written)),
            _ => Glob::new(&written).map(|_| Self::Glob(written.clone())).map_err(|error| error.to_string()),
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        match pattern {
            Pattern::Program(name) => format!("program={name}"),
            Pattern::Dir(path) => format!("dir={}", path.display()),
            Pattern::Glob(glob) => glob,
        }
    }
}

impl TryFrom<String> for ToolName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.split_once('/') {
            Some((server, tool)) if !server.is_empty() && !tool.is_empty() => Ok(Self::Connector(name)),
            _ => BuiltIn::named(&name).map(Self::BuiltIn),
        }
    }
}

impl From<ToolName> for String {
    fn from(name: ToolName) -> Self {
        match name {
            ToolName::BuiltIn(tool) => text::spelling(tool),
            ToolName::Connector(name) => name,
        }
    }
}
