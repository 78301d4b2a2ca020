//! Data keys that AWS KMS makes and wraps, with the scope as encryption context.

use std::collections::HashMap;
use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_sdk_kms::Client;
use aws_sdk_kms::primitives::Blob;
use aws_sdk_kms::types::DataKeySpec;
use secrecy::ExposeSecret;
use tokio::sync::{Mutex, OnceCell};

use super::envelope::to_key;
use crate::deployment::{Key, Scope};
use crate::egress::{Egress, aws};
use crate::error::{Code, Error, Result, causes};

const CONTEXT_KEY: &str = "muaz:scope";
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Kms {
    pub key_id: String,
    scope: Scope,
    egress: Egress,
    client: OnceCell<Client>,
    /// Saves a call to KMS at each turn. A changed secret has a new data key, so this is never stale.
    unwrapped: Mutex<HashMap<Vec<u8>, Key>>,
}

impl Kms {
    pub fn new(key_id: &str, egress: &Egress, scope: &Scope) -> Self {
        let (key_id, scope, egress) = (key_id.to_owned(), scope.clone(), egress.clone());
        Self { key_id, scope, egress, client: OnceCell::new(), unwrapped: Mutex::default() }
    }

    /// A data key, and its wrapped form.
    pub async fn new_data_key(&self) -> Result<(Key, Vec<u8>)> {
        let request = self.client().await.generate_data_key().key_id(&self.key_id).key_spec(DataKeySpec::Aes256);
        let reply = request.encryption_context(CONTEXT_KEY, self.scope.as_str()).send().await;
        let reply = reply.map_err(|error| self.failure(&causes(&error)))?;
        let wrapped = reply.ciphertext_blob.clone().ok_or_else(|| self.failure("its reply has no wrapped key"))?;
        Ok((self.key(reply.plaintext())?, wrapped.into_inner()))
    }

    pub async fn unwrap_key(&self, wrapped: Vec<u8>) -> Result<Key> {
        let mut unwrapped = self.unwrapped.lock().await;
        if !unwrapped.contains_key(&wrapped) {
            let request = self.client().await.decrypt().key_id(&self.key_id).ciphertext_blob(Blob::new(&*wrapped));
            let reply = request.encryption_context(CONTEXT_KEY, self.scope.as_str()).send().await.map_err(|error| {
                let refusal = error.as_service_error();
                if refusal
                    .is_some_and(|error| error.is_incorrect_key_exception() || error.is_invalid_ciphertext_exception())
                {
                    Code::WrongKey.error(causes(&error))
                } else {
                    self.failure(&causes(&error))
                }
            })?;
            unwrapped.insert(wrapped.clone(), self.key(reply.plaintext())?);
        }
        Ok(Key::new(Box::new(*unwrapped[&wrapped].expose_secret())))
    }

    async fn client(&self) -> &Client {
        let timeouts = TimeoutConfig::builder().operation_timeout(TIMEOUT).build();
        let connect = async || Client::new(&aws::loader(&self.egress).timeout_config(timeouts).load().await);
        self.client.get_or_init(connect).await
    }

    fn key(&self, plaintext: Option<&Blob>) -> Result<Key> {
        plaintext.and_then(|blob| to_key(blob.as_ref())).ok_or_else(|| self.failure("its reply has no 256-bit key"))
    }

    fn failure(&self, cause: &str) -> Error {
        Code::SecretsUnavailable
            .error(format_args!("AWS KMS failed for key {}: {cause}", self.key_id))
            .for_operator("AWS KMS failed")
    }
}
