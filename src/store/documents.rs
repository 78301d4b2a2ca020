//! Named documents: settings, agents, notebooks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::fence::Fence;
use super::local_files;
use crate::error::{Code, Error, Result, blocking};
use crate::telemetry::store_call;

const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
/// Leaves room for a prefix within DynamoDB's 1,024 bytes for a key.
const MAX_PATH_BYTES: usize = 700;

/// The top level of the layout that belongs to documents. `state/` is for those that muaz itself writes.
pub(super) const ROOTS: &[&str] =
    &["config.yaml", "mcp.json", "memory", "models.yaml", "plugins", "plugins.yaml", "registry-state.json", "state"];

/// A folder's files, by their paths within it.
pub type Tree = BTreeMap<String, Bytes>;

#[derive(Clone, Debug)]
pub struct Document {
    pub bytes: Bytes,
    /// Empty on the filesystem, where the content itself is compared.
    pub(super) version: String,
}

#[async_trait]
pub(super) trait DocumentPort: Send + Sync {
    async fn get(&self, path: &str) -> Result<Option<Document>>;
    /// Writes `new`, or deletes, if the document is still `seen`.
    async fn swap(&self, path: &str, seen: Option<&Document>, new: Option<Bytes>) -> Result<bool>;
    /// Something that is different whenever one of the documents is.
    async fn stamp(&self, paths: &[&str]) -> Result<Vec<u8>> {
        let documents = futures_util::future::try_join_all(paths.iter().map(|path| self.get(path))).await?;
        let versions = documents.into_iter().map(|document| document.map(|document| document.version));
        Ok(crate::text::to_json(&versions.collect::<Vec<_>>()))
    }
    /// Makes an empty document unless there is one; tells whether it did.
    async fn mark(&self, path: &str) -> Result<bool> {
        self.swap(path, None, Some(Bytes::new())).await
    }
    async fn unmark(&self, path: &str) -> Result<()> {
        self.swap(path, self.get(path).await?.as_ref(), None).await.map(drop)
    }
    /// The paths that begin with `prefix`, in byte order.
    async fn list(&self, prefix: &str) -> Result<Vec<String>>;
    /// The documents whose paths begin with `prefix`, by the rest of each path.
    async fn get_all(&self, prefix: &str) -> Result<Tree> {
        let mut tree = Tree::new();
        for path in self.list(prefix).await? {
            tree.extend(self.get(&path).await?.map(|document| (path[prefix.len()..].to_owned(), document.bytes)));
        }
        Ok(tree)
    }
    /// The directory, where documents are files.
    fn root(&self) -> Option<&Path> {
        None
    }
}

#[derive(Clone)]
pub struct Documents {
    pub(super) port: Arc<dyn DocumentPort>,
    pub(super) fence: Arc<Fence>,
    pub(super) check_path: fn(&str) -> Result<()>,
}

impl Documents {
    pub async fn get(&self, path: &str) -> Result<Option<Document>> {
        (self.check_path)(path)?;
        store_call("documents.get", self.port.get(path)).await
    }

    pub async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let mut paths = store_call("documents.list", self.port.list(prefix)).await?;
        paths.retain(|path| (self.check_path)(path).is_ok());
        Ok(paths)
    }

    /// Every document in a folder.
    pub async fn tree(&self, folder: &str) -> Result<Tree> {
        let mut tree = store_call("documents.tree", self.port.get_all(&format!("{folder}/"))).await?;
        tree.retain(|path, _| (self.check_path)(&format!("{folder}/{path}")).is_ok());
        Ok(tree)
    }

    /// Writes `new`, or deletes, if the document is still `seen`; tells whether it was.
    pub async fn swap(&self, path: &str, seen: Option<&Document>, new: Option<Bytes>) -> Result<bool> {
        (self.check_path)(path)?;
        check_size(path, new.as_ref().map_or(0, Bytes::len) as u64)?;
        self.fence.admit().await?;
        store_call("documents.swap", self.port.swap(path, seen, new)).await
    }

    /// Changes a document without losing another process's change: `edit` runs again if there was one.
    /// `None` stands for no document, on both sides.
    pub async fn update(
        &self,
        path: &str,
        mut edit: impl FnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>> + Send,
    ) -> Result<()> {
        loop {
            let seen = self.get(path).await?;
            let old = seen.as_ref().map(|document| &*document.bytes);
            let new = edit(old)?;
            if new.as_deref() == old || self.swap(path, seen.as_ref(), new.map(Bytes::from)).await? {
                return Ok(());
            }
        }
    }

    pub async fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.update(path, |_| Ok(Some(bytes.to_vec()))).await
    }

    /// Makes an empty document; of all who try, in any process, one is told `true`. It outlasts a kill, but is not synced.
    pub async fn mark(&self, path: &str) -> Result<bool> {
        (self.check_path)(path)?;
        self.fence.admit().await?;
        store_call("documents.mark", self.port.mark(path)).await
    }

    pub async fn unmark(&self, path: &str) -> Result<()> {
        (self.check_path)(path)?;
        store_call("documents.unmark", self.port.unmark(path)).await
    }

    /// Where a document or a folder of them is, if the store keeps them as files.
    pub fn on_disk(&self, path: &str) -> Option<PathBuf> {
        self.port.root().map(|root| root.join(path))
    }

    /// Replaces a whole folder in one step, all but its file `keep`, or removes it. Only for a store that is on disk.
    pub async fn replace_folder(&self, path: &str, new: Option<Tree>, keep: &'static str) -> Result<()> {
        (self.check_path)(path)?;
        self.fence.admit().await?;
        let root = self.port.root().ok_or_else(|| Code::Internal.error("this store has no folders"))?.to_owned();
        let dir = root.join(path);
        blocking(move || match new {
            Some(tree) => local_files::replace_dir(&dir, &tree, keep, &root),
            None => local_files::discard(&dir, &root),
        })
        .await
    }

    /// Tells whether there was anything to delete.
    pub async fn delete(&self, path: &str) -> Result<bool> {
        let mut existed = false;
        self.update(path, |old| {
            // After a lost reply this runs again, and finds its own work.
            existed |= old.is_some();
            Ok(None)
        })
        .await?;
        Ok(existed)
    }
}

pub(super) fn check_layout(path: &str) -> Result<()> {
    let sound = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.len() <= 255
            && !part.contains(|c: char| c.is_control() || c == char::MAX)
    };
    let root = path.split('/').next().unwrap_or_default();
    if path.len() <= MAX_PATH_BYTES && ROOTS.contains(&root) && path.split('/').all(sound) {
        return Ok(());
    }
    Err(Error::invalid(format_args!("{path:?} is not a document's path")))
}

pub(super) fn check_size(path: &str, bytes: u64) -> Result<()> {
    if bytes > MAX_DOCUMENT_BYTES {
        return Err(Code::TooLarge.error(format_args!("{path} is over the limit of 16 MiB for a document")));
    }
    Ok(())
}
