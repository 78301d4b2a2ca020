//! Moving a whole scope between stores, as a file of JSON lines. The format is in `docs/storage.md`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::deployment::Scope;
use crate::error::{Code, Error, IoContext, Result};
use crate::secrets::{Keyring, Sealed};
use crate::services::Services;
use crate::store::{Census, Entry, Record, SessionInfo, Stream};
use crate::{text, usage};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    MuazExport {
        format: u32,
        scope: Scope,
    },
    Document {
        path: String,
        base64: String,
    },
    Session {
        info: SessionInfo,
        records: Vec<Record>,
    },
    Journal {
        stream: Stream,
        entries: Vec<Entry<Value>>,
    },
    Secret {
        name: String,
        record: Sealed,
    },
    /// Shows that the file is whole.
    End {},
}

#[derive(Default, Serialize)]
pub struct Imported {
    pub added: Census,
    /// Already there, and left as they were.
    pub skipped: Census,
}

pub async fn export(services: &Services, file: &Path, with_secrets: bool, progress: impl Fn()) -> Result<Census> {
    let Services { store, vault, deployment, .. } = services;
    let exists = || Code::AlreadyExists.error(format_args!("{} already exists", file.display()));
    if file.exists() {
        return Err(exists());
    }
    let dir = file.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
    let mut out = BufWriter::new(tempfile::NamedTempFile::new_in(dir).at("write", file)?);
    let mut census = Census::default();
    let mut write = |line: Line| {
        line.count(&mut census);
        progress();
        out.write_all(&text::to_json(&line)).and_then(|()| out.write_all(b"\n")).at("write", file)
    };
    write(Line::MuazExport { format: FORMAT, scope: deployment.scope.clone() })?;
    for name in if with_secrets { vault.names().await? } else { Vec::new() } {
        let Some(value) = vault.get(&name).await? else { continue };
        write(Line::Secret { record: vault.keyring().seal(&name, &value).await?, name })?;
    }
    for path in store
        .documents
        .list("")
        .await?
        .into_iter()
        .filter(|path| path != usage::SUMS && path != crate::identity::record::DOCUMENT)
    {
        let Some(document) = store.documents.get(&path).await? else { continue };
        write(Line::Document { path, base64: BASE64_STANDARD.encode(document.bytes) })?;
    }
    let mut ids = store.sessions.ids().await?;
    ids.sort();
    for id in ids {
        match store.sessions.read(id, None).await {
            Ok(tail) => write(Line::Session { info: tail.bookmark.info, records: tail.records })?,
            Err(error) if matches!(error.code, Code::NotFound | Code::StoreDamaged) => {
                tracing::warn!("left out: {error}")
            }
            Err(error) => return Err(error),
        }
    }
    for stream in Stream::ALL {
        let mut cursor = None;
        loop {
            let page = store.journal.page(stream, cursor.as_deref(), 1000).await?;
            write(Line::Journal { stream, entries: page.items })?;
            let Some(next) = page.next else { break };
            cursor = Some(next);
        }
    }
    write(Line::End {})?;
    if census == Census::default() {
        return Err(Error::not_found(format_args!("the scope `{}` has nothing to export", deployment.scope)));
    }
    let staged = out.into_inner().map_err(|error| error.into_error()).at("write", file)?;
    staged.as_file().sync_all().at("write", file)?;
    staged.persist_noclobber(file).map(|_| census).map_err(|_| exists())
}

