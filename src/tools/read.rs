//! `read_file` and `list_dir`.

use std::fmt::Write;
use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{MAX_OUTPUT_BYTES, MAX_RESULT_CHARS, Output, Workspace};
use crate::error::{Error, IoContext, Result};
use crate::providers::{Image, MAX_IMAGE_BYTES};
use crate::workspace::EntryKind;

const MAX_ENTRIES: usize = 2000;
/// A read from an offset stops short of where the model's copy would be cut, since the lines that a cut's mark names
/// are counted from the start of the output.
const MAX_PAGE_BYTES: usize = MAX_RESULT_CHARS - 100;

pub fn read_file(workspace: &Workspace, path: &str, offset: Option<usize>, limit: Option<usize>) -> Result<Output> {
    let mut file = BufReader::new(workspace.open_file(path)?);
    if Image::sniff(file.fill_buf().at("read", path)?).is_some() {
        let mut bytes = Vec::new();
        file.take(MAX_IMAGE_BYTES as u64 + 1).read_to_end(&mut bytes).at("read", path)?;
        return Ok(Output { images: vec![Image::from_bytes(&bytes)?], ..format!("The image {path}").into() });
    }
    let mut reader = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file));

    let first = offset.unwrap_or(1).max(1);
    for line in 1..first {
        if reader.skip_until(b'\n').at("read", path)? == 0 || reader.fill_buf().at("read", path)?.is_empty() {
            return Err(Error::invalid(format_args!(
                "offset {first} is past the end of {path}, which ends at line {line}"
            )));
        }
    }
    let (mut bytes, mut next, mut held_back) = (Vec::new(), first, false);
    let mut capped = reader.by_ref().take(MAX_OUTPUT_BYTES as u64);
    while limit.is_none_or(|limit| next - first < limit.max(1))
        && let count @ 1.. = capped.read_until(b'\n', &mut bytes).at("read", path)?
    {
        held_back = first > 1 && next > first && bytes.len() > MAX_PAGE_BYTES;
        if held_back {
            bytes.truncate(bytes.len() - count);
            break;
        }
        next += 1;
    }
    if bytes[..bytes.len().min(8192)].contains(&0) {
        return Err(Error::invalid(format_args!("{path} is a binary file")));
    }
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    if held_back || !reader.fill_buf().at("read", path)?.is_empty() {
        let cut =
            if text.ends_with('\n') { String::new() } else { format!("\n[line {} is clipped at 4 MiB]\n", next - 1) };
        let _ = write!(text, "{cut}[the file goes on; read more with offset {next}]");
    }
    Ok(text.into())
}

pub fn list_dir(workspace: &Workspace, path: &str) -> Result<Output> {
    let entries = workspace.list(path)?;
    let lines = entries.iter().take(MAX_ENTRIES).map(|entry| match entry.kind {
        EntryKind::File => format!("{} ({} bytes)", entry.name, entry.size),
        EntryKind::Directory => format!("{}/", entry.name),
        EntryKind::Link => format!("{} (link)", entry.name),
    });
    let more = entries.len().checked_sub(MAX_ENTRIES).filter(|more| *more > 0).map(|more| format!("[and {more} more]"));
    let listing = lines.chain(more).collect::<Vec<_>>().join("\n");
    Ok(if listing.is_empty() { format!("{path} is empty") } else { listing }.into())
}
