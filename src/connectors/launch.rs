//! From an entry to something that can be connected to: the pins applied, and the references resolved.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use http::{HeaderName, HeaderValue};
use sha2::{Digest, Sha256};
use url::Url;

use super::entry::{Connector, Transport, is_for_the_server};
use super::known::Entry;
use super::slug;
use crate::egress::{Reach, sensitive_header};
use crate::error::{Code, Error, Result};
use crate::process::Allowance;
use crate::redact::Secret;
use crate::secrets::Author;
use crate::services::Services;
use crate::settings::Settings;
use crate::settings::config::Network;
use crate::store::local_files;
use crate::workspace::Workspace;

/// Variables that make a listed program load or fetch other code.
const CODE_VARIABLES: &[&str] = &[
    "PATH",
    "HOME",
    "TMPDIR",
    "ENV",
    "SHELL*",
    "BASH*",
    "LD_*",
    "DYLD_*",
    "GCONV_*",
    "GLIBC_*",
    "XDG_*",
    "NODE*",
    "NPM_*",
    "UV_*",
    "PIP_*",
    "PYTHON*",
    "VIRTUAL_ENV",
    "GIT_*",
    "PERL*",
    "RUBY*",
    "*JAVA*",
    "DOTNET_*",
    "DOCKER_*",
    "OPENSSL_*",
    "SSL_*",
    "*_PROXY",
    "*_CA_BUNDLE",
];

/// The terms on which a connector is used.
#[derive(Clone)]
pub struct Terms {
    pub settings: Settings,
    /// The session's working directory, if there is a session.
    pub dir: Option<PathBuf>,
}

pub enum Plan {
    Stdio { argv: Vec<Secret>, env: Vec<(String, Secret)>, dir: PathBuf, allowance: Allowance },
    Http { url: Url, headers: HashMap<HeaderName, HeaderValue>, reach: Reach },
}

impl Plan {
    pub async fn new(services: &Services, entry: &Entry, terms: &Terms) -> Result<Self> {
        let connector = entry.connector.as_ref().map_err(Error::clone)?;
        if !connector.enabled {
            return Err(Error::invalid("it is disabled"));
        }
        match &connector.transport {
            Transport::Http { url, headers: templates, .. } => {
                let (reach, mut headers) = (admit_url(connector, entry.author, url, &terms.settings)?, HashMap::new());
                for (name, template) in templates {
                    let bad_name = |_| Code::InvalidSettings.error(format_args!("`{name}` is not a header's name"));
                    headers.insert(
                        name.parse().map_err(bad_name)?,
                        sensitive_header(name, services.vault.expand(template, entry.author).await?.expose())?,
                    );
                }
                Ok(Self::Http { url: services.vault.expand_query(url, entry.author).await?, headers, reach })
            }
            Transport::Stdio { command, env: templates, cwd } => {
                let author = services.vault.author_of(&connector.templates(), entry.author).await?;
                let expand = async |template: &str| services.vault.expand(template, author).await;
                let (mut argv, mut env) = (Vec::new(), Vec::new());
                for word in command {
                    argv.push(if is_for_the_server(word, templates) {
                        Secret::unlisted(word)
                    } else {
                        expand(word).await?
                    });
                }
                for (name, template) in templates {
                    env.push((name.clone(), expand(template).await?));
                }
                admit_command(
                    connector,
                    entry.author,
                    &argv.iter().map(Secret::expose).collect::<Vec<_>>(),
                    &terms.settings,
                )?;
                let (dir, allowance) = surroundings(services, entry, terms, cwd.as_deref())?;
                Ok(Self::Stdio { argv, env, dir, allowance })
            }
        }
    }

