//! Reading the YAML that people write, and changing it without disturbing the rest.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use yaml_edit::{Mapping, YamlFile};

use crate::error::{Code, Error, Result};
use crate::text;

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 128;

/// Parses a file. A mistake is reported with the file, the line and the key.
pub fn parse<T: DeserializeOwned>(file: &str, bytes: &[u8]) -> Result<T> {
    let content = decode(file, bytes)?;
    // A key with no value, as when a whole section is commented out, counts as left out.
    read(file, &content, Reading::File).or_else(|error| match without_empty_keys(file, &content) {
        Some(content) => read(file, &content, Reading::File),
        None => Err(error),
    })
}

/// Reads what is about to be saved, with the same rules and messages, less the line.
pub fn from_tree<T: DeserializeOwned>(file: &str, tree: &Map<String, Value>) -> Result<T> {
    read(file, &decode(file, render(tree)?.as_bytes())?, Reading::Unsaved)
}

/// Parses into JSON, whatever the keys.
pub fn parse_untyped<T: DeserializeOwned>(file: &str, bytes: &[u8]) -> Result<T> {
    read(file, &decode(file, bytes)?, Reading::Untyped)
}

#[derive(PartialEq)]
enum Reading {
    File,
    Unsaved,
    /// With no type to go by, `off` and `no` must stay words.
    Untyped,
}

/// A settings file's text, within the limit on its size.
pub fn decode<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Code::TooLarge.error(format_args!("{file} is over the limit of 1 MiB for a settings file")));
    }
    Ok(text::decode(bytes))
}

fn read<T: DeserializeOwned>(file: &str, content: &str, reading: Reading) -> Result<T> {
    let blank = |line: &str| matches!(line.trim(), "" | "---" | "...") || line.trim_start().starts_with('#');
    let content = if content.split(['\n', '\r']).all(blank) { "{}" } else { content };
    // No snippet: the line beside a mistake may hold a key.
    let options = serde_saphyr::options! {
        strict_booleans: reading == Reading::Untyped,
        coerce_quoted_scalars: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH },
    };
    let mut track = serde_path_to_error::Track::new();
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(content, options, |yaml| {
        T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    parsed.map_err(|error| {
        let line = error.location().filter(|_| reading != Reading::Unsaved).map(|at| format!(":{}", at.line()));
        describe(&format!("{file}{}", line.unwrap_or_default()), &track.path().to_string(), &error)
    })
}

/// The content with the lines of valueless keys blanked, so that the others keep their numbers.
fn without_empty_keys(file: &str, content: &str) -> Option<String> {
    /// Collects where such keys begin, and tells whether the mapping has no others.
    fn find(mapping: &Mapping, values: &Map<String, Value>, starts: &mut BTreeSet<usize>) -> bool {
        let mut all_empty = !mapping.is_flow_style();
        for (key, node) in mapping.iter().filter(|_| !mapping.is_flow_style()) {
            let empty = match (key.as_scalar().and_then(|name| values.get(&name.as_string())), node.as_mapping()) {
                (Some(Value::Object(values)), Some(inner)) => find(inner, values, starts),
                (value, _) => value == Some(&Value::Null),
            };
            starts.extend(empty.then(|| key.byte_range().start as usize));
            all_empty &= empty;
        }
        all_empty
    }
    let (values, mut starts) = (read(file, content, Reading::Untyped).ok()?, BTreeSet::new());
    find(&YamlFile::from_str(content).ok()?.document()?.as_mapping()?, &values, &mut starts);
    let mut end = 0;
    let lines = content.split_inclusive('\n').map(|line| {
        end += line.len();
        if starts.range(end - line.len()..end).next().is_some() { "\n" } else { line }
    });
    Some(lines.collect())
}

fn describe(place: &str, key: &str, error: &serde_saphyr::Error) -> Error {
    use serde_saphyr::Error::{SerdeUnknownField, SerdeUnknownVariant};

    let key = key.trim_end_matches(['.', '?']);
    let subject = if key.is_empty() { place.into() } else { format!("{place}: `{key}`") };
    let invalid = |message: String| Code::InvalidSettings.error(message);
    let suggest = |error: Error, word: &str, known: &[&str]| match text::nearest(word, known.iter().copied()) {
        Some(nearest) => error.hint(format_args!("did you mean `{nearest}`?")),
        None => error.hint(format_args!("expected one of: {}", known.join(", "))),
    };
    match error.original_error() {
        SerdeUnknownField { field, expected, .. } => {
            suggest(invalid(format!("{subject} is not a known key")), field, expected)
        }
        SerdeUnknownVariant { variant, expected, .. } => {
            suggest(invalid(format!("{subject}: `{variant}` is not one of {}", expected.join(", "))), variant, expected)
        }
        other => {
            let cause = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let cause = match cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause) {
                cause if cause.contains("nonzero") => "expected a whole number above 0",
                "invalid u16" => "expected a whole number from 0 to 65535",
                "invalid u32" | "invalid u64" | "invalid usize" => "expected a whole number, in digits alone",
                "expected mapping start" => "expected keys with values, as in `key: value`",
                "expected sequence start" => "expected a list, as in `[a, b]`",
                "expected string scalar" => "expected text; put it in quotes if it begins with `{` or `[`",
                cause => cause,
            };
            invalid(format!("{subject}: {cause}"))
        }
    }
}

