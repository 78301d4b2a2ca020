//! Listing, showing, saving and removing skills. Only the user's own plugin is ever written.

use std::collections::HashSet;
use std::path::Path;

use futures_util::future::try_join_all;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Replacing, authored};
use crate::audit::Actor;
use crate::error::{Code, Error, Result};
use crate::plugins::skills::{FILE, Found, Place, Standing};
use crate::plugins::{Folder, LOCAL, Plugin, check_name, install};
use crate::services::Services;
use crate::settings::yaml;
use crate::tools::Grant;
use crate::workspace::Workspace;

/// The limit of the Agent Skills format.
const MAX_DESCRIPTION_CHARS: usize = 1024;

#[derive(Serialize, ToSchema)]
pub struct SkillSummary {
    pub name: String,
    /// `project`, or its plugin's name.
    pub source: String,
    pub path: String,
    pub description: String,
    pub allowed_tools: String,
    /// Another of the same name takes precedence.
    pub hidden: bool,
    /// Why it does not load.
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct SkillView {
    #[serde(flatten)]
    pub summary: SkillSummary,
    /// Its `SKILL.md`.
    pub markdown: String,
}

/// `dir` is the project whose own skills count; without it, the one that a new session would have.
pub async fn list(services: &Services, dir: Option<&Path>) -> Result<Vec<SkillSummary>> {
    let places = places(services, dir).await?;
    let found = try_join_all(places.iter().map(|place| place.list(services))).await?.into_iter().flatten();
    let (mut names, mut files) = (HashSet::new(), HashSet::new());
    // One that links lead to from two places is listed once.
    let distinct = found.filter(|found| {
        let real = found.place.folder.on_disk().and_then(|dir| dir.join(&found.name).join(FILE).canonicalize().ok());
        real.is_none_or(|real| files.insert((found.name.clone(), real)))
    });
    let summaries = distinct.map(|found| SkillSummary {
        hidden: found.front.is_ok() && !names.insert(found.name.clone()),
        ..summary(&found)
    });
    let mut all: Vec<SkillSummary> = summaries.collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

pub async fn show(services: &Services, name: &str, dir: Option<&Path>) -> Result<SkillView> {
    let found = find(services, name, dir).await?;
    Ok(SkillView { summary: summary(&found), markdown: found.content })
}

/// The one of that name that takes precedence, even if it is broken.
pub async fn find(services: &Services, name: &str, dir: Option<&Path>) -> Result<Found> {
    let missing =
        || Error::not_found(format_args!("there is no skill `{name}`")).hint("`muaz skills list` shows them all");
    Found::all(services, &places(services, dir).await?, name).await?.into_iter().next().ok_or_else(missing)
}

/// muaz loads a skill by any safe name, but begins only one that other hosts load too.
pub fn check_new_name(name: &str) -> Result<()> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase());
    check_name("skill", name)?;
    if name.split('-').all(is_word) {
        return Ok(());
    }
    Err(Error::invalid(format_args!("{name:?} is not a name in the Agent Skills format"))
        .hint("use lowercase letters and digits, with single hyphens between words"))
}

/// A new skill's `SKILL.md`.
pub fn template(name: &str, description: &str, instructions: &str) -> Result<String> {
    check_new_name(name)?;
    if description.trim().chars().count() > MAX_DESCRIPTION_CHARS {
        return Err(Code::TooLarge.error("`description` is over the limit of 1,024 characters"));
    }
    let front = yaml::render(&serde_json::json!({"name": name, "description": description.trim()}))?;
    Ok(format!("---\n{front}---\n\n{}\n", instructions.trim()))
}

/// Saves a `SKILL.md` that loads. The user's first version of a plugin's skill begins with that skill's other files.
pub async fn save(
    services: &Services,
    actor: Actor,
    name: &str,
    markdown: String,
    replacing: &Replacing,
) -> Result<()> {
    yaml::decode(FILE, markdown.as_bytes())?;
    let new = Place::in_plugin(&Plugin::local(services), "skills").holding(name, markdown, None);
    let tools = &new.front.as_ref().map_err(Error::clone)?.allowed_tools;
    let places = Place::all(services, &Plugin::active(services).await?, None);
    let original = Found::all(services, &places, name).await?.into_iter().next();
    if let Some(original) =
        original.filter(|original| *replacing != Replacing::Nothing && original.place.source != LOCAL)
    {
        if original.standing() == Standing::Untrusted
            && original.front.is_ok_and(|front| share_a_pattern(&front.allowed_tools, tools))
        {
            return Err(authored::untrusted_copy(&original.place.source, tools));
        }
        for (path, bytes) in
            original.place.folder.join(name).tree(services).await?.iter().filter(|(path, _)| *path != FILE)
        {
            services.store.documents.put(&format!("{}/{path}", own_folder(name)), bytes).await?;
        }
    }
    let saved = authored::put(services, &new.location(), new.content.as_bytes(), ("skill", name), replacing).await;
    services.audited(actor, "skill.save", name, saved).await
}

pub async fn remove(services: &Services, actor: Actor, name: &str) -> Result<()> {
    check_name("skill", name)?;
    let (own, folder) = (Place::in_plugin(&Plugin::local(services), "skills"), own_folder(name));
    own.find(services, name)
        .await?
        .ok_or_else(|| Error::not_found(format_args!("you have no skill of your own named `{name}`")))?;
    let removed = match own.folder {
        Folder::Disk(_) => services.store.documents.replace_folder(&folder, None, FILE).await,
        _ => install::delete_under(services, &format!("{folder}/"), |_| true).await,
    };
    services.audited(actor, "skill.remove", name, removed).await
}

fn share_a_pattern(one: &str, other: &str) -> bool {
    let others: Vec<Grant> = Grant::parse_each(other).into_iter().flatten().collect();
    Grant::parse_each(one).into_iter().flatten().any(|grant| others.contains(&grant))
}

fn own_folder(name: &str) -> String {
    format!("plugins/{LOCAL}/skills/{name}")
}

async fn places(services: &Services, dir: Option<&Path>) -> Result<Vec<Place>> {
    let (settings, plugins) = tokio::try_join!(services.settings(), Plugin::active(services))?;
    let project = match Workspace::open(&services.deployment, &settings, dir) {
        Err(_) if dir.is_none() => None,
        opened => Some(opened?),
    };
    Ok(Place::all(services, &plugins, project.as_ref()))
}

pub(super) fn summary(found: &Found) -> SkillSummary {
    let mut warnings = Vec::from_iter(found.incompatibility());
    if let Ok(front) = &found.front {
        if !front.name.is_empty() && front.name != found.name {
            warnings
                .push(format!("skill `{}` calls itself `{}`; agents name it by its folder", found.name, front.name));
        }
        let unread = Grant::parse_each(&front.allowed_tools).into_iter().filter_map(Result::err);
        warnings.extend(unread.map(|error| format!("skill `{}`: left out of `allowed-tools`: {error}", found.name)));
        if found.standing() == Standing::Untrusted && !front.allowed_tools.is_empty() {
            warnings.push(format!(
                "skill `{}`: `allowed-tools` counts only once `{}` is trusted",
                found.name, found.place.source
            ));
        }
    }
    let front = found.front.as_ref();
    SkillSummary {
        name: found.name.clone(),
        source: found.place.source.clone(),
        path: found.location(),
        description: front.map(|front| front.description.clone()).unwrap_or_default(),
        allowed_tools: front.map(|front| front.allowed_tools.clone()).unwrap_or_default(),
        hidden: false,
        error: front.err().map(Error::to_string),
        warnings,
    }
}
