//! Code as HTML, with a class on each kind of token.
//!
//! It tells apart only comments, strings, numbers and kinds of word, in one pass with no state kept. Editors' grammars
//! see more, but take 10 to 100 MB each once compiled, which is many times a whole gateway.

mod languages;

use self::languages::{CONSTANTS, Family, Language};
use super::show::escaped;

/// A larger block is shown plain, which spares the browser its spans.
const MAX_BYTES: usize = 128 << 10;
pub const CLASSES: [&str; 7] = ["comment", "string", "constant", "keyword", "function", "type", "removed"];

struct Scanner<'a> {
    language: &'a Language,
    /// The character before the token.
    before: char,
    /// The last one that is not a space.
    lead: char,
    in_tag: bool,
}

pub fn html(language: &str, code: &str) -> String {
    let Some(language) = Language::named(language).filter(|_| code.len() <= MAX_BYTES) else { return escaped(code) };
    let mut scanner = Scanner { language, before: '\n', lead: '\n', in_tag: false };
    let (mut html, mut rest) = (String::new(), code);
    while let Some(first) = rest.chars().next() {
        let (length, class) = scanner.token(first, rest).unwrap_or((first.len_utf8(), ""));
        let (token, after) = rest.split_at(length);
        html += &if class.is_empty() {
            escaped(token)
        } else {
            format!("<span class=\"{class}\">{}</span>", escaped(token))
        };
        scanner.before = token.chars().next_back().unwrap_or(first);
        scanner.lead = token.trim_end_matches([' ', '\t']).chars().next_back().unwrap_or(scanner.lead);
        rest = after;
    }
    html
}

