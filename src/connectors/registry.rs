//! `mcp.json`, and other hosts' files of servers: JSON with comments, in any of the usual shapes.

use std::collections::HashSet;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::Connector;
use crate::error::{Code, Error, Result};
use crate::settings::yaml;
use crate::text;

pub const FILE: &str = "mcp.json";
/// Where other hosts keep their map of servers.
const SECTIONS: &[&[&str]] =
    &[&["mcpServers"], &["servers"], &["mcp", "servers"], &["mcp.servers"], &["mcp_servers"], &["context_servers"]];

/// An entry's name, and the entry or what is wrong with it.
pub type Listed = (String, Result<Connector>);

/// One broken entry hides no other; a file that does not parse is an error.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Listed>> {
    let content = yaml::decode(file, bytes)?;
    // A README's snippet often comes with its fence, or without its outer braces.
    let fenced = content.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let content = fenced.map_or(&*content, |inner| inner.trim_start_matches(char::is_alphanumeric));
    let content = if content.trim_start().starts_with('"') { format!("{{{content}}}") } else { content.into() };
    let document =
        jsonc_parser::parse_to_serde_value::<Value>(&content, &options()).map_err(|error| mistake(file, &error))?;
    let listed = |key: Option<&str>, entry: &Value| {
        let name = key.or(entry["name"].as_str()).or(entry["id"].as_str()).unwrap_or("(unnamed)");
        (name.to_owned(), Connector::read(key, entry).map_err(|error| error.within(format_args!("{file}: `{name}`"))))
    };
    let is_entry = |value: &Value| {
        ["command", "url", "serverUrl", "httpUrl"]
            .iter()
            .any(|key| value.get(key).is_some_and(|field| !field.is_object()))
    };
    match section(&document).map_or(&document, |(_, servers)| servers) {
        Value::Null => Ok(Vec::new()),
        Value::Array(entries) => Ok(entries.iter().map(|entry| listed(None, entry)).collect()),
        entry if is_entry(entry) => Ok(vec![listed(None, entry)]),
        Value::Object(entries)
            if section(&document).is_some() || entries.is_empty() || entries.values().any(is_entry) =>
        {
            let repeated = repeated_names(&content, section(&document).map_or(&[], |(path, _)| path));
            let read = |(name, entry): (&String, &Value)| match repeated.contains(name) {
                true => {
                    (name.clone(), Err(Error::invalid(format_args!("{file}: there are two connectors named `{name}`"))))
                }
                false => listed(Some(name), entry),
            };
            Ok(entries.iter().map(read).collect())
        }
        _ => Err(Code::InvalidSettings
            .error(format_args!("{file} has no servers"))
            .hint("expected a list of connectors, or {\"mcpServers\": {…}}")),
    }
}

/// The file with one connector added, or with every entry of that name gone, and its comments kept.
pub fn edit(bytes: &[u8], name: &str, added: Option<&Connector>) -> Result<Vec<u8>> {
    let names: Vec<String> = parse(FILE, bytes)?.into_iter().map(|(name, _)| name).collect();
    let content = text::decode(bytes);
    let root = CstRootNode::parse(&content, &options()).map_err(|error| mistake(FILE, &error))?;
    let document = jsonc_parser::parse_to_serde_value::<Value>(&content, &options()).unwrap_or_default();
    let entry = added.map(|connector| input(text::to_value(connector)));
    if let Some(list) = root.array_value_or_create() {
        match entry {
            Some(entry) => {
                list.ensure_multiline();
                list.append(entry);
            }
            None => list
                .elements()
                .into_iter()
                .zip(names)
                .filter(|(_, own)| own == name)
                .for_each(|(node, _)| node.remove()),
        }
    } else {
        let map = section(&document).and_then(|(path, _)| object_at(&root, path));
        let map = map.ok_or_else(|| {
            Code::InvalidSettings
                .error(format_args!("muaz cannot change {FILE} in this shape"))
                .hint("make it a list of connectors")
        })?;
        match entry {
            Some(entry) => drop(map.append(name, entry)),
            None => map.get(name).into_iter().for_each(|property| property.remove()),
        }
    }
    Ok(root.to_string().into_bytes())
}

/// Read as a map, they would quietly become the last of their name.
fn repeated_names(content: &str, path: &[&str]) -> HashSet<String> {
    let root = CstRootNode::parse(content, &options()).ok();
    let map = root.as_ref().and_then(|root| object_at(root, path));
    let names =
        map.iter().flat_map(|map| map.properties()).filter_map(|property| property.name()?.decoded_value().ok());
    let mut seen = HashSet::new();
    names.filter(|name| !seen.insert(name.clone())).collect()
}

fn object_at(root: &CstRootNode, path: &[&str]) -> Option<CstObject> {
    path.iter().try_fold(root.object_value()?, |outer, key| outer.object_value(key))
}

fn section(document: &Value) -> Option<(&'static [&'static str], &Value)> {
    SECTIONS.iter().find_map(|path| Some((*path, path.iter().try_fold(document, |outer, key| outer.get(key))?)))
}

/// A missing comma is a mistake, and could join two arguments.
fn options() -> ParseOptions {
    ParseOptions { allow_missing_commas: false, ..ParseOptions::default() }
}

fn mistake(file: &str, error: &jsonc_parser::errors::ParseError) -> Error {
    Code::InvalidSettings.error(format_args!("{file}:{}: {}", error.line_display(), error.kind()))
}

