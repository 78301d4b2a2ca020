//! A folder of authored files, wherever it rests.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use include_dir::{Dir, DirEntry, include_dir};

use crate::error::{Code, Error, IoContext, Result};
use crate::services::Services;
use crate::store::{Tree, local_files};
use crate::workspace::Workspace;

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/builtin");

const MAX_FILE_BYTES: u64 = 16 << 20;
/// How many documents are asked for at once.
pub const SIDE_BY_SIDE: usize = 16;

#[derive(Clone, Debug)]
pub enum Folder {
    /// Links in it are followed wherever they lead, so no hosted user may be able to make one.
    Disk(PathBuf),
    /// In a hosted user's workspace, which no link may leave.
    Confined(Arc<Workspace>, PathBuf),
    /// The documents under a path.
    Stored(String),
    Embedded(String),
}

impl Folder {
    pub fn built_in() -> Self {
        Self::Embedded("plugin".into())
    }

    /// The plugins of the registry inside the binary.
    pub fn built_in_registry() -> Self {
        Self::Embedded("registry".into())
    }

    pub fn in_store(services: &Services, path: String) -> Self {
        services.store.documents.on_disk(&path).map_or(Self::Stored(path), Self::Disk)
    }

    pub fn join(&self, path: &str) -> Self {
        match self {
            Self::Disk(dir) => Self::Disk(dir.join(path)),
            Self::Confined(root, dir) => Self::Confined(root.clone(), dir.join(path)),
            Self::Stored(own) => Self::Stored(format!("{own}/{path}")),
            Self::Embedded(own) => Self::Embedded(format!("{own}/{path}")),
        }
    }

    pub fn on_disk(&self) -> Option<&Path> {
        match self {
            Self::Disk(dir) | Self::Confined(_, dir) => Some(dir),
            Self::Stored(_) | Self::Embedded(_) => None,
        }
    }

    /// `None` if there is no such file. A link that leads nowhere is an error.
    pub async fn read(&self, services: &Services, path: &str) -> Result<Option<Bytes>> {
        let (file, location) = match self.join(path) {
            Self::Stored(path) => return Ok(services.store.documents.get(&path).await?.map(|found| found.bytes)),
            Self::Embedded(path) => return Ok(EMBEDDED.get_file(path).map(|file| file.contents().into())),
            Self::Disk(path) | Self::Confined(_, path) if path.symlink_metadata().is_err() => return Ok(None),
            Self::Confined(root, path) => (root.open_file(&path.to_string_lossy())?, path),
            Self::Disk(path) if path.metadata().at("read", &path)?.is_file() => {
                (std::fs::File::open(&path).at("read", &path)?, path)
            }
            Self::Disk(path) => return Err(Error::invalid(format_args!("{} is not a file", path.display()))),
        };
        read_whole(BufReader::new(file), &location).map(Some)
    }

    /// The names of what it holds, less the hidden ones.
    pub async fn names(&self, services: &Services) -> Result<BTreeSet<String>> {
        let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
        let mut names: BTreeSet<String> = match self {
            Self::Disk(dir) | Self::Confined(_, dir) if dir.symlink_metadata().is_err() => BTreeSet::new(),
            Self::Disk(dir) => {
                dir.metadata().at("list", dir)?;
                local_files::entries(dir)?.iter().filter_map(|path| name(path)).collect()
            }
            Self::Confined(root, dir) => root.list(&dir.to_string_lossy())?.into_iter().map(|one| one.name).collect(),
            Self::Stored(_) | Self::Embedded(_) => {
                self.paths(services).await?.iter().filter_map(|path| path.split('/').next()).map(String::from).collect()
            }
        };
        names.retain(|name| !name.starts_with('.'));
        Ok(names)
    }

    /// Every file in it.
    pub async fn tree(&self, services: &Services) -> Result<Tree> {
        match self {
            Self::Disk(dir) => super::archive::read_tree(
                &cap_std::fs::Dir::open_ambient_dir(dir, cap_std::ambient_authority()).at("read", dir)?,
            ),
            Self::Stored(path) => services.store.documents.tree(path).await,
            Self::Embedded(_) | Self::Confined(..) => {
                let mut tree = Tree::new();
                for path in self.paths(services).await? {
                    tree.extend(self.read(services, &path).await?.map(|bytes| (path, bytes)));
                }
                Ok(tree)
            }
        }
    }

    async fn paths(&self, services: &Services) -> Result<Vec<String>> {
        let (own, paths) = match self {
            Self::Stored(own) => (own, services.store.documents.list(&format!("{own}/")).await?),
            Self::Embedded(own) => (own, EMBEDDED.get_dir(own).map(embedded_files).unwrap_or_default()),
            Self::Disk(_) | Self::Confined(..) => return Err(Code::Internal.error("the folder is on disk already")),
        };
        Ok(paths.iter().map(|path| path[own.len() + 1..].into()).collect())
    }
}

fn embedded_files(dir: &Dir) -> Vec<String> {
    let files = |entry: &DirEntry| match entry {
        DirEntry::Dir(dir) => embedded_files(dir),
        DirEntry::File(file) => vec![file.path().display().to_string()],
    };
    dir.entries().iter().flat_map(files).collect()
}

/// A file's content, within the limit that every store puts on a document.
pub fn read_whole(file: impl Read, name: &Path) -> Result<Bytes> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).at("read", name)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Code::TooLarge.error(format_args!("{} is over the limit of 16 MiB for a file", name.display())));
    }
    Ok(bytes.into())
}
