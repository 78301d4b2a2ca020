//! `write_file`, `edit_file` and `patch_file`: each works out the new content, which is then shown as
//! a diff or written.
//!
//! Edits work on bytes, so whatever they do not touch stays as it was, in any encoding that extends ASCII.

use std::io::{Read, Write};
use std::time::Duration;

use memchr::memmem;
use similar::{ChangeTag, TextDiff};

use super::{Call, Output, Workspace};
use crate::error::{Code, Error, IoContext, Result};
use crate::text;

const MAX_FILE_BYTES: u64 = 64 << 20;
const DIFF_TIME: Duration = Duration::from_secs(1);
const BOM: &[u8] = b"\xef\xbb\xbf";

/// The diff that a person is asked to approve. An error here is the one that the call would end in.
pub fn preview(workspace: &Workspace, call: &Call) -> Result<String> {
    let path = call.subject().text();
    let before = match (read(workspace, path), call) {
        (Err(error), Call::WriteFile { .. }) if error.code == Code::TooLarge => {
            return Ok(format!("replaces all of {path}"));
        }
        (before, _) => before?,
    };
    let after = new_content(call, before.as_deref())?;
    let (before, after) = (text::decode(before.as_deref().unwrap_or_default()), text::decode(&after));
    Ok(TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(&*before, &*after)
        .unified_diff()
        .header(path, path)
        .to_string())
}

pub fn apply(workspace: &Workspace, call: &Call) -> Result<Output> {
    let path = call.subject().text();
    let before = if matches!(call, Call::WriteFile { .. }) { None } else { read(workspace, path)? };
    let after = new_content(call, before.as_deref())?;
    let mut staged = workspace.stage(path)?;
    staged.file.write_all(&after).at("write", path)?;
    staged.commit()?;
    Ok(if before.is_some() { format!("Changed {path}") } else { format!("Wrote {} bytes to {path}", after.len()) }
        .into())
}

fn read(workspace: &Workspace, path: &str) -> Result<Option<Vec<u8>>> {
    let mut file = match workspace.open_file(path) {
        Err(error) if error.code == Code::NotFound => return Ok(None),
        file => file?,
    };
    if file.metadata().at("read", path)?.len() > MAX_FILE_BYTES {
        return Err(Code::TooLarge.error(format_args!("{path} is over the limit of 64 MiB for an edit")));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| Some(bytes)).at("read", path)
}

pub fn new_content(call: &Call, before: Option<&[u8]>) -> Result<Vec<u8>> {
    let path = call.subject().text();
    let before = match (call, before) {
        (Call::WriteFile { content, .. }, _) => return Ok(content.clone().into()),
        (Call::PatchFile { patch, .. }, None) if patch.contains("@@ -0,0 ") => &[],
        (_, None) => {
            return Err(Error::not_found(format_args!("{path} does not exist")).hint("create it with write_file"));
        }
        (_, Some(before)) if before.contains(&0) => {
            return Err(Error::invalid(format_args!("{path} is binary or UTF-16, so it cannot be edited in place")));
        }
        (_, Some(before)) => before,
    };
    let (bom, body) = before.split_at(if before.starts_with(BOM) { BOM.len() } else { 0 });
    let plain = to_lf(body);
    let edited = match call {
        Call::EditFile { old, new, all, .. } => {
            edit(&plain, &to_lf(old.as_bytes()), &to_lf(new.as_bytes()), *all == Some(true))
        }
        Call::PatchFile { patch, .. } => apply_patch(&plain, patch),
        _ => Err(Code::Internal.error("not an edit")),
    };
    Ok([bom, &restore_line_ends(body, &plain, edited.map_err(|error| error.within(path))?)].concat())
}

