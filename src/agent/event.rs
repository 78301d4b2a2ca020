//! What a session's log holds. This is a stored format: later releases must read what is written now.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::error::{Code, Error, Result};
use crate::providers::{Image, Part, ToolCall, ToolDefinition};
use crate::store::Record;
use crate::tools::Grant;
use crate::usage::Tokens;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    User {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
        /// Present where it differs from the last one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        context: Option<Context>,
    },
    /// The tools have changed since the user's message, as a connector's have been learnt.
    Tools {
        tools: Vec<ToolDefinition>,
    },
    /// The prose of a reply. Its calls follow as events of their own.
    Assistant {
        parts: Vec<Part>,
    },
    ToolCall {
        call: ToolCall,
        /// Its place among all the parts of its reply.
        position: usize,
    },
    ApprovalRequired(Approval),
    ApprovalDecided {
        id: String,
        decision: Decision,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        grant: Option<Grant>,
    },
    /// Stored before a call that may change something runs.
    ToolStarted {
        id: String,
        /// The session that a `delegate` call runs in.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        child: Option<Uuid>,
    },
    ToolResult {
        id: String,
        name: String,
        output: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
        is_error: bool,
    },
    /// The agent has read a skill, whose `allowed-tools` count from here on.
    SkillRead {
        name: String,
    },
    Usage(Tokens),
    /// For the model, the summary stands in for the messages before `kept_from`.
    Compacted {
        summary: String,
        kept_from: u64,
    },
    Notice {
        message: String,
    },
    /// The turn's last reply ended before the model had finished.
    CutShort(Cut),
    Error {
        code: Code,
        message: String,
    },
    Done {
        status: Status,
    },
}

/// What the model is told besides the conversation. It is stored, and not rebuilt, because prompt
/// caches and thinking signatures both depend on its every byte.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Context {
    pub prompt: String,
    /// The directory, `AGENTS.md` and the notebooks, as they were when the session began.
    pub notes: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub skills: String,
    pub tools: Vec<ToolDefinition>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    /// The call's id. For a delegated agent's call, that of the `delegate` call, a dot, and its own.
    pub id: String,
    pub name: String,
    #[schema(value_type = Object)]
    pub arguments: Value,
    /// What an edit would change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    AllowSession,
    Deny,
}

/// What ended a reply early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    TokenLimit,
    Refusal,
}

impl Cut {
    pub fn message(self) -> &'static str {
        match self {
            Self::TokenLimit => "The reply stopped at the model's token limit.",
            Self::Refusal => "The provider declined to go on with this reply.",
        }
    }
}

/// A reply as another agent is given it, which must not take a part for the whole.
pub(super) fn handed_on(reply: String, cut: Option<Cut>) -> String {
    cut.into_iter().fold(reply, |reply, cut| format!("{reply}\n\n[{}]", cut.message()))
}

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Completed,
    AwaitingApproval,
    Cancelled,
    Interrupted,
    Failed,
}

/// An event with its place in the log. One that could not be stored has no number.
#[derive(Clone, Debug)]
pub struct Logged {
    pub seq: Option<u64>,
    pub at: Timestamp,
    pub event: Event,
}

impl Logged {
    pub fn now(seq: Option<u64>, event: Event) -> Self {
        Self { seq, at: Timestamp::now(), event }
    }

    pub(super) fn record(&self) -> Result<Record> {
        let event = serde_json::value::to_raw_value(&self.event).map_err(|error| Code::Internal.error(error))?;
        Ok(Record { seq: self.seq.unwrap_or_default(), at: self.at, event })
    }

    pub(super) fn parse(Record { seq, at, event }: Record) -> Self {
        let event = serde_json::from_str(event.get()).unwrap_or_else(|error| {
            tracing::warn!("event {seq} of a session cannot be read: {error}");
            Event::Notice { message: "This event is damaged, or was written by a newer muaz.".into() }
        });
        Self { seq: Some(seq), at, event }
    }
}

impl From<&Error> for Event {
    fn from(error: &Error) -> Self {
        Self::Error { code: error.code, message: error.to_string() }
    }
}
