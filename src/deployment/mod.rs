//! What the operator decided, read from the environment once.
//!
//! No other module reads a variable: they take these typed values.

mod environment;
mod paths;
mod scope;
mod sign_in;
mod telemetry;
mod tenancy;

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::{ExposeSecret, SecretBox};
use serde::Serialize;
use tracing::level_filters::LevelFilter;
use url::Url;

pub use self::environment::Environment;
use self::environment::Reader;
pub use self::paths::{SCRATCH, SERVICE_LOG, SERVICE_RECORD, TOKEN_FILE, absolute, resolve_links, scope_dir, sibling};
pub use self::scope::Scope;
pub use self::sign_in::{HeaderOptions, JwtOptions, SignInOptions};
pub use self::telemetry::{Signal, Telemetry};
pub use self::tenancy::{Limits, Tenancy};
use crate::error::{Code, Result};
use crate::redact::{self, Secret};

pub struct Deployment {
    pub home: PathBuf,
    pub store: StoreLocation,
    pub store_allows_plaintext: bool,
    pub scope: Scope,
    pub scope_is_set: bool,
    /// The user is not the operator, and must not reach the operator's credentials.
    pub hosted: bool,
    pub keys: Keys,
    pub gateway_token: Option<Secret>,
    pub sign_in: SignInOptions,
    /// Set in a gateway that a hub started.
    pub tenant: Option<Tenancy>,
    /// Where each scope's own workspace is, if not beside the store.
    pub workspaces_dir: Option<PathBuf>,
    pub public_url: Option<Url>,
    pub port: Option<u16>,
    pub shutdown_grace: Duration,
    pub defaults_dir: Option<PathBuf>,
    pub runtime_dir: Option<PathBuf>,
    pub mirrors: Mirrors,
    /// Variables that a hosted user's `${NAME}` may read.
    pub user_env: Vec<String>,
    pub local_model_access: LocalModelAccess,
    /// The operator's word that the container is this one tenant's sandbox.
    pub external_sandbox: bool,
    pub pins: PinSources,
    pub proxies: Proxies,
    pub log_level: Option<LevelFilter>,
    pub telemetry: Telemetry,
    pub no_color: bool,
    pub editor: String,
    pub bedrock_endpoint: Option<Url>,
    pub dynamodb_endpoint: Option<Url>,
    /// For `${NAME}` and for children.
    pub environment: Environment,
    secret_files: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub enum StoreLocation {
    Files(PathBuf),
    Memory,
    MongoDb(Secret),
    DynamoDb { table: String },
}

pub type Key = SecretBox<[u8; 32]>;

#[derive(Default)]
pub struct Keys {
    pub master: Option<Key>,
    pub master_previous: Option<Key>,
    pub scope: Option<Key>,
    pub scope_previous: Option<Key>,
    pub kms_key_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LocalModelAccess {
    Direct,
    HostGateway,
    None,
}

#[derive(Default)]
pub struct PinSources {
    pub file: Option<PathBuf>,
    pub variables: Vec<PinVariable>,
}

pub struct PinVariable {
    pub name: &'static str,
    /// The setting that it pins, such as `tools.blocked`.
    pub key: &'static str,
    pub value: serde_json::Value,
}

#[derive(Clone, Default)]
pub struct Proxies {
    pub http: Option<Secret>,
    pub https: Option<Secret>,
    pub except: String,
}

/// Where runtimes are fetched from, without a trailing slash.
pub struct Mirrors {
    pub node: String,
    pub uv: String,
    pub models: String,
    pub jev: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Command,
    Gateway,
    Hub,
}

impl Deployment {
    pub fn read(environment: Environment, home: Option<&Path>, role: Role) -> Result<Self> {
        let mut vars = Reader::new(&environment);
        let home = read_home(&mut vars, home);
        let store = vars.mounted("MUAZ_STORE", |value| StoreLocation::parse(value, home.as_deref()));
        let home = home
            .or_else(|| match &store {
                Some(StoreLocation::Files(dir)) => Some(dir.clone()),
                _ => vars.check("MUAZ_HOME", Err("must be set, as this user has no home directory")),
            })
            .unwrap_or_default();
        let store = store.unwrap_or_else(|| StoreLocation::Files(home.clone()));
        let named = vars.raw("MUAZ_SCOPE").map(|name| Scope::try_from(name.to_owned()));
        let named = named.and_then(|scope| vars.check("MUAZ_SCOPE", scope));
        let scope = named.clone().unwrap_or_else(Scope::local);
        let pins = read_pins(&mut vars);
        let pinned = !pins.is_empty();
        let access = [
            ("direct", LocalModelAccess::Direct),
            ("host_gateway", LocalModelAccess::HostGateway),
            ("none", LocalModelAccess::None),
        ];
        let deployment = Self {
            hosted: store.is_database() || !scope.is_local() || (role == Role::Gateway && pinned) || role == Role::Hub,
            store_allows_plaintext: vars.flag("MUAZ_STORE_ALLOW_PLAINTEXT").unwrap_or(false),
            scope_is_set: named.is_some(),
            keys: read_keys(&mut vars),
            gateway_token: vars.mounted("MUAZ_GATEWAY_TOKEN", parse_token),
            sign_in: sign_in::read(&mut vars),
            tenant: vars.parse(tenancy::VARIABLE, |plan| serde_json::from_str(plan)),
            workspaces_dir: vars.path("MUAZ_WORKSPACES"),
            public_url: vars.parse("MUAZ_PUBLIC_URL", parse_public_url),
            port: if role != Role::Command { vars.parse("PORT", str::parse) } else { None },
            shutdown_grace: Duration::from_secs(
                vars.parse("MUAZ_SHUTDOWN_GRACE_SECS", str::parse::<u32>).unwrap_or(8).into(),
            ),
            defaults_dir: vars.parse("MUAZ_DEFAULTS_DIR", existing_directory),
            runtime_dir: vars.path("MUAZ_RUNTIME_DIR"),
            mirrors: Mirrors {
                node: read_mirror(&mut vars, "MUAZ_NODE_MIRROR", "https://nodejs.org/download/release"),
                uv: read_mirror(&mut vars, "MUAZ_UV_MIRROR", "https://github.com/astral-sh/uv/releases/download"),
                models: read_mirror(&mut vars, "HF_ENDPOINT", "https://huggingface.co"),
                jev: read_mirror(&mut vars, "TYPESAFE_BASE_URL", "https://api.typesafe.ai"),
            },
            user_env: vars.list("MUAZ_USER_ENV").unwrap_or_default(),
            local_model_access: vars.choice("MUAZ_LOCAL_MODEL_ACCESS", &access).unwrap_or(LocalModelAccess::Direct),
            external_sandbox: vars.choice("MUAZ_SANDBOX", &[("landlock", false), ("external", true)]).unwrap_or(false),
            proxies: Proxies {
                http: vars.proxy(&["HTTP_PROXY", "ALL_PROXY"]),
                https: vars.proxy(&["HTTPS_PROXY", "ALL_PROXY"]),
                except: environment.get("no_proxy").or(environment.get("NO_PROXY")).unwrap_or_default().into(),
            },
            log_level: vars.parse("MUAZ_LOG", str::parse),
            telemetry: Telemetry::read(&mut vars),
            no_color: environment.get("NO_COLOR").is_some() || environment.get("TERM") == Some("dumb"),
            editor: environment.get("VISUAL").or(environment.get("EDITOR")).unwrap_or("vi").into(),
            bedrock_endpoint: vars
                .parse("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", Url::parse)
                .or_else(|| vars.parse("AWS_ENDPOINT_URL", Url::parse)),
            dynamodb_endpoint: vars.parse("AWS_ENDPOINT_URL_DYNAMODB", Url::parse),
            secret_files: std::mem::take(&mut vars.secret_files),
            environment: Environment::default(),
            home,
            store,
            scope,
            pins,
        };
        vars.finish()?;
        Ok(Self { environment, ..deployment })
    }

