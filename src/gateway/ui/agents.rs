//! Agents: the list, and a form over an agent's file that keeps its comments and its other keys.

use askama::Template;
use axum::Router;
use axum::routing::{get, post};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::form::{Field, Form, Group};
use super::input::{Answer, Beside, Done, Input, Refusal};
use super::page::{COPY, Heading, Shown, Visit, render};
use super::{levels, show};
use crate::connectors::Known;
use crate::error::{Code, Error, Result};
use crate::gateway::App;
use crate::manage::{Replacing, authored, config, models, skills};
use crate::plugins::agents::{Agent, list as all};
use crate::plugins::{Kind, LOCAL, Source, Summary, check_name};
use crate::settings::keys::{self, Tree};
use crate::settings::models::{Binding, Models};
use crate::settings::{BuiltIn, Settings, yaml};
use crate::text;

const SKILL: &str = "skill:";
const NETWORKS: [(&str, &str); 2] = [("", "As in Settings"), ("none", "None")];
const SEARCHES: [(&str, &str); 3] = [("", "With more than 40 tools"), ("on", "Always"), ("off", "Never")];

#[derive(Template)]
#[template(path = "agents.html")]
struct Agents<'a> {
    v: &'a Visit,
    agents: Vec<Summary>,
    default: String,
}

/// An agent as it stands before the form changes it. A new one is empty.
#[derive(Default)]
struct Original {
    name: String,
    /// `@plugin/name`
    address: String,
    is_own: bool,
    yaml: String,
    tree: Tree,
    /// From its `prompt`, or its `prompt_file`.
    prompt: String,
    skills: Vec<String>,
    warnings: Vec<String>,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/agents", get(list))
        .route("/agents/new", get(edit))
        .route("/agents/edit", get(edit))
        .route("/agents/file", get(edit_file).post(save_file))
        .route("/agents/save", post(save))
        .route("/agents/default", post(make_default))
        .route("/agents/remove", post(remove))
}

async fn list(v: Visit) -> Shown {
    let (mut agents, settings) = tokio::try_join!(all(v.services()), v.services().settings())?;
    agents.sort_by_key(|agent| agent.name != settings.default_agent);
    let heading = Heading::new("Agents", "An agent is a prompt, a model, and the tools that it may use.");
    let content = render(&Agents { v: &v, agents, default: settings.default_agent.clone() });
    v.page(Heading { links: &[("agents/new", "New agent")], ..heading }, content).await
}

impl Original {
    async fn load(v: &Visit, address: Option<String>) -> Result<Self> {
        let Some(address) = address else { return Ok(Self::default()) };
        let (view, agent) =
            tokio::try_join!(authored::show(v.services(), Kind::Agent, &address), Agent::load(v.services(), &address))?;
        Ok(Self {
            tree: yaml::parse_mapping(&view.name, view.yaml.as_bytes())?,
            is_own: view.plugin == LOCAL,
            name: view.name,
            address: agent.address,
            yaml: view.yaml,
            prompt: agent.prompt,
            skills: agent.file.skills.allow,
            warnings: view.warnings,
        })
    }

    fn get(&self, key: &str) -> &Value {
        keys::get(&self.tree, key).unwrap_or(&Value::Null)
    }

    fn word(&self, key: &str) -> String {
        match self.get(key) {
            Value::Null => String::new(),
            Value::String(word) => word.clone(),
            other => other.to_string(),
        }
    }

    fn binding<'a>(&self, models: &'a Models) -> Option<(&'a String, &'a Binding)> {
        [&self.address, &self.name].into_iter().find_map(|name| models.agents.get_key_value(name))
    }

    /// Those that are known, and those that its file names all the same.
    fn connectors<'a>(&'a self, known: &'a Known) -> IndexSet<&'a String> {
        known.entries.keys().chain(self.get("tools.mcp").as_object().into_iter().flat_map(Tree::keys)).collect()
    }
}

