//! A plugin as it travels: a directory, a `.tar.gz`, a `.tar` or a `.zip`.
//!
//! Whatever it comes from is read into memory, within limits, and every path is checked before a byte is stored.
//! No link survives the reading, so none can lead a later write astray.

use std::io::{Cursor, Read};
use std::path::Path;

use cap_std::fs::Dir;

use super::folder::read_whole;
use super::manifest::{self, Manifest};
use crate::error::{Code, Error, IoContext, Result};
use crate::store::{Tree, local_files};

pub const MAX_ARCHIVE_BYTES: usize = 64 << 20;
const MAX_UNPACKED_BYTES: usize = 128 << 20;
const MAX_ENTRIES: usize = 10_000;
const MAX_PATH_BYTES: usize = 500;
/// What version control, editors and file managers leave behind.
const LITTER: &[&str] = &[".git", ".DS_Store", "__MACOSX", "__pycache__", "Thumbs.db"];

pub struct Package {
    pub manifest: Manifest,
    pub files: Tree,
}

#[derive(Default)]
struct Intake {
    files: Tree,
    entries: usize,
    bytes: usize,
}

impl Package {
    pub fn new(mut files: Tree) -> Result<Self> {
        // People often pack the folder rather than what is in it.
        let top = files.keys().next().and_then(|path| path.split_inclusive('/').next()).unwrap_or_default().to_owned();
        if top.ends_with('/') && files.keys().all(|path| path.starts_with(&top)) {
            files = files.into_iter().map(|(path, bytes)| (path[top.len()..].into(), bytes)).collect();
        }
        files.remove(manifest::VALUES);
        let folders = files.keys().flat_map(|path| Path::new(path).ancestors().skip(1));
        if let Some(both) = folders.filter_map(Path::to_str).find(|folder| files.contains_key(*folder)) {
            return Err(Error::invalid(format_args!("{both} is both a file and a folder")));
        }
        Ok(Self {
            manifest: Manifest::parse(manifest::FILE, files.get(manifest::FILE).ok_or_else(no_manifest)?)?,
            files,
        })
    }

    /// A directory or an archive on this machine.
    pub fn read(path: &Path) -> Result<Self> {
        if path.is_dir() {
            Self::read_dir(&Dir::open_ambient_dir(path, cap_std::ambient_authority()).at("read", path)?)
        } else {
            Self::read_archive(std::fs::File::open(path).at("read", path)?)
        }
    }

    pub fn read_archive(file: impl Read) -> Result<Self> {
        Self::unpack(&Self::archive_bytes(file)?)
    }

    /// No more than it takes to see that it is too large.
    pub fn archive_bytes(file: impl Read) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        file.take(MAX_ARCHIVE_BYTES as u64 + 1).read_to_end(&mut bytes).at("read", "the archive").map(|_| bytes)
    }

    pub fn is_archive(path: &Path) -> bool {
        [".tar.gz", ".tgz", ".tar", ".zip"].iter().any(|ending| path.to_string_lossy().ends_with(ending))
    }

    pub fn read_dir(dir: &Dir) -> Result<Self> {
        // Before the rest is read, in case it is some other directory.
        dir.metadata(manifest::FILE).map_err(|_| no_manifest())?;
        Self::new(read_tree(dir)?)
    }

    pub fn unpack(archive: &[u8]) -> Result<Self> {
        let mut intake = Intake::default();
        match infer::get(archive).map(|kind| kind.extension()) {
            _ if archive.len() > MAX_ARCHIVE_BYTES => return Err(too_large()),
            Some("zip") => intake.zip(archive)?,
            Some("gz") => intake.tar(flate2::read::GzDecoder::new(archive))?,
            Some("tar") => intake.tar(archive)?,
            _ => return Err(Error::invalid("it is not a .tar.gz, .tar or .zip archive")),
        }
        Self::new(intake.files)
    }

    /// A `.tar.gz` whose bytes depend on nothing but the files' names and content.
    pub fn pack(&self) -> Result<Vec<u8>> {
        let write = || {
            let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()));
            for (path, bytes) in &self.files {
                let mut header = tar::Header::new_gnu();
                header.set_size(bytes.len() as u64);
                header.set_mode(if local_files::is_program(bytes) { 0o755 } else { 0o644 });
                tar.append_data(&mut header, path, &**bytes)?;
            }
            tar.into_inner()?.finish()
        };
        let archive = write().at("pack", &self.manifest.name)?;
        if archive.len() > MAX_ARCHIVE_BYTES { Err(too_large()) } else { Ok(archive) }
    }
}

