//! Private files, written whole or not at all.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::{NamedTempFile, TempDir};

use crate::error::{IoContext, Result};
use crate::store::{Durability, Tree};

const TEMPORARY: &str = ".muaz-tmp-";

/// Makes a directory and its parents, each 0700, and syncs their names.
pub fn create_dir(dir: &Path) -> Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    dir.parent().map_or(Ok(()), create_dir)?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir).at("create", dir)?;
    inherit_owner(dir)?;
    sync_parent(dir)
}

pub fn open(path: &Path) -> Result<Option<File>> {
    if_present(File::open(path)).at("read", path)
}

pub fn read(path: &Path) -> Result<Option<Bytes>> {
    Ok(if_present(std::fs::read(path)).at("read", path)?.map(Bytes::from))
}

pub fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = if_present(dir.read_dir()).at("list", dir)?.into_iter().flatten();
    entries.map(|entry| Ok(entry.at("list", dir)?.path())).collect()
}

/// Replaces a file. If it is a link, say into the user's dotfiles, the link stays and its target changes.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    path.parent().filter(|_| path.exists()).into_iter().for_each(remove_abandoned);
    stage(&path, bytes)?.persist(&path).map_err(|error| error.error).at("write", &path)?;
    sync_parent(&path)
}

/// Writes a file unless there is one; tells whether it did.
pub fn create(path: &Path, bytes: &[u8]) -> Result<bool> {
    match stage(path, bytes)?.persist_noclobber(path).map_err(|error| error.error) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        outcome => outcome.at("write", path).and_then(|_| sync_parent(path)).map(|()| true),
    }
}

/// Removes a file or a whole directory; tells whether there was one.
pub fn remove(path: &Path) -> Result<bool> {
    let removed = if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    Ok(if_present(removed).at("remove", path)?.is_some())
}

/// Writes files into a new temporary directory in `dir`. Stores keep no modes, so content decides what may be run.
pub fn stage_tree(dir: &Path, tree: &Tree, durability: Durability) -> Result<TempDir> {
    create_dir(dir)?;
    let staged =
        tempfile::Builder::new().prefix(TEMPORARY).permissions(PermissionsExt::from_mode(0o700)).tempdir_in(dir);
    let (staged, mut written) = (staged.at("write in", dir)?, std::collections::BTreeSet::new());
    for (path, bytes) in tree {
        let (path, mode) = (staged.path().join(path), if is_program(bytes) { 0o700 } else { 0o600 });
        let folder = path.parent().unwrap_or(dir);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let file = made.and_then(|()| File::options().write(true).create_new(true).mode(mode).open(&path));
        file.and_then(|mut file| file.write_all(bytes)).at("write", &path)?;
        written.extend(path.ancestors().take_while(|above| *above != dir).map(PathBuf::from));
    }
    written.iter().try_for_each(|path| inherit_owner(path))?;
    if durability == Durability::Synced {
        // Once all are written, so that the filesystem can commit them together.
        written.iter().try_for_each(|path| File::open(path).and_then(|file| file.sync_all()).at("sync", path))?;
    }
    Ok(staged)
}

pub fn is_program(bytes: &[u8]) -> bool {
    bytes.starts_with(b"#!") || infer::app::is_elf(bytes) || infer::app::is_mach(bytes)
}

/// Puts files in the place of a directory under the store's `root`, in one step. Its file `keep` is carried over.
pub(in crate::store) fn replace_dir(dir: &Path, tree: &Tree, keep: &str, root: &Path) -> Result<()> {
    let left_by_crashes =
        entries(root)?.into_iter().filter(|path| is_temporary(path) && is_older(path, Duration::from_secs(3600)));
    left_by_crashes.into_iter().try_for_each(|path| remove(&path).map(drop))?;
    let staged = stage_tree(root, tree, Durability::Synced)?;
    create_dir(dir.parent().unwrap_or(root))?;
    let _lock = Lock::dir(root)?;
    if let Some(kept) = read(&dir.join(keep))? {
        replace(&staged.path().join(keep), &kept)?;
    }
    let flags = if dir.symlink_metadata().is_ok() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
    renameat_with(CWD, staged.path(), CWD, dir, flags).map_err(io::Error::from).at("replace", dir)?;
    sync_parent(dir)
}

/// Removes a directory in one step, by way of a temporary one in `beside`.
pub fn discard(dir: &Path, beside: &Path) -> Result<()> {
    let bin = stage_tree(beside, &Tree::new(), Durability::Written)?;
    if_present(std::fs::rename(dir, bin.path().join("old"))).at("remove", dir)?.map_or(Ok(()), |()| sync_parent(dir))
}

pub fn is_older(path: &Path, age: Duration) -> bool {
    path.symlink_metadata().and_then(|found| found.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|own| own > age))
}

pub(super) fn temporary_in(dir: &Path) -> Result<NamedTempFile> {
    let file = tempfile::Builder::new().prefix(TEMPORARY).tempfile_in(dir).at("write in", dir)?;
    // Where files cannot be locked, none is taken for abandoned either.
    let _ = file.as_file().lock_shared();
    inherit_owner(file.path()).map(|()| file)
}

/// Removes the temporary files of writers that were killed, which may hold what has since been changed or deleted.
/// A live writer locks its file before it writes anything.
pub(super) fn remove_abandoned(dir: &Path) {
    for path in
        dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| is_temporary(path))
    {
        let begun = path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
        if begun && File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Removes a file for good, with any copy that a killed writer left.
pub(super) fn erase(path: &Path) -> Result<()> {
    path.parent().into_iter().for_each(remove_abandoned);
    if remove(path)? { sync_parent(path) } else { Ok(()) }
}

/// What root makes in another user's private directory is that user's. Otherwise an operator's command would leave
/// files that a hub's tenant, which has its own UID, cannot open.
pub(super) fn inherit_owner(path: &Path) -> Result<()> {
    let parent = path.parent().filter(|_| rustix::process::geteuid().is_root()).and_then(|dir| dir.metadata().ok());
    match parent.filter(|dir| dir.uid() != 0 && dir.mode() & 0o777 == 0o700) {
        Some(dir) => lchown(path, Some(dir.uid()), Some(dir.gid())).at("change the owner of", path),
        None => Ok(()),
    }
}

pub fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY.as_bytes()))
}

pub(super) fn sync_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |dir| File::open(dir).and_then(|dir| dir.sync_all()).at("sync", dir))
}

/// Holds an exclusive lock on an open file or directory.
pub(super) struct Lock(pub File);

impl Lock {
    pub fn dir(dir: &Path) -> Result<Self> {
        let file = File::open(dir).at("open", dir)?;
        file.lock().at("lock", dir)?;
        Ok(Self(file))
    }
}

impl Drop for Lock {
    /// Closing is not enough: a child between fork and exec shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub(super) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn stage(path: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
    let dir = path.parent().unwrap_or(path);
    create_dir(dir)?;
    let mut file = temporary_in(dir)?;
    file.write_all(bytes).and_then(|()| file.as_file().sync_all()).at("write", path)?;
    Ok(file)
}