async fn edit(v: Visit) -> Shown {
    let was = Original::load(&v, v.query("name")).await?;
    let (settings, models, known) =
        tokio::try_join!(v.services().settings(), v.services().models(), v.app.engine.connectors.known())?;
    let name = Field::text("name", "Name").value(&was.name).required().focused(was.name.is_empty());
    let basics = (!was.is_own).then_some(name).into_iter().chain([
        Field::text("description", "Description").value(was.word("description")),
        Field::area("prompt", "Prompt", 9).value(&was.prompt).placeholder("You help with…"),
    ]);
    let binding = was.binding(&models).map(|(_, binding)| binding);
    let profiles = models.profiles.keys().map(|name| (&**name, &**name));
    let model = [
        Field::select("profile", "Provider", [("", "The default")].into_iter().chain(profiles))
            .maybe(binding.map(|binding| &binding.profile)),
        Field::text("model", "Model")
            .maybe(binding.and_then(|binding| binding.model.as_ref()))
            .placeholder("The provider's own")
            .code(),
    ];
    let usual = serde_json::from_value(was.get("tools.default").clone()).unwrap_or(settings.tools.default);
    let tools = BuiltIn::ALL.map(|tool| {
        let inherited = settings.tools.built_in.get(&tool).map_or(usual, |rule| rule.level);
        levels::field(&settings, tool, was.get(&levels::key(tool)), inherited)
    });
    let connectors: Vec<Field> =
        was.connectors(&known).into_iter().map(|name| connector_field(&was, &known, &settings, name)).collect();
    let attaching = match connectors.is_empty() {
        true => "You have none yet. Add one on the Connectors page, and attach it here.",
        false => "An agent sees only the connectors that are attached to it.",
    };
    let finer = [
        Field::select("tools.default", "Level of any other tool", levels::or_else("As in Settings"))
            .value(was.word("tools.default")),
        Field::select("network", "Network", NETWORKS).value(was.word("network")),
        Field::select("tool_search", "Search for connectors' tools", SEARCHES)
            .value(was.word("tool_search"))
            .help("The model then sees `find_tool` and `execute_tool` in their place."),
        Field::number("max_steps", "Most steps in a turn").value(was.word("max_steps")).placeholder(100),
    ];
    let form = Form::new(&v, "agents/save", "Save")
        .hidden("original", &was.address)
        .group("", was.warnings.join(". "), basics)
        .group("Model", "", model)
        .group("Tools", levels::EXPLAINED, tools)
        .group("Connectors", attaching, connectors)
        .group("Skills", "It gets only those that are switched on.", skill_fields(&v, &was).await?)
        .folded("Advanced", finer);
    let heading = match (&*was.name, was.is_own) {
        ("", _) => Heading::new("New agent", ""),
        (name, true) => Heading::new(name, ""),
        (name, false) => Heading::new(name, COPY),
    };
    v.page(heading.under("agents", "Agents"), form.html()).await
}

/// The library's skills, and those that the agent's file names all the same, such as a project's.
async fn skill_fields(v: &Visit, was: &Original) -> Result<Vec<Field>> {
    let listed = skills::list(v.services(), None).await?.into_iter().filter(|skill| !skill.hidden);
    let mut described: IndexMap<String, String> = listed.map(|skill| (skill.name, skill.description)).collect();
    for name in &was.skills {
        described.entry(name.clone()).or_insert_with(|| "It is not in the library.".into());
    }
    let field = |(name, description): (&String, &String)| {
        let switch = Field::switch(format!("{SKILL}{name}"), name).value(was.skills.contains(name));
        switch.help(text::one_line(description, 160))
    };
    Ok(described.iter().map(field).collect())
}

fn connector_field(was: &Original, known: &Known, settings: &Settings, name: &str) -> Field {
    let (rule, entry) = (&was.get("tools.mcp")[name], known.entries.get(name));
    let tools = entry.map_or(&[][..], |entry| entry.usable_tools());
    let each = tools.iter().map(|tool| {
        Field::select(format!("tool:{}", tool.id), &tool.name, levels::or_else("Same"))
            .spread()
            .code()
            .value(levels::of_tool(&rule["tools"][&tool.name]))
            .help(text::one_line(tool.definition["description"].as_str().unwrap_or_default(), 110))
    });
    let usual = was.get("tools.default").as_str().map_or_else(|| text::spelling(settings.tools.default), String::from);
    let level = Some(levels::level(rule)).filter(|level| !level.is_empty() || rule.is_null()).unwrap_or(&usual);
    let help = match entry.map(|entry| &entry.tools) {
        None => "There is no connector of this name.".into(),
        Some(None) => "Its tools are learnt when it first connects.".into(),
        Some(Some(_)) => show::counted(tools.len(), "tool"),
    };
    let field = Field::select(format!("connector:{name}"), name, levels::or_else("Detached"));
    field.spread().value(level).help(help).more(Group::new("Each tool", each))
}

/// The connectors' rules, as the form has changed them. Names may hold dots, so no dotted key is used here.
fn read_connectors(was: &Original, known: &Known, input: &Input) -> Tree {
    let mut rules = was.get("tools.mcp").as_object().cloned().unwrap_or_default();
    for name in was.connectors(known) {
        let (key, tools) =
            (format!("connector:{name}"), known.entries.get(name).map_or(&[][..], |entry| entry.usable_tools()));
        let is_edited = input.edited(&key).is_some()
            || tools.iter().any(|tool| input.edited(&format!("tool:{}", tool.id)).is_some());
        let Some(level) = input.raw(&key).filter(|_| is_edited) else { continue };
        let mut each = was.get("tools.mcp")[name]["tools"].as_object().cloned().unwrap_or_default();
        for tool in tools {
            match (input.edited(&format!("tool:{}", tool.id)), each.get_mut(&tool.name)) {
                (None, _) => {}
                (Some(""), _) => drop(each.shift_remove(&tool.name)),
                (Some(level), Some(rule @ Value::Object(_))) => rule["level"] = level.into(),
                (Some(level), _) => drop(each.insert(tool.name.clone(), level.into())),
            }
        }
        match level {
            "" => rules.shift_remove(name),
            level if each.is_empty() => rules.insert(name.clone(), level.into()),
            level => rules.insert(name.clone(), json!({"level": level, "tools": each})),
        };
    }
    rules
}

