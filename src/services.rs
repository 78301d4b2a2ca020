//! One scope's foundations, opened together and shared by everything above them.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::audit::{Actor, Audit};
use crate::deployment::Deployment;
use crate::egress::Egress;
use crate::error::Result;
use crate::secrets::Vault;
use crate::settings::models::{self, Models};
use crate::settings::{Pins, Settings, config, yaml};
use crate::store::{Site, Store};

pub struct Services {
    pub deployment: Arc<Deployment>,
    pub pins: Arc<Pins>,
    pub egress: Egress,
    pub store: Store,
    pub vault: Vault,
}

impl Services {
    /// Opens the deployment's scope, without yet asking the store anything. The site goes with it, for
    /// the caller to drop unless it is an operator's command.
    pub async fn connect(deployment: Deployment) -> Result<(Arc<Self>, Site)> {
        let pins = Arc::new(Pins::load(&deployment)?);
        let egress = Egress::new(deployment.proxies.clone());
        let site = Site::connect(&deployment, &egress).await?;
        let deployment = Arc::new(deployment);
        let store = site.open(&deployment.scope)?;
        let vault = Vault::new(&deployment, &egress, &site, &deployment.scope, &store);
        Ok((Arc::new(Self { deployment, pins, egress, store, vault }), site))
    }

    /// Read at each use, so that no edit needs a restart.
    pub async fn settings(&self) -> Result<Settings> {
        self.settings_in(&self.bytes(config::FILE).await?)
    }

    /// The settings that this content of `config.yaml` gives.
    pub fn settings_in(&self, saved: &[u8]) -> Result<Settings> {
        let settings = Settings::new(parse(config::FILE, saved)?, self.pins.clone())?;
        crate::telemetry::follow(settings.telemetry.otlp_endpoint.as_ref());
        Ok(settings)
    }

    pub async fn models(&self) -> Result<Models> {
        Models::layer(self.read(models::FILE).await?, &self.deployment, &self.pins)
    }

    pub async fn read<T: DeserializeOwned + Default + Clone + Send + 'static>(&self, path: &str) -> Result<T> {
        parse(path, &self.bytes(path).await?)
    }

    /// A document's content; a missing one is empty.
    pub async fn bytes(&self, path: &str) -> Result<bytes::Bytes> {
        Ok(self.store.documents.get(path).await?.map(|document| document.bytes).unwrap_or_default())
    }

    /// Records how an action ended, and passes its outcome on.
    pub async fn audited<T>(&self, actor: Actor, action: &str, target: &str, outcome: Result<T>) -> Result<T> {
        let written =
            Audit::ended(actor, action, target, outcome.as_ref().map(|_| "ok")).write(&self.store.journal).await;
        outcome.and_then(|value| written.map(|()| value))
    }
}

/// Most installs lack some of the files, and then need not start the parser.
fn parse<T: DeserializeOwned + Default + Clone + Send + 'static>(path: &str, bytes: &[u8]) -> Result<T> {
    if bytes.is_empty() { Ok(T::default()) } else { yaml::parse_again(path, bytes) }
}
