//! Adding, removing and inspecting connectors.

mod import;
pub(super) mod keys;

use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

pub use self::import::{ImportReport, MAX_IMPORT_BYTES, import};
use super::secrets;
use crate::audit::Actor;
use crate::connectors::oauth::{self, SignIn};
use crate::connectors::registry::{self, FILE};
use crate::connectors::{self, Connector, Connectors, Entry, Memory, Terms, Transport, slug};
use crate::error::{Code, Error, Result};
use crate::settings::Settings;
use crate::text;

/// Each may ask the store for secrets, and takes several kilobytes while it does.
const VIEWS_AT_ONCE: usize = 64;

#[derive(Serialize, ToSchema)]
pub struct ConnectorView {
    pub name: String,
    /// The file that it comes from.
    pub source: String,
    /// Its entry, with literal values hidden; null if it does not load.
    #[schema(value_type = Option<Object>)]
    pub entry: Option<Value>,
    pub status: Status,
    /// What is wrong, and what to do.
    pub detail: Option<String>,
    /// The references that are not set.
    pub missing_secrets: Vec<String>,
    /// How many tools it has; null until they have been learnt.
    pub tools: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    StartsOnFirstUse,
    Connected,
    NeedsSignIn,
    MissingSecret,
    Failed,
    Disabled,
}

#[derive(Serialize, ToSchema)]
pub struct Discovery {
    pub name: String,
    pub tools: usize,
    /// Why some tools were left out.
    pub warnings: Vec<String>,
}

/// What to do with a literal value in `env` or `headers`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Literals {
    /// It may be a key.
    MoveToSecrets,
    /// muaz wrote it.
    Keep,
    Refuse,
}

pub async fn list(connectors: &Connectors) -> Result<Vec<ConnectorView>> {
    let (known, settings) = tokio::try_join!(connectors.known(), connectors.services.settings())?;
    let mut views = Vec::new();
    for batch in known.entries.values().collect::<Vec<_>>().chunks(VIEWS_AT_ONCE) {
        views.extend(
            futures_util::future::try_join_all(batch.iter().map(|entry| view(connectors, entry, &settings))).await?,
        );
    }
    Ok(views)
}

pub async fn show(connectors: &Connectors, name: &str) -> Result<ConnectorView> {
    view(connectors, connectors.known().await?.entry(name)?, &connectors.services.settings().await?).await
}

async fn view(connectors: &Connectors, entry: &Entry, settings: &Settings) -> Result<ConnectorView> {
    let (services, mut missing_secrets, mut problem) = (&connectors.services, Vec::new(), None);
    for template in entry.connector.iter().flat_map(Connector::templates) {
        if let Err(error) = services.vault.expand(template, entry.author).await {
            missing_secrets.extend(
                crate::secrets::names_in(template).filter(|name| error.message.contains(name)).map(String::from),
            );
            problem = Some(error);
        }
    }
    let declared = matches!(entry.connector, Ok(Connector { transport: Transport::Http { oauth: Some(_), .. }, .. }));
    if let (None, Ok(sign_in)) = (&problem, SignIn::new(services, entry, settings)) {
        problem = sign_in
            .is_needed(declared)
            .await
            .map_or_else(Some, |needed| needed.then(|| oauth::sign_in_first(&entry.name)));
    }
    let failure = connectors.last_failure(&entry.name).filter(|error| error.code != Code::OauthLoginRequired);
    let own = entry.connector.as_ref().ok().filter(|_| entry.author == crate::secrets::Author::User);
    let barred = own.and_then(|connector| connectors::admit(connector, settings).err());
    let problem = entry.connector.as_ref().err().cloned().or(barred).or(problem).or(failure);
    let status = match problem.as_ref().map(|error| error.code) {
        _ if entry.connector.is_ok() && !entry.is_on() => Status::Disabled,
        Some(Code::CredentialMissing) => Status::MissingSecret,
        Some(Code::OauthLoginRequired) => Status::NeedsSignIn,
        Some(_) => Status::Failed,
        None if connectors.is_connected(&entry.name) => Status::Connected,
        None => Status::StartsOnFirstUse,
    };
    let shown = entry.connector.clone().ok().map(|mut connector| {
        connector.values_mut().into_iter().for_each(|(_, value)| *value = secrets::shown(value));
        let mut shown = text::to_value(&connector);
        match (&connector.transport, entry.author) {
            (Transport::Http { url, .. }, _) => shown["url"] = secrets::shown_url(url.as_str()).into(),
            // The operator's arguments are not the user's to read.
            (Transport::Stdio { command, .. }, crate::secrets::Author::Operator) if services.deployment.hosted => {
                shown["command"] = command[..1].into()
            }
            (Transport::Stdio { command, .. }, _) => shown["command"] = keys::hide(command).into(),
        }
        shown
    });
    let (name, source, tools) = (entry.name.clone(), entry.file.clone(), entry.tools.as_ref().map(Vec::len));
    Ok(ConnectorView {
        name,
        source,
        entry: shown,
        status,
        detail: problem.map(|error| error.to_string()),
        missing_secrets,
        tools,
    })
}

