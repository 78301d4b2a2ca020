//! A connector's tool: its author's definition, and the name and schema that providers will take.

use std::sync::OnceLock;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::arguments::Schema;
use crate::error::Result;
use crate::providers::ToolDefinition;
use crate::text;

const MAX_NAME: usize = 64;
const COMBINERS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

pub struct Tool {
    pub server: String,
    pub name: String,
    /// `server/tool`
    pub id: String,
    /// `server__tool`, or as near as providers allow.
    pub wire_name: String,
    /// Exactly as the server gave it.
    pub definition: Value,
    /// The MCP gateway offers it: it was enabled, and has not changed since.
    pub enabled: bool,
    digest: OnceLock<[u8; 32]>,
    compiled: OnceLock<Schema>,
}

impl Tool {
    /// Or why it cannot be used.
    pub fn new(server: &str, mut definition: Value) -> Result<Self, String> {
        let name = definition["name"].as_str().filter(|name| !name.is_empty()).ok_or("a tool has no name")?.to_owned();
        let schema = &mut definition["inputSchema"];
        if schema.is_null() {
            *schema = json!({"type": "object"});
        }
        if !schema.is_object() || schema["type"].as_str().is_some_and(|kind| kind != "object") {
            return Err(format!("the input of `{}` is not an object", text::head(&name, 128)));
        }
        let (id, wire_name) = (format!("{server}/{name}"), wire_name(server, &name));
        Ok(Self {
            server: server.into(),
            name,
            id,
            wire_name,
            definition,
            enabled: false,
            digest: OnceLock::new(),
            compiled: OnceLock::new(),
        })
    }

    pub fn description(&self) -> &str {
        self.definition["description"].as_str().unwrap_or_default()
    }

    pub fn schema(&self) -> &Value {
        &self.definition["inputSchema"]
    }

    /// Gives the arguments back if they fit its schema.
    pub fn check(&self, arguments: Map<String, Value>) -> Result<Map<String, Value>> {
        self.compiled.get_or_init(|| Schema::compile(self.schema())).check(&self.id, arguments)
    }

    /// Of the whole definition, whatever the order of its keys.
    pub fn digest(&self) -> &[u8; 32] {
        self.digest.get_or_init(|| {
            let mut sorted = self.definition.clone();
            sorted.sort_all_objects();
            Sha256::digest(text::to_json(&sorted)).into()
        })
    }

    pub fn for_model(&self) -> ToolDefinition {
        let description = if self.description().trim().is_empty() { &self.id } else { self.description() };
        ToolDefinition {
            name: self.wire_name.clone(),
            description: description.into(),
            parameters: adapt(self.schema()).into(),
        }
    }
}

/// The same for the same pair, and different for different ones: where the plain form is not allowed or could
/// be another pair's, a hash follows it.
fn wire_name(server: &str, tool: &str) -> String {
    let plain = format!("{server}__{tool}");
    let safe = plain.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if safe == plain && plain.len() <= MAX_NAME && plain.find("__") == Some(server.len()) {
        return plain;
    }
    format!("{}_{}", text::head(&safe, MAX_NAME - 9), hex::encode(&Sha256::digest(format!("{server}/{tool}"))[..4]))
}

/// A name that is safe in a path or as a secret's, and that no other connector has.
pub fn slug(name: &str) -> String {
    let safe = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    if safe == name { safe } else { format!("{safe}.{}", hex::encode(&Sha256::digest(name)[..4])) }
}

/// Providers want a plain object at the root, and `items` in every array. The server checks the rest itself.
fn adapt(original: &Value) -> Value {
    let mut root = original.as_object().cloned().unwrap_or_default();
    let (mut properties, mut required) = (Map::new(), Vec::new());
    gather(original, original, true, 8, &mut properties, &mut required);
    for key in COMBINERS.iter().chain(&["$ref", "$schema", "not", "enum", "required"]) {
        root.shift_remove(*key);
    }
    root.extend([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    root.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
    let mut adapted = root.into();
    give_items(&mut adapted);
    adapted
}

/// Collects the properties of a schema and of its branches. Only what every valid input needs is required.
fn gather(
    root: &Value,
    schema: &Value,
    binding: bool,
    depth: u8,
    properties: &mut Map<String, Value>,
    required: &mut Vec<Value>,
) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        match properties.get_mut(name) {
            Some(known) if !binding && known != property => *known = json!({"anyOf": [known.take(), property]}),
            Some(_) => {}
            None => drop(properties.insert(name.clone(), property.clone())),
        }
    }
    for name in schema["required"].as_array().into_iter().flatten().filter(|_| binding) {
        required.extend((!required.contains(name)).then(|| name.clone()));
    }
    let target = schema["$ref"]
        .as_str()
        .and_then(|pointer| root.pointer(pointer.strip_prefix('#')?))
        .map(|target| (target, true));
    let branches = COMBINERS
        .iter()
        .flat_map(|key| schema[key].as_array().into_iter().flatten().map(|branch| (branch, *key == "allOf")));
    // A reference costs most of the depth, so schemas that refer to each other cannot multiply the work for long.
    for (inner, binds) in target.into_iter().chain(branches).filter(|_| depth > 0).take(64) {
        let depth = if schema.get("$ref").is_some() { depth / 4 } else { depth - 1 };
        gather(root, inner, binding && binds, depth, properties, required);
    }
}

fn give_items(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            let kinds = fields.get("type").unwrap_or(&Value::Null);
            if kinds == "array" || kinds.as_array().is_some_and(|kinds| kinds.contains(&"array".into())) {
                fields.entry("items").or_insert_with(|| json!({}));
            }
            fields.values_mut().for_each(give_items);
        }
        Value::Array(schemas) => schemas.iter_mut().for_each(give_items),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn names_are_accepted_everywhere_and_never_shared(a in ("[a_ (]{1,3}", "(x{70})?[a_.]{1,3}"), b in ("[a_ (]{1,3}", "(x{70})?[a_.]{1,3}")) {
            let name = wire_name(&a.0, &a.1);
            prop_assert!(name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)));
            prop_assert_eq!(name == wire_name(&b.0, &b.1), a == b);
            prop_assert_eq!(slug(&a.0) == slug(&b.0), a.0 == b.0);
        }
    }

    #[test]
    fn schemas_are_adapted_for_providers() {
        assert_eq!(adapt(&json!({"type": "object"})), json!({"type": "object", "properties": {}}));
        let defs = json!({"B": {"properties": {"kind": {"const": "b"}, "list": {"type": "array", "items": {}}}, "required": ["list"]}});
        let original = json!({
            "required": ["kind"],
            "anyOf": [{"properties": {"kind": {"const": "a"}, "tags": {"type": ["array", "null"]}}}, {"$ref": "#/$defs/B"}, {"$ref": "#"}],
            "$defs": defs,
        });
        let adapted = adapt(&original);
        assert_eq!((&adapted["required"], adapted.get("anyOf"), &adapted["$defs"]), (&json!(["kind"]), None, &defs));
        assert_eq!(adapted["properties"]["tags"], json!({"type": ["array", "null"], "items": {}}));
        assert!(adapted["properties"]["kind"].to_string().contains(r#"[{"const":"a"},{"const":"b"}]"#));
    }
}
