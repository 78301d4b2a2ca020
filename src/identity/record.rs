//! What a scope's store holds for the hub, which keeps nothing itself.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::Result;
use crate::store::Store;
use crate::text;

/// Left out of an export, since an import would bring revoked tokens back.
pub const DOCUMENT: &str = "state/hub.json";

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Of the person whose scope this is.
    pub email: Option<String>,
    /// The hub's `--workspaces`, so that a purge finds the workspace without being told.
    pub workspaces: Option<PathBuf>,
    /// In each hub token that still holds.
    pub generation: Option<Uuid>,
}

impl Record {
    pub async fn read(store: &Store) -> Result<Self> {
        Ok(Self::parse(store.documents.get(DOCUMENT).await?.as_ref().map(|document| &*document.bytes)))
    }

    pub async fn change(store: &Store, mut change: impl FnMut(&mut Self) + Send) -> Result<()> {
        let edit = |old: Option<&[u8]>| {
            let mut record = Self::parse(old);
            change(&mut record);
            Ok((record != Self::default()).then(|| text::to_json(&record)))
        };
        store.documents.update(DOCUMENT, edit).await
    }

    /// A damaged record admits no token, and the rest of it is learnt again.
    fn parse(bytes: Option<&[u8]>) -> Self {
        bytes.and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default()
    }
}
