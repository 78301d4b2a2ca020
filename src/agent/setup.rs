//! What a turn runs with: the agent, its tools and its models, under the settings as they are now.

use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;

use super::Caller;
use super::event::Context;
use crate::error::{Code, IoContext, Result};
use crate::plugins::agents::Agent;
use crate::plugins::skills::Skills;
use crate::ranking::Finder;
use crate::services::Services;
use crate::settings::Settings;
use crate::settings::models::{Model, Models};
use crate::store::SessionInfo;
use crate::text;
use crate::tools::memory::{self, Notebook};
use crate::tools::{Access, Toolbox};
use crate::workspace::Workspace;

const INSTRUCTIONS: &str = "AGENTS.md";
const MAX_INSTRUCTIONS_BYTES: u64 = 64 << 10;

pub struct Setup {
    pub agent: Agent,
    pub toolbox: Toolbox,
    /// The one in use, then its fallbacks.
    pub models: Vec<Model>,
    pub loaded_at: Instant,
}

impl Setup {
    pub async fn load(
        finder: &Arc<Finder>,
        settings: &Settings,
        models: &Models,
        info: &SessionInfo,
        caller: &Caller,
    ) -> Result<Self> {
        let agent = Agent::load(&finder.connectors.services, &info.agent).await?;
        Ok(Self {
            toolbox: toolbox(finder, settings, &agent, info, caller, models.key_variables()).await?,
            models: models.for_agent(&[&agent.address, &agent.name])?,
            loaded_at: Instant::now(),
            agent,
        })
    }

    /// Reads again whatever decides access.
    pub async fn refresh(&mut self, info: &SessionInfo, caller: &Caller) -> Result<()> {
        let Toolbox { services, finder, withheld, .. } = &self.toolbox;
        let (settings, agent) = tokio::try_join!(services.settings(), Agent::load(services, &info.agent))?;
        self.toolbox = toolbox(finder, &settings, &agent, info, caller, withheld.clone()).await?;
        self.loaded_at = Instant::now();
        Ok(())
    }

    /// Whether the session's directory has had to change since `context` told the model of it.
    pub fn has_moved(&self, context: Option<&Context>) -> bool {
        self.toolbox.workspace.is_stand_in() && context.is_some_and(|context| !context.notes.starts_with(&self.place()))
    }

    fn place(&self) -> String {
        format!("Working directory: {}\n", self.toolbox.workspace.dir().display())
    }

    /// The context for a new message. A session keeps the notes that it began with.
    pub async fn context(&self, previous: Option<&Context>, notebooks: String, caller: &Caller) -> Result<Context> {
        let rest = match previous.and_then(|previous| previous.notes.split_once('\n')) {
            Some((_, rest)) => rest.into(),
            None => {
                let date = format!("This session began on {} (UTC).", jiff::Timestamp::now().strftime("%F"));
                format!("{date}{}{notebooks}", instructions(&self.toolbox.workspace)?)
            }
        };
        let notes = format!("{}{rest}", self.place());
        let prompt = [self.agent.prompt.trim(), caller.instructions.trim()].join("\n\n").trim().into();
        Ok(Context {
            prompt,
            notes,
            skills: section("Available Skills", &self.toolbox.skills.listing()),
            tools: self.toolbox.definitions(),
        })
    }
}

impl Context {
    pub(super) fn system(&self) -> String {
        format!("{}\n\n{}{}", self.prompt, self.notes, self.skills).trim_start().into()
    }
}

/// The notebooks that have anything in them, as sections of a system prompt.
pub async fn notebooks(services: &Services, info: &SessionInfo) -> Result<String> {
    let agent = info.agent.rsplit('/').next().unwrap_or_default();
    let sections = Notebook::ALL.map(async |notebook| {
        let notes = memory::read(&services.store.documents, &notebook.document(agent, &info.working_dir)).await?;
        Ok(section(&format!("Your {} notebook", notebook.name()), &text::clip(&notes, memory::MAX_NOTEBOOK_BYTES)))
    });
    try_join_all(sections).await.map(|sections| sections.concat())
}

async fn toolbox(
    finder: &Arc<Finder>,
    settings: &Settings,
    agent: &Agent,
    info: &SessionInfo,
    caller: &Caller,
    withheld: Vec<String>,
) -> Result<Toolbox> {
    let (connectors, services) = (&finder.connectors, &finder.connectors.services);
    let workspace = Arc::new(Workspace::reopen(&services.deployment, settings, &info.working_dir)?);
    Ok(Toolbox {
        skills: Skills::load(services, agent, Some(&workspace)).await?,
        services: services.clone(),
        session: info.id,
        finder: finder.clone(),
        tool_search: agent.file.tool_search,
        known: if agent.file.tools.mcp.is_empty() { None } else { Some(connectors.known().await) },
        access: Arc::new(Access::new(settings, agent, !info.untrusted, caller.ceiling.clone())),
        workspace,
        agent_name: agent.name.clone(),
        withheld,
    })
}

fn instructions(workspace: &Workspace) -> Result<String> {
    let mut bytes = Vec::new();
    match workspace.open_file(INSTRUCTIONS) {
        Ok(file) => drop(file.take(MAX_INSTRUCTIONS_BYTES).read_to_end(&mut bytes).at("read", INSTRUCTIONS)?),
        Err(error) if error.code == Code::NotFound => {}
        Err(error) => tracing::warn!("left out of the prompt: {error}"),
    }
    let cut =
        if bytes.len() as u64 == MAX_INSTRUCTIONS_BYTES { "\n[cut at 64 KiB; read the file for the rest]" } else { "" };
    Ok(section(INSTRUCTIONS, &format!("{}{cut}", text::decode(&bytes))))
}

fn section(title: &str, body: &str) -> String {
    if body.trim().is_empty() {
        String::new()
    } else {
        format!("\n\n## {title}\n\n{}", body.trim().replace("\r\n", "\n"))
    }
}