/// A file's content as JSON, less the keys that have no value.
pub fn parse_mapping(file: &str, bytes: &[u8]) -> Result<Map<String, Value>> {
    parse_untyped(file, bytes).map(without_nulls)
}

pub fn without_nulls(map: Map<String, Value>) -> Map<String, Value> {
    let clean = |(key, value)| match value {
        Value::Null => None,
        Value::Object(inner) => Some((key, Value::Object(without_nulls(inner)))),
        value => Some((key, value)),
    };
    map.into_iter().filter_map(clean).collect()
}

pub fn render(value: &impl serde::Serialize) -> Result<String> {
    serde_saphyr::to_string(value).map_err(|error| Code::Internal.error(error))
}

/// The file changed to say `new`, keeping its comments, order and line ends.
pub fn rewrite(file: &str, bytes: &[u8], new: &Map<String, Value>) -> Result<Vec<u8>> {
    let old = parse_mapping(file, bytes)?;
    if old == *new {
        return Ok(bytes.to_vec());
    }
    let original = text::decode(bytes);
    let mut content = original.replace("\r\n", "\n").replace('\r', "\n");
    if !content.is_empty() && !content.ends_with('\n') {
        content.push('\n');
    }
    let tree = YamlFile::from_str(&content).ok();
    let root = tree.as_ref().and_then(|tree| tree.document()?.as_mapping());
    let edited = match tree.zip(root) {
        Some((tree, root)) if !root.is_flow_style() || !old.is_empty() => {
            sync(&root, &old, new).map(|()| tree.to_string())?
        }
        _ => {
            content.lines().filter(|line| line.trim() != "{}").map(|line| format!("{line}\n")).collect::<String>()
                + &render(new)?
        }
    };
    // The editor is young, so its work is checked before it replaces anything.
    if parse_mapping(file, edited.as_bytes()).ok().as_ref() != Some(new) {
        return Err(Code::InvalidSettings
            .error(format_args!("{file} cannot be changed without disturbing its layout or its anchors"))
            .hint("make this change in an editor"));
    }
    Ok(if original.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited }.into_bytes())
}

fn sync(mapping: &Mapping, old: &Map<String, Value>, new: &Map<String, Value>) -> Result<()> {
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        match (old.get(key), value, mapping.get_mapping(key)) {
            (Some(Value::Object(old)), Value::Object(new), Some(inner)) if !old.is_empty() && !new.is_empty() => {
                sync(&inner, old, new)?;
            }
            _ => {
                let entry = Map::from_iter([("value".into(), value.clone())]);
                let written = if mapping.is_flow_style() { Value::Object(entry).to_string() } else { render(&entry)? };
                let node = YamlFile::from_str(&written).ok().and_then(|tree| tree.document()?.get("value"));
                mapping.set(key, node.ok_or_else(|| Code::Internal.error("a value did not render as YAML"))?);
            }
        }
    }
    for key in old.keys().filter(|key| !new.contains_key(*key)) {
        mapping.remove(key);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const COMMENTED: &str = "# top\na: 1 # beside\nb:\n  # above\n  a: off\n  c: {a: x, b: [1]}\nc:\n\n# end\n";

    fn rewritten(old: &str, new: Value) -> String {
        String::from_utf8(rewrite("f", old.as_bytes(), new.as_object().unwrap()).unwrap()).unwrap()
    }

    #[test]
    fn a_change_keeps_comments_and_line_ends() {
        let new = json!({"a": 2, "b": {"a": "off", "c": {"a": "x", "b": [1]}}});
        let expected = COMMENTED.replace("a: 1", "a: 2");
        assert_eq!(rewritten(COMMENTED, new.clone()), expected);
        assert_eq!(rewritten(&COMMENTED.replace('\n', "\r\n"), new), expected.replace('\n', "\r\n"));
        assert_eq!(rewritten("# only this", json!({"a": 1})), "# only this\na: 1\n");
    }

    fn values() -> impl Strategy<Value = Value> {
        let words =
            vec!["off", "no", "1.0", "a: b", "# c", "${X}", "*", "", "null", "é \"q\" '", "two\nlines", "a, b]"];
        let leaf = prop_oneof![
            any::<bool>().prop_map(Value::from),
            (0..9).prop_map(Value::from),
            prop::sample::select(words.clone()).prop_map(Value::from),
            prop::collection::vec(prop::sample::select(words), 0..3).prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 12, 3, |inner| maps(inner).prop_map(Value::Object))
    }

    fn maps(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Map<String, Value>> {
        prop::collection::btree_map("a|b|c|@p/x", values, 0..4).prop_map(Map::from_iter)
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn any_sequence_of_changes_can_be_saved(steps in prop::collection::vec(maps(values()), 1..4)) {
            let mut content = COMMENTED.as_bytes().to_vec();
            for step in steps {
                let before = String::from_utf8_lossy(&content).into_owned();
                content = rewrite("f", &content, &step).map_err(|error| TestCaseError::fail(format!("{error}\n{before}")))?;
                prop_assert_eq!(parse_mapping("f", &content).unwrap(), step);
                prop_assert!(content.starts_with(b"# top\n"));
            }
        }
    }
}