async fn save(v: Visit, input: Input) -> Answer {
    let was = Original::load(&v, input.optional("original")).await?;
    let name = if was.is_own { &was.name } else { input.text("name") };
    check_name("agent", name).beside("name")?;
    if name != was.name && authored::show(v.services(), Kind::Agent, name).await.is_ok() {
        return Err(Code::AlreadyExists.error(format_args!("there is already an agent `{name}`"))).beside("name");
    }
    let (known, models) = tokio::try_join!(v.app.engine.connectors.known(), v.services().models())?;
    let binding = input.optional("profile").map(|profile| Binding { profile, model: input.optional("model") });
    if binding.is_none() && input.optional("model").is_some() {
        return Err(Error::invalid("choose the provider that has this model")).beside("profile");
    }

    let mut tree = was.tree.clone();
    let mut set = |key: &str, value: Option<Value>| keys::set(&mut tree, key, value);
    set("name", Some(name.into()));
    match input.edited("prompt") {
        None if was.is_own => {}
        prompt => {
            set("prompt_file", None);
            set("prompt", Some(prompt.unwrap_or(&was.prompt).into()));
        }
    }
    levels::read(&input, &was.tree).for_each(|(key, rule)| set(&key, rule));
    let rules = read_connectors(&was, &known, &input);
    set("tools.mcp", (!rules.is_empty()).then_some(rules.into()));
    for key in
        ["description", "tools.default", "network", "tool_search"].into_iter().filter(|key| input.edited(key).is_some())
    {
        set(key, input.optional(key).map(Value::from));
    }
    let mut chosen: IndexSet<&str> = was.skills.iter().map(String::as_str).collect();
    if input
        .switched(SKILL)
        .filter(|(skill, on)| if *on { chosen.insert(skill) } else { chosen.shift_remove(skill) })
        .count()
        > 0
    {
        set("skills.allow", (!chosen.is_empty()).then(|| chosen.into_iter().collect()));
    }
    if input.edited("max_steps").is_some() {
        set("max_steps", input.number::<u32>("max_steps")?.map(Value::from));
    }
    let file = text::decode(&yaml::rewrite(name, was.yaml.as_bytes(), &tree)?).into_owned();
    if name != was.name && !was.address.is_empty() {
        let original = Source::find(v.services(), Kind::Agent, &was.address).await?;
        authored::ensure_copy_gains_nothing(&original, file.as_bytes())?;
    }
    let replacing = if was.is_own { Replacing::opened(LOCAL, &was.yaml) } else { Replacing::Original };
    authored::save(v.services(), v.actor, Kind::Agent, name, file, &replacing).await.map_err(Refusal::of_new)?;

    let saved = Original { name: name.into(), address: format!("@{LOCAL}/{name}"), ..Original::default() };
    match (saved.binding(&models), binding) {
        _ if was.is_own && input.edited("profile").or(input.edited("model")).is_none() => {}
        (old, Some(new)) if old.is_none_or(|(_, old)| *old != new) => {
            models::bind(v.services(), v.actor, old.map_or(name, |(key, _)| key), new).await.beside("profile")?;
        }
        (Some((key, _)), None) => models::unbind(v.services(), v.actor, key).await.beside("profile")?,
        _ => {}
    }
    Ok(Done::saying(format_args!("Saved `{name}`.")).then("agents"))
}

async fn edit_file(v: Visit) -> Shown {
    let view = authored::show(v.services(), Kind::Agent, &v.query("name").unwrap_or_default()).await?;
    let is_own = view.plugin == LOCAL;
    let form = Form::new(&v, "agents/file", "Save").hidden("name", &view.name);
    let form = form.replacing(Replacing::opened(&view.plugin, &view.yaml)).line_ends_of(&view.yaml);
    let form =
        form.group("", view.error.unwrap_or_default(), [Field::area("yaml", "YAML", 24).value(view.yaml).code()]);
    v.page(Heading::new(view.name, if is_own { "" } else { COPY }).under("agents", "Agents"), form.html()).await
}

async fn save_file(v: Visit, input: Input) -> Answer {
    let (name, file) = (input.text("name"), input.file("yaml"));
    authored::save(v.services(), v.actor, Kind::Agent, name, file, &input.replacing()).await.beside("yaml")?;
    Ok(Done::saying(format_args!("Saved `{name}`.")).then("agents"))
}

async fn make_default(v: Visit, input: Input) -> Answer {
    config::set(v.services(), v.actor, "default_agent", Some(input.text("name").into())).await?;
    Ok(Done::saying(format_args!("New chats begin with `{}`.", input.text("name"))))
}

async fn remove(v: Visit, input: Input) -> Answer {
    authored::remove(v.services(), v.actor, Kind::Agent, input.text("name")).await?;
    Ok(Done::saying(format_args!("Removed `{}`.", input.text("name"))))
}