fn edit(content: &[u8], old: &[u8], new: &[u8], all: bool) -> Result<Vec<u8>> {
    if old.is_empty() {
        return Err(Error::invalid("`old` is empty"));
    }
    let first = memmem::find(content, old);
    let first = first
        .ok_or_else(|| Error::invalid("`old` is not in the file").hint("read it again, and copy the text exactly"))?;
    let count = memmem::find_iter(content, old).count();
    if !all && memmem::find(&content[first + 1..], old).is_some() {
        return Err(Error::invalid(format_args!("`old` matches {} times", count.max(2)))
            .hint("include more of its surroundings, or set `all`"));
    }
    if (content.len() + count * new.len() - count * old.len()) as u64 > MAX_FILE_BYTES {
        return Err(Code::TooLarge.error("the result would be over the limit of 64 MiB for an edit"));
    }
    Ok(replace(content, old, new))
}

fn apply_patch(content: &[u8], patch: &str) -> Result<Vec<u8>> {
    let header = patch.split("@@ ").next().unwrap_or_default();
    if header.contains("+++ /dev/null") {
        return Err(Error::invalid("a patch cannot delete a file"));
    }
    if header.contains("--- /dev/null") && !content.is_empty() {
        return Err(Error::invalid("the patch makes a new file, but this one exists").hint("read it, and patch that"));
    }
    // Few patches say that a file's last line has no line end.
    if !content.is_empty() && !content.ends_with(b"\n") && !patch.contains("\n\\") {
        let patched = apply_patch(&[content, b"\n"].concat(), patch)?;
        return Ok(patched.strip_suffix(b"\n").unwrap_or(&patched).to_vec());
    }
    let patch = recount(&patch.replace("\r\n", "\n"))?;
    let parsed = diffy::Patch::from_bytes(patch.as_bytes())
        .map_err(|error| Error::invalid(format_args!("the patch is malformed: {error}")))?;
    diffy::apply_bytes(content, &parsed).map_err(|error| {
        Error::invalid(format_args!("{error}, so nothing was changed")).hint("its context must match the file exactly")
    })
}

/// The patch's hunks with their counts and new positions worked out afresh, since models often miscount.
fn recount(patch: &str) -> Result<String> {
    let patch = format!("\n{patch}");
    let (mut hunks, mut growth) = (String::new(), 0);
    for hunk in patch.split("\n@@ ").skip(1) {
        let (header, body) = hunk.split_once('\n').unwrap_or((hunk, ""));
        let lines: Vec<&str> =
            body.trim_end_matches('\n').lines().map(|line| if line.is_empty() { " " } else { line }).collect();
        let names_a_file = |pair: &[&str]| pair[0].starts_with("--- ") && pair[1].starts_with("+++ ");
        if lines.last_chunk::<2>().is_some_and(|pair| names_a_file(pair)) {
            return Err(Error::invalid("the patch changes more than one file").hint("send one patch for each"));
        }
        let old = header.strip_prefix('-').and_then(|range| range.split([',', ' ']).next()?.parse::<u32>().ok());
        let old = old.ok_or_else(|| Error::invalid("a hunk must begin like `@@ -1,3 +1,4 @@`"))? as usize;
        let count = |other: char| lines.iter().filter(|line| !line.starts_with([other, '\\'])).count();
        let (removed, added) = (count('+'), count('-'));
        // A hunk with no old lines goes after its line, and any other at it.
        let new = (old + usize::from(removed == 0)).saturating_add_signed(growth);
        growth += added.cast_signed() - removed.cast_signed();
        hunks += &format!("@@ -{old},{removed} +{new},{added} @@\n{}\n", lines.join("\n"));
    }
    if hunks.is_empty() {
        Err(Error::invalid("the patch has no hunk beginning like `@@ -1,3 +1,4 @@`"))
    } else {
        Ok(hunks)
    }
}

