//! One connector, read from muaz's own format or from another host's.
//!
//! There is one reader for all of them, so a pasted entry means the same wherever it is put.

use std::num::NonZeroU32;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use url::{Host, Url};

use crate::error::{Code, Error, Result};
use crate::secrets::{is_literal, names_in};
use crate::text;

const KEYS: &[&str] = &[
    "name",
    "id",
    "transport",
    "type",
    "transportType",
    "enabled",
    "disabled",
    "timeout_secs",
    "command",
    "args",
    "env",
    "envRefs",
    "cwd",
    "url",
    "serverUrl",
    "httpUrl",
    "headers",
    "headerRefs",
    "oauth",
];
/// Other hosts' keys that say nothing about how to reach the server.
const IGNORED: &[&str] = &[
    "description",
    "autoApprove",
    "alwaysAllow",
    "timeout",
    "gallery",
    "icon",
    "version",
    "dev",
    "trust",
    "source",
    "note",
    "$schema",
    "$comment",
    "_comment",
];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Connector {
    pub name: String,
    #[serde(flatten)]
    pub transport: Transport,
    #[serde(skip_serializing_if = "Clone::clone")]
    pub enabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_secs: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "transport", rename_all = "snake_case")]
pub enum Transport {
    Stdio {
        command: Vec<String>,
        #[serde(skip_serializing_if = "IndexMap::is_empty")]
        env: IndexMap<String, String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cwd: Option<String>,
    },
    Http {
        url: Url,
        #[serde(skip_serializing_if = "IndexMap::is_empty")]
        headers: IndexMap<String, String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        oauth: Option<OAuthClient>,
    },
}

/// Empty where muaz registers itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuthClient {
    #[serde(alias = "clientId", skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    #[serde(alias = "clientSecret", skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<String>,
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Code::InvalidSettings.error(cause)
}

