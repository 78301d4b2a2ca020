//! The memory notebooks.

use askama::Template;
use axum::Router;
use axum::routing::{get, post};
use futures_util::future::try_join_all;

use crate::gateway::App;
use crate::gateway::ui::form::{Field, Form};
use crate::gateway::ui::input::{Answer, Beside, Done, Input};
use crate::gateway::ui::page::{Heading, Shown, Visit, render};
use crate::gateway::ui::show;
use crate::manage::notebooks::{self, Notes};
use crate::manage::{Replacing, version};
use crate::text;

const GLOBAL: &str = "global";

#[derive(Template)]
#[template(path = "library/notebooks.html")]
struct Notebooks<'a> {
    v: &'a Visit,
    notebooks: Vec<(String, Notes)>,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/library/memory", get(list))
        .route("/library/memory/edit", get(edit).post(save))
        .route("/library/memory/remove", post(remove))
}

async fn list(v: Visit) -> Shown {
    let mut names = notebooks::names(v.services()).await?;
    names.retain(|name| name != GLOBAL);
    names.insert(0, GLOBAL.into());
    let notes = try_join_all(names.iter().map(|name| notebooks::read(v.services(), name))).await?;
    v.page(super::heading(&[]), render(&Notebooks { v: &v, notebooks: names.into_iter().zip(notes).collect() })).await
}

async fn edit(v: Visit) -> Shown {
    let name = v.query("name").unwrap_or_default();
    let Notes { text } = notebooks::read(v.services(), &name).await?;
    let form = Form::new(&v, "library/memory/edit", "Save").hidden("name", &name);
    let form = form.replacing(Replacing::Version(version(&text))).line_ends_of(&text);
    let form = form.group("", "", [Field::area("text", "Notes", 18).value(text).focused(true)]);
    let heading = Heading::new(name, "A chat is given these notes when it begins.");
    v.page(heading.under("library/memory", "Memory"), form.html()).await
}

async fn save(v: Visit, input: Input) -> Answer {
    if input.edited("text").is_some() {
        let (name, text) = (input.text("name"), input.file("text"));
        notebooks::write(v.services(), v.actor, name, &text, &input.replacing()).await.beside("text")?;
    }
    Ok(Done::saying(format_args!("Saved `{}`.", input.text("name"))).then("library/memory"))
}

async fn remove(v: Visit, input: Input) -> Answer {
    notebooks::write(v.services(), v.actor, input.text("name"), "", &Replacing::Anything).await?;
    Ok(Done::saying(format_args!("Erased `{}`.", input.text("name"))))
}