fn input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.into_iter().map(|(key, value)| (key, input(value))).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn only(file: &str) -> Result<Value> {
        let mut listed = parse("f", file.as_bytes())?;
        assert_eq!(listed.len(), 1, "{file}");
        listed.remove(0).1.map(text::to_value)
    }

    #[test]
    fn every_usual_shape_gives_the_same_connector() {
        let expected = json!({"name": "a", "transport": "http", "url": "https://h.test//mcp"});
        for kind in [
            "",
            "\"type\": \"http\",",
            "\"type\": \"streamable-http\",",
            "'type': 'streamableHttp', \"autoApprove\": [],",
        ] {
            let entry = format!("{{{kind} \"url\": \"https://h.test//mcp\", /* note */ }}");
            let shapes = [
                format!("\u{feff}{{\r\n// mine\r\n\"mcpServers\": {{\"a\": {entry},}}, \"theme\": 1}}"),
                format!("{{\"inputs\": [], \"servers\": {{\"a\": {entry}}}}}"),
                format!("{{\"mcp\": {{\"servers\": {{\"a\": {entry}}}}}}}"),
                format!("\"a\": {entry}"),
                format!("```json\n{{\"a\": {entry}}}\n```\n"),
                format!("[{}]", entry.replacen('{', "{\"name\": \"a\",", 1)),
                entry.replacen('{', "{\"id\": \"a\",", 1),
            ];
            shapes.iter().for_each(|file| assert_eq!(only(file).unwrap(), expected, "{file}"));
        }
    }

    #[test]
    fn a_command_is_split_only_when_it_stands_alone() {
        let command = |entry: Value| only(&json!({"a": entry}).to_string()).unwrap()["command"].clone();
        assert_eq!(
            command(json!({"command": "/opt/My Tools/srv", "args": ["--dir", "a (b)"]})),
            json!(["/opt/My Tools/srv", "--dir", "a (b)"])
        );
        assert_eq!(
            command(json!({"command": "uvx crm --region 'eu west'"})),
            json!(["uvx", "crm", "--region", "eu west"])
        );
        assert_eq!(command(json!({"command": ["a b", "c"], "args": [8080]})), json!(["a b", "c", "8080"]));
    }

    #[test]
    fn what_would_be_misread_is_refused_by_name() {
        let cases = [
            (json!({"type": "sse", "url": "https://h.test"}), "`sse` is the legacy transport"),
            (json!({"type": "ws", "url": "https://h.test"}), "the type `ws`"),
            (json!({"command": "x", "env": {"K": "${input:key}"}}), "${input:key}"),
            (json!({"command": "x", "args": ["${workspaceFolder}"]}), "${workspaceFolder}"),
            (json!({"command": "x", "cwd": "${workspaceFolder}"}), "${workspaceFolder}"),
            (json!({"command": "./srv.sh"}), "a relative path"),
            (json!({"command": "x", "headers": {"A": "b"}}), "`headers` has no meaning"),
            (json!({"url": "https://h.test", "env": {"A": "b"}}), "`env` has no meaning"),
            (json!({"url": "https://h.test", "headers": {"a b": "c"}}), "not a header's name"),
            (json!({"command": "x", "tools": ["one"]}), "`tools` is not a known key"),
            (json!({"command": "x", "envFile": ".env"}), "`envFile` is not a known key"),
            (json!({"command": "x", "args": "a b"}), "`args` has the wrong form"),
            (json!({"url": "https://me:pw@h.test"}), "cannot hold credentials"),
            (json!({"url": "https://h.test", "headerRefs": {"A": "Bearer x"}}), "the reference for A"),
        ];
        for (entry, cause) in cases {
            let error = only(&json!({"mcpServers": {"a": entry}}).to_string()).unwrap_err();
            assert!(error.message.contains(cause), "{error}");
        }
        assert!(only("[\n{\"command\": [\"a\" \"b\"]}]").unwrap_err().message.starts_with("f:2: "));
        assert!(only(&"[".repeat(100_000)).is_err());
        assert!(
            only(r#"{"servers": {"a": {"command": "x"}, "a": {"command": "y"}}}"#)
                .unwrap_err()
                .message
                .contains("two connectors")
        );
    }

    #[test]
    fn other_hosts_spellings_are_understood() {
        let entry = json!({"command": r"C:\Tools\srv.exe", "env": {"A": "$KEY", "B": "$2b$x"}, "timeout_secs": "30", "tools": ["*"], "headers": {}});
        let expected = json!({"name": "a", "transport": "stdio", "command": [r"C:\Tools\srv.exe"], "env": {"A": "${KEY}", "B": "$2b$x"}, "timeout_secs": 30});
        assert_eq!(only(&json!({"a": entry}).to_string()).unwrap(), expected);
    }

    #[test]
    fn adding_and_removing_keep_comments() {
        let connector = Connector::read(Some("b"), &json!({"command": "b \"q\\\\\""})).unwrap();
        for file in [
            "// mine\n",
            "// mine\n[{\"name\": \"a\", \"command\": \"a\"}]",
            "// mine\n{\"mcpServers\": {\"a\": {\"command\": \"a\"}}}",
        ] {
            let added = edit(file.as_bytes(), "b", Some(&connector)).unwrap();
            assert_eq!(parse("f", &added).unwrap().pop().unwrap().1.unwrap(), connector);
            let removed = edit(&added, "b", None).unwrap();
            assert!(
                removed.starts_with(b"// mine\n")
                    && parse("f", &removed).unwrap() == parse("f", file.as_bytes()).unwrap()
            );
        }
    }
}