    /// The same deployment, for an operator's command that names its scope.
    pub fn in_scope(self, scope: Scope) -> Result<Self> {
        if self.keys.scope.is_some() && scope != self.scope {
            return Err(Code::InvalidEnvironment
                .error(format_args!("MUAZ_SCOPE_KEY is the key of `{}`, not of `{scope}`", self.scope)));
        }
        Ok(Self { hosted: self.hosted || !scope.is_local(), scope_is_set: true, scope, ..self })
    }
}

impl PinSources {
    pub fn is_empty(&self) -> bool {
        self.file.is_none() && self.variables.is_empty()
    }
}

impl StoreLocation {
    pub fn is_database(&self) -> bool {
        matches!(self, Self::MongoDb(_) | Self::DynamoDb { .. })
    }

    fn parse(value: &str, home: Option<&Path>) -> Result<Self, String> {
        let directory = |dir: &str| absolute(dir).map(Self::Files).map_err(|error| error.to_string());
        match value.split_once(':') {
            _ if value == "fs" => {
                home.map(|home| Self::Files(home.into())).ok_or_else(|| "`fs` needs MUAZ_HOME".into())
            }
            _ if value == "memory" => Ok(Self::Memory),
            _ if value.starts_with('/') => directory(value),
            Some(("fs", dir)) => directory(dir),
            Some(("mongodb" | "mongodb+srv", _)) => Ok(Self::MongoDb(Secret::url(value))),
            Some(("dynamodb", rest)) => {
                let table = rest.strip_prefix("//").unwrap_or_default().trim_end_matches('/');
                let fits = table.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
                if fits && (3..=255).contains(&table.len()) {
                    Ok(Self::DynamoDb { table: table.into() })
                } else {
                    Err("expected dynamodb://<table>, a name of 3 to 255 letters, digits, `_`, `-` and `.`".into())
                }
            }
            _ => Err("expected fs, fs:<dir>, an absolute path, memory, mongodb://…, mongodb+srv://… or \
                      dynamodb://<table>"
                .into()),
        }
    }
}

fn read_home(vars: &mut Reader, flag: Option<&Path>) -> Option<PathBuf> {
    let named = vars.path("MUAZ_HOME");
    match flag {
        Some(dir) => vars.check("--home", absolute(dir)),
        None => named.or_else(|| Some(vars.path("HOME").or_else(std::env::home_dir)?.join(".muaz"))),
    }
}

fn read_mirror(vars: &mut Reader, name: &str, usual: &str) -> String {
    vars.parse(name, Url::parse).as_ref().map_or(usual, Url::as_str).trim_end_matches('/').into()
}

fn read_keys(vars: &mut Reader) -> Keys {
    let keys = Keys {
        master: vars.mounted("MUAZ_MASTER_KEY", parse_key),
        master_previous: vars.mounted("MUAZ_MASTER_KEY_PREVIOUS", parse_key),
        scope: vars.mounted("MUAZ_SCOPE_KEY", parse_key),
        scope_previous: vars.mounted("MUAZ_SCOPE_KEY_PREVIOUS", parse_key),
        kms_key_id: vars.mounted("MUAZ_KMS_KEY_ID", |id| {
            if cfg!(feature = "kms") {
                Ok(id.to_owned())
            } else {
                Err("this muaz was built without KMS; build it with `--features kms`")
            }
        }),
    };
    if keys.master.is_some() && keys.scope.is_some() {
        vars.check::<()>("MUAZ_SCOPE_KEY", Err("set this or MUAZ_MASTER_KEY, not both"));
    }
    let has_current = keys.master.is_some() || keys.scope.is_some() || keys.kms_key_id.is_some();
    for (name, previous) in
        [("MUAZ_MASTER_KEY_PREVIOUS", &keys.master_previous), ("MUAZ_SCOPE_KEY_PREVIOUS", &keys.scope_previous)]
    {
        if previous.is_some() && !has_current {
            vars.check::<()>(name, Err("needs a current key beside it"));
        }
    }
    keys
}

fn read_pins(vars: &mut Reader) -> PinSources {
    let mut variables = Vec::new();
    let mut pin = |name: &'static str, key: &'static str, value: Option<serde_json::Value>| {
        variables.extend(value.map(|value| PinVariable { name, key, value }));
    };
    let network = vars.choice("MUAZ_NETWORK", &[("full", "full"), ("none", "none")]);
    pin("MUAZ_NETWORK", "network", network.map(Into::into));
    let root = vars.path("MUAZ_WORKSPACE_ROOT").map(|root| root.to_string_lossy().into());
    pin("MUAZ_WORKSPACE_ROOT", "workspace_root", root);
    pin("MUAZ_ALLOWLIST_ONLY", "web_tools.allowlist_only", vars.flag("MUAZ_ALLOWLIST_ONLY").map(Into::into));
    for (name, key) in [
        ("MUAZ_BLOCKED_TOOLS", "tools.blocked"),
        ("MUAZ_ALLOWED_URLS", "web_tools.allowed_urls"),
        ("MUAZ_DENIED_URLS", "web_tools.denied_urls"),
    ] {
        pin(name, key, vars.list(name).map(Into::into));
    }
    PinSources { file: vars.path("MUAZ_CONFIG_FILE"), variables }
}

fn parse_key(value: &str) -> Result<Key, &'static str> {
    redact::remember(value);
    let bytes = BASE64_STANDARD.decode(value).ok().and_then(|bytes| <[u8; 32]>::try_from(bytes).ok());
    bytes.map(|bytes| Box::new(bytes).into()).ok_or("must be 32 bytes in base64, as from `openssl rand -base64 32`")
}

pub fn encode_key(key: &Key) -> String {
    BASE64_STANDARD.encode(key.expose_secret())
}

pub fn parse_token(value: &str) -> Result<Secret, &'static str> {
    if value.chars().count() < 16 { Err("must have at least 16 characters") } else { Ok(Secret::new(value)) }
}

