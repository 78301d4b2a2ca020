//! The library: skills, plugins, pipelines with their runs, and memory notebooks.

mod notebooks;
mod pipelines;
mod plugins;
mod skills;

use axum::Router;

use super::page::Heading;
use crate::gateway::App;

pub fn routes() -> Router<App> {
    skills::routes().merge(plugins::routes()).merge(pipelines::routes()).merge(notebooks::routes())
}

fn heading(links: &'static [(&'static str, &'static str)]) -> Heading {
    let tabs = &[
        ("library", "Skills"),
        ("library/plugins", "Plugins"),
        ("library/pipelines", "Pipelines"),
        ("library/memory", "Memory"),
    ];
    Heading { tabs, links, ..Heading::new("Library", "What your agents know, and how they work together.") }
}
