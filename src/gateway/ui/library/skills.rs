//! Skills: the list, a new one, and a skill's `SKILL.md`.

use askama::Template;
use axum::Router;
use axum::routing::{get, post};

use crate::gateway::App;
use crate::gateway::ui::form::{Field, Form};
use crate::gateway::ui::input::{Answer, Beside, Done, Input, Refusal};
use crate::gateway::ui::page::{COPY, Heading, Shown, Visit, render};
use crate::gateway::ui::show;
use crate::manage::Replacing;
use crate::manage::skills::{self, SkillSummary};
use crate::plugins::LOCAL;

#[derive(Template)]
#[template(path = "library/skills.html")]
struct Skills<'a> {
    v: &'a Visit,
    skills: Vec<SkillSummary>,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/library", get(list))
        .route("/library/skills/new", get(new).post(create))
        .route("/library/skills/edit", get(edit).post(save))
        .route("/library/skills/remove", post(remove))
}

async fn list(v: Visit) -> Shown {
    let skills = skills::list(v.services(), None).await?;
    v.page(super::heading(&[("library/skills/new", "New skill")]), render(&Skills { v: &v, skills })).await
}

async fn new(v: Visit) -> Shown {
    let fields = [
        Field::text("name", "Name").placeholder("release-notes").required().focused(true),
        Field::text("description", "Description").required().help("An agent decides from this when to read the skill."),
        Field::area("instructions", "Instructions", 14).required().help("In Markdown."),
    ];
    let form = Form::new(&v, "library/skills/new", "Save").group("", "", fields);
    v.page(Heading::new("New skill", "").under("library", "Skills"), form.html()).await
}

async fn create(v: Visit, input: Input) -> Answer {
    let name = input.text("name");
    skills::check_new_name(name).beside("name")?;
    let markdown = skills::template(name, input.text("description"), input.text("instructions"))?;
    skills::save(v.services(), v.actor, name, markdown, &Replacing::Nothing).await.map_err(Refusal::of_new)?;
    Ok(Done::saying(format_args!("Saved `{name}`. Give it to an agent under Agents.")).then("library"))
}

async fn edit(v: Visit) -> Shown {
    let view = skills::show(v.services(), &v.query("name").unwrap_or_default(), None).await?;
    let SkillSummary { name, source, error, .. } = view.summary;
    let (lead, locked) = match &*source {
        LOCAL => ("", false),
        "project" => ("This one is a file of the working directory, so change it there.", true),
        _ => (COPY, false),
    };
    let field = Field::area("markdown", "SKILL.md", 22).value(&view.markdown).code().locked(locked);
    let form = Form::new(&v, "library/skills/edit", "Save").hidden("name", &name);
    let form = form.replacing(Replacing::opened(&source, &view.markdown)).line_ends_of(&view.markdown);
    let form = form.group("", error.unwrap_or_default(), [field]);
    v.page(Heading::new(name, lead).under("library", "Skills"), form.html()).await
}

async fn save(v: Visit, input: Input) -> Answer {
    let (name, markdown) = (input.text("name"), input.file("markdown"));
    skills::save(v.services(), v.actor, name, markdown, &input.replacing()).await.beside("markdown")?;
    Ok(Done::saying(format_args!("Saved `{name}`.")).then("library"))
}

async fn remove(v: Visit, input: Input) -> Answer {
    skills::remove(v.services(), v.actor, input.text("name")).await?;
    Ok(Done::saying(format_args!("Removed `{}`.", input.text("name"))))
}
