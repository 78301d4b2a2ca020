//! `search`, on ripgrep's libraries.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::sinks::Bytes;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use ignore::overrides::OverrideBuilder;
use ignore::{WalkBuilder, WalkState};
use tokio_util::sync::CancellationToken;

use super::{Output, Workspace};
use crate::error::{Error, IoContext, Result};

/// Under what the model is given, so that no match is cut from the middle.
const MAX_RESULT_BYTES: usize = 40_000;
const MAX_LINE_BYTES: usize = 400;
/// The longest line that can be searched.
const MAX_BUFFER_BYTES: usize = 64 << 20;

pub fn search(
    workspace: &Workspace,
    pattern: &str,
    path: &str,
    glob: Option<&str>,
    stop: &CancellationToken,
) -> Result<Output> {
    let matcher = RegexMatcherBuilder::new().multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(pattern);
    let matcher =
        matcher.map_err(|error| Error::invalid(format_args!("the pattern is not a regular expression: {error}")))?;
    let start = workspace.resolve(path)?;
    start.metadata().at("search", path)?;
    let mut wanted = OverrideBuilder::new(if start.is_dir() { &start } else { workspace.dir() });
    let wanted = glob
        .filter(|glob| !glob.is_empty())
        .map_or(Ok(()), |glob| wanted.add(glob).map(drop))
        .and_then(|()| wanted.build());
    let wanted = wanted.map_err(Error::invalid)?;

    let (root, found, size) = (workspace.handle()?, Mutex::new(Vec::new()), AtomicUsize::new(0));
    let full = || size.load(Ordering::Relaxed) > MAX_RESULT_BYTES;
    let report = |file: &Path, number: u64, line: String| {
        if size.fetch_add(line.len() + 1, Ordering::Relaxed) + line.len() < MAX_RESULT_BYTES {
            found.lock().into_iter().for_each(|mut found| found.push((file.to_owned(), number, line.clone())));
        }
    };
    let owned = workspace.clone();
    let mut walk = WalkBuilder::new(&start);
    walk.hidden(false)
        .require_git(false)
        .filter_entry(move |entry| entry.file_name() != ".git" && !owned.is_private(entry.path()));
    walk.build_parallel().run(|| {
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_BUFFER_BYTES))
            .build();
        let (matcher, root, wanted, report, full) = (matcher.clone(), &root, &wanted, &report, &full);
        Box::new(move |entry| {
            if full() || stop.is_cancelled() {
                return WalkState::Quit;
            }
            let is_file = |entry: &ignore::DirEntry| entry.file_type().is_some_and(|kind| kind.is_file());
            let Some(entry) =
                entry.ok().filter(is_file).filter(|entry| !wanted.matched(entry.path(), false).is_ignore())
            else {
                return WalkState::Continue;
            };
            let file = workspace.relative(entry.path());
            let sink = Bytes(|number, line| {
                report(file, number, format!("{}:{number}:{}", file.display(), excerpt(&matcher, line)));
                Ok(!full())
            });
            if let Err(error) =
                root.open(file).and_then(|opened| searcher.search_reader(&matcher, Stoppable(opened, stop), sink))
            {
                report(file, u64::MAX, format!("[{} was not searched to its end: {error}]", file.display()));
            }
            WalkState::Continue
        })
    });

    let mut found = found.into_inner().unwrap_or_default();
    found.sort();
    let clipped =
        (size.into_inner() > MAX_RESULT_BYTES).then(|| "[clipped: there are more matches; narrow the search]".into());
    let text = found.into_iter().map(|(.., line)| line).chain(clipped).collect::<Vec<_>>().join("\n");
    Ok(if text.is_empty() { "No matches".into() } else { text }.into())
}

/// The line, or of a long one the part round its first match.
fn excerpt(matcher: &RegexMatcher, line: &[u8]) -> String {
    let line = line.trim_ascii_end();
    if line.len() <= MAX_LINE_BYTES {
        return String::from_utf8_lossy(line).into();
    }
    let at = matcher.find(line).ok().flatten().map_or(0, |found| found.start());
    let start = at.saturating_sub(MAX_LINE_BYTES / 2);
    let part = String::from_utf8_lossy(&line[start..line.len().min(start + MAX_LINE_BYTES)]);
    format!("…{}… [clipped from a line of {} bytes]", part.trim_matches(char::REPLACEMENT_CHARACTER), line.len())
}

/// Ends a large file early when the turn is cancelled.
struct Stoppable<'a, R>(R, &'a CancellationToken);

impl<R: Read> Read for Stoppable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Ok(0) } else { self.0.read(buffer) }
    }
}
