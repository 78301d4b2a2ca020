//! `muaz pipelines`

use std::io::IsTerminal;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::output::{self, Format};
use super::run::Allow;
use super::turn_view::{self, Markdown, Mode, ask, ctrl_c, take_turn};
use super::{ACTOR, authored, prompt};
use crate::agent::{Caller, Decision, Engine, Op, Progress, RunView};
use crate::error::{Error, Result};
use crate::manage;
use crate::plugins::{Kind, pipelines};
use crate::text;

/// Run several agents on one input, each step as soon as those it needs are done
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  git diff | muaz pipelines run code-review
  muaz pipelines resume                 go on with the latest run")]
pub enum Command {
    /// List the pipelines
    List(Format),
    /// Print a pipeline's file
    Show {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Write or change a pipeline in $EDITOR, and save it as your own once it loads
    Edit { name: String },
    /// Remove one of your own pipelines
    Remove { name: String },
    /// Run a pipeline, and print its last step's reply. Piped input is added to INPUT
    Run {
        name: String,
        input: Vec<String>,
        #[command(flatten)]
        allow: Allow,
        #[command(flatten)]
        format: Format,
    },
    /// Go on with a run, without repeating the steps that it has finished
    Resume {
        /// The run's id, or its end [default: the latest run]
        id: Option<String>,
        /// Allow the calls that the run now waits on
        #[arg(long, conflicts_with = "deny")]
        approve: bool,
        /// Deny them
        #[arg(long)]
        deny: bool,
        #[command(flatten)]
        allow: Allow,
        #[command(flatten)]
        format: Format,
    },
    /// List the runs, newest first
    Runs {
        /// How many
        #[arg(long, default_value_t = 20)]
        limit: u16,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(engine: Arc<Engine>, command: Command) -> Result<()> {
    let services = &engine.services;
    match command {
        Command::List(format) => authored::list(format, "PIPELINE", &pipelines::list(services).await?),
        Command::Show { name, format } => {
            authored::show(format, manage::authored::show(services, Kind::Pipeline, &name).await?)
        }
        Command::Edit { name } => authored::edit(services, Kind::Pipeline, &name).await?,
        Command::Remove { name } => authored::remove(services, Kind::Pipeline, &name).await?,
        Command::Run { name, input, allow, format } => {
            let id = engine.create_run(ACTOR, &name, prompt::message(&input).await?, None).await?;
            note!("Run {id}");
            go_on(&engine, id, allow.to(Caller::attended(ACTOR)), None, format).await?;
        }
        Command::Resume { id, approve, deny, allow, format } => {
            let decision = approve.then_some(Decision::Allow).or(deny.then_some(Decision::Deny));
            go_on(&engine, resolve(&engine, id.as_deref()).await?, allow.to(Caller::attended(ACTOR)), decision, format)
                .await?;
        }
        Command::Runs { limit, format } => {
            let runs = engine.list_runs(None, limit.into()).await?.items;
            format.list(&runs, "No pipeline has been run.", ["RUN", "PIPELINE", "BEGAN", "STATUS", "INPUT"], |run| {
                [
                    run.id.to_string(),
                    run.pipeline.clone(),
                    output::time(run.created_at),
                    spelt(run.status),
                    text::one_line(&run.title, 40),
                ]
            });
        }
    }
    Ok(())
}

async fn resolve(engine: &Engine, typed: Option<&str>) -> Result<Uuid> {
    let mut ids = engine.run_ids().await?;
    ids.retain(|id| typed.is_none_or(|typed| id.to_string().starts_with(typed) || id.to_string().ends_with(typed)));
    let error = match (&ids[..], typed) {
        ([.., latest], None) | ([latest], _) => return Ok(*latest),
        ([], _) => Error::not_found("there is no such run"),
        _ => Error::invalid("that fits several runs"),
    };
    Err(error.hint("`muaz pipelines runs` lists them"))
}

/// Drives a run to its end, or as far as it goes with nobody to ask. `decision` is for what is pending at the start.
async fn go_on(
    engine: &Arc<Engine>,
    id: Uuid,
    caller: Caller,
    mut decision: Option<Decision>,
    format: Format,
) -> Result<()> {
    let (mut interrupt, stop) = (ctrl_c()?, CancellationToken::new());
    let mut run = engine.show_run(id).await?;
    loop {
        for step in run.steps.into_iter().filter(|_| decision.is_some() || prompt::can_ask()) {
            let Some(approval) = step.pending_approval.filter(|_| !stop.is_cancelled()) else { continue };
            note!("{}: {}", step.id, turn_view::describe(&approval.name, &approval.arguments));
            let op = decision.map_or_else(
                || ask(approval.clone()),
                |decision| Op::Decide { approval: approval.id.clone(), decision },
            );
            if take_turn(engine, step.session, op, caller.clone(), Mode::Script).await?.status
                == Some(crate::agent::Status::Cancelled)
            {
                stop.cancel();
            }
        }
        decision = None;
        let report = |step: &str, progress| note!("{step}: {}", spelt(progress));
        let mut going = std::pin::pin!(engine.go_on(id, caller.clone().until(stop.clone()), report));
        run = loop {
            tokio::select! {
                _ = interrupt.recv() => stop.cancel(),
                run = &mut going => break run?,
            }
        };
        if run.status != Progress::AwaitingApproval || !prompt::can_ask() || stop.is_cancelled() {
            return conclude(run, format);
        }
    }
}

fn conclude(run: RunView, format: Format) -> Result<()> {
    format.show(&run, |run| match &run.result {
        Some(result) if std::io::stdout().is_terminal() => {
            let mut markdown = Markdown::default();
            markdown.push(result);
            markdown.finish();
        }
        Some(result) => say!("{}", result.trim_end_matches('\n')),
        None => {}
    });
    let resume = format!("muaz pipelines resume {}", run.id);
    let waiting = run.steps.iter().filter_map(|step| {
        let approval = step.pending_approval.as_ref()?;
        Some(format!(
            "`{}` waits for approval of: {}",
            step.id,
            turn_view::describe(&approval.name, &approval.arguments)
        ))
    });
    Err(match run.status {
        Progress::Completed => return Ok(()),
        Progress::AwaitingApproval => Error::invalid(waiting.collect::<Vec<_>>().join("; "))
            .hint(format_args!("decide with `{resume}` on a terminal, or add --approve or --deny")),
        status => Error::invalid(run.error.unwrap_or_else(|| format!("the run was {}", spelt(status))))
            .hint(format_args!("go on with `{resume}`")),
    })
}

fn spelt(progress: Progress) -> String {
    text::spelling(progress).replace('_', " ")
}
