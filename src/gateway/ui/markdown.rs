//! A model's Markdown as HTML that can do nothing: its markup stays text, and its images become links.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use pulldown_cmark::{Alignment, CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};

use super::highlight::{self, CLASSES};
use super::show::{encoded, escaped};

/// The sanitizer's time grows with the square of the depth.
const MAX_DEPTH: usize = 100;
const OPTIONS: Options = Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH).union(Options::ENABLE_TASKLISTS);

static SANITIZER: LazyLock<ammonia::Builder> = LazyLock::new(|| {
    let mut sanitizer = ammonia::Builder::default();
    sanitizer
        .rm_tags(["img"])
        .add_tags(["button"])
        .add_allowed_classes("span", CLASSES)
        .add_allowed_classes("div", ["code", "table"])
        .set_tag_attribute_value("button", "class", "copy-code")
        .set_tag_attribute_value("pre", "tabindex", "0")
        .set_tag_attribute_value("table", "tabindex", "0")
        .set_tag_attribute_value("a", "target", "_blank");
    sanitizer
});

/// A link to a path leads under `files`, the address of the working directory.
pub fn render(markdown: &str, files: &str) -> String {
    let mut depth = 0;
    let shallow = |event: &Event| {
        depth += usize::from(matches!(event, Event::Start(_)));
        let keep = depth <= MAX_DEPTH || !matches!(event, Event::Start(_) | Event::End(_));
        depth -= usize::from(matches!(event, Event::End(_)));
        keep
    };
    let (mut block, mut columns, mut column) = (None::<(String, String)>, Vec::new(), 0);
    let mut cell = "th";
    let events = Parser::new_ext(markdown, OPTIONS).filter(shallow).filter_map(|event| {
        Some(match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                let info = if let CodeBlockKind::Fenced(info) = &kind { info } else { "" };
                block = Some((info.split([' ', ',', ':']).next().unwrap_or_default().to_lowercase(), String::new()));
                return None;
            }
            Event::Text(text) if let Some((_, code)) = &mut block => {
                code.push_str(&text);
                return None;
            }
            Event::End(TagEnd::CodeBlock) => {
                let (language, code) = block.take()?;
                let head = format!("<header><span>{}</span><button>Copy</button></header>", escaped(&language));
                let code = highlight::html(&language, &code);
                Event::Html(format!("<div class=\"code\">{head}<pre><code>{code}</code></pre></div>\n").into())
            }
            // The writer would align cells with a style, which the pages' policy forbids.
            Event::Start(Tag::Table(ref alignments)) => {
                (columns, column, cell) = (alignments.clone(), 0, "th");
                event
            }
            Event::Start(Tag::TableRow) => {
                (column, cell) = (0, "td");
                event
            }
            Event::Start(Tag::TableCell) => {
                column += 1;
                let align = match columns.get(column - 1) {
                    Some(Alignment::Right) => " align=\"right\"",
                    Some(Alignment::Center) => " align=\"center\"",
                    _ => "",
                };
                Event::Html(format!("<{cell}{align}>").into())
            }
            Event::End(TagEnd::TableCell) => Event::Html(format!("</{cell}>").into()),
            Event::TaskListMarker(done) => Event::Text(if done { "☑ " } else { "☐ " }.into()),
            Event::SoftBreak => Event::HardBreak,
            Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            Event::Start(
                Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id },
            ) => {
                let dest_url =
                    if link_type == LinkType::Email { dest_url } else { destination(&dest_url, files).into() };
                Event::Start(Tag::Link { link_type, dest_url, title, id })
            }
            Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
            event => event,
        })
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    SANITIZER.clean(&html).to_string()
}

/// Where a link leads. No relative address is left as it was written, since it would be one of the gateway's own.
fn destination(written: &str, files: &str) -> String {
    let path = written.strip_prefix("file://").unwrap_or(written).split(['#', '?']).next().unwrap_or_default();
    // Models point at a line, as in `main.rs:12`.
    let is_line = |line: &str| line.split([':', '-']).all(|number| number.parse::<u32>().is_ok());
    let path =
        path.split_once(':').filter(|(file, line)| file.contains('.') && is_line(line)).map_or(path, |(file, _)| file);
    match url::Url::parse(path) {
        // The sanitizer takes the address off a link with this scheme.
        _ if path.is_empty() => "about:blank".into(),
        _ if written.starts_with("//") => format!("https:{written}"),
        Err(url::ParseError::RelativeUrlWithoutBase) => {
            format!("{files}{}", encoded(percent_decode_str(path).decode_utf8_lossy()))
        }
        _ => written.into(),
    }
}

/// How much of a text that is still being written can no longer change: all but its last block of whole lines.
pub fn settled(markdown: &str) -> usize {
    let line_start = |at: usize| markdown[..at].rfind('\n').map_or(0, |end| end + 1);
    let (mut depth, mut last) = (0usize, 0);
    for (event, range) in Parser::new_ext(&markdown[..line_start(markdown.len())], OPTIONS).into_offset_iter() {
        if depth == 0 {
            last = range.start;
        }
        depth += usize::from(matches!(event, Event::Start(_)));
        depth -= usize::from(matches!(event, Event::End(_)));
    }
    line_start(last)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn render(markdown: &str) -> String {
        super::render(markdown, "files/")
    }

    #[test]
    fn markup_stays_text_and_nothing_loads() {
        assert_eq!(render("**a** <script>x</script>"), "<p><strong>a</strong> &lt;script&gt;x&lt;/script&gt;</p>\n");
        let links = render("![pic](https://other.example/p.png) [go](javascript:alert(1))");
        assert!(links.contains("href=\"https://other.example/p.png\""));
        assert!(!links.contains("<img") && !links.contains("javascript"));
        assert!(render("|a|b|\n|-|-:|\n|1|2|").contains("<td>1</td><td align=\"right\">2</td>"));
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn a_reply_drawn_as_it_settles_is_the_reply_drawn_whole(
            lines in prop::collection::vec(
                prop::sample::select(vec!["", "é text", "# head", "- item", "2. item", "  more", "```", "> quote", "---"]),
                0..14,
            ),
            step in 1usize..9,
        ) {
            let (text, mut drawn, mut start) = (lines.join("\n"), String::new(), 0);
            for (end, _) in text.char_indices().step_by(step) {
                let more = settled(&text[start..end]);
                drawn += &render(&text[start..start + more]);
                start += more;
            }
            prop_assert_eq!(drawn + &render(&text[start..]), render(&text));
        }
    }
}
