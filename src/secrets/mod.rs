//! The vault, and `${NAME}` references to it.
//!
//! Nothing is cached, so a changed secret takes effect at its next use. The store knows the name of
//! every secret, even one whose value is in the OS keychain: looking up a name that is not there
//! never touches the keychain, and a keychain that is out of reach never looks empty.

mod envelope;
mod keychain;
#[cfg(feature = "kms")]
mod kms;
mod reference;

use std::sync::Arc;

use serde::Serialize;

pub use self::envelope::{Keyring, ScopeKeys, Sealed, derive_key, scope_key};
use self::keychain::Keychain;
pub use self::reference::{Author, Reference, is_literal, names_in};
use crate::deployment::{Deployment, Scope, StoreLocation};
use crate::egress::Egress;
use crate::error::{Code, Error, Result};
use crate::redact::Secret;
use crate::store::{Documents, Site, Store};
use crate::text;

const MAX_VALUE_BYTES: usize = 64 << 10;

pub struct Vault {
    deployment: Arc<Deployment>,
    records: Documents,
    keychain_names: Documents,
    keychain: Keychain,
    keyring: Keyring,
}

/// Where a value went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Keychain,
    Encrypted,
    Plain,
}

#[derive(Default, Serialize)]
pub struct Rotation {
    pub current: usize,
    /// Under another key, or not encrypted: rewritten, or in a check only counted.
    pub stale: usize,
}

impl Vault {
    pub fn new(deployment: &Arc<Deployment>, egress: &Egress, site: &Site, scope: &Scope, store: &Store) -> Self {
        let location = match &deployment.store {
            StoreLocation::Files(dir) => {
                crate::deployment::resolve_links(dir).unwrap_or(dir.clone()).display().to_string()
            }
            _ => site.describe(),
        };
        Self {
            deployment: deployment.clone(),
            records: store.secret_records.clone(),
            keychain_names: store.keychain_names.clone(),
            keychain: Keychain::new(&location, scope),
            keyring: Keyring::new(deployment, egress, scope),
        }
    }

    pub fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    pub async fn get(&self, name: &str) -> Result<Option<Secret>> {
        match tokio::try_join!(self.records.get(name), self.keychain_names.get(name))? {
            (Some(record), _) => self.open(name, &record.bytes).await.map(Some),
            (None, Some(_)) => self.keychain.get(name).await.map(Some),
            (None, None) => Ok(None),
        }
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        let (mut names, more) = tokio::try_join!(self.records.list(""), self.keychain_names.list(""))?;
        names.extend(more);
        names.sort();
        names.dedup();
        Ok(names)
    }

    pub async fn set(&self, name: &str, value: &Secret) -> Result<Place> {
        check_name(name)?;
        match value.expose().len() {
            0 => return Err(Error::invalid("a secret's value cannot be empty")),
            1..=MAX_VALUE_BYTES => {}
            _ => return Err(Code::TooLarge.error("a secret's value is at most 64 KiB")),
        }
        if self.prefers_keychain() {
            match self.keychain.set(name, value).await {
                Ok(()) => {
                    self.keychain_names.put(name, b"true").await?;
                    return self.records.delete(name).await.map(|_| Place::Keychain);
                }
                Err(error) if !self.keychain_names.list("").await?.is_empty() => return Err(error),
                Err(_) if self.deployment.store.is_database() => return Err(no_safe_place()),
                Err(error) => tracing::debug!("{error}"),
            }
        }
        let (record, place) = match self.keyring.fingerprint() {
            Some(_) => (self.keyring.seal(name, value).await?, Place::Encrypted),
            None => (Sealed::Plain { value: value.expose().into() }, Place::Plain),
        };
        self.records.put(name, &text::to_json(&record)).await.map(|()| place)
    }

    /// Tells whether there was such a secret.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        let in_keychain = self.keychain_names.get(name).await?.is_some();
        if in_keychain {
            self.keychain.remove(name).await?;
            self.keychain_names.delete(name).await?;
        }
        Ok(self.records.delete(name).await? || in_keychain)
    }

    /// Erases the scope's values from the keychain, for a purge, which sweeps the names itself.
    pub async fn clear_keychain(&self) -> Result<()> {
        for name in self.keychain_names.list("").await? {
            self.keychain.remove(&name).await?;
        }
        Ok(())
    }

    /// Where a new secret would go.
    pub async fn backend(&self) -> Result<Place> {
        if self.prefers_keychain() {
            match self.keychain.reach().await {
                Ok(()) => return Ok(Place::Keychain),
                Err(error) if !self.keychain_names.list("").await?.is_empty() => return Err(error),
                Err(_) if self.deployment.store.is_database() => return Err(no_safe_place()),
                Err(_) => {}
            }
        }
        Ok(if self.keyring.fingerprint().is_some() { Place::Encrypted } else { Place::Plain })
    }

    /// Puts every record under the current key. Each is one atomic swap, so this can stop anywhere.
    pub async fn rotate(&self, check_only: bool) -> Result<Rotation> {
        let mut rotation = Rotation::default();
        for name in self.records.list("").await? {
            while let Some(seen) = self.records.get(&name).await? {
                if self.keyring.is_current(&Sealed::parse(&name, &seen.bytes)?) {
                    rotation.current += 1;
                    break;
                }
                let done = check_only || {
                    let record = self.keyring.seal(&name, &self.open(&name, &seen.bytes).await?).await?;
                    self.records.swap(&name, Some(&seen), Some(text::to_json(&record).into())).await?
                };
                if done {
                    rotation.stale += 1;
                    break;
                }
            }
        }
        Ok(rotation)
    }

    async fn open(&self, name: &str, record: &[u8]) -> Result<Secret> {
        match Sealed::parse(name, record)? {
            // muaz never writes one there, so someone else did.
            Sealed::Plain { .. } if self.deployment.store.is_database() => {
                Err(Code::StoreDamaged.error(format_args!("the record of the secret `{name}` is not encrypted")))
            }
            record => self.keyring.open(name, &record).await,
        }
    }

    fn prefers_keychain(&self) -> bool {
        match self.deployment.store {
            // The keychain is the operator's, and a hub's tenant always has a key.
            StoreLocation::Files(_) => self.deployment.tenant.is_none(),
            StoreLocation::Memory => false,
            _ => self.keyring.fingerprint().is_none(),
        }
    }
}

fn no_safe_place() -> Error {
    Code::SecretsUnavailable
        .error("there is no safe place for a secret: the store is a database, with no key and no OS keychain")
        .hint("set MUAZ_MASTER_KEY to the output of `openssl rand -base64 32`")
}

pub fn check_name(name: &str) -> Result<()> {
    let fits = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte));
    if !fits || !(1..=200).contains(&name.len()) {
        // What was given is not quoted: it may be a value, pasted in the wrong place.
        return Err(Error::invalid("a secret's name has 1 to 200 letters, digits, `_`, `-`, `.` and `/`"));
    }
    if name.starts_with("MUAZ_") {
        return Err(Error::invalid(format_args!("`{name}` cannot name a secret: MUAZ_* is muaz's own")));
    }
    Ok(())
}
