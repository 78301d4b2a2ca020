//! Envelope encryption: each secret under its own data key, and that under the scope's key or KMS.
//!
//! The format is in `docs/storage.md`. Records written by a release must open in every later one.

use aes_gcm::aead::{Aead, Generate, KeyInit, Payload};
use aes_gcm::{Aes256Gcm, Nonce};
use base64::prelude::{BASE64_STANDARD, Engine};
use hkdf::Hkdf;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::deployment::{Deployment, Key, Keys, Scope};
use crate::egress::Egress;
use crate::error::{Code, Error, Result};
use crate::redact::Secret;

const NONCE_BYTES: usize = 12;

#[derive(Serialize, Deserialize)]
#[serde(tag = "scheme")]
pub enum Sealed {
    #[serde(rename = "plain")]
    Plain { value: String },
    #[serde(rename = "aes-256-gcm")]
    Local(Envelope),
    #[serde(rename = "aws-kms")]
    Kms(Envelope),
}

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    /// The fingerprint of the scope's key, or the KMS key's id.
    key: String,
    wrapped_key: String,
    ciphertext: String,
}

/// One scope's keys, given or derived from the master keys.
pub struct ScopeKeys {
    pub current: Option<Key>,
    pub previous: Vec<Key>,
}

/// The keys that this process holds for one scope.
pub struct Keyring {
    scope: Scope,
    keys: ScopeKeys,
    #[cfg(feature = "kms")]
    kms: Option<super::kms::Kms>,
}

impl Sealed {
    pub fn parse(name: &str, record: &[u8]) -> Result<Self> {
        // The parser's own message could quote a value.
        serde_json::from_slice(record).map_err(|_| {
            Code::StoreDamaged.error(format_args!("the record of the secret `{name}` is damaged, or from a newer muaz"))
        })
    }
}

