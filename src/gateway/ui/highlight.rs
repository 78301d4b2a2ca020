//! Code as HTML, with a class on each kind of token.
//!
//! The grammars take tens of megabytes once compiled, so they are loaded for the first code block, and let go a
//! while after the last. Whatever is past a limit here is shown plain.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::show::escaped;
use crate::error::lock;

const MAX_BLOCK_BYTES: usize = 64 << 10;
const MAX_LINE_BYTES: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_mins(2);

/// The first that begins a token's innermost scope gives its class.
const KINDS: [(&str, &str); 16] = [
    ("comment", "comment"),
    ("string", "string"),
    ("constant", "constant"),
    ("keyword.operator", ""),
    ("keyword", "keyword"),
    ("storage", "keyword"),
    ("variable.language", "keyword"),
    ("entity.name.function", "function"),
    ("support.function", "function"),
    ("support.macro", "function"),
    ("variable.function", "function"),
    ("entity", "type"),
    ("support", "type"),
    ("markup.heading", "keyword"),
    ("markup.inserted", "string"),
    ("markup.deleted", "removed"),
];
pub const CLASSES: [&str; 7] = ["comment", "string", "constant", "keyword", "function", "type", "removed"];

/// It remembers how far it came in the last block, so one that grows as it streams is read only once.
#[derive(Default)]
pub struct Highlighter {
    grammars: Option<Arc<Grammars>>,
    last: Option<Progress>,
    deadline: Option<Instant>,
}

struct Grammars {
    set: SyntaxSet,
    kinds: Vec<(Scope, &'static str)>,
}

struct Progress {
    language: String,
    source: String,
    html: String,
    place: (ParseState, ScopeStack),
}

impl Highlighter {
    /// Gives it its full time again.
    pub fn rest(&mut self) {
        self.deadline = None;
    }

    pub fn html(&mut self, language: &str, code: &str) -> String {
        self.colour(language, code).unwrap_or_else(|| escaped(code))
    }

    fn colour(&mut self, language: &str, code: &str) -> Option<String> {
        let token = match language {
            "" | "text" | "plain" | "plaintext" => return None,
            "shell" | "console" => "bash",
            "jsx" => "tsx",
            "csharp" => "cs",
            "jsonc" => "json",
            other => other,
        };
        let grammars = self.grammars.get_or_insert_with(Grammars::load);
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
        let mut done = match self.last.take().filter(|last| last.language == token && code.starts_with(&last.source)) {
            Some(last) => last,
            None => Progress {
                language: token.into(),
                source: String::new(),
                html: String::new(),
                place: (ParseState::new(grammars.set.find_syntax_by_token(token)?), ScopeStack::new()),
            },
        };
        let mut unfinished = None;
        for line in code[done.source.len()..].split_inclusive('\n') {
            if line.len() > MAX_LINE_BYTES || done.source.len() > MAX_BLOCK_BYTES || Instant::now() > deadline {
                break;
            }
            if line.ends_with('\n') {
                done.html += &grammars.line(line, &mut done.place)?;
                done.source += line;
            } else {
                unfinished = grammars.line(line, &mut done.place.clone());
            }
        }
        let html = done.html.clone() + &unfinished.unwrap_or_else(|| escaped(&code[done.source.len()..]));
        self.last = Some(done);
        Some(html)
    }
}

impl Grammars {
    fn load() -> Arc<Self> {
        static LOADED: Mutex<Weak<Grammars>> = Mutex::new(Weak::new());
        let mut loaded = lock(&LOADED);
        let grammars = loaded.upgrade().unwrap_or_else(|| {
            let kinds = KINDS.iter().filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, *class))).collect();
            Arc::new(Self { set: two_face::syntax::extra_newlines(), kinds })
        });
        *loaded = Arc::downgrade(&grammars);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let kept = grammars.clone();
            runtime.spawn(async move {
                tokio::time::sleep(KEPT_FOR).await;
                tokio::task::spawn_blocking(|| drop(kept));
            });
        }
        grammars
    }

    fn line(&self, line: &str, (state, scopes): &mut (ParseState, ScopeStack)) -> Option<String> {
        let mut runs: Vec<(&str, String)> = Vec::new();
        for (text, change) in ScopeRegionIterator::new(&state.parse_line(line, &self.set).ok()?, line) {
            scopes.apply(change).ok()?;
            let kind = |scope: &Scope| self.kinds.iter().find(|(kind, _)| kind.is_prefix_of(*scope));
            let class = scopes.as_slice().iter().rev().find_map(kind).map_or("", |(_, class)| class);
            match runs.last_mut() {
                Some((last, run)) if *last == class || text.is_empty() => run.push_str(text),
                _ => runs.push((class, text.into())),
            }
        }
        let span = |(class, run): &(&str, String)| match class.is_empty() || run.is_empty() {
            true => escaped(run),
            false => format!("<span class=\"{class}\">{}</span>", escaped(run)),
        };
        Some(runs.iter().map(span).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_block_ends_as_a_whole_one_does_and_a_huge_line_is_plain() {
        let code = "{\"a<\": [1, true],\n \"b\": null}\n";
        let mut growing = Highlighter::default();
        for end in 1..=code.len() {
            growing.rest();
            growing.html("json", &code[..end]);
        }
        growing.rest();
        let grown = growing.html("json", code);
        growing.last = None;
        assert_eq!(grown, growing.html("json", code));
        assert!(grown.contains("a&#60;") && grown.contains("<span class=\"constant\">null</span>"), "{grown}");
        let huge = "1,".repeat(MAX_LINE_BYTES);
        assert_eq!(growing.html("json", &huge), huge);
    }
}
