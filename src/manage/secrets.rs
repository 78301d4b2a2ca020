//! Storing and removing secrets, and keeping literal keys out of settings files.

use crate::audit::Actor;
use crate::error::{Error, Result};
use crate::redact::{HIDDEN, Secret};
use crate::secrets::{self, Place, check_name};
use crate::services::Services;

pub async fn set(services: &Services, actor: Actor, name: &str, value: &Secret) -> Result<Place> {
    // Checked first, so that a value given as the name does not reach the audit log.
    check_name(name)?;
    services.audited(actor, "secret.set", name, services.vault.set(name, value).await).await
}

pub async fn remove(services: &Services, actor: Actor, name: &str) -> Result<()> {
    check_name(name)?;
    if !services.vault.remove(name).await? {
        return Err(Error::not_found(format_args!("there is no secret `{name}`")));
    }
    services.audited(actor, "secret.remove", name, Ok(())).await
}

/// A setting's value as it may be shown: a reference, or else a mark.
pub(super) fn shown(value: &str) -> String {
    if secrets::is_literal(value) && !value.is_empty() { HIDDEN.into() } else { value.into() }
}

/// Turns a literal value into a reference to `name`, and gives what must then be stored under that name.
/// The mark that [`shown`] gives means "as it was".
pub(super) fn extract(value: &mut String, was: Option<&str>, name: &str) -> Result<Option<(String, Secret)>> {
    if value == HIDDEN {
        *value = was
            .ok_or_else(|| Error::invalid(format_args!("`{HIDDEN}` stands for a saved value, and there is none")))?
            .into();
    }
    if value.is_empty() || !secrets::is_literal(value) {
        return Ok(None);
    }
    let literal = std::mem::replace(value, format!("${{{name}}}"));
    Ok(Some((name.into(), Secret::new(literal.trim()))))
}

/// An address, less a query or a password that may be a key.
pub(super) fn shown_url(written: &str) -> String {
    let parsed = url::Url::parse(written).ok().filter(|_| written.contains(['?', '@']));
    parsed.map_or_else(|| written.into(), |url| format!("{}?{}", crate::redact::url(&url), HIDDEN))
}

/// A command's words, less the passwords in addresses and the values of options that are named like keys.
pub(super) fn shown_arguments(words: &[String]) -> Vec<String> {
    let names_a_key = |option: &str| {
        option.starts_with('-')
            && ["key", "token", "secret", "password"].iter().any(|end| option.to_lowercase().ends_with(end))
    };
    let one = |(at, word): (usize, &String)| match word.split_once('=') {
        Some((option, value)) if names_a_key(option) => format!("{option}={}", shown(value)),
        _ if words[..at].last().is_some_and(|option| !option.contains('=') && names_a_key(option)) => shown(word),
        _ if word.contains("://") && secrets::is_literal(word) => shown_url(word),
        _ => word.clone(),
    };
    words.iter().enumerate().map(one).collect()
}

#[test]
fn keys_among_arguments_are_hidden() {
    let words =
        ["npx", "@a/b@1", "postgresql://u:hunter2@db/x", "--api-key", "hunter2", "--token=hunter2", "--token", "${T}"];
    let shown = shown_arguments(&words.map(String::from)).join(" ");
    assert_eq!(shown, "npx @a/b@1 postgresql://db/x?[hidden] --api-key [hidden] --token=[hidden] --token ${T}");
}
