//! Signing in to an HTTP connector. rmcp speaks the protocol; what it learns rests in the secret store,
//! so that any process of the scope can finish a sign-in or refresh a token.

mod client;
mod flow;

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, CredentialStore, InMemoryCredentialStore,
    OAuthClientConfig, StoredCredentials,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use self::client::Client;
pub use self::flow::{Callback, complete};
use super::{Entry, OAuthClient, Transport, slug};
use crate::error::{Code, Error, Result, causes};
use crate::redact::Secret;
use crate::secrets::Author;
use crate::services::Services;
use crate::settings::Settings;
use crate::text;

/// A token this near its end is renewed first.
const MARGIN_SECS: u64 = 30;
/// Longer than a request for a token may take.
const LOCK: SignedDuration = SignedDuration::from_secs(25);

/// One connector's sign-in.
#[derive(Clone)]
pub struct SignIn {
    services: Arc<Services>,
    settings: Settings,
    name: String,
    url: Url,
    given: OAuthClient,
    author: Author,
}

/// muaz as one authorization server knows it, and the tokens that it has from there.
#[derive(Clone, Serialize, Deserialize)]
struct Account {
    /// The connector's address. Tokens are never sent to another.
    url: Url,
    resource: String,
    metadata: AuthorizationMetadata,
    client_id: String,
    client_secret: Option<String>,
    redirect_uri: String,
    credentials: Option<StoredCredentials>,
}

/// The names of what a connector's sign-in keeps in the secret store begin with this.
pub fn secrets_prefix(name: &str) -> String {
    format!("oauth/{}/", slug(name))
}

fn document(name: &str, part: &str) -> String {
    format!("state/oauth/{}.{part}", slug(name))
}

/// Removes what a connector's sign-in keeps outside the secret store.
pub async fn forget(services: &Services, name: &str) -> Result<()> {
    for part in ["challenge", "pending"] {
        services.store.documents.delete(&document(name, part)).await?;
    }
    Ok(())
}

/// The error for a server's 401 or 403. Its challenge is kept, as it names the scopes to ask for.
pub(super) async fn login_required(services: &Services, entry: &Entry, challenge: String) -> Error {
    if !uses_oauth(entry) {
        return Code::CredentialMissing
            .error("the server refused its Authorization header")
            .hint("check the secret that it refers to");
    }
    // One with a key of another kind has most likely had that refused, unless the server points to its OAuth.
    let has_key = entry.connector.as_ref().is_ok_and(|connector| {
        matches!(connector.transport, Transport::Http { oauth: None, .. }) && connector.references().next().is_some()
    });
    if has_key && !challenge.contains("resource_metadata") {
        return Code::CredentialMissing
            .error("the server refused its key")
            .hint("check the secret that it refers to; if it signs in with OAuth, set `\"oauth\": true`");
    }
    let _ = services
        .store
        .documents
        .put(&document(&entry.name, "challenge"), text::head(&challenge, 4000).as_bytes())
        .await;
    sign_in_first(&entry.name)
}

pub fn sign_in_first(name: &str) -> Error {
    let name = shlex::try_quote(name).unwrap_or_default();
    Code::OauthLoginRequired.error("it needs a sign-in").hint(format_args!("run `muaz mcp login {name}`"))
}

