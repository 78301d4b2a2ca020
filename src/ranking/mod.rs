//! Finding the tool for a task, for the MCP gateway and for agents with many tools.
//!
//! A ranker that fails is an error. None ever stands in for another.

mod embedder;
mod jev;
mod lexical;
mod semantic;
mod vectors;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use utoipa::ToSchema;

pub use self::embedder::Model;
use self::jev::Jev;
use self::lexical::Index;
use self::vectors::Vectors;
use crate::connectors::{Connectors, Tool};
use crate::error::{Error, Result, blocking, lock};
use crate::settings::Settings;
use crate::settings::config::Ranker;

pub const FIND: &str = "find_tool";
pub const EXECUTE: &str = "execute_tool";
const CANDIDATES: usize = 5;
const MAX_QUERY_BYTES: usize = 32 << 10;
const KEPT_SHELVES: usize = 16;

pub struct Finder {
    pub connectors: Arc<Connectors>,
    vectors: Arc<Vectors>,
    shelves: Mutex<VecDeque<Arc<Shelf>>>,
}

/// The tools that one caller may use, indexed at the first search.
pub struct Shelf {
    pub tools: Vec<Arc<Tool>>,
    index: OnceCell<Index>,
    vectors: OnceCell<Vec<Vec<f32>>>,
}

#[derive(Clone, Deserialize, ToSchema)]
pub struct Query {
    pub task: String,
    pub context: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Found {
    pub status: Verdict,
    /// `lexical`, `semantic` or `jev`
    #[schema(value_type = String)]
    pub ranker: Ranker,
    /// Up to five, best first.
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Selected,
    Shortlist,
    NoMatch,
}

#[derive(Serialize, ToSchema)]
pub struct Candidate {
    tool_id: String,
    description: String,
    #[schema(value_type = Object)]
    input_schema: Value,
    #[serde(skip)]
    pub tool: Arc<Tool>,
}

/// What a ranker reads of a tool.
struct Doc<'a> {
    server: &'a str,
    name: &'a str,
    description: &'a str,
    schema: &'a Value,
}

struct Ranking {
    verdict: Verdict,
    /// Places on the shelf.
    best: Vec<usize>,
}

impl Finder {
    pub fn new(connectors: Arc<Connectors>) -> Arc<Self> {
        Arc::new(Self { vectors: Vectors::new(connectors.clone()), connectors, shelves: Mutex::default() })
    }

    /// Callers with the same tools share one.
    pub fn shelf(&self, tools: Vec<Arc<Tool>>) -> Arc<Shelf> {
        let mut shelves = lock(&self.shelves);
        let same = |shelf: &&Arc<Shelf>| shelf.tools.iter().map(Arc::as_ptr).eq(tools.iter().map(Arc::as_ptr));
        if let Some(shelf) = shelves.iter().find(same) {
            return shelf.clone();
        }
        let shelf = Arc::new(Shelf { tools, index: OnceCell::new(), vectors: OnceCell::new() });
        shelves.push_front(shelf.clone());
        shelves.truncate(KEPT_SHELVES);
        shelf
    }

    pub async fn find(&self, shelf: &Arc<Shelf>, query: &Query, settings: &Settings) -> Result<Found> {
        let (task, context) = (query.task.trim(), query.context.as_deref().unwrap_or_default());
        if task.is_empty() || task.len() + context.len() > MAX_QUERY_BYTES {
            return Err(Error::invalid("`task` cannot be empty, and with `context` is at most 32 KiB"));
        }
        let (services, wanted) = (&self.connectors.services, settings.tool_search.ranker);
        let jev = match wanted {
            Ranker::Jev => Some(Jev::required(services, settings).await?),
            Ranker::Auto => Jev::if_available(services, settings).await?,
            Ranker::Lexical | Ranker::Semantic => None,
        };
        let (ranker, Ranking { verdict, best }) = if let Some(jev) = jev {
            (Ranker::Jev, jev.rank(&shelf.tools, task, context).await?)
        } else if wanted == Ranker::Semantic
            || (wanted == Ranker::Auto && Model::installed(&services.deployment).is_some())
        {
            let (asked, tools) =
                tokio::try_join!(self.vectors.embed(semantic::query_texts(task, context)), self.vectors.of(shelf))?;
            (Ranker::Semantic, semantic::rank(shelf.index().await?, task, context, &asked, tools))
        } else {
            (Ranker::Lexical, shelf.index().await?.rank(task, context))
        };
        let candidates = best.into_iter().map(|at| shelf.tools[at].clone()).map(|tool| Candidate {
            tool_id: tool.id.clone(),
            description: tool.description().into(),
            input_schema: tool.schema().clone(),
            tool,
        });
        Ok(Found { status: verdict, ranker, candidates: candidates.collect() })
    }
}

impl Shelf {
    async fn index(self: &Arc<Self>) -> Result<&Index> {
        let shelf = self.clone();
        let build = move || Ok(Index::new(&shelf.tools.iter().map(|tool| Doc::of(tool)).collect::<Vec<_>>()));
        self.index.get_or_try_init(|| blocking(build)).await
    }
}

impl Query {
    pub fn schema() -> Value {
        let text = |description| json!({"type": "string", "description": description});
        let properties = json!({"task": text("One step, in plain words"), "context": text("Anything else that bears on the choice")});
        json!({"type": "object", "properties": properties, "required": ["task"]})
    }
}

impl<'a> Doc<'a> {
    fn of(tool: &'a Tool) -> Self {
        Self { server: &tool.server, name: &tool.name, description: tool.description(), schema: tool.schema() }
    }
}
