//! Putting a plugin's files in the store, and taking them out, whole or not at all.
//!
//! On the filesystem the plugin's folder is exchanged in one step. Elsewhere the files are written under a new
//! revision, which nothing reads until one write of `plugins.yaml` names it. Of two installs at once, a lock or that
//! write admits one.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::archive::Package;
use super::folder::SIDE_BY_SIDE;
use super::manifest::{self, VALUES};
use super::{Entry, FILE, home};
use crate::error::{Code, Error, IoContext, Result, blocking};
use crate::services::Services;
use crate::settings::yaml;
use crate::store::local_files;
use crate::text;

const REVISIONS: &str = "state/plugins";
/// A younger revision may be one that another process is still writing.
const ABANDONED: Duration = Duration::from_secs(3600);

pub(super) fn revision(plugin: &str, id: Uuid) -> String {
    format!("{REVISIONS}/{plugin}/{id}")
}

/// Whether a document is one that never changes.
pub(super) fn is_in_revision(path: &str) -> bool {
    path.starts_with(REVISIONS)
}

pub fn taken(name: &str) -> Error {
    Code::AlreadyExists.error(format_args!("`{name}` is already installed")).hint(format_args!(
        "`muaz plugins update {name}` renews it from where it came; to change that, remove it first"
    ))
}

/// `fresh` is its entry if it is not installed yet; otherwise the entry stays, with `key` pinned.
pub async fn put(services: &Services, package: Package, fresh: Option<Entry>, key: Option<String>) -> Result<()> {
    let (documents, name) = (&services.store.documents, &package.manifest.name);
    let gone = || Error::not_found(format_args!("`{name}` was removed meanwhile"));
    let entry = |old: Option<Entry>, revision: Option<Uuid>| -> Result<Option<Entry>> {
        Ok(Some(Entry { revision, key: key.clone(), ..fresh.clone().or(old).ok_or_else(gone)? }))
    };
    let lock = lock(services).await?;
    let listed = services.read::<BTreeMap<String, Entry>>(FILE).await?.remove(name);
    let seen = listed.as_ref().and_then(|entry| entry.revision);
    let folder = seen.map_or_else(|| home(name), |id| revision(name, id));
    if fresh.is_some() && documents.get(&format!("{folder}/{}", manifest::FILE)).await?.is_some() {
        return Err(taken(name));
    }
    if fresh.is_none() && listed.is_none() {
        return Err(gone());
    }
    if lock.is_some() {
        // An entry with no files is no plugin, while files with no entry would be one that has lost its key.
        if fresh.is_some() {
            edit_entry(services, name, |old| entry(old, None)).await?;
        }
        documents.replace_folder(&home(name), Some(package.files), VALUES).await?;
        edit_entry(services, name, |old| entry(old, None)).await?;
        return delete_under(services, &format!("{REVISIONS}/{name}/"), |_| true).await;
    }
    let id = Uuid::now_v7();
    let write = |(path, bytes): (String, bytes::Bytes)| async move {
        documents.swap(&format!("{}/{path}", revision(name, id)), None, Some(bytes)).await.map(drop)
    };
    stream::iter(package.files).map(write).buffer_unordered(SIDE_BY_SIDE).try_collect::<()>().await?;
    let switch = |old: Option<Entry>| match old.as_ref().and_then(|old| old.revision) {
        Some(other) if fresh.is_some() && other != id && Some(other) != seen => Err(taken(name)),
        _ => entry(old, Some(id)),
    };
    let before = match edit_entry(services, name, switch).await {
        Err(error) if matches!(error.code, Code::AlreadyExists | Code::NotFound) => {
            delete_under(services, &format!("{}/", revision(name, id)), |_| true).await?;
            return Err(error);
        }
        outcome => outcome?,
    };
    // The one before stays, for the turns that are reading it.
    let (kept, cutoff) =
        (before.and_then(|entry| entry.revision), jiff::Timestamp::now().as_second() - ABANDONED.as_secs() as i64);
    let is_old = |other: Uuid| other.get_timestamp().is_some_and(|made| (made.to_unix().0 as i64) < cutoff);
    let stale =
        |rest: &str| rest.get(..36).and_then(|id| id.parse().ok()).is_some_and(|id| Some(id) != kept && is_old(id));
    delete_under(services, &format!("{REVISIONS}/{name}/"), stale).await
}

/// Removes its files, its entry and the values of its settings.
pub async fn remove(services: &Services, name: &str) -> Result<()> {
    let lock = lock(services).await?;
    if lock.is_some() {
        services.store.documents.replace_folder(&home(name), None, VALUES).await?;
    }
    edit_entry(services, name, |_| Ok(None)).await?;
    delete_under(services, &format!("{}/", home(name)), |_| true).await?;
    delete_under(services, &format!("{REVISIONS}/{name}/"), |_| true).await
}

/// On the filesystem a plugin's folder and its entry change apart, so one install or removal goes on at a time.
async fn lock(services: &Services) -> Result<Option<File>> {
    let Some(dir) = services.store.documents.on_disk("plugins") else { return Ok(None) };
    services.store.admit_write().await?;
    blocking(move || {
        local_files::create_dir(&dir)?;
        File::open(&dir).and_then(|file| file.lock().map(|()| Some(file))).at("lock", &dir)
    })
    .await
}

/// Changes one entry of `plugins.yaml`, and gives what it was.
pub async fn edit_entry(
    services: &Services,
    name: &str,
    edit: impl Fn(Option<Entry>) -> Result<Option<Entry>> + Sync,
) -> Result<Option<Entry>> {
    let mut before = None;
    let change = |old: Option<&[u8]>| {
        let old = old.unwrap_or_default();
        before = yaml::parse::<BTreeMap<String, Entry>>(FILE, old)?.remove(name);
        let mut tree = yaml::parse_mapping(FILE, old)?;
        match edit(before.clone())? {
            Some(entry) => tree.insert(name.into(), text::to_value(entry)),
            None => tree.shift_remove(name),
        };
        yaml::rewrite(FILE, old, &tree).map(Some)
    };
    services.store.documents.update(FILE, change).await?;
    Ok(before)
}

/// `wanted` is given the rest of each path.
pub async fn delete_under(services: &Services, prefix: &str, wanted: impl Fn(&str) -> bool) -> Result<()> {
    let documents = &services.store.documents;
    let mut paths = documents.list(prefix).await?;
    paths.retain(|path| wanted(&path[prefix.len()..]));
    let delete = |path: String| async move { documents.delete(&path).await.map(drop) };
    stream::iter(paths).map(delete).buffer_unordered(SIDE_BY_SIDE).try_collect().await
}