/// Gives each unchanged line the end that it had, and each new line that of its neighbour.
fn restore_line_ends(original: &[u8], plain: &[u8], edited: Vec<u8>) -> Vec<u8> {
    let crlf_lines = original.len() - plain.len();
    if crlf_lines == 0 {
        return edited;
    }
    if crlf_lines == memchr::memchr_iter(b'\n', plain).count() {
        return replace(&edited, b"\n", b"\r\n");
    }
    let [original, old, new] =
        [original, plain, &edited].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let (mut restored, mut crlf) = (Vec::new(), original[0].ends_with(b"\r\n"));
    for change in similar::capture_diff_slices(similar::Algorithm::Myers, &old, &new)
        .iter()
        .flat_map(|op| op.iter_changes(&old, &new))
    {
        crlf = change.old_index().map_or(crlf, |at| original[at].ends_with(b"\r\n"));
        match change.tag() {
            ChangeTag::Delete => {}
            _ if crlf => restored.extend(replace(change.value(), b"\n", b"\r\n")),
            _ => restored.extend_from_slice(change.value()),
        }
    }
    restored
}

fn to_lf(text: &[u8]) -> Vec<u8> {
    replace(text, b"\r\n", b"\n")
}

fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut replaced, mut done) = (Vec::with_capacity(text.len()), 0);
    for at in memmem::find_iter(text, old) {
        replaced.extend_from_slice(&text[done..at]);
        replaced.extend_from_slice(new);
        done = at + old.len();
    }
    replaced.extend_from_slice(&text[done..]);
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(before: &[u8], old: &str, new: &str) -> Result<Vec<u8>> {
        new_content(&Call::EditFile { path: "f".into(), old: old.into(), new: new.into(), all: None }, Some(before))
    }

    fn patched(before: &[u8], patch: &str) -> Result<Vec<u8>> {
        new_content(&Call::PatchFile { path: "f".into(), patch: patch.into() }, Some(before))
    }

    #[test]
    fn line_ends_marks_and_foreign_bytes_survive() {
        let cases: [(&[u8], &[u8]); 4] = [
            (b"a\r\nb\r\n", b"a\r\nc\r\n"),
            (b"\xef\xbb\xbfa\nb\n", b"\xef\xbb\xbfa\nc\n"),
            (b"a\nb\r\nx\ny\r\n", b"a\nc\r\nx\ny\r\n"),
            (b"a\nb\ncaf\xe9\n", b"a\nc\ncaf\xe9\n"),
        ];
        for (before, after) in cases {
            assert_eq!(edited(before, "a\nb", "a\nc").unwrap(), after);
            assert_eq!(patched(before, "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n").unwrap(), after);
        }
    }

    #[test]
    fn an_edit_must_match_exactly_once() {
        assert_eq!(edited(b"a a", "a", "b").unwrap_err().message, "f: `old` matches 2 times");
        assert_eq!(edited(b"aaa", "aa", "b").unwrap_err().message, "f: `old` matches 2 times");
        assert_eq!(edited(b"a", "z", "b").unwrap_err().message, "f: `old` is not in the file");
    }

    #[test]
    fn a_patch_applies_whole_or_not_at_all() {
        assert_eq!(patched(b"x\n\na\nb\n", "@@ -1,9 +1,1 @@\n\n a\n-b\n+c").unwrap(), b"x\n\na\nc\n");
        let misplaced = "@@ -2 +2,3 @@\n 1\n+n\n+n\n@@ -5 +5 @@\n-x\n+Y\n";
        assert_eq!(patched(b"x\n1\nx\n2\nx\n3\nx\n", misplaced).unwrap(), b"x\n1\nn\nn\nx\n2\nY\n3\nx\n");
        assert_eq!(patched(b"a\nb\n", "@@ -1,0 +1 @@\n+n\n").unwrap(), b"a\nn\nb\n");
        assert_eq!(patched(b"a\nb", "@@ -1,2 +1,2 @@\n-a\n+A\n b").unwrap(), b"A\nb");
        let second_is_wrong = "@@ -1 +1 @@\n-a\n+A\n@@ -3 +3 @@\n-z\n+Z\n";
        assert!(patched(b"a\nb\nc\n", second_is_wrong).unwrap_err().message.contains("hunk #2"));
        let two_files = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+A\n--- a/g\n+++ b/g\n@@ -1 +1 @@\n-a\n+A\n";
        assert_eq!(patched(b"a\n", two_files).unwrap_err().message, "f: the patch changes more than one file");
    }
}
