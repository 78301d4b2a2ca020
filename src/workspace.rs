//! A session's working directory, and the only way that files in it are reached.
//!
//! A path is first resolved and judged, for a clear refusal. It is then opened beneath a directory
//! handle, so a link swapped in after the check still cannot lead outside.

use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use serde::Serialize;
use utoipa::ToSchema;

use crate::deployment::{Deployment, resolve_links};
use crate::error::{Code, Error, IoContext, Result};
use crate::settings::Settings;
use crate::store::refuse_mount_point;

#[derive(Clone, Debug)]
pub struct Workspace {
    dir: PathBuf,
    /// The outermost directory that a hosted user cannot replace; `dir` is opened through it.
    anchor: PathBuf,
    private: Vec<PathBuf>,
    stand_in: bool,
    /// Whether files whose names begin with a dot may be reached.
    hidden: bool,
}

#[derive(Serialize, ToSchema)]
pub struct DirEntry {
    pub name: String,
    pub kind: EntryKind,
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    File,
    Directory,
    Link,
}

/// A file being written, which takes its place only when committed.
pub struct Staged {
    pub file: File,
    dir: Dir,
    name: String,
    target: PathBuf,
}

impl Workspace {
    /// Checks a working directory. Without one, it is the workspace root, or else the current directory.
    pub fn open(deployment: &Deployment, settings: &Settings, wanted: Option<&Path>) -> Result<Self> {
        if deployment.hosted && !settings.pins().pins_workspace() && !deployment.own_workspace().exists() {
            let own = deployment.own_workspace();
            refuse_mount_point(deployment.base_dir())?;
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&own).at("create", &own)?;
        }
        let root = settings.workspace_root.as_deref();
        let current = std::env::current_dir().unwrap_or_default();
        let base = root.filter(|root| settings.boundary().is_some() || !current.starts_with(root)).unwrap_or(&current);
        let wanted = wanted.map_or_else(|| base.into(), |wanted| base.join(settings.pins().expand(wanted)));
        let resolved = resolve_links(&wanted).ok();
        if let Some(root) = root.filter(|root| !resolved.as_ref().is_some_and(|dir| dir.starts_with(root))) {
            let cause = format!("{} is outside `workspace_root`, which is {}", wanted.display(), root.display());
            return Err(Error::invalid(cause));
        }
        let missing = || Error::invalid(format_args!("the working directory {} does not exist", wanted.display()));
        let dir = resolved.filter(|dir| dir.is_dir() && dir.to_str().is_some()).ok_or_else(missing)?;

