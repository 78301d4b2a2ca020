//! Registries: a signed index, and the archives that it names by their hashes.
//!
//! The signature covers the whole index, so it binds each plugin's name and version to its content, and all of
//! them to the serial.

use std::collections::BTreeMap;
use std::time::Duration;

use minisign_verify::{PublicKey, Signature};
use reqwest::{Method, Request, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

use super::Folder;
use super::archive::{MAX_ARCHIVE_BYTES, Package};
use super::manifest::version;
use crate::egress::{Reach, read_capped};
use crate::error::{Code, Error, Result, blocking};
use crate::services::Services;
use crate::settings::Settings;
use crate::settings::config::Registry;
use crate::{redact, text};

const STATE: &str = "registry-state.json";
const BUILT_IN: &str = "builtin";
const MAX_INDEX_BYTES: usize = 16 << 20;
const INDEX_TIMEOUT: Duration = Duration::from_secs(30);
const ARCHIVE_TIMEOUT: Duration = Duration::from_secs(300);

/// `index.json`. Keys that this version does not know are passed over.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    pub serial: u64,
    #[serde(default)]
    pub plugins: Vec<Offer>,
    /// Entries for the connector catalog.
    #[serde(default)]
    pub connectors: Vec<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub name: String,
    pub version: String,
    #[serde(default)]
    pub description: String,
    /// The archive's address, which may be relative to the index's.
    pub url: String,
    pub sha256: String,
}

/// An index that has passed its checks.
pub struct Listing {
    pub registry: String,
    pub index: Index,
    /// The trusted key that signed it.
    pub key: Option<String>,
    /// `None` for the one inside the binary.
    remote: Option<Registry>,
}

/// The registries that the settings name, none of which has been asked anything yet.
pub struct Registries<'a> {
    services: &'a Services,
    settings: Settings,
}

impl<'a> Registries<'a> {
    pub async fn open(services: &'a Services) -> Result<Self> {
        Ok(Self { services, settings: services.settings().await? })
    }

    /// In order of precedence.
    pub fn names(&self) -> Vec<&str> {
        let named: Vec<&str> = self.settings.plugin_registries.iter().flatten().map(|one| &*one.name).collect();
        if named.is_empty() && !self.settings.pins().pins_registries() { vec![BUILT_IN] } else { named }
    }

    /// The first that has the plugin. One that fails is an error, since the next might have another's by that name.
    pub async fn offering(&self, plugin: &str) -> Result<Option<Listing>> {
        for name in self.names() {
            let listing = self.listing(name).await?;
            if listing.offer(plugin).is_some() {
                return Ok(Some(listing));
            }
        }
        Ok(None)
    }

    pub async fn listings(&self) -> Result<Vec<Listing>> {
        futures_util::future::try_join_all(self.names().into_iter().map(|name| self.listing(name))).await
    }

    pub async fn listing(&self, name: &str) -> Result<Listing> {
        match self.settings.plugin_registries.iter().flatten().find(|registry| registry.name == name) {
            Some(registry) => self.fetch(registry).await.map_err(|error| error.within(format!("registry `{name}`"))),
            None if name == BUILT_IN && !self.settings.pins().pins_registries() => self.built_in().await,
            None => Err(Error::not_found(format_args!("`plugin_registries` has no registry `{name}`"))),
        }
    }

    /// The plugin that an offer stands for, if the archive is the one that the index describes.
    pub async fn package(&self, listing: &Listing, offer: &Offer) -> Result<Package> {
        let Some(registry) = &listing.remote else { return self.built_in_package(&offer.name).await };
        let url = registry.index_url.join(&offer.url).map_err(|error| Error::invalid(error).within("its address"))?;
        let archive = self.get(Some(registry), &url, MAX_ARCHIVE_BYTES).await?.ok_or_else(|| missing(&url))?;
        let wanted = offer.clone();
        let package = blocking(move || match sha256(&archive).eq_ignore_ascii_case(&wanted.sha256) {
            true => Package::unpack(&archive),
            false => Err(Code::BadChecksum.error("its archive does not match the SHA-256 in the index")),
        });
        let package = package.await?;
        let (name, version) = (&package.manifest.name, &package.manifest.version);
        if (name, version) != (&offer.name, &offer.version) {
            return Err(Error::invalid(format_args!(
                "the index says {}, but the archive holds {name} {version}",
                offer.version
            )));
        }
        Ok(package)
    }

    /// An archive that no registry vouches for.
    pub async fn download(&self, url: &Url) -> Result<Package> {
        let archive = self.get(None, url, MAX_ARCHIVE_BYTES).await?.ok_or_else(|| missing(url))?;
        blocking(move || Package::unpack(&archive)).await
    }

    async fn fetch(&self, registry: &Registry) -> Result<Listing> {
        let mut signature_url = registry.index_url.clone();
        signature_url.set_path(&format!("{}.minisig", registry.index_url.path()));
        let signature = async {
            if registry.trusted_keys.is_empty() {
                Ok(None)
            } else {
                self.get(Some(registry), &signature_url, 16 << 10).await
            }
        };
        let (bytes, signature) =
            tokio::try_join!(self.get(Some(registry), &registry.index_url, MAX_INDEX_BYTES), signature)?;
        let bytes = bytes.ok_or_else(|| missing(&registry.index_url))?;
        let key = signer(registry, &bytes, signature.as_deref())?;
        let index = Index::parse("its index", &bytes)?;
        self.note_serial(&registry.name, index.serial).await?;
        Ok(Listing { registry: registry.name.clone(), index, key, remote: Some(registry.clone()) })
    }

