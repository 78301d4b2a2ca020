//! The memory notebooks.

use askama::Template;
use axum::Router;
use axum::routing::{get, post};
use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};

use crate::error::Error;
use crate::gateway::App;
use crate::gateway::ui::form::{Field, Form};
use crate::gateway::ui::input::{Answer, Beside, Done, Input};
use crate::gateway::ui::page::{Heading, Shown, Visit, render};
use crate::gateway::ui::show;
use crate::manage::notebooks::{self, Notes};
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
    let form = Form::new(&v, "library/memory/edit", "Save").hidden("name", &name).hidden("was", digest(&text));
    let form = form.group("", "", [Field::area("text", "Notes", 18).value(text).focused(true)]);
    let heading = Heading::new(name, "A chat is given these notes when it begins.");
    v.page(heading.under("library/memory", "Memory"), form.html()).await
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

async fn save(v: Visit, input: Input) -> Answer {
    // An agent may have added a note while the form was open.
    if digest(&notebooks::read(v.services(), input.text("name")).await?.text) != input.text("was") {
        let changed = Error::invalid("the notebook has changed since you opened it");
        return Err(changed.hint("copy what you wrote, and reload the page")).beside("text");
    }
    if let Some(text) = input.edited("text") {
        notebooks::write(v.services(), v.actor, input.text("name"), text).await.beside("text")?;
    }
    Ok(Done::saying(format_args!("Saved `{}`.", input.text("name"))).then("library/memory"))
}

async fn remove(v: Visit, input: Input) -> Answer {
    notebooks::write(v.services(), v.actor, input.text("name"), "").await?;
    Ok(Done::saying(format_args!("Erased `{}`.", input.text("name"))))
}