/// Adds what the scope lacks, so an interrupted import is finished by running it again.
pub async fn import(services: &Services, file: &Path, progress: impl Fn()) -> Result<Imported> {
    let Services { store, vault, .. } = services;
    let (keyring, journal_lines) = check(services, file).await?;
    let mut imported = Imported::default();
    for line in lines(file, 0)? {
        let (_, line) = line?;
        let mut count =
            |added: bool, line: &Line| line.count(if added { &mut imported.added } else { &mut imported.skipped });
        match &line {
            Line::Document { path, base64 } => {
                let bytes = BASE64_STANDARD.decode(base64).map_err(|error| Error::invalid(error).within(path))?;
                count(store.documents.swap(path, None, Some(bytes.into())).await?, &line);
            }
            Line::Session { info, records } => {
                count(store.sessions.create(info.clone(), records.clone()).await?, &line)
            }
            Line::Secret { name, .. } if vault.names().await?.contains(name) => count(false, &line),
            Line::Secret { name, record } => {
                count(vault.set(name, &keyring.open(name, record).await?).await.map(|_| true)?, &line)
            }
            Line::MuazExport { .. } | Line::Journal { .. } | Line::End {} => {}
        }
        progress();
    }

    let mut known = HashSet::new();
    for stream in Stream::ALL {
        let remember = |entry: Entry<IgnoredAny>| {
            known.insert(entry.id);
            Ok(true)
        };
        store.journal.walk(stream, remember).await?;
    }
    // The file has them newest first, and a journal is written oldest first.
    for offset in journal_lines.into_iter().rev() {
        let Some((_, Line::Journal { stream, entries })) = lines(file, offset)?.next().transpose()? else { continue };
        let (new, old): (Vec<_>, Vec<_>) = entries.into_iter().rev().partition(|entry| known.insert(entry.id));
        store.journal.append(stream, &new).await?;
        Line::Journal { stream, entries: new }.count(&mut imported.added);
        Line::Journal { stream, entries: old }.count(&mut imported.skipped);
        progress();
    }
    store.documents.delete(usage::SUMS).await.map(|_| imported)
}

/// Reads the whole file before anything is written. Gives the keys that open its secrets, and where its
/// journal lines are.
async fn check(services: &Services, file: &Path) -> Result<(Keyring, Vec<u64>)> {
    let invalid = |cause: &str| Error::invalid(format_args!("{} {cause}", file.display()));
    let mut lines = lines(file, 0)?;
    let keyring = match lines.next() {
        Some(Ok((_, Line::MuazExport { format: FORMAT, scope }))) => {
            Keyring::new(&services.deployment, &services.egress, &scope)
        }
        Some(Ok((_, Line::MuazExport { .. }))) => return Err(invalid("was written by a newer muaz")),
        _ => return Err(invalid("is not a muaz export")),
    };
    let mut journal_lines = Vec::new();
    for line in lines {
        match line? {
            (_, Line::End {}) => return Ok((keyring, journal_lines)),
            (offset, Line::Journal { .. }) => journal_lines.push(offset),
            (_, Line::Secret { name, record }) => drop(keyring.open(&name, &record).await?),
            _ => {}
        }
    }
    Err(invalid("is cut short, so nothing was imported"))
}

/// The file's lines from `offset` on, each with its own offset.
fn lines(file: &Path, mut offset: u64) -> Result<impl Iterator<Item = Result<(u64, Line)>>> {
    let mut opened = File::open(file).at("read", file)?;
    std::io::Seek::seek(&mut opened, std::io::SeekFrom::Start(offset)).at("read", file)?;
    Ok(BufReader::new(opened).split(b'\n').map(move |bytes| {
        let (bytes, start) = (bytes.at("read", file)?, offset);
        offset += bytes.len() as u64 + 1;
        let damaged = |_| {
            Error::invalid(format_args!(
                "{} is damaged or cut short at byte {start}, so nothing was imported",
                file.display()
            ))
        };
        Ok((start, serde_json::from_slice(&bytes).map_err(damaged)?))
    }))
}

impl Line {
    fn count(&self, census: &mut Census) {
        match self {
            Self::Document { .. } => census.documents += 1,
            Self::Session { .. } => census.sessions += 1,
            Self::Secret { .. } => census.secrets += 1,
            Self::Journal { stream: Stream::Audit, entries } => census.audit_records += entries.len() as u64,
            Self::Journal { stream: Stream::Usage, entries } => census.usage_records += entries.len() as u64,
            Self::MuazExport { .. } | Self::End {} => {}
        }
    }
}