    async fn note_serial(&self, registry: &str, serial: u64) -> Result<()> {
        let edit = |old: Option<&[u8]>| {
            let mut seen: BTreeMap<String, u64> = old.map_or(Ok(BTreeMap::new()), |old| parse_json(STATE, old))?;
            match seen.insert(registry.into(), serial) {
                Some(highest) if serial < highest => Err(Code::Untrusted
                    .error(format_args!("its index has serial {serial}, older than the {highest} already seen"))
                    .hint("it may be a replay; its owner can publish it again with a higher serial")),
                _ => Ok(Some(text::to_json(&seen))),
            }
        };
        self.services.store.documents.update(STATE, edit).await
    }

    /// `None` if the server has no such file.
    async fn get(&self, registry: Option<&Registry>, url: &Url, limit: usize) -> Result<Option<Vec<u8>>> {
        let admit = |url: &Url| match registry {
            _ if url.scheme() != "https" && !registry.is_some_and(|registry| registry.allow_plaintext) => {
                let error = Code::Untrusted.error(format_args!("{} is not HTTPS", redact::url(url)));
                Err(if registry.is_some() { error.hint("`allow_plaintext: true` permits that") } else { error })
            }
            Some(_) if self.settings.pins().pins_registries() => Ok(Reach::Private),
            _ => self.settings.admit_url("plugin", url),
        };
        let fetch = async {
            let response = self.services.egress.follow(Request::new(Method::GET, url.clone()), admit).await?;
            match response.status() {
                StatusCode::NOT_FOUND => Ok(None),
                status if status.is_success() => match read_capped(response, limit).await? {
                    (body, false) => Ok(Some(body)),
                    _ => Err(Code::TooLarge.error(format_args!(
                        "{} is over the limit of {} KiB",
                        redact::url(url),
                        limit >> 10
                    ))),
                },
                status => Err(Code::Network.error(format_args!("{} answered with HTTP {status}", redact::url(url)))),
            }
        };
        let patience = if limit == MAX_ARCHIVE_BYTES { ARCHIVE_TIMEOUT } else { INDEX_TIMEOUT };
        let late =
            |_| Code::Network.error(format_args!("{} took over {} seconds", redact::url(url), patience.as_secs()));
        tokio::time::timeout(patience, fetch).await.map_err(late)?
    }

    async fn built_in(&self) -> Result<Listing> {
        let mut index = Index::default();
        for name in Folder::built_in_registry().names(self.services).await? {
            index.plugins.push(Offer::of(&self.built_in_package(&name).await?, String::new(), &[]));
        }
        Ok(Listing { registry: BUILT_IN.into(), index, key: None, remote: None })
    }

    async fn built_in_package(&self, name: &str) -> Result<Package> {
        Package::new(Folder::built_in_registry().join(name).tree(self.services).await?)
    }
}

impl Index {
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        parse_json(name, bytes)
    }
}

impl Offer {
    pub fn of(package: &Package, url: String, archive: &[u8]) -> Self {
        let super::manifest::Manifest { name, version, description, .. } = &package.manifest;
        Self {
            name: name.clone(),
            version: version.clone(),
            description: description.clone(),
            url,
            sha256: sha256(archive),
        }
    }
}

impl Listing {
    /// The highest version of each plugin.
    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        let mut offers: Vec<&Offer> = self.index.plugins.iter().collect();
        offers.sort_by_cached_key(|offer| version(&offer.version).ok());
        offers.into_iter().map(|offer| (&offer.name, offer)).collect::<BTreeMap<_, _>>().into_values()
    }

    pub fn offer(&self, name: &str) -> Option<&Offer> {
        self.offers().find(|offer| offer.name == name)
    }
}

/// Which of the registry's own keys signed its index. A signature that is there must be good.
fn signer(registry: &Registry, index: &[u8], signature: Option<&[u8]>) -> Result<Option<String>> {
    let refuse = |cause: &str| Code::Untrusted.error(cause);
    let Some(signature) = signature else {
        let cause =
            if registry.trusted_keys.is_empty() { "it has no `trusted_keys`" } else { "its index is not signed" };
        let error = refuse(cause)
            .hint("an index is signed with `minisign -Sm index.json`; `require_signed: false` admits one that is not");
        return if registry.require_signed { Err(error) } else { Ok(None) };
    };
    let signature = Signature::decode(&text::decode(signature)).map_err(|_| refuse("its signature file is damaged"))?;
    let mut failure = refuse("its index is signed by a key that is not among its `trusted_keys`");
    for written in &registry.trusted_keys {
        // People paste the whole of minisign.pub.
        let written = written.trim().lines().last().unwrap_or_default().trim();
        let key = PublicKey::from_base64(written)
            .map_err(|_| Code::InvalidSettings.error("one of its `trusted_keys` is not a minisign public key"))?;
        match key.verify(index, &signature, false) {
            Ok(()) => return Ok(Some(written.into())),
            Err(minisign_verify::Error::UnexpectedKeyId) => {}
            Err(minisign_verify::Error::UnexpectedAlgorithm) => failure = refuse("its index has a legacy signature"),
            Err(_) => failure = refuse("its index has changed since it was signed"),
        }
    }
    Err(failure)
}

fn parse_json<T: serde::de::DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_str(&text::decode(bytes))
        .map_err(|error| Code::InvalidSettings.error(format_args!("{name}: {error}")))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn missing(url: &Url) -> Error {
    Code::Network.error(format_args!("{} answered with HTTP 404", redact::url(url)))
}
