//! The OS keychain: Secret Service on Linux, the login keychain on macOS.

use std::time::Duration;

use keyring::Entry;

use crate::deployment::Scope;
use crate::error::{Code, Error, Result, blocking, causes};
use crate::redact::Secret;

/// Long enough for a person to answer an unlock prompt.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Keychain {
    service: String,
}

impl Keychain {
    pub fn new(location: &str, scope: &Scope) -> Self {
        Self { service: format!("muaz:{}:{location}", scope.encoded()) }
    }

    pub async fn reach(&self) -> Result<()> {
        self.with_entry("probe", |_| Ok(())).await.map(drop)
    }

    pub async fn get(&self, name: &str) -> Result<Secret> {
        self.with_entry(name, Entry::get_password).await?.map(Secret::new).ok_or_else(|| {
            Code::CredentialMissing
                .error(format_args!("the secret `{name}` was kept in an OS keychain, but this one does not have it"))
                .hint(format_args!("store it again with `muaz secret set {name}`"))
        })
    }

    pub async fn set(&self, name: &str, value: &Secret) -> Result<()> {
        let value = value.clone();
        let stored = self.with_entry(name, move |entry| entry.set_password(value.expose())).await?;
        stored.ok_or_else(|| unreachable("it has no default collection"))
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        self.with_entry(name, Entry::delete_credential).await.map(drop)
    }

    /// `None` where the keychain has no such entry.
    async fn with_entry<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Entry) -> keyring::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (service, name) = (self.service.clone(), name.to_owned());
        let outcome = blocking(move || {
            Entry::store_status().as_ref().map_err(|error| unreachable(&causes(error)))?;
            match Entry::new(&service, &name).and_then(|entry| work(&entry)) {
                Err(keyring::Error::NoEntry) => Ok(None),
                outcome => outcome.map(Some).map_err(|error| unreachable(&causes(&error))),
            }
        });
        tokio::time::timeout(PATIENCE, outcome).await.map_err(|_| unreachable("it did not answer"))?
    }
}

fn unreachable(cause: &str) -> Error {
    Code::SecretsUnavailable
        .error(format_args!("the OS keychain, which holds this scope's secrets, cannot be reached: {cause}"))
        .hint("run muaz in your desktop session, with the keychain unlocked")
}
