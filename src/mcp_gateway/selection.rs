//! Selections and MCP session ids. Both are signed, not stored, so any process of the scope can check one.
//!
//! A selection is its expiry, a nonce, two short hashes for each candidate (of its id and of its definition),
//! and a signature over those and the caller. Only its use is stored, as a mark that one process alone can make.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::Caller;
use super::clients::Client;
use crate::connectors::Tool;
use crate::error::{Code, Error, Result};
use crate::services::Services;

pub const LIFETIME_SECS: u32 = 300;
const KEY: &str = "state/selection-key";
const USED: &str = "state/selections/";
/// A mark outlives its selection by this much, for processes whose clocks differ.
const SKEW_SECS: u32 = 120;
const SWEEP_SECS: u32 = 30;
const SIGNATURE: usize = 12;
const HASH: usize = 3;

pub struct Selections {
    services: Arc<Services>,
    key: OnceCell<Hmac<Sha256>>,
    swept_at: AtomicU32,
}

/// One candidate of a genuine selection.
pub struct Selection {
    /// The expiry and the nonce.
    head: [u8; 12],
    version: Vec<u8>,
}

impl Selections {
    pub(super) fn new(services: Arc<Services>) -> Self {
        Self { services, key: OnceCell::new(), swept_at: AtomicU32::new(0) }
    }

    pub async fn new_session(&self, client: &Client) -> Result<String> {
        self.seal(&["session", client.identity()], rand::random::<[u8; 12]>().into()).await
    }

    pub async fn is_session(&self, client: &Client, id: &str) -> Result<bool> {
        Ok(self.unseal(&["session", client.identity()], id).await?.is_some())
    }

    pub(super) async fn issue(&self, caller: &Caller, tools: &[&Tool]) -> Result<String> {
        self.issue_until(now() + LIFETIME_SECS, caller, tools).await
    }

    pub(super) async fn open(&self, caller: &Caller, id: &str, tool_id: &str) -> Result<Selection> {
        let body = self.unseal(&binding(caller), id).await?;
        let parts = body.as_deref().and_then(<[u8]>::split_first_chunk::<12>);
        let (head, candidates) =
            parts.ok_or_else(|| refuse("this selection was not given to this client and session"))?;
        if std::array::from_fn(|at| head[at]) < now().to_be_bytes() {
            return Err(refuse("this selection has expired"));
        }
        let wanted = hash(head, tool_id.as_bytes());
        let version = candidates.chunks(2 * HASH).find_map(|candidate| candidate.strip_prefix(&wanted));
        Ok(Selection {
            head: *head,
            version: version.ok_or_else(|| refuse("that tool is not one of this selection's candidates"))?.into(),
        })
    }

    pub(super) async fn spend(&self, selection: &Selection) -> Result<()> {
        if now() >= self.swept_at.load(Ordering::Relaxed) + SWEEP_SECS {
            self.swept_at.store(now(), Ordering::Relaxed);
            tokio::spawn(sweep(self.services.clone()));
        }
        let first = self.services.store.documents.mark(&format!("{USED}{}", hex::encode(selection.head))).await?;
        first.then_some(()).ok_or_else(|| refuse("this selection has been used"))
    }

    async fn issue_until(&self, expiry: u32, caller: &Caller, tools: &[&Tool]) -> Result<String> {
        let head = [&expiry.to_be_bytes()[..], &rand::random::<[u8; 8]>()].concat();
        let candidates = tools.iter().flat_map(|tool| [hash(&head, tool.id.as_bytes()), hash(&head, tool.digest())]);
        self.seal(&binding(caller), head.iter().copied().chain(candidates.flatten()).collect()).await
    }

    async fn seal(&self, binding: &[&str], mut body: Vec<u8>) -> Result<String> {
        let signature = self.mac(binding, &body).await?.finalize().into_bytes();
        body.extend(&signature[..SIGNATURE]);
        Ok(BASE64_URL_SAFE_NO_PAD.encode(body))
    }

