//! The chat in the terminal.

mod authored;
mod editor;

use std::ops::ControlFlow;
use std::sync::Arc;

use termimad::crossterm::style::Stylize;
use uuid::Uuid;

use self::editor::Editor;
use super::output::{self, aside, styled};
use super::turn_view::{Markdown, Mode, ask, take_turn};
use super::{ACTOR, auth, prompt, sessions};
use crate::agent::{Caller, Engine, Op, Status};
use crate::error::{Code, Error, Result, blocking};
use crate::manage::models;
use crate::plugins::agents::{self, Agent};
use crate::plugins::check_name;
use crate::settings::models::Binding;
use crate::store::SessionInfo;
use crate::text;

/// Each command's name, arguments and purpose.
const COMMANDS: &[(&str, &str, &str)] = &[
    ("/help", "", "List these commands"),
    ("/auth", "", "Set up a model"),
    ("/agent", "[NAME]", "Begin a session with another agent"),
    ("/model", "[PROFILE [MODEL]]", "Change the model, from the next turn on"),
    ("/new", "", "Begin a new session"),
    ("/sessions", "[ID]", "Go on with an earlier session"),
    ("/compact", "", "Summarise the history for the model now"),
    ("/usage", "", "Show this session's tokens"),
    ("/mcp", "", "Show the connectors, and how each is doing"),
    ("/skills", "", "List the skills, and which this agent has"),
    ("/skill", "NAME [REQUEST]", "Show a skill, or have the agent use it for a request"),
    ("/exit", "", "Leave; so does Ctrl-D"),
];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The agent to chat with [default: `default_agent` in config.yaml]
    #[arg(long, value_name = "NAME", conflicts_with = "resume")]
    agent: Option<String>,
    /// Go on with a session; without an id, the latest
    #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "")]
    resume: Option<String>,
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.agent.is_some() || self.resume.is_some()
    }
}

struct Repl {
    engine: Arc<Engine>,
    agent: String,
    /// None until the first message, so that looking around leaves no empty session.
    session: Option<Uuid>,
}

pub async fn run(engine: Arc<Engine>, args: Args) -> Result<()> {
    prompt::need_terminal("for one turn in a script, use `muaz run PROMPT`")?;
    let services = engine.services.clone();
    if services.models().await?.ensure_any().is_err() {
        note!("Welcome to muaz. It needs a model to talk to.");
        auth::run(&engine).await?;
    }
    let agent = args.agent.unwrap_or(services.settings().await?.default_agent.clone());
    let mut repl = Repl { engine, agent, session: None };
    match args.resume.as_deref() {
        Some("") => {
            let latest = repl.recent().await?.into_iter().next();
            repl.resume(latest.ok_or_else(|| Error::not_found("there is no session to resume"))?.id).await?;
        }
        Some(typed) => repl.resume(sessions::resolve(&repl.engine, typed).await?).await?,
        None => repl.introduce().await?,
    }
    repl.engine.apply_retention().await?;

    services.store.admit_write().await?;
    let mut editor = Editor::new(services.deployment.state_dir().map(|dir| dir.join("cache/history")));
    loop {
        // On a thread of its own, as connectors must be answered and timed out meanwhile.
        let agent = repl.agent.clone();
        editor = editor.completing(repl.custom_commands().await);
        let line;
        (line, editor) = blocking(move || Ok((editor.read(&agent)?, editor))).await?;
        let Some(line) = line else { break };
        if services.store.admit_write().await.is_ok() {
            editor.save_history();
        }
        match repl.handle(line.trim_end()).await {
            Ok(ControlFlow::Break(())) => break,
            Ok(ControlFlow::Continue(())) => {}
            Err(error) if error.code == Code::ScopePurged => {
                // Dropping it would write the history back.
                std::mem::forget(editor);
                return Err(error);
            }
            Err(error) => output::report(&error),
        }
    }
    if let Some(id) = repl.session {
        note!("Go on later with: muaz --resume {id}");
    }
    Ok(())
}

