//! Pipelines, and their runs. A step is a session, so its approvals are decided on its chat page.

use std::path::PathBuf;

use askama::Template;
use axum::Router;
use axum::routing::{get, post};

use crate::agent::{Caller, Progress, RunView};
use crate::error::{Error, blocking};
use crate::gateway::App;
use crate::gateway::request::run_id;
use crate::gateway::ui::form::{Field, Form};
use crate::gateway::ui::input::{Answer, Beside, Done, Input, Refusal};
use crate::gateway::ui::page::{COPY, Heading, Shown, Visit, render};
use crate::gateway::ui::{markdown, show};
use crate::manage::Replacing;
use crate::manage::authored::{self, FileView};
use crate::plugins::{Kind, LOCAL, Summary, check_name, pipelines};
use crate::store::Page;

const EXAMPLE: &str = r#"description: Drafts a text, and then tightens it
steps:
  - id: draft
    agent: starter
    input: "{{ input }}"
  - id: tighten
    agent: starter
    input: "Make this shorter: {{ steps.draft }}"
"#;

#[derive(Template)]
#[template(path = "library/pipelines.html")]
struct Pipelines<'a> {
    v: &'a Visit,
    pipelines: Vec<Summary>,
    runs: Page<RunView>,
}

#[derive(Template)]
#[template(path = "library/run.html")]
struct OneRun<'a> {
    v: &'a Visit,
    run: RunView,
    /// Sanitized.
    result: Option<String>,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/library/pipelines", get(list))
        .route("/library/pipelines/edit", get(edit).post(save))
        .route("/library/pipelines/remove", post(remove))
        .route("/library/pipelines/run", get(prepare).post(start))
        .route("/library/runs/show", get(one))
        .route("/library/runs/resume", post(resume))
        .route("/library/runs/cancel", post(cancel))
        .route("/library/runs/delete", post(delete))
}

fn below(title: &str, lead: &'static str) -> Heading {
    Heading::new(title, lead).under("library/pipelines", "Pipelines")
}

/// A status's tone and words.
fn chip(progress: &Progress) -> (&'static str, &'static str) {
    match progress {
        Progress::Waiting => ("", "Not begun"),
        Progress::Running => ("", "Running"),
        Progress::Completed => ("good", "Completed"),
        Progress::AwaitingApproval => ("warn", "Needs approval"),
        Progress::Cancelled => ("", "Stopped"),
        Progress::Interrupted => ("warn", "Interrupted"),
        Progress::Failed => ("bad", "Failed"),
    }
}

fn is_open(run: &RunView) -> bool {
    matches!(run.status, Progress::Running | Progress::AwaitingApproval)
}

/// Its page keeps up with it meanwhile.
fn is_moving(run: &RunView) -> bool {
    run.status == Progress::Running || run.steps.iter().any(|step| step.status == Progress::Running)
}

async fn list(v: Visit) -> Shown {
    let cursor = v.query("cursor");
    let (pipelines, runs) =
        tokio::try_join!(pipelines::list(v.services()), v.app.engine.list_runs(cursor.as_deref(), 15))?;
    let heading = super::heading(&[("library/pipelines/edit", "New pipeline")]);
    v.page(heading, render(&Pipelines { v: &v, pipelines, runs })).await
}

async fn edit(v: Visit) -> Shown {
    let view = match v.query("name") {
        Some(name) => authored::show(v.services(), Kind::Pipeline, &name).await?,
        None => FileView { yaml: EXAMPLE.into(), ..FileView::default() },
    };
    let (is_new, is_own) = (view.name.is_empty(), view.plugin == LOCAL);
    let help = "Each step is a chat with its agent. Steps whose `needs` are met run side by side, and the last one's \
                reply is the result.";
    let name = is_new.then(|| Field::text("name", "Name").required().focused(true));
    let fields = name.into_iter().chain([Field::area("yaml", "YAML", 18).value(&view.yaml).code().help(help)]);
    let form = Form::new(&v, "library/pipelines/edit", "Save").group("", view.error.unwrap_or_default(), fields);
    let replacing = Replacing::opened(&view.plugin, &view.yaml);
    let (form, heading) = match is_new {
        true => (form, below("New pipeline", "")),
        false => {
            (form.hidden("name", &view.name).replacing(replacing), below(&view.name, if is_own { "" } else { COPY }))
        }
    };
    v.page(heading, form.line_ends_of(&view.yaml).html()).await
}

