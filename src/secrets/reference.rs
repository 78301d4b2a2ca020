//! `${NAME}`: the secret store first, then as much of the environment as the text's author may read.
//!
//! As in a shell, `${NAME:-text}` and `${NAME:-$OTHER}` say what stands in for one that is not set.

use url::{Url, form_urlencoded};

use super::{Vault, check_name};
use crate::error::{Code, Error, Result};
use crate::redact::Secret;

/// Who wrote the text that holds a reference. It matters only when hosted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    Operator,
    /// The operator, in a command that is given some of the operator's own values. A user's secret replaces nothing
    /// there, since it could name the host to which the command sends the rest.
    OperatorAlone,
    User,
    /// A user, in a value that goes only to the vendor whose usual variable this is.
    UserToVendor(&'static str),
}

/// What stands between `${` and `}`.
pub struct Reference<'a> {
    pub name: &'a str,
    pub default: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn parse(written: &'a str) -> Self {
        let (name, default) = written.split_once(":-").map_or((written, None), |(name, rest)| (name, Some(rest)));
        Self { name: name.strip_prefix("env:").unwrap_or(name).trim(), default }
    }

    /// The name that its default refers to, unless that is plain text.
    pub fn second_name(&self) -> Option<&'a str> {
        self.default?.strip_prefix('$')
    }
}

/// Splits a template into pairs of literal text and the reference that follows it.
fn pieces(template: &str) -> impl Iterator<Item = (&str, Option<Reference<'_>>)> {
    crate::text::placeholders(template, "${", "}").map(|(literal, found)| (literal, found.map(Reference::parse)))
}

pub fn names_in(template: &str) -> impl Iterator<Item = &str> {
    let references = pieces(template).filter_map(|(_, reference)| reference);
    references.flat_map(|reference| [Some(reference.name), reference.second_name()]).flatten()
}

pub fn is_literal(template: &str) -> bool {
    names_in(template).next().is_none()
}

impl Vault {
    /// The template with every reference replaced. A missing one is an error, never an empty value.
    pub async fn expand(&self, template: &str, author: Author) -> Result<Secret> {
        self.fill(template, author, str::to_owned).await.map(Secret::new)
    }

    /// The address with the references in its query replaced.
    pub async fn expand_query(&self, url: &Url, author: Author) -> Result<Url> {
        let mut expanded = url.clone();
        if let Some(query) = url.query().filter(|query| !is_literal(query)) {
            let encode = |value: &str| form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>();
            expanded.set_query(Some(&self.fill(query, author, encode).await?));
        }
        Ok(expanded)
    }

    /// The author as whom to expand the templates of one command.
    pub async fn author_of(&self, templates: &[&str], author: Author) -> Result<Author> {
        if !self.deployment.hosted || author != Author::Operator {
            return Ok(author);
        }
        let names: Vec<&str> = templates.iter().flat_map(|template| names_in(template)).collect();
        for name in names {
            let is_the_operators = self.deployment.environment.get(name).is_some() && !self.is_the_users(name);
            if is_the_operators && Box::pin(self.get(name)).await?.is_none() {
                return Ok(Author::OperatorAlone);
            }
        }
        Ok(author)
    }

    fn is_the_users(&self, variable: &str) -> bool {
        self.deployment.user_env.iter().any(|allowed| allowed == variable)
    }

    async fn fill(&self, template: &str, author: Author, encode: fn(&str) -> String) -> Result<String> {
        // Boxed, so that a caller's future does not carry the store's.
        let (mut filled, resolve) =
            (String::new(), |name, has_default| Box::pin(self.resolve(name, author, has_default)));
        for (literal, reference) in pieces(template) {
            filled.push_str(literal);
            let Some(reference) = reference else { continue };
            let value = match (resolve(reference.name, reference.default.is_some()).await, reference.default) {
                (Err(error), Some(text)) if error.code == Code::CredentialMissing => match reference.second_name() {
                    Some(other) => resolve(other, false).await?,
                    None => Secret::unlisted(text),
                },
                (value, _) => value?,
            };
            filled.push_str(&encode(value.expose()));
        }
        Ok(filled)
    }

    async fn resolve(&self, name: &str, author: Author, has_default: bool) -> Result<Secret> {
        check_name(name)
            .map_err(|error| Error { code: Code::CredentialMissing, ..error }.within(format!("${{{name}}}")))?;
        let (variable, is_the_users) = (self.deployment.environment.get(name), self.is_the_users(name));
        let is_fixed = author == Author::OperatorAlone && !is_the_users && (variable.is_some() || has_default);
        if !is_fixed && let Some(secret) = self.get(name).await? {
            return Ok(secret);
        }
        let readable = match author {
            Author::Operator | Author::OperatorAlone => true,
            Author::UserToVendor(usual) if usual == name => true,
            Author::User | Author::UserToVendor(_) => !self.deployment.hosted || is_the_users,
        };
        variable.filter(|_| readable).map(Secret::new).ok_or_else(|| {
            Code::CredentialMissing
                .error(format_args!("${{{name}}} is not set"))
                .hint(format_args!("store it with `muaz secret set {name}`"))
        })
    }
}