/// The address with a trailing slash, so that joining a path keeps the prefix.
fn parse_public_url(value: &str) -> Result<Url, &'static str> {
    let url = Url::parse(&format!("{}/", value.trim_end_matches('/'))).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && redact::url(url) == url.as_str())
        .ok_or("must be an address such as https://example.com/muaz, with no credentials or query")
}

/// Whether it is `http` or `https`, with no credentials before its host.
pub fn is_web_address(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
}

fn existing_directory(value: &str) -> Result<PathBuf, String> {
    absolute(value).ok().filter(|dir| dir.is_dir()).ok_or_else(|| format!("{value} is not a directory"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)], role: Role) -> Result<Deployment> {
        Deployment::read(pairs.iter().copied().chain([("HOME", "/home/me")]).collect(), None, role)
    }

    #[test]
    fn an_empty_environment_is_a_personal_install() {
        let deployment = read(&[], Role::Gateway).unwrap();
        assert_eq!((deployment.state_dir(), deployment.hosted), (Some("/home/me/.muaz".into()), false));
    }

    #[test]
    fn another_scope_lives_beside_the_directory() {
        let deployment = read(&[("MUAZ_STORE", "fs:/data/muaz/"), ("MUAZ_SCOPE", "A/b")], Role::Command).unwrap();
        assert_eq!(deployment.state_dir(), Some("/data/muaz.scopes/%41%2fb".into()));
        assert_eq!(deployment.own_workspace(), Path::new("/data/muaz.workspaces").join(deployment.scope.dns_name()));
        assert!(deployment.hosted);
    }

    #[test]
    fn a_pin_makes_only_a_gateway_hosted() {
        let hosted = |role| read(&[("MUAZ_ALLOWED_URLS", "")], role).unwrap().hosted;
        assert_eq!((hosted(Role::Gateway), hosted(Role::Command)), (true, false));
    }

    #[test]
    fn every_mistake_is_named_and_no_value_is_shown() {
        let bad = [
            ("MUAZ_STORE", "postgres://me:hunter2@db"),
            ("MUAZ_SCOPE", ""),
            ("MUAZ_MASTER_KEY", "hunter2"),
            ("MUAZ_GATEWAY_TOKEN", "hunter2"),
            ("MUAZ_NETWORK", "off"),
            ("MUAZ_BLOCKED_TOOL", "shell"),
            ("MUAZ_SCOPE_KEY_FILE", "/no/such/file"),
        ];
        let message = read(&bad, Role::Gateway).err().unwrap().message;
        assert!(bad.iter().all(|(name, _)| message.contains(&format!("{name}: "))), "{message}");
        assert!(!message.contains("hunter2"));
    }
}
