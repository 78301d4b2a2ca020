//! `muaz audit` and `muaz usage`

use super::output::{self, Format};
use crate::audit::Audit;
use crate::error::Result;
use crate::services::Services;
use crate::store::{Entry, Stream};
use crate::usage;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List tool calls, approvals, sign-ins and changes, newest first
    #[command(after_help = "Example:\n  muaz audit --limit 500 --json")]
    Audit {
        /// The most records to list
        #[arg(long, default_value_t = 100)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Show tokens, and cost where prices are set, by day (UTC) and model
    #[command(after_help = "Example:\n  muaz usage --json")]
    Usage(Format),
}

pub async fn run(services: &Services, command: Command) -> Result<()> {
    match command {
        Command::Audit { limit, format } => {
            let mut entries: Vec<Entry<Audit>> = Vec::new();
            let collect = |entry| {
                entries.push(entry);
                Ok(entries.len() < limit)
            };
            services.store.journal.walk(Stream::Audit, collect).await?;
            format.list(
                &entries,
                "Nothing has been recorded yet.",
                ["WHEN", "WHO", "WHAT", "TARGET", "OUTCOME", "SESSION"],
                |entry| {
                    let Audit { actor, action, target, outcome, session } = entry.body.clone();
                    [
                        output::time(entry.at),
                        actor,
                        action,
                        target,
                        outcome,
                        session.map(|id| id.to_string()).unwrap_or_default(),
                    ]
                },
            );
        }
        Command::Usage(format) => {
            let header = ["DAY", "PROFILE", "MODEL", "INPUT", "CACHED", "OUTPUT", "COST"];
            format.list(&usage::by_day(&services.store).await?, "No tokens have been used yet.", header, |day| {
                let usage::Usage { profile, model, tokens, cost } = day.usage.clone();
                let [input, cached, output] =
                    [tokens.input_tokens, tokens.cached_tokens, tokens.output_tokens].map(|count| count.to_string());
                [
                    day.day.to_string(),
                    profile,
                    model,
                    input,
                    cached,
                    output,
                    cost.map(|cost| format!("{cost:.4}")).unwrap_or_default(),
                ]
            });
        }
    }
    Ok(())
}
