//! Putting a plugin's files in the store, and taking them out, whole or not at all.
//!
//! On the filesystem the plugin's folder is exchanged in one step. Elsewhere the files are written under a new
//! revision, which nothing reads until one write of `plugins.yaml` names it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::archive::Package;
use super::folder::SIDE_BY_SIDE;
use super::manifest::VALUES;
use super::{Entry, FILE, home};
use crate::error::Result;
use crate::services::Services;
use crate::settings::yaml;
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

/// `fresh` is its entry if it is not installed yet; otherwise the entry stays, with `key` pinned.
pub async fn put(services: &Services, package: Package, fresh: Option<Entry>, key: Option<String>) -> Result<()> {
    let (documents, name) = (&services.store.documents, &package.manifest.name);
    let entry = |old: Option<Entry>, revision| Entry {
        revision,
        key: key.clone(),
        ..fresh.clone().or(old).unwrap_or_default()
    };
    if documents.on_disk(FILE).is_some() {
        // An entry with no files is no plugin, while files with no entry would be one that has lost its key.
        if fresh.is_some() {
            edit_entry(services, name, |old| Ok(Some(entry(old, None)))).await?;
        }
        documents.replace_folder(&home(name), Some(package.files), VALUES).await?;
        edit_entry(services, name, |old| Ok(Some(entry(old, None)))).await?;
        return delete_under(services, &format!("{REVISIONS}/{name}/"), |_| true).await;
    }
    let id = Uuid::now_v7();
    let write = |(path, bytes): (String, bytes::Bytes)| async move {
        documents.swap(&format!("{}/{path}", revision(name, id)), None, Some(bytes)).await.map(drop)
    };
    stream::iter(package.files).map(write).buffer_unordered(SIDE_BY_SIDE).try_collect::<()>().await?;
    let before = edit_entry(services, name, |old| Ok(Some(entry(old, Some(id))))).await?;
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
    let documents = &services.store.documents;
    if documents.on_disk(FILE).is_some() {
        documents.replace_folder(&home(name), None, VALUES).await?;
    }
    edit_entry(services, name, |_| Ok(None)).await?;
    delete_under(services, &format!("{}/", home(name)), |_| true).await?;
    delete_under(services, &format!("{REVISIONS}/{name}/"), |_| true).await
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
