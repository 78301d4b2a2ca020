//! Finding the keys in a connector's entry, to store them as secrets or to hide them.

use url::form_urlencoded;

use super::{Literals, secrets_prefix};
use crate::connectors::{Connector, Transport, slug};
use crate::error::{Error, Result};
use crate::manage::secrets;
use crate::redact::{self, HIDDEN, Secret};
use crate::secrets::{Reference, is_literal};
use crate::text;

/// Given what a key is called and the key, it gives the text to stand in its place.
type Swap<'a> = &'a mut dyn FnMut(&str, &str) -> String;

struct Taken {
    prefix: String,
    secrets: Vec<(String, Secret)>,
}

/// Leaves references in place of the connector's keys, and gives the secrets that must then be stored.
pub fn take(connector: &mut Connector, literals: Literals) -> Result<Vec<(String, Secret)>> {
    let mut taken = Taken { prefix: secrets_prefix(&connector.name), secrets: Vec::new() };
    for (label, value) in connector.values_mut().into_iter().filter(|_| literals != Literals::Keep) {
        match secrets::extract(value, None, &taken.name_for(label))? {
            Some(_) if literals == Literals::Refuse => {
                return Err(Error::invalid(format_args!(
                    "{label} is a literal, and this format takes only references"
                ))
                .hint("name a secret in `envRefs` or `headerRefs`, or use `muaz mcp import`"));
            }
            Some(secret) => taken.secrets.push(secret),
            None => *value = in_defaults(value, &mut |_, key| format!("${}", taken.keep(label, key))),
        }
    }
    let mut refer = |label: &str, key: &str| format!("${{{}}}", taken.keep(label, key));
    match &mut connector.transport {
        Transport::Stdio { command, .. } => *command = in_arguments(command, &mut refer),
        Transport::Http { url, .. } => {
            // A secret is encoded as it goes into a query.
            let decode = |key: &str| -> String {
                form_urlencoded::parse(format!("={key}").as_bytes()).map(|(_, value)| value.into_owned()).collect()
            };
            let query = url.query().map(|query| in_query(query, &mut |label, key| refer(label, &decode(key))));
            url.set_query(query.as_deref());
        }
    }
    Ok(taken.secrets)
}

/// A command's words as they may be shown.
pub fn hide(command: &[String]) -> Vec<String> {
    let is_address = |word: &str| word.contains("://") && is_literal(word);
    let words: Vec<String> =
        command.iter().map(|word| if is_address(word) { secrets::shown_url(word) } else { word.clone() }).collect();
    in_arguments(&words, &mut |_, _| HIDDEN.into())
}

impl Taken {
    /// Labels may repeat, or differ only in case.
    fn name_for(&self, label: &str) -> String {
        let usual = format!("{}{}", self.prefix, slug(&text::head(label.trim_start_matches('-'), 64).to_lowercase()));
        let is_used = self.secrets.iter().any(|(other, _)| *other == usual);
        if is_used { format!("{usual}.{}", self.secrets.len()) } else { usual }
    }

    fn keep(&mut self, label: &str, key: &str) -> String {
        let name = self.name_for(label);
        self.secrets.push((name.clone(), Secret::new(key)));
        name
    }
}

/// The text of each `${NAME:-text}`.
fn in_defaults(template: &str, swap: Swap) -> String {
    let mut changed = String::new();
    for (literal, written) in text::placeholders(template, "${", "}") {
        changed += literal;
        let Some(written) = written else { continue };
        let reference = Reference::parse(written);
        changed += &match reference.default.filter(|text| !text.is_empty() && reference.second_name().is_none()) {
            Some(text) => format!("${{{}:-{}}}", reference.name, swap(reference.name, text)),
            None => format!("${{{written}}}"),
        };
    }
    changed
}

fn in_arguments(words: &[String], swap: Swap) -> Vec<String> {
    let mut changed = Vec::new();
    for (before, word) in [""].into_iter().chain(words.iter().map(String::as_str)).zip(words) {
        let is_value = before.starts_with('-') && names_a_key(before) && !word.starts_with('-');
        changed.push(match is_literal(word) && !word.trim().is_empty() {
            true if is_value => swap(before, word),
            true => in_word(word, swap),
            false => word.clone(),
        });
    }
    changed
}

/// `--token=KEY`, `API_KEY=KEY`, `Authorization: KEY`, or an address with a password or a key in its query.
fn in_word(word: &str, swap: Swap) -> String {
    let before = |rest: &str| &word[..word.len() - rest.len()];
    match word.split_once(['=', ':']).map(|(name, value)| (name, value.trim_start())) {
        Some((name, key)) if names_a_key(name) && !key.is_empty() => format!("{}{}", before(key), swap(name, key)),
        Some((option, rest)) if option.starts_with('-') && !rest.starts_with('-') => {
            format!("{}{}", before(rest), in_word(rest, swap))
        }
        _ => match word.split_once("://") {
            Some((_, address)) => format!("{}{}", before(address), in_address(address, swap)),
            None => word.into(),
        },
    }
}

/// Of what follows the scheme.
fn in_address(address: &str, swap: Swap) -> String {
    let (authority, rest) = address.split_at(address.find(['/', '?']).unwrap_or(address.len()));
    let authority = match authority.rsplit_once('@').and_then(|(user, host)| Some((user.split_once(':')?, host))) {
        Some(((user, key), host)) if !key.is_empty() => format!("{user}:{}@{host}", swap("password", key)),
        _ => authority.into(),
    };
    match rest.split_once('?') {
        Some((path, query)) => format!("{authority}{path}?{}", in_query(query, swap)),
        None => format!("{authority}{rest}"),
    }
}

fn in_query(query: &str, swap: Swap) -> String {
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, key)) if redact::is_key_parameter(name) && !key.is_empty() && is_literal(pair) => {
            format!("{name}={}", swap(name, key))
        }
        _ => pair.to_owned(),
    });
    pairs.collect::<Vec<_>>().join("&")
}

/// By its end, so that `--max-tokens` and `--keyword` do not.
fn names_a_key(name: &str) -> bool {
    let (lower, ends) = (name.to_ascii_lowercase(), ["key", "token", "secret", "password", "authorization", "bearer"]);
    lower.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && ends.iter().any(|end| lower.ends_with(end))
}