impl Repl {
    async fn handle(&mut self, line: &str) -> Result<ControlFlow<()>> {
        let words: Vec<&str> = line.split_whitespace().take(4).collect();
        match words[..] {
            [] => {}
            ["/exit" | "/quit"] => return Ok(ControlFlow::Break(())),
            ["/help"] => {
                COMMANDS
                    .iter()
                    .for_each(|(name, arguments, about)| say!("{:<26}{about}", format!("{name} {arguments}")));
                for (name, about) in self.custom_commands().await {
                    say!("{name:<26}{about}");
                }
                say!("\nCtrl-C cancels a turn. Alt-Enter adds a line. Tab completes a command.");
            }
            ["/auth"] => auth::run(&self.engine).await?,
            ["/new"] => self.begin(self.agent.clone()).await?,
            ["/agent"] => {
                let mut agents = agents::list(&self.engine.services).await?;
                let chosen = prompt::choose(
                    "Agent",
                    agents.iter().map(|agent| format!("{}  {}", agent.name, text::one_line(&agent.description, 60))),
                )?;
                self.begin(agents.swap_remove(chosen).name).await?;
            }
            ["/agent", name] => self.begin(name.into()).await?,
            ["/model"] => {
                let profiles = models::list(&self.engine.services).await?;
                let chosen = prompt::choose(
                    "Profile",
                    profiles.iter().map(|view| format!("{}  {}", view.name, view.profile.default_model)),
                )?;
                self.use_model(&profiles[chosen].name, None).await?;
            }
            ["/model", profile] => self.use_model(profile, None).await?,
            ["/model", profile, model] => self.use_model(profile, Some(model)).await?,
            ["/sessions"] => {
                let recent = self.recent().await?;
                if recent.is_empty() {
                    return Err(Error::not_found("there are no sessions yet"));
                }
                let chosen = prompt::choose(
                    "Session",
                    recent.iter().map(|info| format!("{}  {}", output::time(info.updated_at), sessions::title(info))),
                )?;
                self.resume(recent[chosen].id).await?;
            }
            ["/sessions", typed] => self.resume(sessions::resolve(&self.engine, typed).await?).await?,
            ["/compact"] => self.turn(self.current()?, Op::Compact).await?,
            ["/mcp"] => super::mcp::list(&self.engine.connectors, output::Format { json: false }).await?,
            ["/skills"] => self.list_skills().await?,
            ["/skill", name] => self.show_skill(name).await?,
            ["/skill", name, ..] => self.use_skill(name, after_words(line, 2)).await?,
            ["/usage"] => {
                let tokens = self.engine.show(self.current()?).await?.usage;
                say!(
                    "{} tokens in ({} of them cached), {} out",
                    tokens.input_tokens,
                    tokens.cached_tokens,
                    tokens.output_tokens
                );
            }
            // A path such as /etc/hosts begins a message, not a command.
            [word, ..]
                if let Some(name) = word.strip_prefix('/').filter(|name| check_name("command", name).is_ok()) =>
            {
                if COMMANDS.iter().all(|(own, ..)| *own != word) && self.run_command(name, after_words(line, 1)).await?
                {
                    return Ok(ControlFlow::Continue(()));
                }
                let nearest = text::nearest(word, COMMANDS.iter().map(|(name, ..)| *name));
                let usage = COMMANDS.iter().find(|(name, ..)| Some(*name) == nearest);
                let usage = usage
                    .map(|(name, arguments, _)| format!("did you mean `{}`? ", format!("{name} {arguments}").trim()));
                return Err(Error::invalid("that is not a command")
                    .hint(format_args!("{}/help lists them", usage.unwrap_or_default())));
            }
            _ => self.send(line.into()).await?,
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn send(&mut self, text: String) -> Result<()> {
        let id = self.open_session().await?;
        self.turn(id, Op::Message { text, images: Vec::new() }).await
    }

    async fn open_session(&mut self) -> Result<Uuid> {
        Ok(match self.session {
            Some(id) => id,
            None => *self.session.insert(self.engine.create(Some(&self.agent), None).await?.id),
        })
    }

    /// Runs a turn, and asks for each approval that it needs.
    async fn turn(&self, id: Uuid, mut op: Op) -> Result<()> {
        loop {
            let outcome = take_turn(&self.engine, id, op, Caller::attended(ACTOR), Mode::Live).await?;
            match outcome.approval.filter(|_| outcome.status == Some(Status::AwaitingApproval)) {
                Some(approval) => op = ask(approval),
                None => return outcome.error.map_or(Ok(()), Err).map(|()| say!("")),
            }
        }
    }

    async fn begin(&mut self, agent: String) -> Result<()> {
        Agent::load(&self.engine.services, &agent).await?;
        (self.agent, self.session) = (agent, None);
        self.introduce().await
    }

    async fn resume(&mut self, id: Uuid) -> Result<()> {
        const RECALLED: usize = 4;
        let mut view = self.engine.show(id).await?;
        (self.agent, self.session) = (view.info.agent.clone(), Some(id));
        self.introduce().await?;
        note!("Resuming \"{}\" in {}\n", sessions::title(&view.info), view.info.working_dir.display());
        view.events.retain(|view| view.event == "message" && view.data["text"] != "");
        for message in &view.events[view.events.len().saturating_sub(RECALLED)..] {
            let (mut markdown, text) =
                (Markdown::default(), text::clip(message.data["text"].as_str().unwrap_or_default(), 2000));
            markdown.push(&format!("{}{text}\n\n", if message.data["role"] == "user" { "**You:** " } else { "" }));
        }
        if view.status == "interrupted" {
            note!("The last turn was interrupted. Send a message to go on.");
        }
        match view.pending_approvals.pop() {
            Some(approval) => self.turn(id, ask(approval)).await,
            None => Ok(()),
        }
    }

    async fn introduce(&self) -> Result<()> {
        let services = &self.engine.services;
        let agent = Agent::load(services, &self.agent).await?;
        let model = services.models().await?.for_agent(&[&agent.address, &agent.name]);
        let model = model
            .inspect_err(output::report)
            .map_or_else(|_| "no model".into(), |chain| format!("{} ({})", chain[0].id, chain[0].profile_name));
        aside(&styled(&format!("{} on {model}. /help lists the commands.", agent.name), Stylize::dim));
        Ok(())
    }

    /// Changes the agent's binding if it has one or needs one, and otherwise the default.
    async fn use_model(&self, profile: &str, model: Option<&str>) -> Result<()> {
        let services = &self.engine.services;
        let (agent, bindings) = (Agent::load(services, &self.agent).await?, services.models().await?.agents);
        let bound = [&agent.address, &agent.name].into_iter().find(|name| bindings.contains_key(*name));
        match bound.or(model.map(|_| &agent.name)) {
            Some(name) => {
                models::bind(services, ACTOR, name, Binding { profile: profile.into(), model: model.map(String::from) })
                    .await?
            }
            None => models::set_default(services, ACTOR, profile).await?,
        }
        self.introduce().await
    }

    async fn recent(&self) -> Result<Vec<SessionInfo>> {
        let page = self.engine.services.store.sessions.list(None, 100).await?;
        Ok(page.items.into_iter().filter(|info| info.parent.or(info.run).is_none()).collect())
    }

    fn current(&self) -> Result<Uuid> {
        self.session.ok_or_else(|| Error::invalid("this session has no messages yet"))
    }
}

/// What follows the first `count` words of a line.
fn after_words(line: &str, count: usize) -> &str {
    (0..count)
        .fold(line, |rest, _| rest.trim_start().split_once(char::is_whitespace).map_or("", |(_, rest)| rest))
        .trim()
}
