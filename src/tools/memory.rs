//! `memory`: notebooks that later sessions find in their system prompt.

use std::path::Path;

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::Output;
use crate::error::{Code, Error, Result};
use crate::store::Documents;
use crate::text;

/// A notebook is sent with every request of every later session.
pub const MAX_NOTEBOOK_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notebook {
    Global,
    Agent,
    Project,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Read,
    #[serde(alias = "add")]
    Append,
    Remove,
    Replace,
}

impl Notebook {
    pub const ALL: [Self; 3] = [Self::Global, Self::Agent, Self::Project];

    pub fn name(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::Agent => "agent",
            Self::Project => "project",
        }
    }

    pub fn document(self, agent: &str, project: &Path) -> String {
        match self {
            Self::Global => "memory/global.md".into(),
            Self::Agent => format!("memory/agents/{agent}.md"),
            Self::Project => {
                let name = project.file_name().unwrap_or_default().to_string_lossy();
                let name = text::head(&name, 40).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
                format!(
                    "memory/projects/{name}-{}.md",
                    hex::encode(&Sha256::digest(project.as_os_str().as_encoded_bytes())[..6])
                )
            }
        }
    }
}

pub async fn read(documents: &Documents, path: &str) -> Result<String> {
    Ok(documents.get(path).await?.map(|notes| text::decode(&notes.bytes).into()).unwrap_or_default())
}

pub async fn run(documents: &Documents, path: &str, action: Action, given: &str) -> Result<Output> {
    let given = match (action, given.trim()) {
        (Action::Read, _) => {
            let notes = read(documents, path).await?;
            return Ok(if notes.is_empty() { "The notebook is empty".into() } else { notes }.into());
        }
        (Action::Append | Action::Remove, "") => return Err(Error::invalid("`text` is empty")),
        (_, given) => given,
    };
    let edit = |old: Option<&[u8]>| {
        let room = MAX_NOTEBOOK_BYTES.max(old.map_or(0, <[u8]>::len));
        let old = old.filter(|_| !matches!(action, Action::Replace)).unwrap_or_default();
        let old = text::decode_exactly(old).map_err(|error| error.within(path))?;
        let new = match action {
            Action::Read | Action::Replace => given.into(),
            Action::Append => format!("{}\n{given}", old.trim_end()),
            Action::Remove => match old.lines().partition::<Vec<_>, _>(|line| line.contains(given)) {
                (found, kept) if found.len() == 1 => kept.join("\n"),
                (found, _) => {
                    return Err(Error::invalid(format_args!(
                        "`text` must be in exactly one line, and is in {}",
                        found.len()
                    )));
                }
            },
        };
        if new.len() > room {
            return Err(Code::TooLarge.error("a notebook holds at most 32 KiB").hint("remove or condense older notes"));
        }
        Ok((!new.trim().is_empty()).then(|| format!("{}\n", new.trim()).into()))
    };
    documents.update(path, edit).await.map(|()| "Saved".to_owned().into())
}
