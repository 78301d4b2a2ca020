//! Copies on disk, under `cache/`, of what rests in the binary or a database and is needed as files.
//!
//! A mirror is named by a hash of its content, and is put in place whole. It is not synced: it lists its own files,
//! and each use puts back any that a power cut or a cleaner has taken. A process holds a shared lock on each one that
//! it has used, so that no sweep takes it away.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{Folder, Plugin, install};
use crate::deployment::Deployment;
use crate::error::{IoContext, Result, blocking, lock};
use crate::services::Services;
use crate::store::{Durability, Tree, local_files};
use crate::text;

const DAY: Duration = Duration::from_secs(24 * 3600);
const NAME_BYTES: usize = 12;
/// In each mirror: the size of each of its files.
const LISTING: &str = ".muaz-mirror.json";

static HELD: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());

/// The folder itself if it is on disk, and otherwise its mirror.
pub async fn on_disk(services: &Services, folder: &Folder) -> Result<PathBuf> {
    if let Some(dir) = folder.on_disk() {
        return Ok(dir.into());
    }
    let (name, tree) = identify(services, folder).await?;
    let dir = cache(&services.deployment)?.join(name);
    if !(hold(&dir) && is_whole(&dir)) {
        let tree = if let Some(tree) = tree { tree } else { folder.tree(services).await? };
        services.store.admit_write().await?;
        let target = dir.clone();
        blocking(move || write(&target, tree)).await?;
        lock(&HELD).remove(&dir);
        hold(&dir);
    }
    Ok(dir)
}

fn is_whole(dir: &Path) -> bool {
    let listing = std::fs::read(dir.join(LISTING)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    listing
        .is_some_and(|sizes: BTreeMap<String, usize>| sizes.iter().all(|(path, size)| has_size(&dir.join(path), *size)))
}

fn has_size(file: &Path, size: usize) -> bool {
    file.metadata().is_ok_and(|found| found.is_file() && found.len() == size as u64)
}

/// Makes the mirror, or mends the one that is there, which running programs may be using.
fn write(dir: &Path, mut tree: Tree) -> Result<()> {
    tree.remove(LISTING);
    let listing = text::to_json(&tree.iter().map(|(path, bytes)| (path, bytes.len())).collect::<BTreeMap<_, _>>());
    tree.insert(LISTING.into(), listing.into());
    let staged = local_files::stage_tree(dir.parent().unwrap_or(dir), &tree, Durability::Written)?;
    if std::fs::rename(staged.path(), dir).is_ok() {
        return Ok(());
    }
    for (path, _) in tree.iter().filter(|(path, bytes)| *path == LISTING || !has_size(&dir.join(path), bytes.len())) {
        let file = dir.join(path);
        local_files::create_dir(file.parent().unwrap_or(dir))?;
        std::fs::rename(staged.path().join(path), &file).at("create", &file)?;
    }
    Ok(())
}

/// A folder's mirror's name, and its files if they had to be read for that.
async fn identify(services: &Services, folder: &Folder) -> Result<(String, Option<Tree>)> {
    let (mut hash, mut tree) = (Sha256::new(), None);
    match folder {
        // Its path stands for its content, so it need not be fetched to be found.
        Folder::Stored(path) if install::is_in_revision(path) => hash.update(path),
        _ => {
            for (path, bytes) in tree.insert(folder.tree(services).await?).iter() {
                hash.update(format!("{path}\0{}\0", bytes.len()));
                hash.update(bytes);
            }
        }
    }
    Ok((hex::encode(&hash.finalize()[..NAME_BYTES]), tree))
}

/// Tells whether the mirror is there.
fn hold(dir: &Path) -> bool {
    let mut held = lock(&HELD);
    if held.contains_key(dir) && dir.is_dir() {
        return true;
    }
    // A sweep moves a mirror away before it lets go of it.
    let locked = File::open(dir).ok().filter(|file| file.lock_shared().is_ok() && dir.is_dir());
    locked.map(|file| held.insert(dir.into(), file)).is_some()
}

fn cache(deployment: &Deployment) -> Result<PathBuf> {
    if let Some(dir) = deployment.state_dir() {
        return Ok(dir.join("cache"));
    }
    let mut temporary = lock(&TEMPORARY);
    let made = match temporary.take() {
        Some(made) => made,
        None => local_files::stage_tree(&std::env::temp_dir(), &Tree::new(), Durability::Written)?,
    };
    Ok(temporary.insert(made).path().into())
}

/// The memory store's mirrors.
static TEMPORARY: Mutex<Option<tempfile::TempDir>> = Mutex::new(None);

/// Removes the mirrors that are not to outlast the process.
pub fn drop_temporary() {
    lock(&TEMPORARY).take();
}

/// Removes the mirrors that are over a day old, that nothing refers to, and that no process holds.
pub async fn tidy(services: &Services) {
    Box::pin(sweep(services)).await.unwrap_or_else(|error| tracing::debug!("the cache was not swept: {error}"));
}

async fn sweep(services: &Services) -> Result<()> {
    let Some(cache) = services.deployment.state_dir().map(|dir| dir.join("cache")) else { return Ok(()) };
    let is_mirror = |path: &Path| {
        path.file_name()
            .and_then(|name| hex::decode(name.as_encoded_bytes()).ok())
            .is_some_and(|name| name.len() == NAME_BYTES)
    };
    let mut old = local_files::entries(&cache)?;
    old.retain(|path| (is_mirror(path) || local_files::is_temporary(path)) && local_files::is_older(path, DAY));
    if old.is_empty() {
        return Ok(());
    }
    let mut wanted = HashSet::new();
    for plugin in Plugin::all(services).await?.iter().filter(|plugin| plugin.folder.on_disk().is_none()) {
        let skills = plugin.folder.join("skills");
        let each = skills.names(services).await?.into_iter().map(|name| skills.join(&name));
        for folder in each.chain([skills.clone(), plugin.folder.clone()]) {
            wanted.insert(cache.join(identify(services, &folder).await?.0));
        }
    }
    blocking(move || {
        for dir in old.iter().filter(|dir| !wanted.contains(*dir)) {
            if let Some(_lock) = File::open(dir).ok().filter(|file| file.try_lock().is_ok()) {
                local_files::discard(dir, &cache)?;
            }
        }
        Ok(())
    })
    .await
}
