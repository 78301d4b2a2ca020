//! Plugins: those installed, those on offer, and one plugin's contents, trust and settings.

use askama::Template;
use axum::Router;
use axum::routing::{get, post};

use crate::error::Result;
use crate::gateway::App;
use crate::gateway::ui::form::{Field, Form};
use crate::gateway::ui::input::{Answer, Beside, Done, Input};
use crate::gateway::ui::page::{Heading, Shown, Visit, render};
use crate::gateway::ui::show;
use crate::manage::config::{self, ConfigView};
use crate::manage::installs::{self, Available, Updated};
use crate::manage::plugins::{self, Change, PluginSummary, PluginView};
use crate::manage::{Replacing, version};
use crate::plugins::Origin;
use crate::settings::yaml;

const REGISTRIES: &str = "plugin_registries";

#[derive(Template)]
#[template(path = "library/plugins.html")]
struct Plugins<'a> {
    v: &'a Visit,
    plugins: Vec<PluginSummary>,
    wanted: String,
    available: Result<Vec<Available>>,
}

#[derive(Template)]
#[template(path = "library/plugin.html")]
struct OnePlugin<'a> {
    v: &'a Visit,
    view: PluginView,
    form: String,
}

#[derive(Template)]
#[template(path = "library/updated.html")]
struct Changes {
    updated: Updated,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/library/plugins", get(list))
        .route("/library/plugins/show", get(one))
        .route("/library/plugins/install", get(elsewhere).post(install))
        .route("/library/plugins/registries", get(registries).post(save_registries))
        .route("/library/plugins/change", post(change))
        .route("/library/plugins/configure", post(configure))
        .route("/library/plugins/update", post(update))
        .route("/library/plugins/remove", post(remove))
}

fn below(title: &str, lead: &'static str) -> Heading {
    Heading::new(title, lead).under("library/plugins", "Plugins")
}

fn is_fixed(plugin: &PluginSummary) -> bool {
    matches!(plugin.origin, Origin::Local | Origin::Builtin)
}

async fn list(v: Visit) -> Shown {
    let wanted = v.query("q").unwrap_or_default();
    let (plugins, available) = tokio::join!(plugins::list(v.services()), installs::search(v.services(), &wanted));
    let links = &[("library/plugins/registries", "Registries"), ("library/plugins/install", "Install from an address")];
    v.page(super::heading(links), render(&Plugins { v: &v, plugins: plugins?, wanted, available })).await
}

async fn one(v: Visit) -> Shown {
    let view = plugins::show(v.services(), &v.query("name").unwrap_or_default()).await?;
    let settings = view.settings.iter().map(|setting| {
        let key = format!("setting:{}", setting.name);
        let field = match setting.secret {
            true => Field::secret(key, &setting.name).placeholder(if setting.is_set { "Saved" } else { "" }),
            false => Field::text(key, &setting.name).maybe(setting.value.as_ref()),
        };
        field.help(&setting.description)
    });
    let priority = Field::text("priority", "Priority").value(view.summary.priority);
    let priority = priority.help("Where two plugins use one name, the higher wins.");
    let fields: Vec<Field> = settings.chain((!is_fixed(&view.summary)).then_some(priority)).collect();
    let form = Form::new(&v, "library/plugins/configure", "Save").hidden("name", &view.summary.name);
    let form = if fields.is_empty() { String::new() } else { form.group("Settings", "", fields).html()? };
    v.page(below(&view.summary.name, ""), render(&OnePlugin { v: &v, view, form })).await
}

async fn elsewhere(v: Visit) -> Shown {
    let source = Field::text("name", "Source").placeholder("https://example.com/plugin.tar.gz").code().required();
    let source = source.focused(true).help("An archive's address, or the path of an archive or a directory.");
    let form = Form::new(&v, "library/plugins/install", "Install").group("", "", [source]);
    v.page(below("Install a plugin", "It is not trusted until you say so."), form.html()).await
}

