//! Building a registry that any static file server can host: archives, and an index of them.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::archive::Package;
use super::registry::{Index, Offer};
use crate::error::{Error, IoContext, Result};
use crate::store::local_files;
use crate::text;

pub const INDEX: &str = "index.json";
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub struct Packed {
    pub name: String,
    pub archive: PathBuf,
    pub files: Vec<String>,
    pub left_out: Vec<String>,
}

/// Packs a plugin's directory into `out`, as `NAME-VERSION.tar.gz`.
pub fn pack(dir: &Path, out: &Path) -> Result<Packed> {
    let mut package = Package::read(dir).map_err(|error| error.within(dir.display()))?;
    // What an earlier `pack` left in the plugin's own directory.
    let own = format!("{}-", package.manifest.name);
    let inside = out
        .canonicalize()
        .ok()
        .zip(dir.canonicalize().ok())
        .and_then(|(out, dir)| Some(out.strip_prefix(dir).ok()?.to_owned()));
    package.files.retain(|path, _| {
        let rest = inside.as_ref().and_then(|inside| Path::new(path).strip_prefix(inside).ok()?.to_str());
        !rest.is_some_and(|rest| (rest.starts_with(&own) && rest.ends_with(".tar.gz")) || rest.starts_with(INDEX))
    });
    let left_out =
        package.files.extract_if(.., |path, bytes| may_be_secret(path, bytes)).map(|(path, _)| path).collect();
    let archive = publish(&out.join(format!("{own}{}.tar.gz", package.manifest.version)), &package.pack()?)?;
    Ok(Packed { name: package.manifest.name, archive, files: package.files.into_keys().collect(), left_out })
}

/// Files that tools keep credentials in, and private keys, the registry's own above all.
fn may_be_secret(path: &str, bytes: &[u8]) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    let first_line = String::from_utf8_lossy(bytes.split(|byte| *byte == b'\n').next().unwrap_or_default());
    let is_key = (first_line.starts_with("untrusted comment:") && first_line.contains("secret key"))
        || (first_line.starts_with("-----BEGIN") && first_line.contains("PRIVATE KEY"));
    is_key
        || [".env", ".envrc", ".netrc", ".npmrc", ".pypirc"].contains(&name)
        || (name.starts_with(".env.") && name != ".env.example")
}

/// Writes the index of the archives in `dir`. Its connectors stay, and its serial goes up by one unless one is given.
pub fn index(dir: &Path, serial: Option<u64>) -> Result<Index> {
    let path = dir.join(INDEX);
    let old = local_files::read(&path)?
        .map(|bytes| Index::parse(&path.display().to_string(), &bytes))
        .transpose()?
        .unwrap_or_default();
    if let Some(serial) = serial.filter(|serial| *serial <= old.serial) {
        return Err(Error::invalid(format_args!(
            "the serial must be above {}, which {INDEX} has, and {serial} is not",
            old.serial
        )));
    }
    dir.metadata().at("read", dir)?;
    let mut archives = local_files::entries(dir)?;
    archives.retain(|path| Package::is_archive(path));
    archives.sort();
    let mut plugins: Vec<Offer> = Vec::new();
    for archive in archives {
        let bytes = Package::archive_bytes(std::fs::File::open(&archive).at("read", &archive)?);
        let read = bytes.and_then(|bytes| Ok((Package::unpack(&bytes)?, bytes)));
        let (package, bytes) = read.map_err(|error| error.within(archive.display()))?;
        let url = utf8_percent_encode(&archive.file_name().unwrap_or_default().to_string_lossy(), IN_URL).to_string();
        let offer = Offer::of(&package, url, &bytes);
        if let Some(twin) = plugins.iter().find(|other| (&other.name, &other.version) == (&offer.name, &offer.version))
        {
            return Err(Error::invalid(format_args!(
                "{} and {} both hold {} {}",
                twin.url, offer.url, offer.name, offer.version
            )));
        }
        plugins.push(offer);
    }
    let index = Index { serial: serial.unwrap_or(old.serial.saturating_add(1)), plugins, connectors: old.connectors };
    publish(&path, format!("{:#}\n", text::to_value(&index)).as_bytes()).map(|_| index)
}

/// Unlike muaz's state, these are for a web server to read.
fn publish(path: &Path, bytes: &[u8]) -> Result<PathBuf> {
    let path = std::path::absolute(path).at("write", path)?;
    std::fs::create_dir_all(path.parent().unwrap_or(&path)).at("write", &path)?;
    local_files::replace(&path, bytes)?;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).at("write", &path).map(|()| path)
}
