//! `muaz run`

use std::io::IsTerminal;
use std::sync::Arc;

use serde_json::json;

use super::output::{self, Format};
use super::turn_view::{Mode, take_turn};
use super::{ACTOR, prompt, sessions};
use crate::agent::{Caller, Engine, Op, Status};
use crate::error::{Error, Result};
use crate::tools::Grant;

/// Take one turn, for scripts. Piped input is added to the prompt, and a call that would ask is denied
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  git diff | muaz run 'Write a commit message for this'
  muaz run --allow 'shell:cargo test*' --allow edit_file 'Fix the failing test'")]
pub struct Args {
    /// The agent [default: `default_agent` in config.yaml]
    #[arg(long, conflicts_with = "session")]
    agent: Option<String>,
    /// Go on with this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    #[command(flatten)]
    allow: Allow,
    #[command(flatten)]
    format: Format,
    /// What to ask
    prompt: Vec<String>,
}

#[derive(clap::Args)]
pub struct Allow {
    /// Approve calls of a tool (`edit_file`), or those that match (`shell:git *`)
    #[arg(long, value_name = "PATTERN", value_parser = |list: &str| Grant::parse_list(list))]
    allow: Vec<::std::vec::Vec<Grant>>,
}

impl Allow {
    pub fn to(&self, mut caller: Caller) -> Caller {
        caller.grants = self.allow.concat();
        caller
    }
}

pub async fn run(engine: Arc<Engine>, args: Args) -> Result<()> {
    let text = prompt::message(&args.prompt).await?;
    if text.trim().is_empty() {
        super::misuse("give a PROMPT, or pipe one in");
    }
    let id = match &args.session {
        Some(typed) => sessions::resolve(&engine, typed).await?,
        None => {
            // Checked first, so that a missing model leaves no empty session behind.
            engine.services.models().await?.ensure_any()?;
            engine.create(args.agent.as_deref(), None).await?.id
        }
    };
    let caller = args.allow.to(Caller::unattended(ACTOR));
    let mode = if std::io::stdout().is_terminal() && !args.format.json { Mode::Live } else { Mode::Script };
    let outcome = take_turn(&engine, id, Op::Message { text, images: Vec::new() }, caller, mode).await?;

    if args.format.json {
        let error = outcome.error.as_ref().map(|error| json!({"code": error.code, "message": error.message}));
        output::json(
            &json!({"session": id, "status": outcome.status, "text": outcome.reply, "cut_short": outcome.cut, "usage": outcome.tokens, "error": error}),
        );
    } else if mode == Mode::Script && !outcome.reply.is_empty() {
        say!("{}", outcome.reply.trim_end_matches('\n'));
    }
    match outcome.status {
        Some(Status::Completed) => Ok(()),
        _ => Err(outcome.error.unwrap_or_else(|| {
            Error::invalid("the turn was stopped").hint(format_args!("go on with `muaz run --session {id}`"))
        })),
    }
}
