//! Named clients and their tokens. The document holds hashes; the tokens are in the secret store.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use crate::audit::Actor;
use crate::connectors::Known;
use crate::error::{Code, Error, Result};
use crate::redact::Secret;
use crate::services::Services;
use crate::settings::ToolName;
use crate::store::Cached;
use crate::text;

pub const ADMIN: &str = "admin";
pub const AGENT: &str = "agent";
const DOCUMENT: &str = "state/clients.json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[schema(as = ClientRole)]
pub enum Role {
    #[value(skip)]
    Admin,
    /// Calls tools at /mcp
    #[default]
    Agent,
    /// Uses sessions and /v1
    Chat,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub name: String,
    #[serde(default)]
    pub role: Role,
    /// `server/tool` or `server/*`. With none, every enabled tool.
    #[serde(default)]
    pub tools: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Client {
    pub name: String,
    pub role: Role,
    pub tools: Vec<String>,
    token_sha256: String,
    /// Not in the document: a hub or a sign-in proxy vouches for it at each request.
    #[serde(skip)]
    visiting: bool,
}

pub struct Clients {
    services: Arc<Services>,
    all: Cached<Vec<Arc<Client>>>,
}

impl Client {
    pub fn admin() -> Arc<Self> {
        static ONLY: LazyLock<Arc<Client>> = LazyLock::new(|| Client::vouched_for(ADMIN, Role::Admin));
        ONLY.clone()
    }

    pub fn vouched_for(name: &str, role: Role) -> Arc<Self> {
        Arc::new(Self { name: name.into(), role, tools: Vec::new(), token_sha256: name.into(), visiting: true })
    }

    /// Not shared with an earlier client of the same name.
    pub fn identity(&self) -> &str {
        &self.token_sha256
    }

    pub fn may_call(&self, tool: &ToolName) -> bool {
        let covers = |id: &String| ToolName::Connector(id.clone()).covers(tool);
        self.role != Role::Chat && (self.tools.is_empty() || self.tools.iter().any(covers))
    }

    /// Has part of the hash, so that processes that race to add a client write different secrets.
    fn secret(&self) -> String {
        format!("client/{}.{}", self.name, text::head(&self.token_sha256, 8))
    }
}

impl Clients {
    pub fn new(services: Arc<Services>) -> Self {
        Self { services, all: Cached::default() }
    }

    pub async fn list(&self) -> Result<Vec<Grant>> {
        let all = self.all().await?;
        let grant =
            |client: &Arc<Client>| Grant { name: client.name.clone(), role: client.role, tools: client.tools.clone() };
        Ok([Client::admin()].iter().chain(&*all).map(grant).collect())
    }

    pub async fn with_token(&self, token: &str) -> Result<Option<Arc<Client>>> {
        let hash = hash(token.trim());
        Ok(self
            .all()
            .await?
            .iter()
            .find(|client| client.token_sha256.as_bytes().ct_eq(hash.as_bytes()).into())
            .cloned())
    }

    /// Fails once the client has been revoked.
    pub async fn confirm(&self, client: &Client) -> Result<()> {
        if client.visiting || self.all().await?.iter().any(|known| known.identity() == client.identity()) {
            return Ok(());
        }
        Err(Code::Unauthorized
            .error(format_args!("the client `{}` has been revoked", client.name))
            .hint("ask the gateway's owner to add it again"))
    }

    /// `agent` is made when it is first wanted.
    pub async fn named(&self, actor: Actor, name: &str) -> Result<Arc<Client>> {
        let find = async || Ok::<_, Error>(self.all().await?.iter().find(|client| client.name == name).cloned());
        if name == ADMIN {
            return Ok(Client::admin());
        }
        if name == AGENT && find().await?.is_none() {
            let made = self.create(actor, Grant { name: AGENT.into(), role: Role::Agent, tools: Vec::new() }).await;
            made.map(drop).or_else(|error| if error.code == Code::AlreadyExists { Ok(()) } else { Err(error) })?;
        }
        find().await?.ok_or_else(|| unknown(name))
    }

