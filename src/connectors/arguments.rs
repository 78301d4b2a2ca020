//! Checking a call's arguments against the schema that the tool's author wrote.

use std::sync::Once;

use jsonschema::Validator;
use serde_json::{Map, Value, json};

use crate::error::{Code, Result};
use crate::text;

const FAULTS_SHOWN: usize = 5;

pub struct Schema(Option<Validator>);

impl Schema {
    /// The first schema takes a millisecond longer than any other. This spends it on another thread.
    pub fn prepare() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| _ = tokio::task::spawn_blocking(|| Self::compile(&json!({"type": "object"}))));
    }

    /// Nothing is fetched for a `$ref`. A schema that is not valid itself still says which arguments are required.
    pub fn compile(schema: &Value) -> Self {
        let build = |schema: &Value| jsonschema::options().should_validate_formats(false).build(schema).ok();
        Self(build(schema).or_else(|| build(&json!({"required": schema["required"]}))))
    }

    pub fn check(&self, tool: &str, arguments: Map<String, Value>) -> Result<Map<String, Value>> {
        let arguments = Value::Object(arguments);
        if let Some(validator) = self.0.as_ref().filter(|validator| !validator.is_valid(&arguments)) {
            let faults = validator.iter_errors(&arguments).take(FAULTS_SHOWN);
            let faults: Vec<String> = faults
                .map(|fault| text::one_line(&format!("arguments{}: {}", fault.instance_path(), fault.masked()), 300))
                .collect();
            return Err(Code::InvalidArguments
                .error(format_args!("`{tool}` did not run: {}", faults.join("; ")))
                .hint("correct them to fit its input schema, and call again"));
        }
        let Value::Object(arguments) = arguments else { unreachable!("it was made an object above") };
        Ok(arguments)
    }
}
