//! What a save of a whole text may replace, so that an editor that has been open a while undoes nobody's change.

use sha2::{Digest, Sha256};

use crate::error::{Code, Error, Result};
use crate::plugins::LOCAL;
use crate::services::Services;
use crate::text;

#[derive(PartialEq, Eq)]
pub enum Replacing {
    /// The name must be free among the user's own.
    Nothing,
    /// The same, for the user's first copy of what a plugin has.
    Original,
    /// The text that has this [`version`].
    Version(String),
    Anything,
}

/// Stands for a text as it was shown.
pub fn version(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

impl Replacing {
    /// For saving an edit of this text, which came from that plugin.
    pub fn opened(plugin: &str, text: &str) -> Self {
        if plugin == LOCAL { Self::Version(version(text)) } else { Self::Original }
    }

    /// `what` is the text's name in a refusal, and `old` is how it stands now.
    pub fn check(&self, what: &str, old: Option<&[u8]>) -> Result<()> {
        match self {
            Self::Nothing | Self::Original if old.is_some() => {
                Err(Code::AlreadyExists.error(format_args!("you already have {what}")))
            }
            Self::Version(shown) if *shown != version(&text::decode(old.unwrap_or_default())) => {
                Err(Error::invalid(format_args!("{what} has changed since you opened it"))
                    .hint("copy what you wrote, and open it again"))
            }
            _ => Ok(()),
        }
    }

    /// Checks and writes a document in one step.
    pub(super) async fn put(&self, services: &Services, what: &str, path: &str, new: &[u8]) -> Result<()> {
        let mut tried = false;
        let write = |old: Option<&[u8]>| {
            // After a lost reply this runs again, and finds its own work.
            if !std::mem::replace(&mut tried, true) || old != Some(new) {
                self.check(what, old)?;
            }
            Ok(Some(new.to_vec()))
        };
        services.store.documents.update(path, write).await
    }
}