impl Scanner<'_> {
    /// The length and the class of what `rest` begins with.
    fn token(&mut self, first: char, rest: &str) -> Option<(usize, &'static str)> {
        let Language { family, line_comments, block_comment, .. } = self.language;
        let line = || rest.find('\n').unwrap_or(rest.len());
        if *family == Family::Diff {
            let class =
                [('+', "string"), ('-', "removed"), ('@', "comment")].into_iter().find(|(mark, _)| *mark == first);
            return Some((line().max(1), class.map_or("", |(_, class)| class)));
        }
        if let Some((open, close)) = block_comment.filter(|(open, _)| rest.starts_with(open)) {
            return Some((
                rest[open.len()..].find(close).map_or(rest.len(), |at| open.len() + at + close.len()),
                "comment",
            ));
        }
        // `$#` and an address's `#part` begin no comment.
        if line_comments.iter().any(|mark| rest.starts_with(mark)) && (first != '#' || self.before.is_whitespace()) {
            return Some((line(), "comment"));
        }
        if *family == Family::Markup {
            self.in_tag = first == '<' || (self.in_tag && first != '>');
            if !self.in_tag {
                return None;
            }
        }
        if let Some(length) = self.string(rest) {
            let is_key = *family == Family::Data && rest[length..].starts_with(':');
            return Some((length, if is_key { "function" } else { "string" }));
        }
        let sigil = usize::from(matches!(first, '$' | '@'));
        let joins = |c: char| c.is_alphanumeric() || c == '_' || (c == '-' && *family != Family::Code);
        let length = sigil + rest[sigil..].find(|c| !joins(c)).unwrap_or(rest.len() - sigil);
        (length > sigil).then(|| (length, if sigil > 0 { "type" } else { self.word(&rest[..length], &rest[length..]) }))
    }

    /// The length of the string that `rest` begins with. One that is not closed ends with its line, or with the code.
    fn string(&self, rest: &str) -> Option<usize> {
        let Language { family, quotes, long_quotes, .. } = self.language;
        let quote = long_quotes.iter().chain(*quotes).find(|quote| rest.starts_with(**quote));
        let Some(quote) = quote else {
            // Where `'` makes no string it may still make a character, which a lifetime is not.
            let inner = rest.strip_prefix('\'')?;
            let escape = usize::from(inner.starts_with('\\'));
            let end = 1 + escape + inner[escape..].chars().next()?.len_utf8();
            return rest[end..].starts_with('\'').then_some(end + 1);
        };
        if *quote == "'" && *family != Family::Code && self.before.is_alphanumeric() {
            return None;
        }
        let mut inner = rest.char_indices().skip(quote.len());
        while let Some((at, c)) = inner.next() {
            match c {
                '\\' => drop(inner.next()),
                '\n' if !long_quotes.contains(quote) => return Some(at),
                _ if rest[at..].starts_with(quote) => return Some(at + quote.len()),
                _ => {}
            }
        }
        Some(rest.len())
    }

    fn word(&self, word: &str, after: &str) -> &'static str {
        let among = |words: &str| {
            words.split(' ').any(|own| own == word || (self.language.caseless && own.eq_ignore_ascii_case(word)))
        };
        let begins_command = matches!(self.lead, '\n' | '|' | '&' | ';' | '(' | '$') && !word.starts_with('-');
        match self.language.family {
            Family::Markup => {
                if matches!(self.before, '<' | '/') {
                    "keyword"
                } else {
                    "function"
                }
            }
            Family::Data if after.starts_with(':') && !after.starts_with("://") => "function",
            Family::Data if self.lead == '\n' && after.trim_start_matches(' ').starts_with('=') => "function",
            _ if word.starts_with(|c: char| c.is_ascii_digit()) || among(CONSTANTS) => "constant",
            _ if self.before != '.' && among(self.language.keywords) => "keyword",
            Family::Shell if begins_command && !after.starts_with('=') => "function",
            Family::Code if word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase) => "type",
            Family::Code if after.starts_with('(') || after.starts_with("!(") => "function",
            _ => "",
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each span as its class's first two letters, and its text in brackets.
    fn marked(language: &str, code: &str) -> String {
        let brief = |html: String, class: &str| {
            html.replace(&format!("<span class=\"{class}\">"), &format!("{}[", &class[..2]))
        };
        let entities =
            [("</span>", "]"), ("&#34;", "\""), ("&#39;", "'"), ("&#60;", "<"), ("&#62;", ">"), ("&#38;", "&")];
        entities
            .iter()
            .fold(CLASSES.into_iter().fold(html(language, code), brief), |text, (from, to)| text.replace(from, to))
    }

    #[test]
    fn tokens_are_told_apart() {
        for (language, code, expected) in [
            ("py", "def f(x=1): return 'a\\'#' # b", "ke[def] fu[f](x=co[1]): ke[return] st['a\\'#'] co[# b]"),
            ("python", "'''a\nif''' if", "st['''a\nif'''] ke[if]"),
            ("rust", "fn f<'a>(s: &'a Cow) { '\"' }", "ke[fn] f<'a>(s: &'a ty[Cow]) { st['\"'] }"),
            ("ts", "x.default /* if */ `a\nb`", "x.default co[/* if */] st[`a\nb`]"),
            ("sh", "git log -n $N a#b | wc", "fu[git] log -n ty[$N] a#b | fu[wc]"),
            ("yaml", "a-b: it's true # c", "fu[a-b]: it's co[true] co[# c]"),
            ("json", "{\"a\": \"b\"}", "{fu[\"a\"]: st[\"b\"]}"),
            ("sql", "Select a -- b", "ke[Select] a co[-- b]"),
            ("html", "<a id=\"x\">it's</a>", "<ke[a] fu[id]=st[\"x\"]>it's</ke[a]>"),
            ("diff", "-a\n\n+b - c", "re[-a]\n\nst[+b - c]"),
            ("unknown", "if 1", "if 1"),
        ] {
            assert_eq!(marked(language, code), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn only_spans_are_added(language in prop::sample::select(languages::ALL), code in "[a1é😀 \n\\\\'\"`/*#<>!$:(-]{0,40}") {
            let html = html(language.names.split(' ').next().unwrap(), &code).replace("</span>", "");
            let bare = CLASSES.iter().fold(html, |html, class| html.replace(&format!("<span class=\"{class}\">"), ""));
            prop_assert_eq!(bare, escaped(&code));
        }
    }
}