/// Any HTTP connector that brings no credentials of its own may be asked to sign in.
fn uses_oauth(entry: &Entry) -> bool {
    matches!(entry.connector.as_ref().map(|connector| &connector.transport),
        Ok(Transport::Http { headers, .. }) if !headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")))
}

impl SignIn {
    pub fn new(services: &Arc<Services>, entry: &Entry, settings: &Settings) -> Result<Self> {
        match &entry.connector.as_ref().map_err(Error::clone)?.transport {
            Transport::Http { url, oauth, .. } if uses_oauth(entry) => Ok(Self {
                services: services.clone(),
                settings: settings.clone(),
                name: entry.name.clone(),
                url: url.clone(),
                given: oauth.clone().unwrap_or_default(),
                author: entry.author,
            }),
            _ => Err(Error::invalid(format_args!("connector `{}` does not sign in with OAuth", entry.name))),
        }
    }

    /// Whether it is known to need a sign-in: the server has asked, or the entry says OAuth and there is no token.
    pub async fn is_needed(&self, declared: bool) -> Result<bool> {
        let asked = self.services.store.documents.get(&document(&self.name, "challenge")).await?.is_some();
        Ok(asked || (declared && self.account().await?.is_none_or(|account| account.access_token().is_none())))
    }

    /// The token to send, renewed if it has expired or is the one that the server has just `rejected`.
    /// However many calls and processes need that at once, it is renewed once.
    pub(super) async fn token(&self, rejected: Option<&Secret>) -> Result<Option<Secret>> {
        let usable = |account: &Account| {
            account.access_token().filter(|token| {
                !account.has_expired() && rejected.is_none_or(|rejected| rejected.expose() != token.expose())
            })
        };
        let (documents, lock) = (&self.services.store.documents, document(&self.name, "lock"));
        loop {
            let Some(account) = self.account().await?.filter(|account| account.credentials.is_some()) else {
                return Ok(None);
            };
            if let Some(token) = usable(&account) {
                return Ok(Some(token));
            }
            let held = documents.get(&lock).await?;
            let until = held.as_ref().and_then(|held| String::from_utf8_lossy(&held.bytes).parse::<Timestamp>().ok());
            if until.is_none_or(|until| until < Timestamp::now())
                && documents.swap(&lock, held.as_ref(), Some((Timestamp::now() + LOCK).to_string().into())).await?
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        // A task of its own: dropped after the server has replaced the refresh token, it would lose the sign-in.
        let (this, rejected) = (self.clone(), rejected.cloned());
        let renewal = tokio::spawn(async move {
            let renewed = this.renew(rejected).await;
            this.services.store.documents.delete(&lock).await.and(renewed)
        });
        renewal.await.map_err(|error| Code::Internal.error(error))?
    }

    async fn renew(&self, rejected: Option<Secret>) -> Result<Option<Secret>> {
        let Some(mut account) = self.account().await? else { return Ok(None) };
        let spent = |token: &Secret| {
            account.has_expired() || rejected.as_ref().is_some_and(|rejected| rejected.expose() == token.expose())
        };
        if !account.access_token().is_some_and(|token| spent(&token)) {
            return Ok(account.access_token());
        }
        let (manager, tokens) = self.manager_for(&account).await?;
        account.credentials = match manager.refresh_token().await {
            Ok(_) => tokens.load().await.map_err(refused)?,
            Err(AuthError::TokenRefreshRejected(_) | AuthError::AuthorizationRequired) => None,
            // The server may only be down, so the credentials stay.
            Err(error) => return Err(refused(error)),
        };
        self.save("account", &account).await.map(|()| account.access_token())
    }

    async fn manager(&self, resource: Option<String>) -> Result<AuthorizationManager> {
        let client = Client { sign_in: self.clone(), resource };
        let url = self.services.vault.expand_query(&self.url, self.author).await?;
        AuthorizationManager::new_with_oauth_http_client(url.as_str(), Arc::new(client)).await.map_err(refused)
    }

    /// A manager that carries on from a saved account, and the place where it will put new tokens.
    async fn manager_for(&self, account: &Account) -> Result<(AuthorizationManager, InMemoryCredentialStore)> {
        let (mut manager, tokens) =
            (self.manager(Some(account.resource.clone())).await?, InMemoryCredentialStore::new());
        if let Some(credentials) = &account.credentials {
            tokens.save(credentials.clone()).await.map_err(refused)?;
        }
        manager.set_credential_store(tokens.clone());
        manager.set_metadata(account.metadata.clone());
        manager.configure_client(account.client()).map_err(refused)?;
        Ok((manager, tokens))
    }

    async fn account(&self) -> Result<Option<Account>> {
        Ok(self.load::<Account>("account").await?.filter(|account| account.url == self.url))
    }

    async fn load<T: DeserializeOwned>(&self, part: &str) -> Result<Option<T>> {
        let record = self.services.vault.get(&format!("{}{part}", secrets_prefix(&self.name))).await?;
        Ok(record.and_then(|record| serde_json::from_str(record.expose()).ok()))
    }

    async fn save(&self, part: &str, record: &impl Serialize) -> Result<()> {
        let record = Secret::unlisted(text::to_value(record).to_string());
        self.services.vault.set(&format!("{}{part}", secrets_prefix(&self.name)), &record).await.map(drop)
    }
}

impl Account {
    fn client(&self) -> OAuthClientConfig {
        self.client_secret
            .iter()
            .fold(OAuthClientConfig::new(&self.client_id, &self.redirect_uri), OAuthClientConfig::with_client_secret)
    }

    fn response(&self) -> serde_json::Value {
        text::to_value(self.credentials.as_ref().and_then(|credentials| credentials.token_response.as_ref()))
    }

    fn access_token(&self) -> Option<Secret> {
        let response = self.response();
        response["refresh_token"]
            .as_str()
            .into_iter()
            .chain(self.client_secret.as_deref())
            .for_each(crate::redact::remember);
        response["access_token"].as_str().map(Secret::new)
    }

    fn has_expired(&self) -> bool {
        let received = self.credentials.as_ref().and_then(|credentials| credentials.token_received_at);
        received.zip(self.response()["expires_in"].as_u64()).is_some_and(|(received, lifetime)| {
            Timestamp::now().as_second().cast_unsigned()
                >= received.saturating_add(lifetime - MARGIN_SECS.min(lifetime / 2))
        })
    }
}

fn refused(error: AuthError) -> Error {
    super::connection::failed(format_args!("OAuth failed: {}", causes(&error)))
}