/// Never replaces a connector of the same name.
pub async fn add(connectors: &Connectors, actor: Actor, mut connector: Connector, literals: Literals) -> Result<()> {
    let (services, name) = (&connectors.services, connector.name.clone());
    let taken = || {
        Code::AlreadyExists
            .error(format_args!("there is already a connector `{name}`"))
            .hint("choose another name, or remove it first if it is your own")
    };
    let added = async {
        connectors::admit(&connector, &services.settings().await?)?;
        if connectors.known().await?.entries.contains_key(&name) {
            return Err(taken());
        }
        for (secret, value) in keys::take(&mut connector, literals)? {
            secrets::set(services, actor, &secret, &value).await?;
        }
        // Whatever an earlier connector of this name had enabled is not this one's.
        Memory::forget(services, &name).await?;
        let append = |old: Option<&[u8]>| match registry::parse(FILE, old.unwrap_or_default())?
            .iter()
            .any(|(own, _)| *own == name)
        {
            true => Err(taken()),
            false => registry::edit(old.unwrap_or_default(), &name, Some(&connector)).map(Some),
        };
        services.store.documents.update(FILE, append).await
    };
    services.audited(actor, "connector.add", &name, added.await).await
}

/// Removes one of the user's own connectors, with its sign-in, its tools and the secrets that muaz made for it.
pub async fn remove(connectors: &Connectors, actor: Actor, name: &str) -> Result<()> {
    let services = &connectors.services;
    let source = connectors.known().await?.entry(name)?.file.clone();
    if source != FILE {
        return Err(Error::invalid(format_args!("the connector `{name}` comes from {source}, not from your {FILE}")));
    }
    let removed = services
        .store
        .documents
        .update(FILE, |old| registry::edit(old.unwrap_or_default(), name, None).map(Some))
        .await;
    services.audited(actor, "connector.remove", name, removed).await?;
    connectors.close(|_, own| own == name).await;
    Memory::forget(services, name).await?;
    oauth::forget(services, name).await?;
    let known = connectors.known().await?;
    let still_used: Vec<&str> =
        known.entries.values().flat_map(|entry| &entry.connector).flat_map(Connector::references).collect();
    for secret in services.vault.names().await? {
        if [secrets_prefix(name), oauth::secrets_prefix(name)].iter().any(|prefix| secret.starts_with(prefix))
            && !still_used.contains(&&*secret)
        {
            secrets::remove(services, actor, &secret).await?;
        }
    }
    Ok(())
}

/// Connects now, and replaces the remembered tools.
pub async fn discover(connectors: &Connectors, name: &str) -> Result<Discovery> {
    let (known, settings) = tokio::try_join!(connectors.known(), connectors.services.settings())?;
    let warnings = connectors.discover(known.entry(name)?, &Terms { settings, dir: None }).await?;
    let tools = connectors.known().await?.entry(name)?.usable_tools().len();
    Ok(Discovery { name: name.into(), tools, warnings })
}

/// The same for each that is not disabled, a few at a time.
pub async fn discover_all(connectors: &Connectors) -> Result<Vec<Result<Discovery>>> {
    let known = connectors.known().await?;
    let wanted = known.entries.values().filter(|entry| entry.is_on() || entry.connector.is_err());
    Ok(stream::iter(wanted).map(|entry| discover(connectors, &entry.name)).buffered(8).collect().await)
}

/// Begins a sign-in, and gives the address for the user to open.
pub async fn authorize(connectors: &Connectors, name: &str, redirect: &url::Url) -> Result<url::Url> {
    let (known, settings) = tokio::try_join!(connectors.known(), connectors.services.settings())?;
    let begun = SignIn::new(&connectors.services, known.entry(name)?, &settings)?.begin(redirect).await;
    begun.map_err(|error| error.within(format_args!("connector `{name}`")))
}

fn secrets_prefix(name: &str) -> String {
    format!("mcp/{}/", slug(name))
}