async fn install(v: Visit, input: Input) -> Answer {
    let name = installs::install(v.services(), v.actor, input.text("name")).await.beside("name")?;
    let page = format!("library/plugins/show?name={}", show::encoded(&name));
    Ok(Done::saying(format_args!("Installed `{name}`.")).then(page))
}

fn listed(view: &ConfigView) -> Result<String> {
    view.effective.get(REGISTRIES).map_or(Ok(String::new()), yaml::render)
}

async fn registries(v: Visit) -> Shown {
    let view = config::show(v.services()).await?;
    let pin = view.pins.iter().find(|pin| pin.key == REGISTRIES).map(|pin| format!("Pinned by `{}`", pin.source));
    let listed = listed(&view)?;
    let field = Field::area(REGISTRIES, "Registries", 10)
        .value(&listed)
        .placeholder("- name: corp\n  index_url: https://plugins.example.com/index.json\n  trusted_keys: [\"RW…\"]")
        .help("A YAML list. The first that has a name wins. With none, the one inside muaz is used.")
        .locked(pin.is_some())
        .pin(pin.unwrap_or_default());
    let form = Form::new(&v, "library/plugins/registries", "Save").replacing(Replacing::Version(version(&listed)));
    let form = form.group("", "", [field.code()]);
    v.page(below("Registries", "Where plugins, and more of the connector catalog, come from."), form.html()).await
}

async fn save_registries(v: Visit, input: Input) -> Answer {
    let read = |_| yaml::parse_untyped("the list", input.raw(REGISTRIES).unwrap_or_default().as_bytes());
    if input.edited(REGISTRIES).is_some() {
        let now = listed(&config::show(v.services()).await?)?;
        input.replacing().check("the list", Some(now.as_bytes())).beside(REGISTRIES)?;
        let list = input.optional(REGISTRIES).map(read).transpose().beside(REGISTRIES)?;
        config::set_many(v.services(), v.actor, &[(REGISTRIES.into(), list)]).await.beside(REGISTRIES)?;
    }
    Ok(Done::saying("Saved.").then("library/plugins"))
}

async fn change(v: Visit, input: Input) -> Answer {
    let given = |key: &str| input.raw(key).map(|_| input.is_on(key));
    let change = Change { enabled: given("enabled"), trusted: given("trusted"), priority: None };
    plugins::change(v.services(), v.actor, input.text("name"), change).await?;
    Ok(Done::saying("Saved."))
}

async fn configure(v: Visit, input: Input) -> Answer {
    let name = input.text("name");
    let (view, priority) = (plugins::show(v.services(), name).await?, input.number("priority")?);
    for setting in &view.settings {
        let key = format!("setting:{}", setting.name);
        // A secret is never shown, so its empty field changes nothing.
        let value = input.optional(&key);
        if input.edited(&key).is_some() && value != setting.value.clone().filter(|value| !value.is_empty()) {
            plugins::configure(v.services(), v.actor, name, &setting.name, value.as_deref()).await.beside(&key)?;
        }
    }
    if priority.is_some() && input.edited("priority").is_some() {
        plugins::change(v.services(), v.actor, name, Change { priority, ..Change::default() }).await?;
    }
    Ok(Done::saying("Saved."))
}

async fn update(v: Visit, input: Input) -> Answer {
    let updated = installs::update(v.services(), v.actor, input.text("name")).await?;
    if !updated.newly_asks_for.is_empty() || !updated.problems.is_empty() {
        return Ok(Done::revealing(render(&Changes { updated })?));
    }
    let outcome = if updated.changed { "is now at" } else { "is up to date, at" };
    Ok(Done::saying(format_args!("`{}` {outcome} {}.", updated.name, updated.to)))
}

async fn remove(v: Visit, input: Input) -> Answer {
    installs::remove(v.services(), v.actor, input.text("name")).await?;
    Ok(Done::saying(format_args!("Removed `{}`.", input.text("name"))).then("library/plugins"))
}
