//! Moving a whole scope between stores, as a file of JSON lines. The format is in `docs/storage.md`.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::deployment::Scope;
use crate::error::{Code, Error, IoContext, Result};
use crate::redact::Secret;
use crate::secrets::{Keyring, Sealed};
use crate::services::Services;
use crate::store::{Census, Entry, Journal, Record, SessionInfo, Store, Stream};
use crate::{text, usage};

const FORMAT: u32 = 1;
/// How many documents or sessions are moved at once, since each waits for a sync or a database.
const SIDE_BY_SIDE: usize = 8;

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

/// An export's secrets, opened, and the offsets of its other lines.
#[derive(Default)]
struct Contents {
    secrets: BTreeMap<String, Secret>,
    records: Vec<u64>,
    journals: Vec<u64>,
}

struct Reader<'a> {
    file: &'a Path,
    lines: BufReader<File>,
    offset: u64,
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
    let mut paths = store.documents.list("").await?;
    paths.retain(|path| path != usage::SUMS && path != crate::identity::record::DOCUMENT);
    let read = |path: String| async move { store.documents.get(&path).await.map(|document| (path, document)) };
    let mut documents = stream::iter(paths).map(read).buffered(SIDE_BY_SIDE);
    while let Some((path, document)) = documents.try_next().await? {
        let Some(document) = document else { continue };
        write(Line::Document { path, base64: BASE64_STANDARD.encode(document.bytes) })?;
    }
    let mut ids = store.sessions.ids().await?;
    ids.sort();
    let mut sessions = stream::iter(ids).map(|id| store.sessions.read(id, None)).buffered(SIDE_BY_SIDE);
    while let Some(read) = sessions.next().await {
        match read {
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
            let page = store.journal.page(stream, cursor.as_deref(), Journal::BULK).await?;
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
    let Contents { secrets, records, journals } = check(services, file).await?;
    let mut imported = Imported::default();
    let names = if secrets.is_empty() { Vec::new() } else { vault.names().await? };
    for (name, value) in secrets {
        let is_new = !names.contains(&name);
        if is_new {
            vault.set(&name, &value).await?;
        }
        imported.census(is_new).secrets += 1;
        progress();
    }
    let mut reader = Reader::open(file)?;
    let lines = records.into_iter().map(|offset| reader.line_at(offset));
    let mut added = stream::iter(lines).map(|line| add(store, line)).buffer_unordered(SIDE_BY_SIDE);
    while let Some((is_new, line)) = added.try_next().await? {
        line.count(imported.census(is_new));
        progress();
    }
    drop(added);

    let mut known = HashSet::new();
    for stream in Stream::ALL {
        let remember = |entry: Entry<IgnoredAny>| {
            known.insert(entry.id);
            Ok(true)
        };
        store.journal.walk(stream, remember).await?;
    }
    // The file has them newest first, and a journal is written oldest first.
    for offset in journals.into_iter().rev() {
        let Line::Journal { stream, entries } = reader.line_at(offset)? else { continue };
        let (new, old): (Vec<_>, Vec<_>) = entries.into_iter().rev().partition(|entry| known.insert(entry.id));
        store.journal.append(stream, &new).await?;
        Line::Journal { stream, entries: new }.count(&mut imported.added);
        Line::Journal { stream, entries: old }.count(&mut imported.skipped);
        progress();
    }
    store.documents.delete(usage::SUMS).await.map(|_| imported)
}

/// Stores a document or a session, unless the scope has it. Tells whether it did.
async fn add(store: &Store, line: Result<Line>) -> Result<(bool, Line)> {
    let mut line = line?;
    let is_new = match &mut line {
        Line::Document { path, base64 } => {
            let bytes = BASE64_STANDARD.decode(base64).map_err(|error| Error::invalid(error).within(&path))?;
            store.documents.swap(path, None, Some(bytes.into())).await?
        }
        Line::Session { info, records } => store.sessions.create(info.clone(), std::mem::take(records)).await?,
        _ => false,
    };
    Ok((is_new, line))
}

/// Reads the whole file before anything is written.
async fn check(services: &Services, file: &Path) -> Result<Contents> {
    let invalid = |cause: &str| Error::invalid(format_args!("{} {cause}", file.display()));
    let mut reader = Reader::open(file)?;
    let keyring = match reader.line_at(0) {
        Ok(Line::MuazExport { format: FORMAT, scope }) => Keyring::new(&services.deployment, &services.egress, &scope),
        Ok(Line::MuazExport { .. }) => return Err(invalid("was written by a newer muaz")),
        _ => return Err(invalid("is not a muaz export")),
    };
    let (mut contents, mut ended) = (Contents::default(), false);
    while !reader.lines.fill_buf().at("read", file)?.is_empty() {
        let offset = reader.offset;
        let line = reader.line_at(offset)?;
        ended = matches!(line, Line::End {});
        match line {
            Line::Document { .. } | Line::Session { .. } => contents.records.push(offset),
            Line::Journal { .. } => contents.journals.push(offset),
            Line::Secret { name, record } => {
                drop(contents.secrets.insert(name.clone(), keyring.open(&name, &record).await?))
            }
            Line::MuazExport { .. } | Line::End {} => {}
        }
    }
    if ended { Ok(contents) } else { Err(invalid("is cut short, so nothing was imported")) }
}

impl<'a> Reader<'a> {
    fn open(file: &'a Path) -> Result<Self> {
        Ok(Self { file, lines: BufReader::new(File::open(file).at("read", file)?), offset: 0 })
    }

    fn line_at(&mut self, start: u64) -> Result<Line> {
        let (file, mut bytes) = (self.file, Vec::new());
        self.lines.seek_relative(start.wrapping_sub(self.offset).cast_signed()).at("read", file)?;
        // The first line is short, and some other large file may have no line end at all.
        let mut line = std::io::Read::take(&mut self.lines, if start == 0 { 4096 } else { u64::MAX });
        self.offset = start + line.read_until(b'\n', &mut bytes).at("read", file)? as u64;
        serde_json::from_slice(&bytes).map_err(|_| {
            Error::invalid(format_args!(
                "{} is damaged or cut short at byte {start}, so nothing was imported",
                file.display()
            ))
        })
    }
}

impl Imported {
    fn census(&mut self, is_new: bool) -> &mut Census {
        if is_new { &mut self.added } else { &mut self.skipped }
    }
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
