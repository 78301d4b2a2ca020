//! A UID for each tenant, where the hub is root.
//!
//! A tenant's UID is the owner of its workspace. An empty file beside the workspaces marks each UID that has been given
//! out, so that replicas agree and none is ever given twice.

use std::fs::{File, Permissions};
use std::ops::RangeInclusive;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use walkdir::WalkDir;

use crate::deployment::{Deployment, Scope, resolve_links};
use crate::error::{Code, IoContext, Result};
use crate::process::tenant::Account;
use crate::store::local_files;

/// Above the ranges that systemd and container runtimes hand out.
const USUAL: RangeInclusive<u32> = 1_900_000_000..=1_999_999_999;
/// No scope's directory has a dot in its name.
const GIVEN: &str = ".uids";
const OTHERS_ENTER: u32 = 0o001;
const OTHERS_READ: u32 = 0o004;

#[derive(Clone, Default)]
pub enum Uids {
    /// The usual range, if it can be used.
    #[default]
    Auto,
    Range(RangeInclusive<u32>),
    None,
}

pub struct Users {
    deployment: Arc<Deployment>,
    range: RangeInclusive<u32>,
    given: PathBuf,
    own_mounts: bool,
}

impl FromStr for Uids {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
        match range {
            Some(range) if *range.start() > 0 && *range.end() < u32::MAX && !range.is_empty() => Ok(Self::Range(range)),
            None if text == "none" => Ok(Self::None),
            _ => Err("expected `none`, or a range without 0, such as 20000-59999"),
        }
    }
}

impl Users {
    /// `None` where tenants are to share the hub's UID.
    pub fn new(deployment: &Arc<Deployment>, uids: Uids) -> Result<Option<Self>> {
        let (range, insisted) = match uids {
            Uids::None => return Ok(None),
            Uids::Auto => (USUAL, false),
            Uids::Range(range) => (range, true),
        };
        let given = deployment.workspaces().join(GIVEN);
        let users = Self { deployment: deployment.clone(), range, given, own_mounts: false };
        match users.prepare() {
            Ok(()) => {
                let tried = Account::try_mounts(*users.range.end()).inspect_err(|error| {
                    tracing::warn!("tenants get no /proc, /dev/shm or user name of their own: {error}")
                });
                Ok(Some(Self { own_mounts: tried.is_ok(), ..users }))
            }
            // Once tenants own their files, they cannot do without their UIDs.
            Err(error) if insisted || users.given.read_dir().is_ok_and(|mut given| given.next().is_some()) => {
                Err(error.within("tenants cannot have their own UIDs"))
            }
            Err(error) => {
                tracing::warn!("tenants will share the hub's UID: {error}");
                Ok(None)
            }
        }
    }

    /// The scope's user, who then owns the scope's directories.
    pub fn settle(&self, scope: &Scope) -> Result<Account> {
        let dirs = self.deployment.dirs_of(scope);
        let known = || owner(&dirs[0]).filter(|uid| self.range.contains(uid));
        let uid = match known() {
            Some(uid) => uid,
            None => {
                let lock = File::open(&self.given).and_then(|dir| dir.lock().map(|()| dir)).at("lock", &self.given)?;
                let uid = known().map_or_else(|| self.unused(), Ok).and_then(|uid| give(&dirs[0], uid).map(|()| uid));
                lock.sync_all().and_then(|()| lock.unlock()).at("sync", &self.given).and(uid)?
            }
        };
        dirs.iter().try_for_each(|dir| give(dir, uid))?;
        Ok(Account { uid, home: self.deployment.shell_home(scope), own_mounts: self.own_mounts })
    }

    /// Lets tenants through muaz's own directories, and finds whatever else would keep them out.
    fn prepare(&self) -> Result<()> {
        if !rustix::process::geteuid().is_root() {
            return Err(Code::InvalidEnvironment.error("the hub is not root"));
        }
        let deployment = &self.deployment;
        let any = Scope::try_from("any".to_owned()).map_err(|cause| Code::Internal.error(cause))?;
        let shared = deployment.dirs_of(&any).into_iter().filter_map(|dir| dir.parent().map(PathBuf::from));
        let shared: Vec<PathBuf> =
            deployment.store.is_database().then(|| deployment.home.clone()).into_iter().chain(shared).collect();
        for dir in &shared {
            for missing in dir.ancestors().take_while(|dir| !dir.exists()).collect::<Vec<_>>().into_iter().rev() {
                local_files::create_dir(missing).and_then(|()| let_through(missing))?;
            }
            let_through(dir).and_then(|()| open_to_others(dir, OTHERS_ENTER))?;
        }
        let defaults = deployment.defaults_dir.iter().flat_map(|dir| WalkDir::new(dir).follow_links(true)).flatten();
        let runtimes = deployment.runtime_dir.iter().flat_map(|dir| WalkDir::new(dir).max_depth(1)).flatten();
        for path in defaults.chain(runtimes).map(walkdir::DirEntry::into_path).chain(deployment.pins.file.clone()) {
            open_to_others(&path, OTHERS_READ)?;
        }
        // This fails without the capability, on a volume that has no owners, and in a user namespace that lacks the range.
        local_files::create_dir(&self.given)?;
        let probe = tempfile::tempfile_in(&self.given).at("write in", &self.given)?;
        let last = Some(*self.range.end());
        std::os::unix::fs::fchown(&probe, last, last)
            .at("give away a file in", &self.given)
            .map_err(|error| error.hint("in a user namespace, name a range that it has with --uids"))
    }

    fn unused(&self) -> Result<u32> {
        let start = rand::random_range(self.range.clone());
        for uid in (start..=*self.range.end()).chain(*self.range.start()..start) {
            let mark = self.given.join(uid.to_string());
            if !mark.exists() {
                return File::create_new(&mark).at("create", &mark).map(|_| uid);
            }
        }
        Err(Code::InvalidEnvironment.error("every UID has been given out").hint("widen --uids"))
    }
}

fn owner(path: &Path) -> Option<u32> {
    path.metadata().map(|metadata| metadata.uid()).ok()
}

/// Makes a directory the user's, with all that it holds. It changes hands last, so a crash leaves nothing half given.
fn give(dir: &Path, uid: u32) -> Result<()> {
    if owner(dir) == Some(uid) {
        return Ok(());
    }
    local_files::create_dir(dir)?;
    WalkDir::new(dir).contents_first(true).into_iter().try_for_each(|entry| {
        entry
            .map_err(Into::into)
            .and_then(|entry| lchown(entry.path(), Some(uid), Some(uid)))
            .at("change the owner of", dir)
    })
}

fn mode(path: &Path) -> Result<u32> {
    path.metadata().map(|metadata| metadata.mode()).at("read", path)
}

fn let_through(dir: &Path) -> Result<()> {
    std::fs::set_permissions(dir, Permissions::from_mode(mode(dir)? | OTHERS_ENTER)).at("change the mode of", dir)
}

fn open_to_others(path: &Path, right: u32) -> Result<()> {
    let real = resolve_links(path).at("resolve", path)?;
    for (path, right) in real.ancestors().skip(1).map(|dir| (dir, OTHERS_ENTER)).chain([(&*real, right)]) {
        if mode(path)? & right == 0 {
            let letter = if right == OTHERS_READ { "rX" } else { "x" };
            return Err(Code::InvalidEnvironment
                .error(format_args!("{} is closed to other users", path.display()))
                .hint(format_args!("open it with `chmod o+{letter}`")));
        }
    }
    Ok(())
}