    /// Of any client but the admin.
    pub async fn token(&self, client: &Client) -> Result<Secret> {
        self.services.vault.get(&client.secret()).await?.ok_or_else(|| {
            Code::CredentialMissing
                .error(format_args!("the token of `{}` is not in the secret store", client.name))
                .hint("revoke the client, and add it again")
        })
    }

    pub async fn add(&self, actor: Actor, known: &Known, grant: Grant) -> Result<Secret> {
        let Grant { name, role, tools } = &grant;
        let fits = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !fits || !(1..=64).contains(&name.len()) {
            return Err(Error::invalid("a client's name has 1 to 64 letters, digits, `_` and `-`"));
        }
        if name == ADMIN || *role == Role::Admin {
            return Err(
                Error::invalid("there is one admin, whose token is the gateway's").hint("`muaz token admin` prints it")
            );
        }
        if *role == Role::Chat && !tools.is_empty() {
            return Err(Error::invalid("a chat client calls no tools at /mcp, so it takes no list of them"));
        }
        let exists = |id: &str| match id.strip_suffix("/*") {
            Some(server) => known.entries.contains_key(server),
            None => known.tool(id).is_some_and(|tool| tool.id == id),
        };
        if let Some(id) = tools.iter().find(|id| !exists(id)) {
            return Err(Error::not_found(format_args!("there is no known tool `{}`", text::head(id, 200)))
                .hint("`muaz mcp tools` lists them"));
        }
        self.create(actor, grant).await
    }

    pub async fn revoke(&self, actor: Actor, name: &str) -> Result<()> {
        if name == ADMIN {
            return Err(Error::invalid("the admin cannot be revoked")
                .hint("change MUAZ_GATEWAY_TOKEN or delete the file `gateway-token`, and restart"));
        }
        let mut secret = String::new();
        let remove = |clients: &mut Vec<Arc<Client>>| {
            secret = clients
                .remove(clients.iter().position(|client| client.name == name).ok_or_else(|| unknown(name))?)
                .secret();
            Ok(())
        };
        self.services.audited(actor, "client.revoke", name, self.change(remove).await).await?;
        self.services.vault.remove(&secret).await.map(drop)
    }

    async fn create(&self, actor: Actor, Grant { name, role, tools }: Grant) -> Result<Secret> {
        let token = Secret::new(hex::encode(rand::random::<[u8; 32]>()));
        let client = Arc::new(Client { name, role, tools, token_sha256: hash(token.expose()), visiting: false });
        self.services.vault.set(&client.secret(), &token).await?;
        let add = |clients: &mut Vec<Arc<Client>>| {
            if clients.iter().any(|other| other.name == client.name) {
                return Err(Code::AlreadyExists
                    .error(format_args!("there is already a client `{}`", client.name))
                    .hint("revoke it first"));
            }
            clients.push(client.clone());
            Ok(())
        };
        let outcome = self.change(add).await;
        if outcome.as_ref().is_err_and(|error| error.code == Code::AlreadyExists) {
            self.services.vault.remove(&client.secret()).await?;
        }
        self.services.audited(actor, "client.add", &client.name, outcome).await.map(|()| token)
    }

    async fn all(&self) -> Result<Arc<Vec<Arc<Client>>>> {
        let read = || async { parse(&self.services.bytes(DOCUMENT).await?) };
        self.all.get(&self.services.store.documents, &[DOCUMENT], read).await
    }

    async fn change(&self, mut change: impl FnMut(&mut Vec<Arc<Client>>) -> Result<()> + Send) -> Result<()> {
        let edit = |old: Option<&[u8]>| {
            let mut clients = parse(old.unwrap_or_default())?;
            change(&mut clients).map(|()| Some(text::to_json(&clients)))
        };
        self.services.store.documents.update(DOCUMENT, edit).await
    }
}

fn parse(bytes: &[u8]) -> Result<Vec<Arc<Client>>> {
    serde_json::from_slice(if bytes.is_empty() { b"[]" } else { bytes })
        .map_err(|error| Code::StoreDamaged.error(format_args!("{DOCUMENT} is damaged: {error}")))
}

fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

fn unknown(name: &str) -> Error {
    Error::not_found(format_args!("there is no client `{}`", text::head(name, 64)))
        .hint("`muaz client list` shows them")
}
