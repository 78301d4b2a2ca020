//! Settings as a tree of JSON, addressed by dotted keys such as `web_tools.https_only`.

use serde_json::{Map, Value};

pub type Tree = Map<String, Value>;

pub fn get<'a>(tree: &'a Tree, key: &str) -> Option<&'a Value> {
    match key.split_once('.') {
        Some((first, rest)) => get(tree.get(first)?.as_object()?, rest),
        None => tree.get(key),
    }
}

/// Sets a key, or removes it along with any section that this leaves empty.
pub fn set(tree: &mut Tree, key: &str, value: Option<Value>) {
    let (name, value) = match key.split_once('.') {
        Some((first, rest)) => {
            let mut section = tree.get(first).and_then(Value::as_object).cloned().unwrap_or_default();
            set(&mut section, rest, value);
            (first, (!section.is_empty()).then_some(Value::Object(section)))
        }
        None => (key, value),
    };
    match value {
        Some(value) => tree.insert(name.into(), value),
        None => tree.shift_remove(name),
    };
}

/// Every value that is not a section, with its key.
pub fn leaves(tree: &Tree) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    for (name, value) in tree {
        match value.as_object() {
            Some(section) => {
                found.extend(leaves(section).into_iter().map(|(key, leaf)| (format!("{name}.{key}"), leaf)))
            }
            None => found.push((name.clone(), value)),
        }
    }
    found
}

/// One of muaz's own structs as a tree.
pub fn tree(value: impl serde::Serialize) -> Tree {
    match crate::text::to_value(value) {
        Value::Object(tree) => tree,
        _ => Tree::new(),
    }
}
