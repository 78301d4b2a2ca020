//! Who did what, when, and how it ended. A record never holds arguments, results or values.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::error::{Error, Result, lock};
use crate::store::{Entry, Journal, Stream};
use crate::text;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Audit {
    /// `terminal`, `api` or `browser`; `user:…` for a person behind a sign-in proxy, and `token:…` for a hub token;
    /// `anonymous` for a failed sign-in; `muaz` for its own upkeep.
    pub actor: String,
    /// Such as `tool.call`, `approval`, `login` or `secret.set`.
    pub action: String,
    /// The name of the tool, secret or setting.
    pub target: String,
    pub outcome: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    Terminal,
    Api,
    Browser,
    Anonymous,
    Muaz,
    #[serde(untagged)]
    Named(&'static str),
}

impl Actor {
    /// Each name is kept for good, so it must be one that has been authenticated.
    pub fn named(name: &str) -> Self {
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut names = lock(&NAMES);
        let kept = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
        names.insert(kept);
        Self::Named(kept)
    }
}

impl Audit {
    pub fn new(actor: Actor, action: &str, target: &str, outcome: &str) -> Self {
        let target = text::head(target, 200).into();
        Self { actor: text::spelling(actor), action: action.into(), target, outcome: outcome.into(), session: None }
    }

    /// For an action that ended in this word, or in an error's code.
    pub fn ended(actor: Actor, action: &str, target: &str, outcome: Result<&str, &Error>) -> Self {
        match outcome {
            Ok(word) => Self::new(actor, action, target, word),
            Err(error) => Self::new(actor, action, target, &text::spelling(error.code).to_lowercase()),
        }
    }

    pub async fn write(self, journal: &Journal) -> Result<()> {
        journal.append(Stream::Audit, &[Entry::now(self)]).await
    }
}
