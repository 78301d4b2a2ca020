//! Reading the YAML that people write, and changing it without disturbing the rest.

use std::any::Any;
use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet, VecDeque};
use std::path::Path;
use std::str::FromStr;
use std::sync::Mutex;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_saphyr::NonFiniteFloatPolicy;
use similar::{ChangeTag, TextDiff};
use yaml_edit::{AsYaml, Mapping, Sequence, YamlFile, YamlNode};

use crate::error::{Code, Error, IoContext, Result, lock};
use crate::text::{self, MAX_SETTINGS_BYTES};

const KEPT_FILES: usize = 8;
const MAX_KEPT_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 128;
/// What aliases may add to a file, in values and in bytes.
const MAX_REPEATED_VALUES: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 4 * MAX_SETTINGS_BYTES;
/// Where a name with no value says something: an agent's connectors, and a plugin's settings.
const LISTS_OF_NAMES: [&str; 2] = [".tools.mcp", ".settings"];

/// Parses a file. A mistake is reported with the file, the line and the key.
pub fn parse<T: DeserializeOwned>(file: &str, bytes: &[u8]) -> Result<T> {
    let content = decode(file, bytes)?;
    // A key with no value, as when a whole section is commented out, counts as left out.
    read(file, &content, Reading::File).or_else(|error| match without_empty_keys(file, &content) {
        Some(content) => read(file, &content, Reading::File),
        None => Err(error),
    })
}

/// The same, for files that are read at each turn and seldom change: the last few results are kept.
pub fn parse_again<T: DeserializeOwned + Clone + Send + 'static>(file: &str, bytes: &[u8]) -> Result<T> {
    type Parsed = (Vec<u8>, Box<dyn Any + Send>);
    static KEPT: Mutex<VecDeque<Parsed>> = Mutex::new(VecDeque::new());
    let same = |(own, value): &Parsed| value.downcast_ref::<T>().filter(|_| own == bytes).cloned();
    if let Some(value) = lock(&KEPT).iter().find_map(same) {
        return Ok(value);
    }
    let value: T = parse(file, bytes)?;
    if bytes.len() <= MAX_KEPT_BYTES {
        let mut kept = lock(&KEPT);
        kept.push_front((bytes.into(), Box::new(value.clone())));
        kept.truncate(KEPT_FILES);
    }
    Ok(value)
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

/// A settings file outside the store. One that is missing is empty.
pub fn read_supplied(path: &Path) -> Result<Vec<u8>> {
    match text::read_small(path).at("read", path) {
        Err(error) if error.code == Code::NotFound => Ok(Vec::new()),
        read => read,
    }
}

/// A settings file's text, within the limit on its size.
pub fn decode<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    if bytes.len() > MAX_SETTINGS_BYTES {
        return Err(Code::TooLarge.error(format_args!("{file} is over the limit of 1 MiB for a settings file")));
    }
    text::decode_exactly(bytes).map_err(|error| error.within(file))
}

