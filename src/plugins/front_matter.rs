//! The head of a `SKILL.md`. Other hosts accept much that is not YAML, and people write to what is accepted, so
//! each key is read by itself: as YAML where that gives text, and otherwise as it stands.

use serde_json::Value;

use crate::error::{Error, Result};
use crate::settings::yaml;

const MAX_BYTES: usize = 64 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct FrontMatter {
    pub name: String,
    pub description: String,
    pub compatibility: String,
    /// Its patterns, with commas between those that were given as a list.
    pub allowed_tools: String,
    /// The file has none.
    pub is_implied: bool,
}

impl FrontMatter {
    pub fn parse(content: &str) -> Result<Self> {
        let start = &content[..content.floor_char_boundary(MAX_BYTES)];
        let start = start.replace("\r\n", "\n").replace('\r', "\n");
        let start = start.trim_start();
        let start = start.strip_prefix("<!--").and_then(|rest| rest.split_once("-->")).map_or(start, |(_, rest)| rest);
        let mut lines = start.lines().skip_while(|line| line.trim().is_empty());
        let opens = |line: &str| line.split(" #").next().unwrap_or_default().trim() == "---";
        match lines.next().unwrap_or_default().trim() {
            first if opens(first) => {}
            first if let Some(title) = first.strip_prefix("# ") => {
                let below_title = lines.clone().find(|line| !line.trim().is_empty()).filter(|line| opens(line));
                let below_title =
                    below_title.and_then(|_| Self::parse(&lines.clone().collect::<Vec<_>>().join("\n")).ok());
                return Ok(below_title.unwrap_or_else(|| Self::implied(title, lines)));
            }
            _ => {
                return Err(Error::invalid("it has no front matter")
                    .hint("begin it with a `---` line, `name:` and `description:` lines, and another `---`"));
            }
        }
        let first_key = lines.clone().find(|line| !line.trim().is_empty()).unwrap_or_default();
        let margin = &first_key[..first_key.len() - first_key.trim_start().len()];
        let mut lines = lines.map(|line| line.strip_prefix(margin).unwrap_or(line));
        let mut blocks: Vec<(&str, String)> = Vec::new();
        loop {
            let unclosed = || Error::invalid("no `---` line ends its front matter within 64 KiB");
            match lines.next().ok_or_else(unclosed)?.trim_end() {
                "---" | "..." => break,
                line if let Some((key, value)) = key_and_value(line) => blocks.push((key, value.into())),
                line if line.starts_with('#') => {}
                line => blocks.last_mut().into_iter().for_each(|(_, block)| block.extend(["\n", line])),
            }
        }
        let value = |key: &str, lists: bool| {
            let named = blocks.iter().filter(|(name, _)| name.replace('_', "-").eq_ignore_ascii_case(key));
            let mut values = named.map(|(_, block)| read(block, lists));
            let first = values.next().unwrap_or_default();
            match values.all(|other| other == first) {
                true => Ok(first),
                false => Err(Error::invalid(format_args!("its front matter has `{key}` twice")).hint("remove one")),
            }
        };
        let front = Self {
            name: value("name", false)?,
            description: value("description", false)?,
            compatibility: value("compatibility", false)?,
            allowed_tools: value("allowed-tools", true)?,
            is_implied: false,
        };
        if front.description.is_empty() {
            return Err(Error::invalid("its front matter has no `description`"));
        }
        Ok(front)
    }

    /// Collections have skills that begin with their title. That and their first paragraph describe them.
    fn implied<'a>(title: &str, rest: impl Iterator<Item = &'a str>) -> Self {
        let is_text = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
        let paragraph: Vec<&str> = rest.skip_while(|line| !is_text(line)).take_while(is_text).collect();
        let description =
            crate::text::one_line(format!("{title}: {}", paragraph.join(" ")).trim_end_matches([':', ' ']), 1024);
        Self { description, is_implied: true, ..Self::default() }
    }

    /// The requirement on muaz's version that this one does not meet. The rest of `compatibility` is free text.
    pub fn unmet_requirement(&self) -> Option<String> {
        let rest = self.compatibility.split_once("muaz")?.1;
        let end = rest.find(|c: char| !c.is_ascii_digit() && !"<>=^~., ".contains(c)).unwrap_or(rest.len());
        let written = rest[..end].trim_matches([' ', ',', '.']);
        let at_least = if written.starts_with(|c: char| c.is_ascii_digit()) { ">=" } else { "" };
        let requirement = semver::VersionReq::parse(&format!("{at_least}{written}")).ok()?;
        (!requirement.matches(&env!("CARGO_PKG_VERSION").parse().ok()?)).then(|| format!("muaz {requirement}"))
    }
}

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':')?;
    let key = key.trim_end().trim_matches(['"', '\'']);
    let is_key = key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    (is_key && !value.starts_with("//")).then_some((key, value))
}

