//! The operator's commands.

use std::path::PathBuf;

use indicatif::ProgressBar;
use termimad::crossterm::style::Stylize;

use super::output::{self, Format, printable, styled};
use super::prompt;
use crate::deployment::{Deployment, encode_key};
use crate::error::{Code, Error, Result};
use crate::operator::purge::{self, Receipt};
use crate::operator::{doctor, scopes, transfer};
use crate::secrets::scope_key;
use crate::services::Services;
use crate::store::Census;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Write the whole scope to a file
    #[command(after_help = "Example:\n  muaz export backup.jsonl")]
    Export {
        file: PathBuf,
        /// Include the secrets, encrypted under the current key
        #[arg(long)]
        with_secrets: bool,
    },
    /// Add an exported scope to this one, overwriting nothing
    #[command(after_help = "Example:\n  MUAZ_STORE=mongodb://localhost MUAZ_SCOPE=team-a muaz import backup.jsonl")]
    Import { file: PathBuf },
    /// List the scopes in the store
    #[command(subcommand, after_help = "Example:\n  muaz scopes list --json")]
    Scopes(Scopes),
    /// Print this scope's key, for a sandbox that must not hold the master key
    #[command(after_help = "Example:\n  MUAZ_SCOPE=team-a muaz scope-key")]
    ScopeKey,
    /// Erase everything of this scope, for good
    #[command(
        after_help = "Examples:\n  MUAZ_SCOPE=team-a muaz purge-scope --dry-run\n  MUAZ_SCOPE=team-a muaz purge-scope --yes"
    )]
    PurgeScope {
        /// Do not ask for the scope's name again
        #[arg(long)]
        yes: bool,
        /// Only count what would be erased
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Scopes {
    /// Show each scope with its user's email, its DNS-safe name and its last activity
    List(Format),
}

pub async fn run(deployment: Deployment, command: Command) -> Result<()> {
    match command {
        Command::Export { file, with_secrets } => {
            let (services, bar) = (super::open(Ok(deployment)).await?.0, counter("Exporting"));
            let census = transfer::export(&services, &file, with_secrets, || bar.inc(1)).await?;
            drop(bar);
            say!("Exported {} to {}.", counts(&census), file.display());
        }
        Command::Import { file } => {
            let (services, bar) = (super::open(Ok(deployment)).await?.0, counter("Importing"));
            let imported = transfer::import(&services, &file, || bar.inc(1)).await?;
            drop(bar);
            say!("Imported {}.", counts(&imported.added));
            if imported.skipped != Census::default() {
                say!("Already there, and left as they were: {}.", counts(&imported.skipped));
            }
        }
        Command::Scopes(Scopes::List(format)) => {
            let scopes = scopes::list(&Services::connect(deployment).await?.1).await?;
            format.list(
                &scopes,
                "The store has no scopes.",
                ["SCOPE", "EMAIL", "DNS NAME", "LAST ACTIVITY", ""],
                |found| {
                    [
                        found.summary.scope.to_string(),
                        found.email.clone().unwrap_or_default(),
                        found.dns_name.clone(),
                        output::time(found.summary.last_activity),
                        if found.summary.purging { "being purged" } else { "" }.into(),
                    ]
                },
            );
        }
        Command::ScopeKey => {
            let master = deployment.keys.master.as_ref();
            let master = master.ok_or_else(|| {
                Code::SecretsUnavailable.error("a scope's key is derived from MUAZ_MASTER_KEY, which is not set")
            })?;
            say!("{}", encode_key(&scope_key(master, &deployment.scope)));
        }
        Command::PurgeScope { yes, dry_run, format } => purge_scope(deployment, yes, dry_run, format).await?,
    }
    Ok(())
}

async fn purge_scope(deployment: Deployment, yes: bool, dry_run: bool, format: Format) -> Result<()> {
    let (services, site) = Services::connect(deployment).await?;
    let survey = purge::survey(&services, &site).await?;
    if dry_run {
        format.show(survey, |survey| say!("{}", receipt("Would erase", &survey)));
        return Ok(());
    }
    if !yes {
        prompt::need_terminal("to erase the scope without being asked, pass --yes")?;
        note!("{}", receipt("This will erase", &survey));
        if prompt::line("Type the scope's name to confirm", "")? != survey.scope.as_str().trim() {
            return Err(Error::invalid("that is not the scope's name, so nothing was erased"));
        }
    }
    let spinner = output::spinner("Stopping the scope's writers, then erasing");
    let erased = purge::purge(&services, &site).await?;
    drop(spinner);
    format.show(erased, |erased| say!("{}", receipt("Erased", &erased)));
    Ok(())
}

pub async fn doctor(deployment: Result<Deployment>, format: Format, offline: bool) -> Result<()> {
    let spinner = output::spinner("Checking");
    let checks = doctor::examine(deployment, offline).await;
    drop(spinner);
    let failed = checks.iter().filter(|check| !check.ok).count();
    format.show(serde_json::json!({"ok": failed == 0, "checks": checks}), |_| {
        for check in &checks {
            let mark = if check.ok { styled("ok  ", Stylize::green) } else { styled("FAIL", Stylize::red) };
            output::write(&format!("{mark}  {:<20} {}\n", printable(&check.name), printable(&check.detail)));
            check.fix.iter().for_each(|fix| say!("      fix: {fix}"));
        }
    });
    if failed == 0 { Ok(()) } else { Err(Error::invalid(format_args!("{failed} of {} checks failed", checks.len()))) }
}

fn counter(doing: &'static str) -> ProgressBar {
    let bar = output::spinner(doing);
    indicatif::ProgressStyle::with_template("{spinner} {msg} ({pos} items)")
        .into_iter()
        .for_each(|style| bar.set_style(style));
    bar
}

fn counts(Census { documents, sessions, audit_records, usage_records, secrets }: &Census) -> String {
    format!(
        "{documents} documents, {sessions} sessions, {audit_records} audit records, {usage_records} usage records and {secrets} secrets"
    )
}

fn receipt(verb: &str, receipt: &Receipt) -> String {
    let paths: String = receipt.local_paths.iter().map(|path| format!("\n  {}", path.display())).collect();
    let rest = if paths.is_empty() { ".".into() } else { format!(", and on this machine:{paths}") };
    format!("{verb} the scope `{}`: {}{rest}", receipt.scope, counts(&receipt.census))
}
