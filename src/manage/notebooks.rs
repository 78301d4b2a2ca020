//! The memory notebooks, named `global`, `agents/<agent>` and `projects/<project>`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Replacing;
use crate::audit::Actor;
use crate::error::{Error, Result};
use crate::plugins::check_name;
use crate::services::Services;
use crate::tools::memory::{self, Action};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Notes {
    pub text: String,
}

pub async fn names(services: &Services) -> Result<Vec<String>> {
    let paths = services.store.documents.list("memory/").await?;
    Ok(paths.iter().filter_map(|path| path.strip_prefix("memory/")?.strip_suffix(".md")).map(String::from).collect())
}

pub async fn read(services: &Services, name: &str) -> Result<Notes> {
    Ok(Notes { text: memory::read(&services.store.documents, &document(name)?).await? })
}

/// Empty text removes the notebook.
pub async fn write(services: &Services, actor: Actor, name: &str, text: &str, replacing: &Replacing) -> Result<()> {
    let path = document(name)?;
    replacing.check("the notebook", Some(&services.bytes(&path).await?[..]))?;
    let written = memory::run(&services.store.documents, &path, Action::Replace, text).await.map(drop);
    services.audited(actor, "memory.write", name, written).await
}

fn document(name: &str) -> Result<String> {
    match name.split_once('/') {
        None if name == "global" => {}
        Some(("agents" | "projects", own)) => check_name("notebook", own.trim_start_matches('-'))?,
        _ => return Err(Error::not_found("a notebook is `global`, `agents/<agent>` or `projects/<project>`")),
    }
    Ok(format!("memory/{name}.md"))
}