/// Links are followed, as long as they stay inside the directory.
pub(super) fn read_tree(dir: &Dir) -> Result<Tree> {
    let (mut intake, mut pending) = (Intake::default(), vec![".".to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in dir.read_dir(&folder).at("list", &folder)? {
            let name = entry.at("list", &folder)?.file_name();
            let Some(path) = intake.admit(&format!("{folder}/{}", name.display()))? else { continue };
            let unfollowed =
                |error| Error::invalid(format_args!("{path} cannot be followed within the plugin's folder: {error}"));
            match dir.metadata(&path).map_err(unfollowed)? {
                found if found.is_dir() => pending.push(path),
                found if found.is_file() => intake.add(&path, dir.open(&path).at("read", &path)?)?,
                _ => return Err(not_a_file(&path)),
            }
        }
    }
    Ok(intake.files)
}

impl Intake {
    /// An entry's path in its plain form; `None` if it is to be left out.
    fn admit(&mut self, written: &str) -> Result<Option<String>> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(Code::TooLarge.error("it is over the limit of 10,000 files and folders"));
        }
        let parts: Vec<&str> = written.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
        let shown = crate::text::head(written, 100);
        if written.starts_with(['/', '\\'])
            || parts.contains(&"..")
            || parts.first().is_some_and(|top| top.ends_with(':'))
        {
            return Err(Error::invalid(format_args!("{shown:?} would be written outside the plugin's folder")));
        }
        if written.len() > MAX_PATH_BYTES
            || parts.iter().any(|part| part.len() > 255 || part.contains(char::is_control))
        {
            return Err(Error::invalid(format_args!("{shown:?} is too long a path, or has a control character")));
        }
        let litter = parts.iter().any(|part| LITTER.contains(part) || part.starts_with("._"));
        Ok((!litter && !parts.is_empty()).then(|| parts.join("/")))
    }

    fn add(&mut self, path: &str, content: impl Read) -> Result<()> {
        let bytes = read_whole(content, Path::new(path))?;
        self.bytes += bytes.len();
        if self.bytes > MAX_UNPACKED_BYTES {
            return Err(Code::TooLarge.error("it is over the limit of 128 MiB unpacked"));
        }
        self.files.insert(path.into(), bytes);
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        // Bounds what is read and not kept, too: headers, long names and litter.
        let mut archive = tar::Archive::new(stream.take(MAX_UNPACKED_BYTES as u64 + (64 << 20)));
        for entry in archive.entries().map_err(damaged)? {
            let entry = entry.map_err(damaged)?;
            let (kind, size) = (entry.header().entry_type(), entry.size());
            match self.admit(&String::from_utf8_lossy(&entry.path_bytes()))? {
                Some(path) if kind.is_file() => {
                    self.add(&path, entry)?;
                    if self.files[&path].len() as u64 != size {
                        return Err(damaged(format_args!("{path} is cut short")));
                    }
                }
                Some(path) if !kind.is_dir() && !kind.is_pax_global_extensions() => return Err(not_a_file(&path)),
                _ => {}
            }
        }
        // The checksum comes last.
        std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).map(drop).map_err(damaged)
    }

    fn zip(&mut self, bytes: &[u8]) -> Result<()> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index).map_err(damaged)?;
            match self.admit(&String::from_utf8_lossy(entry.name_raw()))? {
                Some(path) if entry.is_symlink() => return Err(not_a_file(&path)),
                Some(path) if !entry.is_dir() => self.add(&path, entry)?,
                _ => {}
            }
        }
        Ok(())
    }
}

fn no_manifest() -> Error {
    Error::invalid("it has no plugin.yaml").hint("write one, with a `name` and a `version`")
}

fn too_large() -> Error {
    Code::TooLarge.error("it is over the limit of 64 MiB for an archive")
}

fn not_a_file(path: &str) -> Error {
    Error::invalid(format_args!("{path} is a link or a special file, which a plugin may not hold"))
        .hint("`muaz plugins pack` replaces links with what they lead to")
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("the archive is damaged: {cause}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn an_admitted_path_stays_inside(written in r"(\.\.|\.|/|\\|a|C:){0,8}") {
            if let Ok(Some(path)) = Intake::default().admit(&written) {
                prop_assert!(Path::new(&path).components().all(|part| matches!(part, std::path::Component::Normal(_))));
            }
        }

        #[test]
        fn an_archive_gives_its_files_back_or_is_refused_when_damaged(
            files in prop::collection::btree_map("[a-c]{1,120}/[dé ]{1,9}", prop::collection::vec(any::<u8>(), 0..99), 0..4),
            cut in 1..60usize,
        ) {
            let mut files: Tree = files.into_iter().map(|(path, bytes)| (path, bytes.into())).collect();
            files.insert(manifest::FILE.into(), "{name: p, version: 1}".into());
            let archive = Package::new(files.clone()).unwrap().pack().unwrap();
            prop_assert_eq!(Package::unpack(&archive).unwrap().files, files);
            prop_assert!(Package::unpack(&archive[..archive.len() - cut]).is_err());
        }
    }
}
