//! A model's Markdown as HTML that can do nothing: its markup stays text, and its images become links.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// The sanitizer's time grows with the square of the depth.
const MAX_DEPTH: usize = 100;

pub fn render(markdown: &str) -> String {
    let mut depth = 0;
    let shallow = |event: &Event| {
        depth += usize::from(matches!(event, Event::Start(_)));
        let keep = depth <= MAX_DEPTH || !matches!(event, Event::Start(_) | Event::End(_));
        depth -= usize::from(matches!(event, Event::End(_)));
        keep
    };
    let events = Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).filter(shallow);
    let events = events.map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
        Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
            Event::Start(Tag::Link { link_type, dest_url, title, id })
        }
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        event => event,
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    let mut sanitizer = ammonia::Builder::default();
    sanitizer
        .rm_tags(["img"])
        .url_relative(ammonia::UrlRelative::Deny)
        .set_tag_attribute_value("a", "target", "_blank");
    sanitizer.clean(&html).to_string()
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn markup_stays_text_and_nothing_loads() {
        assert_eq!(render("**a** <script>x</script>"), "<p><strong>a</strong> &lt;script&gt;x&lt;/script&gt;</p>\n");
        let html = render("![pic](https://other.example/p.png) [go](javascript:alert(1))");
        assert!(
            html.contains("href=\"https://other.example/p.png\"")
                && !html.contains("<img")
                && !html.contains("javascript")
        );
    }
}