fn read(block: &str, lists: bool) -> String {
    if matches!(block.trim(), "~" | "null") {
        return String::new();
    }
    // In plain text YAML would take `fixes #12` for a comment, and `a: b` for a mapping.
    let marked =
        block.trim_start().starts_with(['"', '\'', '|', '>']) || (lists && block.trim_start().starts_with('['));
    let parsed = marked.then(|| {
        let parse = |value: String| yaml::parse_untyped::<Value>("", format!("value: {value}\n").as_bytes()).ok();
        parse(block.into()).or_else(|| lists.then(|| parse(format!("[{block}]")))?)
    });
    match parsed.flatten().as_ref().map(|parsed| &parsed["value"]) {
        Some(Value::String(text)) => return text.trim().into(),
        Some(Value::Array(items)) if items.iter().all(Value::is_string) => {
            return items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ");
        }
        _ => {}
    }
    // A comment after prose is set off by more than one space.
    let comment = if lists { " # " } else { "  # " };
    let lines = block.lines().map(|line| line.split_once(comment).map_or(line, |(text, _)| text).trim());
    let lines = lines.filter(|line| !(line.is_empty() || (lists && line.starts_with('#'))));
    let lines = lines.map(|line| match line.strip_prefix("- ").filter(|_| lists) {
        Some(item) => format!("{},", read(item.trim_start_matches(['-', ' ']), true)),
        None => line.into(),
    });
    let text = lines.collect::<Vec<_>>().join(" ");
    if lists { text.trim_start_matches('[').trim_end_matches([',', ']']).into() } else { text }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn front(lines: &str) -> FrontMatter {
        FrontMatter::parse(&format!("---\n{lines}\n---\nBody\n---\ndescription: no\n")).unwrap()
    }

    #[test]
    fn a_description_is_read_whole_however_it_is_written() {
        let cases = [
            ("description: Use when: tests fail", "Use when: tests fail"),
            ("argument-hint: [file] to check\ndescription: Fixes #12 in C#  # a note", "Fixes #12 in C#"),
            ("description: [beta] Does \"it\"\nmetadata:\n  description: inner", "[beta] Does \"it\""),
            ("description: \"Quoted\" and more", "\"Quoted\" and more"),
            ("description: 'It''s: fine'", "It's: fine"),
            ("description: >-\n  one:\n  two\nname: x", "one: two"),
            ("description: |\n  a\n  ---\n  # b", "a\n---\n# b"),
            ("description:\n  one\n\ttwo: three", "one two: three"),
            ("Description:42", "42"),
            ("description: See\nhttps://a.test/b", "See https://a.test/b"),
            ("  name: x\n  description: For PR # 12", "For PR # 12"),
        ];
        for (lines, expected) in cases {
            assert_eq!(front(lines).description, expected, "{lines}");
        }
    }

    #[test]
    fn a_title_or_a_comment_may_come_first() {
        for start in ["# Title\n\n", "<!-- a\nb -->\n"] {
            assert_eq!(
                FrontMatter::parse(&format!("{start}---\ndescription: real\n---\n")).unwrap().description,
                "real"
            );
        }
    }

    #[test]
    fn every_way_to_list_tools_gives_the_same_patterns() {
        let lists = [
            "Read, Bash(git:*)",
            "[Read, Bash(git:*)]",
            "\n  - Read\n  # - Write\n  - Bash(git:*)",
            "'Read', 'Bash(git:*)'",
            "['Read', \"Bash(git:*)\"]",
            "\n- Read\n- 'Bash(git:*)' # x",
        ];
        for list in lists {
            assert_eq!(front(&format!("description: d\nallowed-tools: {list}")).allowed_tools, "Read, Bash(git:*)");
        }
    }

    #[test]
    fn only_an_unmet_version_of_muaz_is_reported() {
        let unmet = |text: &str| FrontMatter { compatibility: text.into(), ..Default::default() }.unmet_requirement();
        assert_eq!(unmet("Needs git, and muaz>=99.0."), Some("muaz >=99.0".into()));
        assert_eq!([unmet("muaz >= 0.1, jq"), unmet("Python 3.12"), unmet("for muaz and others")], [None, None, None]);
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn line_ends_make_no_difference(lines in r#"(description: |name:|  |- |\n|["'|>\[\]#:é a]){0,20}"#) {
            let file = format!("---\n{lines}\n---\n");
            prop_assert_eq!(FrontMatter::parse(&file), FrontMatter::parse(&file.replace('\n', "\r\n")));
        }
    }
}