impl Connector {
    /// `key` is the name that the entry stands under, in a file that maps names to entries.
    pub fn read(key: Option<&str>, entry: &Value) -> Result<Self> {
        let fields = Fields(entry.as_object().ok_or_else(|| invalid("the entry is not an object"))?);
        let is_known =
            |key: &str| KEYS.contains(&key) || IGNORED.contains(&key) || (key == "tools" && entry[key] == json!(["*"]));
        if let Some(unknown) = fields.0.keys().find(|key| !is_known(key)) {
            let error = invalid(format_args!("`{unknown}` is not a known key"));
            let nearest = text::nearest(unknown, KEYS.iter().copied());
            return Err(nearest
                .into_iter()
                .fold(error, |error, nearest| error.hint(format_args!("did you mean `{nearest}`?"))));
        }
        let name =
            key.map(String::from).or(fields.get(&["name", "id"])?).ok_or_else(|| invalid("`name` is missing"))?;
        if !(1..=64).contains(&name.trim().chars().count()) || name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(invalid("a connector's name has 1 to 64 characters, and no `/`"));
        }
        let url: Option<String> = fields.get(&["url", "serverUrl", "httpUrl"])?;
        let kind: Option<String> = fields.get(&["transport", "type", "transportType"])?;
        let transport = match (kind.as_ref().map(|kind| kind.to_lowercase().replace(['-', '_'], "")).as_deref(), url) {
            (None | Some("stdio" | "local"), None) => fields.stdio()?,
            (None | Some("http" | "streamablehttp" | "remote"), Some(url)) if !fields.0.contains_key("command") => {
                fields.http(&url)?
            }
            (Some("sse"), _) => {
                return Err(invalid("the type `sse` is the legacy transport, which muaz does not speak")
                    .hint("use the server's Streamable HTTP address"));
            }
            (None | Some("stdio" | "local" | "http" | "streamablehttp" | "remote"), _) => {
                return Err(invalid("a stdio connector has a `command`, and an HTTP one a `url`"));
            }
            _ => {
                return Err(invalid(format_args!("the type `{}` is not supported", kind.unwrap_or_default()))
                    .hint("use stdio or http"));
            }
        };
        let enabled = fields.get(&["enabled"])?.unwrap_or(true) && !fields.get(&["disabled"])?.unwrap_or(false);
        let connector = Self { name, transport, enabled, timeout_secs: fields.seconds("timeout_secs")? };
        let foreign = |name: &&str| name.contains(':') || name.starts_with("workspaceFolder") || *name == "userHome";
        if let Some(name) =
            connector.references().chain(names_in(entry["cwd"].as_str().unwrap_or_default())).find(foreign)
        {
            let cause = format!("${{{name}}} is a variable of another program");
            return Err(invalid(cause).hint("write the value in its place, or a secret's ${NAME}"));
        }
        Ok(connector)
    }

    /// For a call with no sign of progress.
    pub fn timeout(&self, usual_secs: u32) -> Duration {
        Duration::from_secs(self.timeout_secs.map_or(usual_secs, NonZeroU32::get).into())
    }

    /// Changes when the server may be another one, so that its tools must be learnt again.
    pub fn fingerprint(&self) -> String {
        let place = match &self.transport {
            Transport::Stdio { command, .. } => text::to_json(command),
            Transport::Http { url, .. } => url.as_str().into(),
        };
        hex::encode(&Sha256::digest(place)[..16])
    }

    /// The values that may hold references.
    pub fn templates(&self) -> Vec<&str> {
        match &self.transport {
            Transport::Stdio { command, env, .. } => command
                .iter()
                .filter(|word| !is_for_the_server(word, env))
                .chain(env.values())
                .map(String::as_str)
                .collect(),
            Transport::Http { url, headers, oauth } => headers
                .values()
                .chain(oauth.iter().flat_map(|client| &client.client_secret))
                .map(String::as_str)
                .chain(url.query().filter(|query| !is_literal(query)))
                .collect(),
        }
    }

    pub fn references(&self) -> impl Iterator<Item = &str> {
        self.templates().into_iter().flat_map(names_in)
    }

    /// The values that may be keys, each with a name for it.
    pub fn values_mut(&mut self) -> Vec<(&str, &mut String)> {
        let (values, secret) = match &mut self.transport {
            Transport::Stdio { env, .. } => (env, None),
            Transport::Http { headers, oauth, .. } => {
                (headers, oauth.as_mut().and_then(|client| client.client_secret.as_mut()))
            }
        };
        values
            .iter_mut()
            .map(|(name, value)| (name.as_str(), value))
            .chain(secret.map(|secret| ("client_secret", secret)))
            .collect()
    }

    /// Refuses plain HTTP to anywhere but this machine. Only the operator may ask for that.
    pub fn ensure_secure(&self) -> Result<()> {
        let Transport::Http { url, .. } = &self.transport else { return Ok(()) };
        if url.scheme() == "https" || is_on_this_machine(url) {
            Ok(())
        } else {
            Err(invalid("the URL must be HTTPS, or HTTP on loopback"))
        }
    }
}

/// An argument that refers only to the connector's own variables, which servers such as `mcp-remote` expand
/// themselves. That keeps a key off the command line.
pub(super) fn is_for_the_server(word: &str, env: &IndexMap<String, String>) -> bool {
    names_in(word).all(|name| env.contains_key(name))
}

