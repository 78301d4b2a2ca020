//! Patches, edits, command lines, Markdown and web pages.

use dom_query::Document;
use muaz::gateway::markdown;
use muaz::settings::config::PageFormat;
use muaz::tools::{Call, command_line, edit, html};

use super::*;

/// `++ b` is left out: in place of `-- a` it spells the header of another file, and is refused as that.
const LINES: &[&str] = &["a", "b", "", " ", "-- a", "+ b", "@@ -1 +1 @@", "\\ c", "é"];

fn lines() -> impl Strategy<Value = String> {
    let lines = prop::collection::vec(select(LINES), 1..12);
    (lines, prop::bool::weighted(0.8)).prop_map(|(lines, ended)| lines.join("\n") + if ended { "\n" } else { "" })
}

fn patched(before: &str, patch: &str) -> muaz::error::Result<String> {
    let call = Call::PatchFile { path: "f".into(), patch: patch.into() };
    edit::new_content(&call, Some(before.as_bytes())).map(|after| String::from_utf8(after).unwrap())
}

#[test]
fn the_diff_of_two_texts_patches_one_into_the_other() {
    check(500, (lines(), lines(), 0..4usize), |(before, after, context)| {
        let diff = similar::TextDiff::from_lines(&before, &after);
        let patch = diff.unified_diff().context_radius(context).header("a/f", "b/f").to_string();
        if before == after {
            return;
        }
        assert_eq!(patched(&before, &patch), Ok(after.clone()), "{patch}");
        if before.contains('\n') {
            assert_eq!(patched(&before.replace('\n', "\r\n"), &patch), Ok(after.replace('\n', "\r\n")), "{patch}");
        }
    });
}

#[test]
fn a_damaged_patch_removes_no_line_that_it_does_not_name() {
    let patches = [
        "--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n@@ -5 +5,2 @@\n five\n+six\n",
        "@@ -2,0 +3 @@\n+n\n",
    ];
    let tokens = ["@@ ", "+", ",", "4294967295", "9", "\n\\ No newline at end of file\n", "\n--- a\n+++ b\n"];
    let before = "one\ntwo\nthree\nfour\nfive\n";
    check(2000, mutated(&patches, &tokens), |patch| {
        let Ok(after) = patched(before, &patch) else { return };
        assert!(before.lines().all(|line| after.contains(line) || patch.contains(&format!("-{line}"))), "{after}");
    });
}

#[test]
fn an_edit_is_a_replacement_that_keeps_the_other_line_ends() {
    let text = || "([ab]{1,2}(\n|\r\n)){1,8}";
    check(1000, (text(), "[ab\n]{1,3}", "[abc\n]{0,3}"), |(before, old, new)| {
        let call = Call::EditFile { path: "f".into(), old: old.clone(), new: new.clone(), all: Some(true) };
        let (plain, after) = (before.replace('\r', ""), edit::new_content(&call, Some(before.as_bytes())));
        assert_eq!(after.is_ok(), plain.contains(&old));
        let Ok(after) = after.map(|after| String::from_utf8(after).unwrap()) else { return };
        assert_eq!(after.replace("\r\n", "\n"), plain.replace(&old, &new));
        assert!(old != new || after == before);
    });
}

/// Bash is the judge. The tokens name no program, and no path outside its directory.
#[test]
fn bash_reads_a_simple_command_as_the_same_words() {
    let tokens = [
        "a", "b", " ", " ", "'", "\"", "\\", ";", "&", "|", ">", "<", "(", ")", "$", "`", "#", "=", "!", "{", "}", "*",
        "[", "]", "'$a'", "\"a b\"", "\\ ", "\\\"",
    ];
    let dir = tempfile::tempdir().unwrap();
    check(400, soup(&tokens, 7), |arguments| {
        let line = format!("words {arguments}");
        let Some(words) = command_line::simple_command(&line) else { return };
        let script = format!("set -f +B; PATH=; words() {{ printf '%s\\0' words \"$@\"; }}\n{}", line.trim());
        let mut bash = std::process::Command::new("/bin/bash");
        let ran = bash.args(["-c", &script]).env_clear().current_dir(&dir).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&ran.stdout).split_terminator('\0').collect::<Vec<_>>(), words);
        assert!(ran.stderr.is_empty() && dir.path().read_dir().unwrap().next().is_none());
    });
}

const FILES: &str = "/files/";
const MARKUP: &[&str] = &[
    "<script>",
    "<img src=x onerror=a>",
    "</",
    "<",
    ">",
    "&",
    "&#",
    "javascript:",
    "](",
    "![",
    "[",
    ")",
    "`",
    "```",
    "*",
    "|",
    "> ",
    "- ",
    "<!--",
    "</code>",
    "\n\n",
];

#[test]
fn markdown_becomes_only_harmless_elements() {
    let replies = [
        "# T\n\n**a** [b](https://a.test \"t\") ![c](https://a.test/p.png) <b onclick=x>d</b>\n\n- [x] e\n  1. f\n",
        "| a | b |\n|:-:|-:|\n| `1` | <https://a.test> |\n\n> q\n\n```html\n<a href=\"x\">y</a>\n```\n[r]: https://a.test\n",
    ];
    let here = url::Url::parse("https://muaz.test/").unwrap();
    check(200, mutated(&replies, MARKUP), |reply| {
        let page = Document::fragment(markdown::render(&reply, FILES));
        let active = "script, style, img, iframe, svg, form, input, b, [src], [style], [onclick], [onerror]";
        assert!(!page.select(active).exists(), "{}", page.html());
        for link in page.select("a[href]").iter() {
            let Ok(target) = here.join(&link.attr("href").unwrap()) else { continue };
            assert!(!["javascript", "data", "vbscript", "file"].contains(&target.scheme()));
        }
        assert!(reply.is_char_boundary(markdown::settled(&reply)));
    });
}

#[test]
fn highlighted_code_keeps_its_text() {
    let language =
        select(vec!["rust", "py", "js", "sh", "json", "yaml", "toml", "sql", "html", "css", "diff", "go", "c"]);
    let tokens =
        ["if", "a", "(", "/*", "*/", "//", "#", "--", "$", "@", ":", "=", "'''", "`", "<", ">", "&lt;", "<!--"];
    check(300, (language, soup(&tokens, 24)), |(language, code)| {
        // Markdown itself changes these.
        let code = format!("x{}\n", code.replace(['\r', '\0'], ""));
        let page = Document::fragment(markdown::render(&format!("~~~{language}\n{code}~~~\n"), FILES));
        assert_eq!(&*page.select("code").text(), code);
        assert!(!page.select("code :not(span)").exists());
    });
}

#[test]
fn a_page_gives_text_or_is_too_deep() {
    let pages = [
        "<html><head><title>T</title><script>x()</script></head><body><article><h1>H</h1><p>Some <b>words</b>, and <a href=/a>more</a>.</p></article>",
        "<table><tr><td colspan=2>a<td>b</table><ol start=9><li><pre><code class=language-c>c</code></pre></ol><img src=p alt=é>",
    ];
    let url = "https://a.test/".parse().unwrap();
    let format = select(vec![PageFormat::Markdown, PageFormat::Text]);
    check(100, (mutated(&pages, MARKUP), format), |(page, format)| {
        let content = html::main_content(&page, &url, format).unwrap();
        assert!(content.len() <= 20 * page.len());
    });
    let distinct: String = (0..3000).map(|n| format!("<t-{n}>")).collect();
    assert!(html::main_content(&distinct, &url, PageFormat::Text).unwrap_err().message.contains("256 deep"));
}
