//! `mcp.json`, and other hosts' files of servers: JSON with comments, in any of the usual shapes.

use std::collections::HashSet;

use indexmap::IndexMap;
use jsonc_parser::ast::{ObjectProp, Value as Node};
use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObjectProp, CstRootNode};
use jsonc_parser::{CollectOptions, ParseOptions};
use serde_json::{Number, Value};

use super::Connector;
use crate::error::{Code, Error, Result};
use crate::settings::yaml;
use crate::text;

pub const FILE: &str = "mcp.json";
/// Where other hosts keep their map of servers.
const SECTIONS: &[&[&str]] =
    &[&["mcpServers"], &["servers"], &["mcp", "servers"], &["mcp.servers"], &["mcp_servers"], &["context_servers"]];
const UNNAMED: &str = "(unnamed)";

/// An entry's name, and the entry or what is wrong with it.
pub type Listed = (String, Result<Connector>);

/// An entry as its file has it.
pub struct Written {
    /// The name that it stands under, in a file that maps names to entries.
    pub key: Option<String>,
    pub entry: Value,
    /// The directory that it is for, in a file that Claude Code keeps for all projects.
    pub project: Option<String>,
    line: usize,
    /// What is wrong with it that `entry` cannot show.
    fault: Option<String>,
}

/// One broken entry hides no other; a file that does not parse is an error.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Listed>> {
    let entries = entries(file, &yaml::decode(file, bytes)?)?;
    Ok(entries.iter().filter(|written| written.project.is_none()).map(|written| written.read(file)).collect())
}

/// The entries of every section that the file has, each name once, and then those of each project.
pub fn entries(file: &str, content: &str) -> Result<Vec<Written>> {
    // A README's snippet often comes with its fence, or without its outer braces.
    let fenced = content.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let content = fenced.map_or(content, |inner| inner.trim_start_matches(char::is_alphanumeric));
    let content = if content.trim_start().starts_with('"') { format!("{{{content}\n}}") } else { content.into() };
    let parsed = jsonc_parser::parse_to_ast(&content, &CollectOptions::default(), &options());
    let Some(root) = parsed.map_err(|error| mistake(file, &error))?.value else { return Ok(Vec::new()) };

    let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', content.as_bytes()).collect();
    let written = |key: Option<&str>, node: &Node| {
        let (line, mut fault) = (line_ends.partition_point(|end| *end < node.start()) + 1, None);
        Written { key: key.map(String::from), entry: value(node, &mut fault), project: None, line, fault }
    };
    let named = |property: &ObjectProp| written(Some(property.name.as_str()), &property.value);
    let sections: Vec<&Node> = SECTIONS.iter().flat_map(|path| nodes_at(&root, path)).collect();
    let mut found = Vec::new();
    let projects = nodes_at(&root, &["projects"]).into_iter().flat_map(properties);
    let projects: Vec<&ObjectProp> =
        projects.filter(|project| !nodes_at(&project.value, &["mcpServers"]).is_empty()).collect();
    for holder in if sections.is_empty() && projects.is_empty() { vec![&root] } else { sections.clone() } {
        let is_map = !sections.is_empty() || properties(holder).iter().any(|property| is_entry(&property.value));
        match holder {
            Node::NullKeyword(_) => {}
            Node::Array(list) => found.extend(list.elements.iter().map(|entry| written(None, entry))),
            entry if is_entry(entry) => found.push(written(None, entry)),
            Node::Object(map) if is_map || map.properties.is_empty() => found.extend(map.properties.iter().map(named)),
            _ => {
                return Err(Code::InvalidSettings
                    .error(format_args!("{file} has no servers"))
                    .hint("expected a list of connectors, or {\"mcpServers\": {…}}"));
            }
        }
    }
    // A brace in the wrong place leaves a server beside its section.
    let is_stray = |property: &&ObjectProp| {
        !sections.is_empty() && is_entry(&property.value) && !SECTIONS.contains(&&[property.name.as_str()][..])
    };
    let strays = properties(&root).iter().filter(is_stray).map(named);
    found.extend(strays.map(|stray| Written { fault: Some("it stands outside the map of servers".into()), ..stray }));
    let mut all = once_each(found);
    for project in projects {
        let servers = nodes_at(&project.value, &["mcpServers"]).into_iter().flat_map(properties).map(named);
        all.extend(once_each(servers.collect()).into_iter().map(|written| written.in_project(project)));
    }
    Ok(all)
}

impl Written {
    pub fn read(&self, file: &str) -> Listed {
        let name = self.label();
        let connector = match &self.fault {
            Some(fault) => Err(Code::InvalidSettings.error(fault)),
            None => Connector::read(self.key.as_deref(), &self.entry),
        };
        (name.into(), connector.map_err(|error| error.within(format_args!("{file}:{}: `{name}`", self.line))))
    }

    pub fn label(&self) -> &str {
        self.name().unwrap_or(UNNAMED)
    }

    fn in_project(mut self, project: &ObjectProp) -> Self {
        let mut off = nodes_at(&project.value, &["disabledMcpServers"]).into_iter().map(|list| value(list, &mut None));
        let is_off = off.any(|list| list.as_array().is_some_and(|names| names.iter().any(|name| name == self.label())));
        if let Some(fields) = self.entry.as_object_mut().filter(|_| is_off) {
            fields.insert("enabled".into(), false.into());
        }
        Self { project: Some(project.name.as_str().into()), ..self }
    }

