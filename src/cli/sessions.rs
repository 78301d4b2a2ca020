//! `muaz sessions`

use uuid::Uuid;

use super::ACTOR;
use super::output::{self, Format};
use crate::agent::{Engine, EventView, SessionView};
use crate::error::{Error, Result};
use crate::store::SessionInfo;
use crate::text;

/// List, read and delete sessions. An id may be shortened to its start
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  muaz sessions list
  muaz sessions export 3f2a > session.json
  muaz --resume 3f2a")]
pub enum Command {
    /// List sessions, newest activity first
    List {
        /// The most sessions to list
        #[arg(long, default_value_t = 50)]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Print a session's conversation
    Show {
        id: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print a session with all its events, as JSON
    Export {
        id: String,
        /// As Markdown instead
        #[arg(long)]
        markdown: bool,
    },
    /// Delete a session
    Delete { id: String },
}

pub async fn run(engine: &Engine, command: Command) -> Result<()> {
    match command {
        Command::List { limit, format } => {
            let page = engine.services.store.sessions.list(None, limit as usize).await?;
            format.list(&page.items, "There are no sessions yet.", ["ID", "LAST ACTIVE", "AGENT", "TITLE"], |info| {
                [info.id.to_string(), output::time(info.updated_at), info.agent.clone(), title(info)]
            });
            if page.next.is_some() {
                note!("There are more; see them with --limit.");
            }
        }
        Command::Show { id, format } => {
            format.show(engine.show(resolve(engine, &id).await?).await?, |view| print(&view, 600))
        }
        Command::Export { id, markdown } => {
            Format { json: !markdown }
                .show(engine.show(resolve(engine, &id).await?).await?, |view| print(&view, usize::MAX));
        }
        Command::Delete { id } => {
            engine.delete(resolve(engine, &id).await?, ACTOR).await.map(|()| note!("Deleted."))?
        }
    }
    Ok(())
}

pub fn title(info: &SessionInfo) -> String {
    text::one_line(info.title.as_deref().unwrap_or("(untitled)"), 60)
}

/// The session with this id, or the only one whose id begins so.
pub async fn resolve(engine: &Engine, typed: &str) -> Result<Uuid> {
    if let Ok(id) = Uuid::try_parse(typed) {
        return Ok(id);
    }
    let mut ids = engine.services.store.sessions.ids().await?;
    ids.retain(|id| !typed.is_empty() && id.to_string().starts_with(typed));
    match ids[..] {
        [id] => Ok(id),
        [] => {
            Err(Error::not_found(format_args!("there is no session {typed}")).hint("`muaz sessions list` shows them"))
        }
        _ => Err(Error::invalid(format_args!("{} sessions begin with {typed}", ids.len())).hint("give more of the id")),
    }
}

/// The conversation as Markdown, with at most `detail` characters of each call and result.
fn print(SessionView { info, status, events, .. }: &SessionView, detail: usize) {
    say!("# {}\n\n{} in {}, {status}", title(info), info.agent, info.working_dir.display());
    let block = |text: &str| {
        text::clip(text.trim_end(), detail).lines().map(|line| format!("\n    {line}")).collect::<String>()
    };
    for EventView { event, data, .. } in events {
        let field = |name: &str| data[name].as_str().unwrap_or_default();
        match *event {
            "message" if !field("text").is_empty() => say!("\n## {}\n\n{}", field("role"), field("text")),
            "tool_call" => say!("\nCall of {}:\n{}", field("name"), block(&data["arguments"].to_string())),
            "tool_result" => say!(
                "\n{} of {}:\n{}",
                if data["is_error"] == true { "Error" } else { "Result" },
                field("name"),
                block(field("output"))
            ),
            "notice" | "error" => say!("\n({event}: {})", field("message")),
            "done" if field("status") != "completed" => say!("\n({})", field("status").replace('_', " ")),
            _ => {}
        }
    }
}
