//! The two halves of a sign-in, which may run in different processes.

use jiff::{SignedDuration, Timestamp};
use rmcp::transport::auth::{
    CredentialStore, InMemoryStateStore, OAuthClientConfig, StateStore, StoredAuthorizationState,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

use super::{Account, SignIn, document, refused, secrets_prefix};
use crate::audit::Actor;
use crate::connectors::Connectors;
use crate::connectors::entry::is_on_this_machine;
use crate::error::{Code, Error, Result};
use crate::text;

const LIFETIME: SignedDuration = SignedDuration::from_mins(10);

/// The query that the authorization server sends the browser back with.
#[derive(Deserialize)]
pub struct Callback {
    state: String,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

/// In the secret store, apart from the account in use, which an abandoned sign-in must not disturb.
#[derive(Serialize, Deserialize)]
struct Pending {
    account: Account,
    state: StoredAuthorizationState,
}

/// A document that leads from a callback to its connector, and whose removal makes the state single-use.
#[derive(Serialize, Deserialize)]
struct Ticket {
    connector: String,
    state_sha256: String,
    expires_at: Timestamp,
}

impl SignIn {
    /// Finds the authorization server, registers if need be, and gives the address for the user to open.
    pub async fn begin(&self, redirect: &Url) -> Result<Url> {
        let documents = &self.services.store.documents;
        let challenge = self.services.bytes(&document(&self.name, "challenge")).await?;
        let challenge = std::str::from_utf8(&challenge).ok().filter(|challenge| !challenge.is_empty());
        let (mut manager, states) = (self.manager(None).await?, InMemoryStateStore::new());
        manager.set_state_store(states.clone());
        let metadata = manager.resolve_metadata_from_challenge(challenge).await.map_err(refused)?.metadata;
        manager.set_metadata(metadata.clone());

        let same_server = |old: &Account| {
            (&old.metadata.issuer, &old.metadata.token_endpoint) == (&metadata.issuer, &metadata.token_endpoint)
        };
        let old = self.account().await?.filter(|old| same_server(old) && old.credentials.is_some());
        // Asking for more must not give up what was granted.
        let mut scopes = manager.select_initial_scopes(&[]).await;
        scopes.extend(old.iter().flat_map(|old| &old.credentials).flat_map(|old| old.granted_scopes.clone()));
        let scopes: Vec<&str> =
            indexmap::IndexSet::<&str>::from_iter(scopes.iter().map(String::as_str)).into_iter().collect();

        let mut client = OAuthClientConfig::new(self.given.client_id.clone().unwrap_or_default(), redirect.as_str());
        if let Some(template) = &self.given.client_secret {
            client = client.with_client_secret(self.services.vault.expand(template, self.author).await?.expose());
        }
        let client = match old.filter(|old| old.redirect_uri == redirect.as_str()) {
            _ if self.given.client_id.is_some() => client,
            Some(old) => old.client(),
            None => {
                let kind = if is_on_this_machine(redirect) { "native" } else { "web" };
                manager.configure_client(client.with_application_type(kind)).map_err(refused)?;
                let registered = manager.register_client("muaz", redirect.as_str(), &scopes).await;
                registered.map_err(|error| {
                    refused(error).hint("if the server gave you a client id, pass it with --client-id")
                })?
            }
        };
        manager.configure_client(client.clone()).map_err(refused)?;
        let url = Url::parse(&manager.get_authorization_url(&scopes).await.map_err(refused)?).ok();
        let url = url
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Error::invalid("the sign-in address is not a web address"))?;

        let parameter = |wanted: &str| {
            url.query_pairs().find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned()).unwrap_or_default()
        };
        let state = states
            .load(&parameter("state"))
            .await
            .map_err(refused)?
            .ok_or_else(|| Code::Internal.error("the sign-in has no state"))?;
        let OAuthClientConfig { client_id, client_secret, redirect_uri, .. } = client;
        let account = Account {
            url: self.url.clone(),
            resource: parameter("resource"),
            metadata,
            client_id,
            client_secret,
            redirect_uri,
            credentials: None,
        };
        self.save("pending", &Pending { account, state }).await?;
        let ticket = Ticket {
            connector: self.name.clone(),
            state_sha256: digest(&parameter("state")),
            expires_at: Timestamp::now() + LIFETIME,
        };
        documents.put(&document(&self.name, "pending"), &text::to_json(&ticket)).await.map(|()| url)
    }

    async fn finish(&self, callback: &Callback) -> Result<()> {
        let pending = self.load::<Pending>("pending").await?;
        self.services.vault.remove(&format!("{}pending", secrets_prefix(&self.name))).await?;
        let Pending { mut account, state } =
            pending.filter(|pending| pending.account.url == self.url).ok_or_else(unknown)?;
        let code = callback.code.as_deref().ok_or_else(|| {
            let reason = callback
                .error_description
                .as_ref()
                .or(callback.error.as_ref())
                .map_or("no code came back", String::as_str);
            Error::invalid(format_args!("the sign-in was refused: {}", text::one_line(reason, 300)))
        })?;
        let ((mut manager, tokens), states) = (self.manager_for(&account).await?, InMemoryStateStore::new());
        states.save(&callback.state, state).await.map_err(refused)?;
        manager.set_state_store(states);
        manager
            .exchange_code_for_token_with_issuer(code, &callback.state, callback.iss.as_deref())
            .await
            .map_err(refused)?;
        account.credentials = tokens.load().await.map_err(refused)?;
        self.save("account", &account).await?;
        super::forget(&self.services, &self.name).await
    }
}

/// Finishes the sign-in that a callback's state belongs to, and gives its connector's name.
pub async fn complete(connectors: &Connectors, actor: Actor, callback: &Callback) -> Result<String> {
    let services = &connectors.services;
    let documents = &services.store.documents;
    for path in documents.list("state/oauth/").await?.iter().filter(|path| path.ends_with(".pending")) {
        let Some(seen) = documents.get(path).await? else { continue };
        let Ok(Ticket { connector, state_sha256, expires_at }) = serde_json::from_slice(&seen.bytes) else { continue };
        if state_sha256 == digest(&callback.state)
            && documents.swap(path, Some(&seen), None).await?
            && expires_at > Timestamp::now()
        {
            let (known, settings) = tokio::try_join!(connectors.known(), services.settings())?;
            let finished = SignIn::new(services, known.entry(&connector)?, &settings)?.finish(callback).await;
            return services.audited(actor, "connector.login", &connector, finished).await.map(|()| connector);
        }
    }
    Err(unknown())
}

fn digest(state: &str) -> String {
    hex::encode(Sha256::digest(state))
}

fn unknown() -> Error {
    Error::not_found("this sign-in is unknown, has expired, or has been used")
}