impl ScopeKeys {
    pub fn new(keys: &Keys, scope: &Scope) -> Self {
        let derived = |master: &Option<Key>| master.as_ref().map(|master| scope_key(master, scope));
        let given = |key: &Option<Key>| key.as_ref().map(|key| Key::new(Box::new(*key.expose_secret())));
        Self {
            current: derived(&keys.master).or_else(|| given(&keys.scope)),
            previous: derived(&keys.master_previous).into_iter().chain(given(&keys.scope_previous)).collect(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Key> {
        self.current.iter().chain(&self.previous)
    }
}

impl Keyring {
    #[cfg_attr(not(feature = "kms"), expect(unused_variables))]
    pub fn new(deployment: &Deployment, egress: &Egress, scope: &Scope) -> Self {
        let keys = &deployment.keys;
        Self {
            scope: scope.clone(),
            keys: ScopeKeys::new(keys, scope),
            #[cfg(feature = "kms")]
            kms: keys.kms_key_id.as_ref().map(|id| super::kms::Kms::new(id, egress, scope)),
        }
    }

    /// Names the key that new records go under, if there is one.
    pub fn fingerprint(&self) -> Option<String> {
        #[cfg(feature = "kms")]
        if let Some(kms) = &self.kms {
            return Some(kms.key_id.clone());
        }
        self.keys.current.as_ref().map(fingerprint)
    }

    pub(super) fn is_current(&self, record: &Sealed) -> bool {
        match record {
            Sealed::Plain { .. } => false,
            Sealed::Local(envelope) | Sealed::Kms(envelope) => self.fingerprint().as_ref() == Some(&envelope.key),
        }
    }

    pub async fn seal(&self, name: &str, value: &Secret) -> Result<Sealed> {
        let context = self.context(name);
        let envelope = |key: String, data_key: &Key, wrapped: &[u8]| -> Result<Envelope> {
            let ciphertext = BASE64_STANDARD.encode(encrypt(data_key, &context, value.expose().as_bytes())?);
            Ok(Envelope { key, wrapped_key: BASE64_STANDARD.encode(wrapped), ciphertext })
        };
        #[cfg(feature = "kms")]
        if let Some(kms) = &self.kms {
            let (data_key, wrapped) = kms.new_data_key().await?;
            return envelope(kms.key_id.clone(), &data_key, &wrapped).map(Sealed::Kms);
        }
        let key = self.keys.current.as_ref().ok_or_else(|| {
            Code::SecretsUnavailable.error("there is no key to encrypt with").hint("set MUAZ_MASTER_KEY")
        })?;
        let data_key = Key::init_with_mut(|bytes| rand::fill(bytes));
        let wrapped = encrypt(key, &context, data_key.expose_secret())?;
        envelope(fingerprint(key), &data_key, &wrapped).map(Sealed::Local)
    }

    pub async fn open(&self, name: &str, record: &Sealed) -> Result<Secret> {
        let envelope = match record {
            Sealed::Plain { value } => return Ok(Secret::new(value)),
            Sealed::Local(envelope) | Sealed::Kms(envelope) => envelope,
        };
        let context = self.context(name);
        let damaged = || {
            let cause = "it was changed, or copied from another scope or name";
            Code::StoreDamaged.error(format_args!("the secret `{name}` does not open: {cause}"))
        };
        let decoded = |field: &str| BASE64_STANDARD.decode(field).map_err(|_| damaged());
        let wrapped = decoded(&envelope.wrapped_key)?;
        let data_key = match record {
            #[cfg(feature = "kms")]
            Sealed::Kms(_) if let Some(kms) = &self.kms => {
                kms.unwrap_key(wrapped).await.map_err(|error| match error.code {
                    Code::WrongKey if kms.key_id != envelope.key => self.wrong_key(name, record, envelope),
                    Code::WrongKey => damaged(),
                    _ => error,
                })?
            }
            _ => {
                let key = self.keys.all().find(|key| fingerprint(key) == envelope.key);
                let key = key.ok_or_else(|| self.wrong_key(name, record, envelope))?;
                decrypt(key, &context, &wrapped).and_then(|bytes| to_key(&bytes)).ok_or_else(damaged)?
            }
        };
        let value = decrypt(&data_key, &context, &decoded(&envelope.ciphertext)?).ok_or_else(damaged)?;
        std::str::from_utf8(&value).map(Secret::new).map_err(|_| damaged())
    }

    /// Neither a scope nor a name can hold a NUL, so no two pairs give the same bytes.
    fn context(&self, name: &str) -> Vec<u8> {
        format!("muaz secret v1\0{}\0{name}", self.scope).into_bytes()
    }

    fn wrong_key(&self, name: &str, record: &Sealed, envelope: &Envelope) -> Error {
        let fix = match record {
            Sealed::Kms(_) => "set MUAZ_KMS_KEY_ID to the key that sealed it",
            _ => "set the key that sealed it as MUAZ_MASTER_KEY, or as MUAZ_MASTER_KEY_PREVIOUS",
        };
        let held = self.fingerprint().map_or_else(|| "no key".into(), |key| format!("key {key}"));
        Code::WrongKey
            .error(format_args!("the secret `{name}` is under key {}, and this process has {held}", envelope.key))
            .hint(fix)
    }
}

pub fn scope_key(master: &Key, scope: &Scope) -> Key {
    derive_key(master, "muaz scope key v1", scope.as_str())
}

pub fn derive_key(from: &Key, salt: &str, info: &str) -> Key {
    Key::init_with_mut(|key| {
        Hkdf::<Sha256>::new(Some(salt.as_bytes()), from.expose_secret())
            .expand(info.as_bytes(), key)
            .expect("32 bytes is a valid length for HKDF-SHA256");
    })
}

pub(super) fn to_key(bytes: &[u8]) -> Option<Key> {
    Some(Key::new(Box::new(bytes.try_into().ok()?)))
}

fn fingerprint(key: &Key) -> String {
    hex::encode(&Sha256::new_with_prefix(b"muaz key fingerprint v1").chain_update(key.expose_secret()).finalize()[..8])
}

/// A random nonce, followed by the ciphertext and its tag.
fn encrypt(key: &Key, aad: &[u8], msg: &[u8]) -> Result<Vec<u8>> {
    let nonce = Nonce::generate();
    let sealed = Aes256Gcm::new(key.expose_secret().into()).encrypt(&nonce, Payload { msg, aad });
    Ok([&nonce[..], &sealed.map_err(|error| Code::Internal.error(error))?].concat())
}

fn decrypt(key: &Key, aad: &[u8], sealed: &[u8]) -> Option<secrecy::zeroize::Zeroizing<Vec<u8>>> {
    let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>()?;
    Aes256Gcm::new(key.expose_secret().into()).decrypt(nonce.into(), Payload { msg, aad }).ok().map(Into::into)
}
