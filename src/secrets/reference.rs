//! `${NAME}`: the secret store first, then as much of the environment as the text's author may read.

use super::{Vault, check_name};
use crate::error::{Code, Error, Result};
use crate::redact::Secret;

/// Who wrote the text that holds a reference. It matters only when hosted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    Operator,
    User,
    /// A user, in a value that goes only to the vendor whose usual variable this is.
    UserToVendor(&'static str),
}

/// Splits a template into pairs of literal text and the name that follows it.
fn pieces<'a>(template: &'a str) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
    let name = |name: &'a str| name.strip_prefix("env:").unwrap_or(name).trim();
    crate::text::placeholders(template, "${", "}").map(move |(literal, found)| (literal, found.map(name)))
}

pub fn names_in(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).filter_map(|(_, name)| name)
}

pub fn is_literal(template: &str) -> bool {
    names_in(template).next().is_none()
}

impl Vault {
    /// The template with every reference replaced. A missing one is an error, never an empty value.
    pub async fn expand(&self, template: &str, author: Author) -> Result<Secret> {
        let mut expanded = String::new();
        for (literal, name) in pieces(template) {
            expanded.push_str(literal);
            if let Some(name) = name {
                expanded.push_str(self.resolve(name, author).await?.expose());
            }
        }
        Ok(Secret::new(expanded))
    }

    async fn resolve(&self, name: &str, author: Author) -> Result<Secret> {
        check_name(name)
            .map_err(|error| Error { code: Code::CredentialMissing, ..error }.within(format!("${{{name}}}")))?;
        if let Some(secret) = self.get(name).await? {
            return Ok(secret);
        }
        let deployment = &self.deployment;
        let readable = !deployment.hosted
            || deployment.user_env.iter().any(|allowed| allowed == name)
            || matches!(author, Author::Operator)
            || matches!(author, Author::UserToVendor(usual) if usual == name);
        deployment.environment.get(name).filter(|_| readable).map(Secret::new).ok_or_else(|| {
            Code::CredentialMissing
                .error(format_args!("${{{name}}} is not set"))
                .hint(format_args!("store it with `muaz secret set {name}`"))
        })
    }
}