    fn name(&self) -> Option<&str> {
        self.key.as_deref().or(name_in(&self.entry))
    }
}

/// The file with one connector added, or with every entry of that name gone, and its comments kept.
pub fn edit(bytes: &[u8], name: &str, added: Option<&Connector>) -> Result<Vec<u8>> {
    let misshapen = || {
        Code::InvalidSettings
            .error(format_args!("muaz cannot change {FILE} in this shape"))
            .hint("make it a list of connectors")
    };
    let before = parse(FILE, bytes)?;
    let root = CstRootNode::parse(&text::decode(bytes), &options()).map_err(|_| misshapen())?;
    root.array_value_or_create();
    let inside = |nodes: Vec<CstNode>, key: &&str| {
        let all = nodes.iter().filter_map(CstNode::as_object).flat_map(|map| map.properties());
        all.filter(|property| is_named(property, key)).filter_map(|property| property.value()).collect::<Vec<_>>()
    };
    let top = Vec::from_iter(root.value());
    let sections: Vec<CstNode> = SECTIONS.iter().flat_map(|path| path.iter().fold(top.clone(), inside)).collect();
    let holders = if sections.is_empty() { top } else { sections };
    match (added.map(|connector| input(text::to_value(connector))), holders.last()) {
        (Some(entry), Some(holder)) if let Some(list) = holder.as_array() => {
            list.ensure_multiline();
            list.append(entry);
        }
        (Some(entry), holder) => drop(holder.and_then(CstNode::as_object).ok_or_else(misshapen)?.append(name, entry)),
        (None, _) => holders.iter().for_each(|holder| remove(holder, name)),
    }

    let edited = root.to_string().into_bytes();
    let (own, others): (Vec<_>, Vec<_>) = parse(FILE, &edited)?.into_iter().partition(|(other, _)| other == name);
    let sound = |(name, connector): Listed| (name, connector.ok());
    let kept = others.into_iter().map(sound).eq(before.into_iter().filter(|(other, _)| other != name).map(sound));
    if kept && own.is_empty() == added.is_none() { Ok(edited) } else { Err(misshapen()) }
}

fn remove(holder: &CstNode, name: &str) {
    for entry in holder.as_array().iter().flat_map(|list| list.elements()) {
        let fields = jsonc_parser::parse_to_serde_value::<Value>(&entry.to_string(), &options()).unwrap_or_default();
        if name_in(&fields).unwrap_or(UNNAMED) == name {
            entry.remove();
        }
    }
    let properties = holder.as_object().map(|map| map.properties()).unwrap_or_default();
    properties.into_iter().filter(|property| is_named(property, name)).for_each(CstObjectProp::remove);
}

fn is_named(property: &CstObjectProp, name: &str) -> bool {
    property.name().is_some_and(|own| own.decoded_value().is_ok_and(|own| own == name))
}

fn name_in(entry: &Value) -> Option<&str> {
    entry["name"].as_str().or(entry["id"].as_str())
}

fn is_entry(node: &Node) -> bool {
    properties(node).iter().any(|field| {
        ["command", "url", "serverUrl", "httpUrl"].contains(&field.name.as_str()) && field.value.as_object().is_none()
    })
}

/// Neither of two entries with one name can be taken for the one that is meant.
fn once_each(all: Vec<Written>) -> Vec<Written> {
    let mut once = IndexMap::new();
    for (at, written) in all.into_iter().enumerate() {
        let (line, name) = (written.line, written.name().map(String::from).ok_or(at));
        let twice = |first: &mut Written| {
            first.fault = Some(format!("there are two connectors of this name; the other is on line {line}"));
        };
        once.entry(name).and_modify(twice).or_insert(written);
    }
    once.into_values().collect()
}

fn properties<'a, 'text>(node: &'a Node<'text>) -> &'a [ObjectProp<'text>] {
    node.as_object().map_or(&[], |object| &object.properties)
}

/// There can be several, since people paste one snippet below another.
fn nodes_at<'a, 'text>(root: &'a Node<'text>, path: &[&str]) -> Vec<&'a Node<'text>> {
    path.iter().fold(vec![root], |nodes, key| {
        let all = nodes.into_iter().flat_map(properties);
        all.filter(|property| property.name.as_str() == *key).map(|property| &property.value).collect()
    })
}

/// A number that would come out spelt differently, such as the version `1.10`, stays text.
fn value(node: &Node, fault: &mut Option<String>) -> Value {
    match node {
        Node::NullKeyword(_) => Value::Null,
        Node::BooleanLit(flag) => flag.value.into(),
        Node::StringLit(text) => text.value.as_ref().into(),
        Node::NumberLit(written) => {
            let number = written.value.parse::<Number>().ok().filter(|number| number.to_string() == written.value);
            number.map_or_else(|| written.value.into(), Value::Number)
        }
        Node::Array(list) => list.elements.iter().map(|item| value(item, fault)).collect(),
        Node::Object(map) => {
            let mut seen = HashSet::new();
            if let Some(again) = map.properties.iter().find(|field| !seen.insert(field.name.as_str())) {
                *fault = Some(format!("`{}` is there twice", text::head(again.name.as_str(), 64)));
            }
            map.properties.iter().map(|field| (field.name.as_str(), value(&field.value, fault))).collect()
        }
    }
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