    async fn unseal(&self, binding: &[&str], sealed: &str) -> Result<Option<Vec<u8>>> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).unwrap_or_default();
        let Some((body, signature)) = bytes.split_last_chunk::<SIGNATURE>() else { return Ok(None) };
        Ok(self.mac(binding, body).await?.verify_truncated_left(signature).ok().map(|()| body.into()))
    }

    async fn mac(&self, binding: &[&str], body: &[u8]) -> Result<Hmac<Sha256>> {
        let load = async || {
            let mut key = Vec::new();
            let keep_or_make = |old: Option<&[u8]>| {
                key = old.map_or_else(|| hex::encode(rand::random::<[u8; 32]>()).into(), Vec::from);
                Ok(Some(key.clone()))
            };
            self.services.store.documents.update(KEY, keep_or_make).await?;
            Hmac::new_from_slice(&key).map_err(|error| Code::Internal.error(error))
        };
        let mac = self.key.get_or_try_init(load).await?.clone();
        Ok(binding.iter().fold(mac, |mac, part| mac.chain_update(part).chain_update([0])).chain_update(body))
    }
}

impl Selection {
    /// Whether the tool is defined as it was when it was offered.
    pub fn saw(&self, tool: &Tool) -> bool {
        self.version == hash(&self.head, tool.digest())
    }
}

/// Marks begin with their expiry, so the stale ones are listed first.
async fn sweep(services: Arc<Services>) -> Result<()> {
    let (documents, oldest) = (&services.store.documents, format!("{USED}{:08x}", now() - SKEW_SECS));
    for path in documents.list(USED).await?.iter().take_while(|path| **path < oldest) {
        documents.unmark(path).await?;
    }
    Ok(())
}

fn binding(caller: &Caller) -> [&str; 3] {
    ["selection", caller.client.identity(), caller.session.as_deref().unwrap_or_default()]
}

/// Short, since a model has to copy it, and salted, so that nobody can prepare a collision.
fn hash(salt: &[u8], bytes: &[u8]) -> [u8; HASH] {
    let digest = Sha256::new().chain_update(salt).chain_update(bytes).finalize();
    std::array::from_fn(|at| digest[at])
}

fn now() -> u32 {
    jiff::Timestamp::now().as_second() as u32
}

fn refuse(cause: &str) -> Error {
    Code::InvalidOrExpiredSelection.error(cause).hint("call find_tool again")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::deployment::{Deployment, Environment, Role};

    #[tokio::test]
    async fn an_old_or_altered_selection_is_refused_and_its_mark_is_swept() {
        let environment = Environment::from_iter([("MUAZ_STORE", "memory"), ("MUAZ_HOME", "/nonexistent")]);
        let (services, _) =
            Services::connect(Deployment::read(environment, None, Role::Command).unwrap()).await.unwrap();
        let (selections, caller) =
            (Selections::new(services.clone()), Caller { client: Client::admin(), session: None });
        let tool = Tool::new("s", json!({"name": "t"})).unwrap();
        let refusal = async |id: &str| selections.open(&caller, id, "s/t").await.err().unwrap().message;

        let old = selections.issue_until(now() - 1, &caller, &[&tool]).await.unwrap();
        assert_eq!(refusal(&old).await, "this selection has expired");
        let fresh = selections.issue(&caller, &[&tool]).await.unwrap();
        for at in 0..fresh.len() {
            let altered =
                format!("{}{}{}", &fresh[..at], if &fresh[at..=at] == "A" { "B" } else { "A" }, &fresh[at + 1..]);
            assert!(refusal(&altered).await.contains("not given"));
        }

        let documents = &services.store.documents;
        documents.mark(&format!("{USED}{:08x}00", now() - SKEW_SECS - 1)).await.unwrap();
        let selection = selections.open(&caller, &fresh, "s/t").await.unwrap();
        selections.spend(&selection).await.unwrap();
        sweep(services.clone()).await.unwrap();
        assert_eq!(documents.list(USED).await.unwrap(), [format!("{USED}{}", hex::encode(selection.head))]);
    }
}
