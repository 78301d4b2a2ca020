//! Where a scope's files are on this machine, and which files are not its user's to touch.

use std::io;
use std::path::{Path, PathBuf};

use super::{Deployment, Scope, StoreLocation};

/// In the scope's directory: the admin token, where `MUAZ_GATEWAY_TOKEN` is not set.
pub const TOKEN_FILE: &str = "gateway-token";
pub const SERVICE_RECORD: &str = "service.json";
pub const SERVICE_LOG: &str = "service.log";
/// In `MUAZ_WORKSPACES`. No scope's directory has a dot in its name.
pub const SCRATCH: &str = ".scratch";

const AWS_FILES: [&str; 4] = [
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];

impl Deployment {
    /// This scope's directory on this machine: its whole state on the filesystem store, its token
    /// and caches on a database, and nothing in memory.
    pub fn state_dir(&self) -> Option<PathBuf> {
        self.state_dir_of(&self.scope)
    }

    /// Every directory that is a scope's alone: its workspace first, then its scratch directory and its state.
    pub fn dirs_of(&self, scope: &Scope) -> Vec<PathBuf> {
        let own = [self.workspaces(), self.scratch()].map(|dir| dir.join(scope.folder()));
        own.into_iter().chain(self.state_dir_of(scope)).collect()
    }

    fn state_dir_of(&self, scope: &Scope) -> Option<PathBuf> {
        match &self.store {
            StoreLocation::Memory => None,
            StoreLocation::Files(dir) => Some(scope_dir(dir, scope)),
            _ if scope.is_local() => Some(self.home.clone()),
            _ => Some(self.home.join("scopes").join(scope.encoded())),
        }
    }

    pub fn runtimes(&self) -> PathBuf {
        self.runtime_dir.clone().unwrap_or_else(|| self.state_dir().as_ref().unwrap_or(&self.home).join("runtimes"))
    }

    /// Where a hosted user works unless the operator pins a root.
    pub fn own_workspace(&self) -> PathBuf {
        self.workspaces().join(self.scope.folder())
    }

    /// Temporary files and package caches of this scope's confined children.
    pub fn scratch_dir(&self) -> PathBuf {
        self.scratch().join(self.scope.folder())
    }

    /// The `HOME` of a hosted scope's commands.
    pub fn shell_home(&self, scope: &Scope) -> PathBuf {
        self.scratch().join(scope.folder()).join("shell")
    }

    /// What no tool and no confined child may touch, with links resolved.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let base = self.base_dir();
        let state = [self.home.clone(), base.into(), sibling(base, "scopes")];
        let operator = self.pins.file.iter().chain(&self.defaults_dir).chain(&self.secret_files);
        let operator = operator.chain(self.tenant.iter().flat_map(|tenant| &tenant.hidden));
        let paths = state.into_iter().chain(operator.cloned()).chain(self.clients_credentials());
        paths.map(|path| resolve_links(&path).unwrap_or(path)).collect()
    }

    /// The files from which the AWS SDK and MongoDB's driver take the operator's credentials.
    fn clients_credentials(&self) -> Vec<PathBuf> {
        if !self.hosted {
            return Vec::new();
        }
        let mut files: Vec<PathBuf> =
            AWS_FILES.iter().filter_map(|name| self.environment.get(name)).map(PathBuf::from).collect();
        files.extend(self.environment.get("HOME").map(|home| Path::new(home).join(".aws")));
        if let StoreLocation::MongoDb(url) = &self.store {
            let options = url::form_urlencoded::parse(url.expose().split_once('?').unwrap_or_default().1.as_bytes());
            let keys = options.filter(|(name, _)| name.eq_ignore_ascii_case("tlsCertificateKeyFile"));
            files.extend(keys.map(|(_, file)| PathBuf::from(&*file)));
        }
        files
    }

    /// Directories that hold one folder for each scope, of which only this scope's is its own.
    pub fn per_scope_dirs(&self) -> [PathBuf; 2] {
        [self.workspaces(), self.scratch()].map(|path| resolve_links(&path).unwrap_or(path))
    }

    pub fn workspaces(&self) -> PathBuf {
        self.workspaces_dir.clone().unwrap_or_else(|| sibling(self.base_dir(), "workspaces"))
    }

    /// With workspaces on a volume of their own it is there too, where every replica and a purge can reach it.
    fn scratch(&self) -> PathBuf {
        self.workspaces_dir.as_ref().map_or_else(|| sibling(self.base_dir(), "scratch"), |dir| dir.join(SCRATCH))
    }

    /// The directory beside which other scopes, workspaces and scratch files are kept.
    pub fn base_dir(&self) -> &Path {
        match &self.store {
            StoreLocation::Files(dir) => dir,
            _ => &self.home,
        }
    }
}

/// Where the filesystem store rooted at `dir` keeps a scope.
pub fn scope_dir(dir: &Path, scope: &Scope) -> PathBuf {
    if scope.is_local() { dir.into() } else { sibling(dir, "scopes").join(scope.encoded()) }
}

/// `<dir>.<suffix>`
pub fn sibling(dir: &Path, suffix: &str) -> PathBuf {
    dir.with_added_extension(suffix)
}

/// Like `canonicalize`, for a path whose last parts may not exist yet. A dangling link is an error.
pub fn resolve_links(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|error| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
            Ok(resolve_links(parent)?.join(name))
        }
        _ => Err(error),
    })
}

/// An absolute path with no trailing slash, so that a suffix makes a sibling of it.
pub fn absolute(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    // No shell reads an env file or a unit, and a directory named `~` would be another one in each working directory.
    if path.as_ref().starts_with("~") {
        return Err(io::Error::other("`~` is not expanded here; write the whole path"));
    }
    Ok(std::path::absolute(path)?.components().collect())
}