fn read<T: DeserializeOwned>(file: &str, content: &str, reading: Reading) -> Result<T> {
    let blank = |line: &str| matches!(line.split('#').next().unwrap_or_default().trim(), "" | "---" | "...");
    let content = if content.split(['\n', '\r']).all(blank) { "{}" } else { content };
    let untyped = reading == Reading::Untyped;
    // No snippet: the line beside a mistake may hold a key.
    let options = serde_saphyr::options! {
        strict_booleans: untyped,
        leading_zero_numbers_as_strings: untyped,
        non_finite_float_policy: if untyped { NonFiniteFloatPolicy::AsString } else { NonFiniteFloatPolicy::RejectAlways },
        coerce_quoted_scalars: true,
        reject_unsupported_tags: true,
        emit_comments: false,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_REPEATED_VALUES },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_EXPANDED_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let mut track = serde_path_to_error::Track::new();
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(content, options, |yaml| {
        T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    parsed.map_err(|error| {
        let line = error.location().filter(|_| reading != Reading::Unsaved).map(|at| at.line() as usize);
        let place = line.map_or_else(|| file.into(), |line| format!("{file}:{line}"));
        let described = describe(&place, &track.path().to_string(), &error);
        // Text copied from a web page has them, and they cannot be seen.
        let pasted = |text: &str| text.trim_start_matches([' ', '-']).starts_with('\u{a0}') || text.contains(":\u{a0}");
        match content.lines().take(line.unwrap_or(0)).position(pasted) {
            Some(at) => described.hint(format_args!("line {} has a no-break space; type a plain one", at + 1)),
            None => described,
        }
    })
}

/// The content with valueless keys cut from their lines, so that the others keep their numbers.
fn without_empty_keys(file: &str, content: &str) -> Option<String> {
    /// Collects where such keys begin, and tells whether the node is a mapping that has no others.
    fn find(node: &YamlNode, value: &Value, path: &str, starts: &mut BTreeSet<usize>) -> bool {
        if let (Some(list), Some(items)) = (node.as_sequence(), value.as_array()) {
            for (node, item) in list.values().zip(items) {
                find(&node, item, path, starts);
            }
        }
        let Some(mapping) = node.as_mapping().filter(|mapping| !mapping.is_flow_style()) else { return false };
        let mut all_empty = true;
        for (key, node) in mapping.iter() {
            let name = key.as_scalar().map(|name| name.as_string()).unwrap_or_default();
            let is_empty = |value: &Value| find(&node, value, &format!("{path}.{name}"), starts) || value.is_null();
            let empty = value.get(&name).is_some_and(is_empty) && !LISTS_OF_NAMES.contains(&path);
            starts.extend(empty.then(|| key.byte_range().start as usize));
            all_empty &= empty;
        }
        all_empty
    }
    let content = with_lf(content);
    let (value, mut starts) = (read(file, &content, Reading::Untyped).ok()?, BTreeSet::new());
    find(&YamlNode::Mapping(YamlFile::from_str(&content).ok()?.document()?.as_mapping()?), &value, "", &mut starts);
    let (mut kept, mut done) = (String::new(), 0);
    for start in starts {
        kept.push_str(content.get(done..start)?);
        done = content[start..].find('\n').map_or(content.len(), |end| start + end);
    }
    Some(kept + &content[done..])
}

fn with_lf(content: &str) -> String {
    content.replace("\r\n", "\n").replace('\r', "\n")
}

fn describe(place: &str, key: &str, error: &serde_saphyr::Error) -> Error {
    use serde_saphyr::Error::{
        AliasReplayLimitExceeded, Budget, MultipleDocuments, SerdeUnknownField, SerdeUnknownVariant, UnknownAnchor,
    };
    use serde_saphyr::budget::BudgetBreach::{Depth, ScalarBytes};

    let key = key.trim_end_matches(['.', '?']);
    let subject = if key.is_empty() { place.into() } else { format!("{place}: `{key}`") };
    let invalid = |message: String| Code::InvalidSettings.error(message);
    let too_deep = || invalid(format!("{place}: it is nested past the limit of {MAX_DEPTH} levels"));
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
        Budget { breach: Depth { .. }, .. } => too_deep(),
        AliasReplayLimitExceeded { .. } | Budget { breach: ScalarBytes { .. }, .. } => {
            invalid(format!("{place}: its aliases repeat more than the limit of 100,000 values, or 4 MiB"))
        }
        MultipleDocuments { .. } => {
            invalid(format!("{place}: a second YAML document begins here")).hint("remove the `---` line")
        }
        UnknownAnchor { .. } => {
            invalid(format!("{subject}: no anchor has that name")).hint("put text that begins with `*` in quotes")
        }
        other => {
            let cause = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let cause = match cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause) {
                "recursion limit exceeded" => return too_deep(),
                "mapping values are not allowed in this context" => {
                    "a key cannot stand here; check the indentation, or put text that holds `: ` in quotes"
                }
                "unexpected character: `@'" => "a name that begins with `@` must be in quotes",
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
    let mut content = with_lf(&original);
    if !content.is_empty() && !content.ends_with('\n') {
        content.push('\n');
    }
    let tree = YamlFile::from_str(&content).ok();
    let root = tree.as_ref().and_then(|tree| tree.document()?.as_mapping());
    let edited = match tree.zip(root) {
        Some((tree, root)) if !root.is_flow_style() || !old.is_empty() => {
            let comments = tree.comments().map(|comment| comment.text().trim().to_owned()).collect();
            sync(&root, &old, new)?;
            with_comments(comments, &content, tree.to_string())
        }
        _ => {
            let lines = content.lines().filter(|line| !line.starts_with("...") && line.trim() != "{}");
            lines.flat_map(|line| [line.strip_prefix("{}").unwrap_or(line), "\n"]).collect::<String>() + &render(new)?
        }
    };
    let edited = if original.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited }.into_bytes();
    // The editor is young, so its work is checked before it replaces anything.
    match parse_mapping(file, &edited) {
        Ok(read) if read == *new => Ok(edited),
        Err(error) if error.code == Code::TooLarge => Err(error),
        _ => Err(Code::InvalidSettings
            .error(format_args!("{file} cannot be changed without disturbing its layout or its anchors"))
            .hint("make this change in an editor")),
    }
}

/// Puts back the lines of comment that went with a removed value, since they may be settings that are commented out.
fn with_comments(mut comments: HashSet<String>, before: &str, edited: String) -> String {
    for line in edited.lines() {
        comments.remove(line.trim());
    }
    if !before.lines().any(|line| comments.contains(line.trim())) {
        return edited;
    }
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(before, edited.as_str());
    let lines = diff.iter_all_changes().filter_map(|change| match change.tag() {
        // At the margin, it cannot become part of a block of text above it.
        ChangeTag::Delete => comments.contains(change.value().trim()).then(|| change.value().trim_start()),
        _ => Some(change.value()),
    });
    lines.collect()
}

/// To the editor, the key `1` is not the text "1".
fn as_written(mapping: &Mapping, key: &str) -> Box<dyn AsYaml> {
    match mapping.keys().find(|own| own.as_scalar().is_some_and(|own| own.as_string() == key)) {
        Some(own) => Box::new(own),
        None => Box::new(key.to_owned()),
    }
}

fn sync(mapping: &Mapping, old: &Map<String, Value>, new: &Map<String, Value>) -> Result<()> {
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        let (was, key) = (old.get(key), &*as_written(mapping, key));
        if !sync_within(mapping.get(key), was, value)? {
            mapping.set(key, node(value, mapping.is_flow_style())?);
        }
    }
    for key in old.keys().filter(|key| !new.contains_key(*key)) {
        mapping.remove(&*as_written(mapping, key));
    }
    Ok(())
}

/// Changes only the items that differ, so that the others keep their comments.
fn sync_list(list: &Sequence, old: &[Value], new: &[Value]) -> Result<()> {
    let [before, after] = [old, new].map(|items| items.iter().map(Value::to_string).collect::<Vec<_>>());
    let (mut from, mut at) = (0, 0);
    for change in similar::capture_diff_slices(similar::Algorithm::Myers, &before, &after) {
        let (gone, come) = (&old[from..][..change.old_range().len()], &new[at..][..change.new_range().len()]);
        for (offset, value) in come.iter().enumerate() {
            let (place, was) = (at + offset, gone.get(offset));
            if was.is_none() {
                list.insert(place, node(value, list.is_flow_style())?);
            } else if was != Some(value) && !sync_within(list.get(place), was, value)? {
                list.set(place, node(value, list.is_flow_style())?);
            }
        }
        (from, at) = (from + gone.len(), at + come.len());
        for _ in come.len()..gone.len() {
            list.remove(at);
        }
    }
    Ok(())
}

/// Changes a mapping or a list in place, and tells whether it could. Otherwise it is to be replaced whole.
fn sync_within(written: Option<YamlNode>, old: Option<&Value>, new: &Value) -> Result<bool> {
    match (written, old, new) {
        (Some(YamlNode::Mapping(mapping)), Some(Value::Object(old)), Value::Object(new))
            if !old.is_empty() && !new.is_empty() =>
        {
            sync(&mapping, old, new).map(|()| true)
        }
        (Some(YamlNode::Sequence(list)), Some(Value::Array(old)), Value::Array(new))
            if !old.is_empty() && !new.is_empty() =>
        {
            sync_list(&list, old, new).map(|()| true)
        }
        _ => Ok(false),
    }
}

fn node(value: &Value, in_flow: bool) -> Result<YamlNode> {
    let entry = Map::from_iter([("value".into(), value.clone())]);
    let written = if in_flow { Value::Object(entry).to_string() } else { render(&entry)? };
    let node = YamlFile::from_str(&written).ok().and_then(|tree| tree.document()?.get("value"));
    node.ok_or_else(|| Code::Internal.error("a value did not render as YAML"))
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
