//! The ways in which people save and type a file. Each gives the same content, or a mistake that muaz must name.

use muaz::settings::yaml;

use crate::support::*;

pub struct Way {
    pub name: &'static str,
    pub write: fn(&str) -> Vec<u8>,
    /// Words of the error, or `None` if it must read like the clean file.
    pub mistake: Option<&'static str>,
}

const fn same(name: &'static str, write: fn(&str) -> Vec<u8>) -> Way {
    Way { name, write, mistake: None }
}

const fn refused(name: &'static str, write: fn(&str) -> Vec<u8>, mistake: &'static str) -> Way {
    Way { name, write, mistake: Some(mistake) }
}

pub const SAVED: &[Way] = &[
    same("CRLF", |text| text.replace('\n', "\r\n").into()),
    same("mixed line ends", |text| text.replacen('\n', "\r\n", 2).into()),
    same("a byte-order mark", |text| format!("\u{feff}{text}").into()),
    same("UTF-16LE", |text| wide(text, u16::to_le_bytes)),
    same("UTF-16BE", |text| wide(text, u16::to_be_bytes)),
    same("no last newline", |text| text.trim_end().into()),
    refused("Latin-1", |text| text.chars().map(|c| u8::try_from(c).unwrap()).collect(), "is not UTF-8"),
];

/// For all but prose, in which white space is content.
pub const SPACED: &[Way] = &[
    same("CR", |text| text.replace('\n', "\r").into()),
    same("blank lines", |text| format!("\n{}", text.replace('\n', "\n\n")).into()),
    same("trailing spaces", |text| text.replace('\n', " \t\n").into()),
];

/// For YAML, and for front matter.
pub const KEYED: &[Way] = &[
    same("four spaces", |text| text.replace("  ", "    ").replace("- ", "-   ").into()),
    same("a tab after the colon", |text| values(text, |key, value| format!("{key}:\t{value}"))),
    same("a space before the colon", |text| values(text, |key, value| format!("{key} : {value}"))),
    same("comments beside", |text| values(text, |key, value| format!("{key}: {value}  # why: {}", key.trim()))),
    same("comments between", |text| text.replace('\n', "\n  # old: value\n").into()),
    same("quoted keys", |text| {
        values(text, |key, value| {
            let name = key.trim_start_matches([' ', '-']);
            format!("{}\"{name}\": {value}", &key[..key.len() - name.len()])
        })
    }),
];

pub const YAML: &[Way] = &[
    same("a first line of ---", |text| format!("--- # mine\n{text}").into()),
    same("a directive and an end", |text| format!("%YAML 1.2\n---\n{text}...\n").into()),
    same("all indented", |text| text.lines().map(|line| format!("  {line}\n")).collect::<String>().into()),
    same("lists not indented", |text| text.replace("    - ", "  - ").into()),
    same("a long comment", |text| text.replacen(":\n", &format!(":\n{}", "# more\n".repeat(200)), 1).into()),
    same("as JSON", |text| {
        let tree: Value = yaml::parse_untyped("", text.as_bytes()).unwrap();
        serde_json::to_vec_pretty(&tree).unwrap()
    }),
    same("yes and no", |text| text.replace(": true", ": yes").replace(": false", ": no").into()),
    same("On and Off", |text| text.replace(": true", ": On").replace(": false", ": Off").into()),
    same("capitals", |text| text.replace(": true", ": TRUE").replace(": false", ": False").into()),
    same("no for off", |text| text.replace("write_file: off", "write_file: no").into()),
    same("quoted values", |text| {
        values(text, |key, value| match value.starts_with(char::is_alphanumeric) {
            true => format!("{key}: '{value}'"),
            false => format!("{key}: {value}"),
        })
    }),
    same("grouped digits", |text| text.replace(": 32000", ": 32_000").into()),
    same("an anchor and its alias", |text| text.replace(": false", ": *no").replacen(": *no", ": &no false", 1).into()),
    same("keys with no value", |text| text.replace("#?", "").into()),
    same("null keys", |text| text.replace("#?", "").replace(": #", ": null #").into()),
    refused("tabs", |text| text.replace("  ", "\t").into(), "tab"),
    refused("no-break spaces", |text| text.replace(": ", ":\u{a0}").into(), "no-break space"),
    refused("a key twice", |text| format!("{text}{}\n", text.lines().last().unwrap()).into(), "duplicate"),
    refused("two documents", |text| format!("{text}---\n{text}").into(), "second YAML document"),
    refused("another program's tag", |text| values(text, |key, value| format!("{key}: !include {value}")), "!include"),
    refused("a fence", |text| format!("```yaml\n{text}```\n").into(), "unexpected character"),
    refused("NULs at the end", |text| format!("{text}\0\0\0").into(), "unexpected character"),
];

pub const FRONT_MATTER: &[Way] = &[
    same("a comment on the first line", |text| text.replacen("---", "--- # mine", 1).into()),
    same("a folded description", |text| text.replace("description: ", "description: >-\n  ").into()),
    same("tools set apart by spaces", |text| text.replace("\n  - ", " ").into()),
    same("keys with no value", |text| text.replacen("name:", "license:\ncompatibility: ~\nname:", 1).into()),
    refused("a key twice", |text| text.replacen("name:", "description: other\nname:", 1).into(), "twice"),
];

pub const JSON: &[Way] = &[
    same("tabs", |text| text.replace("  ", "\t").into()),
    same("one line", |text| text.replace('\n', "").into()),
    same("comments", |text| format!("/* mine */\n{}", text.replace(",\n", ", // why\n")).into()),
    same("trailing commas", |text| {
        text.replace("\"]", "\",]").replace("}\n", "},\n").trim_end_matches([',', '\n']).into()
    }),
    same("single quotes", |text| text.replace('"', "'").into()),
    same("bare keys", |text| text.replace("\"command\"", "command").into()),
    same("quoted numbers", |text| text.replace("1.10", "\"1.10\"").replace("30", "\"30\"").into()),
    same("null keys", |text| text.replace("\"command\"", "\"env\": null, \"cwd\": null, \"command\"").into()),
    same("a section for each", |text| text.replace(",\n    \"b\"", "},\n\"mcpServers\": {\"b\"").into()),
    same("two hosts' sections", |text| text.replace(",\n    \"b\"", "},\n\"servers\": {\"b\"").into()),
    refused("a key twice", |text| text.replace("\"args\"", "\"args\": [], \"args\"").into(), "`args` is there twice"),
    refused("a name twice", |text| text.replace("\"b\"", "\"a\"").into(), "two connectors"),
    refused(
        "a brace too early",
        |text| text.replace(",\n    \"b\"", "},\n\"b\"").replace("\n  }", "").into(),
        "outside",
    ),
    refused("a missing comma", |text| text.replacen(",\n", "\n", 1).into(), "comma"),
    refused("curly quotes", |text| text.replace("\"srv\"", "“srv”").into(), "Unexpected"),
    refused("a word for a flag", |text| text.replace("false", "\"no\"").into(), "`enabled`"),
];

fn wide(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(bytes).collect()
}

/// Writes each line that has a key and a value anew.
fn values(text: &str, write: impl Fn(&str, &str) -> String) -> Vec<u8> {
    let line = |line: &str| match line.split_once(": ").filter(|_| !line.contains('#')) {
        Some((key, value)) => write(key, value) + "\n",
        None => format!("{line}\n"),
    };
    text.lines().map(line).collect::<String>().into()
}