pub(super) fn is_on_this_machine(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => matches!(name, "localhost" | "host.docker.internal"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

struct Fields<'a>(&'a Map<String, Value>);

impl Fields<'_> {
    /// The first of these keys that has a value. The error does not quote it.
    fn get<T: serde::de::DeserializeOwned>(&self, keys: &[&str]) -> Result<Option<T>> {
        let found = keys.iter().find_map(|key| Some((key, self.0.get(*key).filter(|value| !value.is_null())?)));
        found
            .map(|(key, value)| T::deserialize(value).map_err(|_| invalid(format_args!("`{key}` has the wrong form"))))
            .transpose()
    }

    /// `30`, `30.0` or `"30"`.
    fn seconds(&self, key: &str) -> Result<Option<NonZeroU32>> {
        let read = |value: Value| {
            let whole = scalar(key, &value).ok().and_then(|text| text.trim().trim_end_matches(".0").parse().ok());
            whole.ok_or_else(|| invalid(format_args!("`{key}` is not a whole number above 0")))
        };
        self.get(&[key])?.map(read).transpose()
    }

    /// Refuses the other transport's keys, which would otherwise be dropped unseen. Empty ones lose nothing.
    fn lacks(&self, keys: &[&str], transport: &str) -> Result<()> {
        let empty = [Value::Null, json!({}), json!([]), json!(false), json!("")];
        let stray = keys.iter().find(|key| self.0.get(**key).is_some_and(|value| !empty.contains(value)));
        stray.map_or(Ok(()), |key| Err(invalid(format_args!("`{key}` has no meaning for {transport} connector"))))
    }

    fn stdio(&self) -> Result<Transport> {
        self.lacks(&["headers", "headerRefs", "oauth"], "a stdio")?;
        let arguments: Option<Vec<Value>> = self.get(&["args"])?;
        let program = match self.0.get("command") {
            Some(Value::Array(words)) => words.clone(),
            // To a shell, the backslashes of a Windows path would be escapes.
            Some(Value::String(program)) if arguments.is_some() || program.get(1..3) == Some(r":\") => {
                vec![program.as_str().into()]
            }
            Some(Value::String(line)) => shlex::split(line)
                .ok_or_else(|| invalid("`command` has a quote that is not closed"))?
                .into_iter()
                .map(Value::from)
                .collect(),
            _ => Vec::new(),
        };
        if program.first().is_none_or(|first| first == "") {
            return Err(invalid("there is no `command` and no `url`"));
        }
        let command = program.iter().chain(arguments.iter().flatten()).map(|word| scalar("an argument", word));
        let env = self.values("env", "envRefs")?;
        if env.keys().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(invalid("a variable's name in `env` is empty, or has `=`"));
        }
        let (command, cwd): (Vec<String>, Option<String>) = (command.collect::<Result<_>>()?, self.get(&["cwd"])?);
        if cwd.is_none() && command[0].contains('/') && !command[0].starts_with(['/', '$']) {
            return Err(invalid(
                "the command is a relative path, so it would run whatever a session's directory has by that name",
            )
            .hint("give its full path, or set `cwd`"));
        }
        Ok(Transport::Stdio { command, env, cwd })
    }

    fn http(&self, url: &str) -> Result<Transport> {
        self.lacks(&["env", "envRefs", "args"], "an HTTP")?;
        if let Some(name) = names_in(url.split('?').next().unwrap_or_default()).next() {
            return Err(invalid(format_args!("the URL can refer to ${{{name}}} only in its query"))
                .hint("write the address out"));
        }
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("`url` is not an http or https address"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("the URL cannot hold credentials").hint("put them in `headers`"));
        }
        let oauth = match self.0.get("oauth") {
            Some(Value::Bool(wanted)) => wanted.then(OAuthClient::default),
            _ => self.get(&["oauth"]).map_err(|error| error.hint("it takes `client_id` and `client_secret`"))?,
        };
        let headers = self.values("headers", "headerRefs")?;
        if let Some(name) = headers.keys().find(|name| name.parse::<http::HeaderName>().is_err()) {
            return Err(invalid(format_args!("`{}` is not a header's name", text::head(name, 64))));
        }
        Ok(Transport::Http { url, headers, oauth })
    }

    /// A map of values, with those of the map that only names secrets.
    fn values(&self, literal: &str, named: &str) -> Result<IndexMap<String, String>> {
        let given: Map<String, Value> = self.get(&[literal])?.unwrap_or_default();
        let given = given.iter().filter(|(_, value)| !value.is_null());
        let given =
            given.map(|(name, value)| Ok((name.clone(), braced(scalar(&format!("`{literal}.{name}`"), value)?))));
        let named: IndexMap<String, String> = self.get(&[named])?.unwrap_or_default();
        let named = named.into_iter().map(|(name, secret)| {
            let bare = secret.strip_prefix("env:").unwrap_or(&secret);
            crate::secrets::check_name(bare).map_err(|error| error.within(format_args!("the reference for {name}")))?;
            Ok((name, format!("${{{bare}}}")))
        });
        given.chain(named).collect()
    }
}

/// Some hosts write a whole value as `$NAME`, which is no key but a reference to one.
fn braced(value: String) -> String {
    let is_variable = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
    };
    value.strip_prefix('$').filter(is_variable).map(|name| format!("${{{name}}}")).unwrap_or(value)
}

/// People leave ports and flags unquoted.
fn scalar(what: &str, value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(invalid(format_args!("{what} is not text"))),
    }
}