    /// Changes with anything that a live connection was made with, a secret's value included.
    pub fn digest(&self) -> [u8; 32] {
        let parts: Vec<&[u8]> = match self {
            Self::Stdio { argv, env, dir, allowance } => {
                let env = env.iter().flat_map(|(name, value)| [name, value.expose()]);
                let words = argv.iter().map(Secret::expose).chain(env).chain(allowance.network.then_some("online"));
                words.map(str::as_bytes).chain([dir.as_os_str().as_encoded_bytes()]).collect()
            }
            Self::Http { url, headers, .. } => {
                let mut headers: Vec<_> =
                    headers.iter().map(|(name, value)| [name.as_ref(), value.as_bytes()]).collect();
                headers.sort_unstable();
                headers.into_iter().flatten().chain([url.as_str().as_bytes()]).collect()
            }
        };
        Sha256::digest(parts.join(&0)).into()
    }
}

/// Refuses, before it is saved, a user's connector that the pins would refuse at its first use.
pub fn admit(connector: &Connector, settings: &Settings) -> Result<()> {
    connector.ensure_secure()?;
    match &connector.transport {
        Transport::Http { url, .. } => settings.pins().admit_url("connector", url).map(drop),
        Transport::Stdio { command, .. } => {
            admit_command(connector, Author::User, &command.iter().map(String::as_str).collect::<Vec<_>>(), settings)
        }
    }
}

fn admit_url(connector: &Connector, author: Author, url: &Url, settings: &Settings) -> Result<Reach> {
    let reach = settings.admit_url("connector", url)?;
    if author == Author::Operator { Ok(Reach::Private) } else { connector.ensure_secure().map(|()| reach) }
}

fn admit_command(connector: &Connector, author: Author, argv: &[&str], settings: &Settings) -> Result<()> {
    let Transport::Stdio { env, cwd, .. } = &connector.transport else { return Ok(()) };
    let Some(allowed) = settings.pins().allowed_commands().filter(|_| author != Author::Operator) else {
        return Ok(());
    };
    let matches = |glob: &str, text: &str| wildmatch::WildMatch::new(glob).matches(text);
    let refuse = |cause: String| Err(Code::Pinned.error(cause).hint("see the pin `mcp.allowed_commands`"));
    if !allowed.iter().any(|glob| matches(glob, &argv.join(" "))) {
        return refuse("this deployment does not allow that command".into());
    }
    let loads_code = env
        .keys()
        .map(String::as_str)
        .find(|name| CODE_VARIABLES.iter().any(|glob| matches(glob, &name.to_uppercase())));
    match loads_code.or(cwd.as_ref().map(|_| "cwd")) {
        Some(name) => refuse(format!("`{name}` could make a listed command run other code")),
        None => Ok(()),
    }
}

/// Where a server starts, and what it may touch.
fn surroundings(services: &Services, entry: &Entry, terms: &Terms, cwd: Option<&str>) -> Result<(PathBuf, Allowance)> {
    let (deployment, settings) = (&services.deployment, &terms.settings);
    let wanted = cwd.map(Path::new).or(terms.dir.as_deref());
    // With nothing to bound it or name it, it is wherever muaz is, even if that is muaz's home.
    let unbounded = wanted.is_none() && settings.workspace_root.is_none();
    let dir = if unbounded { ".".into() } else { Workspace::open(deployment, settings, wanted)?.dir().to_owned() };

    // `npx` and `uvx` take code from their cache and from where they start. So a server that holds the
    // operator's keys, or that only a pin admits, gets both from places that the user's shell cannot write.
    let supplied = entry.author == Author::Operator;
    let scratch = deployment.scratch_dir().join(if supplied {
        format!("supplied-{}", slug(&entry.name))
    } else {
        "connectors".into()
    });
    let guarded = cwd.is_none() && ((supplied && deployment.hosted) || settings.pins().allowed_commands().is_some());
    if guarded {
        local_files::create_dir(&scratch)?;
    }
    let allowance = Allowance {
        workspace: settings.boundary().unwrap_or(&dir).into(),
        network: settings.network == Network::Full,
        tcp_ports: settings.sandbox_ports().into(),
        scratch,
        read: deployment
            .defaults_dir
            .iter()
            .filter(|_| supplied)
            .map(|dir| dir.join("plugins"))
            .chain(entry.plugin_dir.clone())
            .collect(),
        withheld: Vec::new(),
    };
    Ok((if guarded { allowance.scratch.clone() } else { dir }, allowance))
}
