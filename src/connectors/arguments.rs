//! Checking a call's arguments against the schema that the tool's author wrote.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use serde_json::{Map, Value, json};

use crate::error::{Code, Result};
use crate::text;

const FAULTS_SHOWN: usize = 5;
const LARGEST_FRACTION: f64 = (1_u64 << 52) as f64 - 0.5;

pub struct Schema(Option<Validator>);

impl Schema {
    /// Nothing is fetched for a `$ref`. A schema that is not valid itself still says which arguments are required.
    pub fn compile(schema: &Value) -> Self {
        let build = |schema: &Value| jsonschema::options().should_validate_formats(false).build(schema).ok();
        Self(build(schema).or_else(|| build(&json!({"required": schema["required"]}))))
    }

    pub fn check(&self, tool: &str, arguments: Map<String, Value>) -> Result<Map<String, Value>> {
        let arguments = Value::Object(arguments);
        let faults = self.0.as_ref().map(|validator| faults(validator, &arguments)).unwrap_or_default();
        if !faults.is_empty() {
            return Err(Code::InvalidArguments
                .error(format_args!("`{tool}` did not run: {}", faults.join("; ")))
                .hint("correct them to fit its input schema, and call again"));
        }
        let Value::Object(arguments) = arguments else { unreachable!("it was made an object above") };
        Ok(arguments)
    }
}

fn faults(validator: &Validator, arguments: &Value) -> Vec<String> {
    let shown =
        |fault: &ValidationError, cause| text::one_line(&format!("arguments{}: {cause}", fault.instance_path()), 300);
    if !validator.is_valid(arguments) {
        let faults = validator.iter_errors(arguments).take(FAULTS_SHOWN);
        return faults.map(|fault| shown(&fault, fault.masked().to_string())).collect();
    }
    // JSON's huge integers are read as floats. That matters only where a fraction would be of the wrong type.
    let Some(probe) = with_fractions_for_huge_numbers(arguments) else { return Vec::new() };
    let integers = validator.iter_errors(&probe).filter(|fault| {
        matches!(
            fault.kind(),
            ValidationErrorKind::Type { .. }
                | ValidationErrorKind::AnyOf { .. }
                | ValidationErrorKind::OneOfNotValid { .. }
        )
    });
    integers.take(FAULTS_SHOWN).map(|fault| shown(&fault, "an integer past 64 bits would be rounded".into())).collect()
}

/// `None` if it has no such number.
fn with_fractions_for_huge_numbers(value: &Value) -> Option<Value> {
    fn is_huge(value: &Value) -> bool {
        value.is_f64() && value.as_f64().is_some_and(|number| number.abs() >= i64::MAX as f64)
    }
    fn has_huge(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(has_huge),
            Value::Object(fields) => fields.values().any(has_huge),
            value => is_huge(value),
        }
    }
    fn replace(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(replace).collect(),
            Value::Object(fields) => fields.iter().map(|(name, field)| (name, replace(field))).collect(),
            value if is_huge(value) => LARGEST_FRACTION.copysign(value.as_f64().unwrap_or_default()).into(),
            value => value.clone(),
        }
    }
    has_huge(value).then(|| replace(value))
}
