//! `muaz skills`

use super::output::Format;
use super::{ACTOR, authored, prompt};
use crate::error::{Error, Result};
use crate::manage::Replacing;
use crate::manage::skills::{self, SkillSummary, SkillView};
use crate::plugins::skills::{FILE, Found};
use crate::plugins::{Folder, LOCAL};
use crate::services::Services;
use crate::{process, text};

/// List, show and write skills
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  muaz skills create release-notes --description 'Drafts release notes from the git log'
  muaz skills edit release-notes

An agent gets the skills that its `skills.allow` names.")]
pub enum Command {
    /// List the skills, and where each comes from
    List(Format),
    /// Print a skill's SKILL.md
    Show {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Write a new skill; on a terminal, it asks for what is left out
    Create {
        name: Option<String>,
        /// What it does and when to use it, which is all that an agent sees before it reads the skill
        #[arg(long)]
        description: Option<String>,
        /// What the agent is to do
        #[arg(long)]
        instructions: Option<String>,
    },
    /// Open a skill in $EDITOR, and save it once it loads
    Edit { name: String },
    /// Remove one of your own skills, with all its files
    Remove { name: String },
}

pub async fn run(services: &Services, command: Command) -> Result<()> {
    match command {
        Command::List(format) => list(format, &skills::list(services, None).await?),
        Command::Show { name, format } => show(format, skills::show(services, &name, None).await?),
        Command::Create { name, description, instructions } => {
            let asks = prompt::has_terminal() && (name.is_none() || description.is_none());
            if (name.is_none() || description.is_none()) && !asks {
                super::misuse("give the new skill's NAME and --description");
            }
            let mut name = prompt::fill(name, asks, "Name, such as release-notes")?;
            while asks && let Err(error) = check_free(services, &name).await {
                super::output::report(&error);
                name = prompt::line("Name", &name)?;
            }
            let mut description = description.unwrap_or_default();
            while asks && description.is_empty() {
                description = prompt::line("What it does, and when to use it", "")?;
            }
            let instructions = prompt::fill(instructions, asks, "Instructions (or Enter, to write them later)")?;
            skills::save(
                services,
                ACTOR,
                &name,
                skills::template(&name, &description, &instructions)?,
                &Replacing::Nothing,
            )
            .await?;
            note!(
                "Created `{name}`. Write more with `muaz skills edit {name}`, and name it in an agent's `skills.allow`."
            );
        }
        Command::Edit { name } => edit(services, skills::find(services, &name, None).await?).await?,
        Command::Remove { name } => {
            skills::remove(services, ACTOR, &name).await.map(|()| note!("Removed `{name}`."))?
        }
    }
    Ok(())
}

async fn check_free(services: &Services, name: &str) -> Result<()> {
    skills::check_new_name(name)?;
    match skills::find(services, name, None).await {
        Ok(found) if found.place.source == LOCAL => {
            Err(Error::invalid(format_args!("you already have the skill `{name}`")))
        }
        _ => Ok(()),
    }
}

pub fn list(format: Format, all: &[SkillSummary]) {
    format.list(all, "There are no skills.", ["SKILL", "FROM", "DESCRIPTION"], |skill| {
        let about = authored::about(&skill.description, &skill.error);
        [
            skill.name.clone(),
            skill.source.clone(),
            if skill.hidden { "(hidden by the one above)".into() } else { about },
        ]
    });
    all.iter()
        .flat_map(|skill| &skill.warnings)
        .filter(|_| !format.json)
        .for_each(|warning| note!("warning: {warning}"));
}

pub fn show(format: Format, skill: SkillView) {
    format.show(skill, |SkillView { summary, markdown }| {
        authored::print(&markdown, summary.error.iter().chain(&summary.warnings))
    });
}

async fn edit(services: &Services, skill: Found) -> Result<()> {
    let name = &skill.name;
    match (&*skill.place.source, &skill.place.folder) {
        // A copy of the user's own would be hidden by it.
        ("project", Folder::Disk(dir)) => {
            process::edit(&services.deployment, &dir.join(name).join(FILE))?;
            skills::find(services, name, None).await?.front.map(drop)
        }
        ("project", _) => {
            Err(Error::invalid(format_args!("`{name}` is the project's"))
                .hint(format_args!("edit {}", skill.location())))
        }
        _ => {
            let replacing = Replacing::opened(&skill.place.source, &skill.content);
            let save = async |markdown| skills::save(services, ACTOR, name, markdown, &replacing).await;
            if authored::edit_text(services, &format!("{}.md", text::head(name, 40)), &skill.content, save).await? {
                note!("Saved as your own `{name}`.");
            }
            Ok(())
        }
    }
}