        let others = deployment.per_scope_dirs().into_iter();
        let others = others.filter(|shared| settings.boundary().is_none_or(|own| !own.starts_with(shared)));
        let private = deployment.private_paths().into_iter().chain(others).collect();
        let workspace =
            Self { anchor: settings.boundary().unwrap_or(&dir).into(), dir, private, stand_in: false, hidden: true };
        if workspace.is_private(&workspace.dir) {
            let cause = format!("{} is inside muaz's own state, so a session cannot work there", wanted.display());
            return Err(Error::invalid(cause));
        }
        Ok(workspace)
    }

    /// A stored session's directory. Under a workspace root a session outlives it: it may have been on a disk
    /// that is gone, or on the machine that the session was exported from. The root then stands in.
    pub fn reopen(deployment: &Deployment, settings: &Settings, dir: &Path) -> Result<Self> {
        // Another machine may keep this scope's own workspace under another home.
        let own = deployment.own_workspace();
        let is_own = |root: &&Path| {
            root.file_name() == own.file_name()
                && root.parent().and_then(Path::extension) == Some("workspaces".as_ref())
        };
        let here = dir
            .ancestors()
            .find(is_own)
            .filter(|_| deployment.hosted)
            .and_then(|root| Some(settings.boundary()?.join(dir.strip_prefix(root).ok()?)));
        Self::open(deployment, settings, Some(here.as_deref().unwrap_or(dir))).or_else(|error| {
            match &settings.workspace_root {
                Some(root) => Ok(Self { stand_in: true, ..Self::open(deployment, settings, Some(root))? }),
                None => Err(error),
            }
        })
    }

    /// All that a hosted user may name.
    pub fn root(deployment: &Deployment, settings: &Settings) -> Result<Self> {
        Self::open(deployment, settings, settings.workspace_root.as_deref())
    }

    /// Another directory, with links resolved, which the caller knows to be safe even if it is in muaz's state.
    pub fn moved_to(&self, dir: &Path, hidden: bool) -> Self {
        let private = self.private.iter().filter(|private| !dir.starts_with(private)).cloned().collect();
        Self { dir: dir.into(), anchor: dir.into(), private, stand_in: false, hidden }
    }

    pub fn is_stand_in(&self) -> bool {
        self.stand_in
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn is_private(&self, path: &Path) -> bool {
        let is_hidden = |rest: &Path| rest.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
        self.private.iter().any(|private| path.starts_with(private))
            || (!self.hidden && path.strip_prefix(&self.dir).is_ok_and(is_hidden))
    }

    pub fn holds_private(&self, dir: &Path) -> bool {
        self.private.iter().any(|private| private.starts_with(dir))
    }

    /// The real, absolute form of a path, if it is one that tools may touch.
    pub fn resolve(&self, path: &str) -> Result<PathBuf> {
        let resolved = resolve_links(&self.dir.join(path)).at("resolve", path)?;
        if !resolved.starts_with(&self.dir) {
            return Err(
                Code::Forbidden.error(format_args!("{path} is outside the working directory, {}", self.dir.display()))
            );
        }
        if self.is_private(&resolved) {
            return Err(Code::Forbidden.error(format_args!(
                "{path} is {}",
                if self.hidden { "part of muaz's own state" } else { "hidden, or muaz's own" }
            )));
        }
        Ok(resolved)
    }

    /// A resolved path from the working directory on.
    pub fn relative<'a>(&self, resolved: &'a Path) -> &'a Path {
        resolved.strip_prefix(&self.dir).ok().filter(|rest| *rest != Path::new("")).unwrap_or(Path::new("."))
    }

    pub fn handle(&self) -> Result<Dir> {
        let anchor = Dir::open_ambient_dir(&self.anchor, cap_std::ambient_authority()).at("open", &self.anchor)?;
        match self.dir.strip_prefix(&self.anchor) {
            Ok(rest) if rest == Path::new("") => Ok(anchor),
            rest => anchor.open_dir(rest.unwrap_or(&self.dir)).at("open", &self.dir),
        }
    }

    pub fn open_file(&self, path: &str) -> Result<File> {
        // Opening a named pipe would otherwise wait for a writer.
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits().cast_signed());
        let file = self.handle()?.open_with(self.relative(&self.resolve(path)?), &options).at("read", path)?;
        match file.metadata().at("read", path)? {
            metadata if metadata.is_file() => Ok(file.into_std()),
            metadata if metadata.is_dir() => Err(Error::invalid(format_args!("{path} is a directory"))),
            _ => Err(Error::invalid(format_args!("{path} is not a regular file"))),
        }
    }

    /// Sorted by name.
    pub fn list(&self, path: &str) -> Result<Vec<DirEntry>> {
        let resolved = self.resolve(path)?;
        let mut entries = Vec::new();
        for entry in self.handle()?.read_dir(self.relative(&resolved)).at("list", path)? {
            let entry = entry.at("list", path)?;
            let Ok(metadata) = entry.metadata() else { continue };
            let kind = match metadata.file_type() {
                kind if kind.is_dir() => EntryKind::Directory,
                kind if kind.is_symlink() => EntryKind::Link,
                _ => EntryKind::File,
            };
            if !self.is_private(&resolved.join(entry.file_name())) {
                entries.push(DirEntry { name: entry.file_name().to_string_lossy().into(), kind, size: metadata.len() });
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Begins to write a file, making its directory. One that it replaces passes on its mode and owner.
    pub fn stage(&self, path: &str) -> Result<Staged> {
        let (resolved, root) = (self.resolve(path)?, self.handle()?);
        let (parent, target) = match (resolved.parent(), resolved.file_name()) {
            (Some(parent), Some(name)) if !resolved.is_dir() && !path.ends_with('/') => {
                (self.relative(parent), PathBuf::from(name))
            }
            _ => return Err(Error::invalid(format_args!("{path} is a directory"))),
        };
        let dir = root.create_dir_all(parent).and_then(|()| root.open_dir(parent)).at("write", path)?;
        let old = dir.metadata(&target).ok();
        if old.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
            return Err(Code::Forbidden.error(format_args!("{path} is read-only, or not a regular file")));
        }
        let name = format!(".muaz-{}.tmp", uuid::Uuid::new_v4().simple());
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        let file =
            dir.open_with(&name, OpenOptions::new().write(true).create_new(true).mode(mode)).at("write", path)?;
        let staged = Staged { file: file.into_std(), dir, name, target };
        if let Some(old) = old {
            // Only root may give a file away, and only root needs to.
            let _ = std::os::unix::fs::fchown(&staged.file, Some(old.uid()), Some(old.gid()));
            staged.dir.set_permissions(&staged.name, old.permissions()).at("write", path)?;
        }
        Ok(staged)
    }
}

impl Staged {
    pub fn commit(self) -> Result<()> {
        self.file
            .sync_all()
            .and_then(|()| self.dir.rename(&self.name, &self.dir, &self.target))
            .at("write", &self.target)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = self.dir.remove_file(&self.name);
    }
}
