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
    let has_literal_default = value.split(":-").skip(1).any(|default| !default.starts_with(['$', '}']));
    if has_literal_default || (secrets::is_literal(value) && !value.is_empty()) { HIDDEN.into() } else { value.into() }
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
