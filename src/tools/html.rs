//! A page's main content, as Markdown or text.

use std::collections::HashMap;

use dom_query::Document;
use dom_smoothie::{Config, Readability};
use url::Url;

use crate::error::{Code, Error, Result};
use crate::settings::config::PageFormat;

/// The converters recurse, and the parser's time grows with the square of the depth.
const MAX_DEPTH: usize = 256;
/// Past this the search for an article costs seconds, and the whole page is used instead.
const MAX_ARTICLE_ELEMENTS: usize = 30_000;
/// Elements that pages leave unclosed without nesting them.
const SELF_CLOSING: &str = "a area base br circle col dd dt embed hr img input li line link meta option p param path \
                            polygon rect source stop td th tr track use wbr";
const NOT_CONTENT: &str = "script, style, noscript, template, svg, head, img[src^='data:']";

pub fn main_content(html: &str, url: &Url, format: PageFormat) -> Result<String> {
    let page = parse(html)?;
    let config = Config { max_elements_to_parse: MAX_ARTICLE_ELEMENTS, ..Config::default() };
    let article =
        Readability::with_document(page.clone(), Some(url.as_str()), Some(config)).and_then(|mut page| page.parse());
    let (title, content) = match article {
        Ok(article) if !article.text_content.trim().is_empty() => (article.title, Document::from(article.content)),
        _ => (page.select("title").text().to_string(), page),
    };
    content.select(NOT_CONTENT).remove();
    let (mark, body) = match format {
        PageFormat::Markdown => ("# ", htmd::convert(&*content.html()).map_err(|error| Code::Internal.error(error))?),
        PageFormat::Text => ("", content.formatted_text().to_string()),
    };
    Ok(if title.trim().is_empty() { body } else { format!("{mark}{}\n\n{body}", title.trim()) })
}

pub fn parse(html: &str) -> Result<Document> {
    if unclosed_tags(html) > MAX_DEPTH * 8 {
        return Err(too_deep());
    }
    let page = Document::from(html);
    let mut pending = vec![(page.root(), 0)];
    while let Some((node, depth)) = pending.pop() {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        pending.extend(node.children_it(false).map(|child| (child, depth + 1)));
    }
    Ok(page)
}

/// The most tags that are open at once: a quick sign of depth, before any parsing.
fn unclosed_tags(html: &str) -> usize {
    let (mut open, mut total, mut most) = (HashMap::<String, usize>::new(), 0, 0);
    for tag in html.split('<').skip(1) {
        let rest = tag.trim_start_matches('/');
        let Some((name, _)) = rest.split_once(|c: char| c == '>' || c.is_ascii_whitespace()) else { continue };
        let name = name.to_ascii_lowercase();
        let is_name =
            name.starts_with(char::is_alphabetic) && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
        if !is_name || SELF_CLOSING.split(' ').any(|known| known == name) {
            continue;
        }
        let count = open.entry(name).or_default();
        total -= *count;
        *count = if tag.starts_with('/') { count.saturating_sub(1) } else { *count + 1 };
        total += *count;
        most = most.max(total);
    }
    most
}

fn too_deep() -> Error {
    Code::TooLarge.error(format_args!("the page's elements nest more than {MAX_DEPTH} deep"))
}