async fn save(v: Visit, input: Input) -> Answer {
    let (name, file) = (input.text("name"), input.file("yaml"));
    check_name("pipeline", name).beside("name")?;
    let saved = authored::save(v.services(), v.actor, Kind::Pipeline, name, file, &input.replacing()).await;
    saved.map_err(|error| Refusal::of_new(error).or_beside("yaml"))?;
    Ok(Done::saying(format_args!("Saved `{name}`.")).then("library/pipelines"))
}

async fn remove(v: Visit, input: Input) -> Answer {
    authored::remove(v.services(), v.actor, Kind::Pipeline, input.text("name")).await?;
    Ok(Done::saying(format_args!("Removed `{}`.", input.text("name"))))
}

async fn prepare(v: Visit) -> Shown {
    let name = v.query("name").unwrap_or_default();
    let view = authored::show(v.services(), Kind::Pipeline, &name).await?;
    let steps: Vec<String> = view.steps.iter().map(|step| format!("`{}`", step.id)).collect();
    let fields = [
        Field::area("input", "Input", 10).focused(true).help(view.description),
        Field::text("working_dir", "Working directory").placeholder("The default").code(),
    ];
    let form = Form::new(&v, "library/pipelines/run", "Run").hidden("name", &name);
    let form = form.group("", format_args!("Its steps: {}.", steps.join(", ")), fields);
    v.page(below(&format!("Run {name}"), ""), form.html()).await
}

async fn start(v: Visit, input: Input) -> Answer {
    let (engine, directory) = (&v.app.engine, input.optional("working_dir").map(PathBuf::from));
    engine.ensure_open()?;
    let text = input.raw("input").unwrap_or_default();
    let made = engine.create_run(v.actor, input.text("name"), text.into(), directory.as_deref()).await;
    let blame = |error: &Error| match &*error.message {
        cause if cause.contains("directory") || cause.contains("workspace_root") => Some("working_dir"),
        cause => cause.contains("input").then_some("input"),
    };
    let id = made.map_err(|error| Refusal::blaming(error, blame))?;
    engine.go_on_in_background(id, Caller::attended(v.actor));
    Ok(Done::default().then(format_args!("library/runs/show?id={id}")))
}

async fn one(v: Visit) -> Shown {
    let mut run = v.app.engine.show_run(run_id(&v.query("id").unwrap_or_default())?).await?;
    let reply = run.result.take();
    let files = run.steps.last().map(|step| show::files(&v.base, step.session)).unwrap_or_default();
    let result = blocking(move || Ok(reply.map(|reply| markdown::render(&reply, &files)))).await?;
    v.page(below(&run.pipeline, ""), render(&OneRun { v: &v, run, result })).await
}

async fn resume(v: Visit, input: Input) -> Answer {
    let engine = &v.app.engine;
    engine.ensure_open()?;
    engine.go_on_in_background(engine.show_run(run_id(input.text("id"))?).await?.id, Caller::attended(v.actor));
    Ok(Done::default())
}

async fn cancel(v: Visit, input: Input) -> Answer {
    v.app.engine.cancel_run(run_id(input.text("id"))?, v.actor).await?;
    Ok(Done::default())
}

async fn delete(v: Visit, input: Input) -> Answer {
    v.app.engine.delete_run(run_id(input.text("id"))?, v.actor).await?;
    Ok(Done::saying("The run is deleted.").then("library/pipelines"))
}
