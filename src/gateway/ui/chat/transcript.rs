//! A session's events, folded into what the chat page shows. The page and its stream draw the same items.

use std::collections::{BTreeSet, HashMap};

use askama::Template;
use serde_json::Value;

use crate::agent::EventView;
use crate::error::Result;
use crate::gateway::ui::page::{Visit, render};
use crate::gateway::ui::{markdown, show};
use crate::text;

/// More of a tool's arguments or output is a click away.
const MAX_SHOWN_CHARS: usize = 20_000;

#[derive(Default)]
pub struct Transcript {
    pub items: Vec<Item>,
    /// The items that have changed since the caller last emptied this.
    pub changed: BTreeSet<usize>,
    /// The number of the last message from the user. No later event changes an item before it.
    pub turn: u64,
    /// The number of the last event.
    pub seq: u64,
    /// Those that have no result yet.
    calls: HashMap<String, usize>,
    approval: Option<usize>,
    last_reply: Option<usize>,
}

pub struct Item {
    /// Its first event's number. One that was not stored has none.
    pub seq: Option<u64>,
    kind: Kind,
}

enum Kind {
    User { text: String, images: usize },
    Reply { text: String, reasoning: String, last: bool },
    Call(Call),
    Approval { id: String, call: Call, open: bool },
    Summary(String),
    Notice(String),
    Error { code: String, message: String },
    Stopped { interrupted: bool },
}

#[derive(Default)]
struct Call {
    name: String,
    arguments: Value,
    diff: Option<String>,
    /// The session that a `delegate` call runs in.
    child: Option<String>,
    waiting: bool,
    denied: bool,
    abandoned: bool,
    result: Option<Output>,
}

struct Output {
    seq: u64,
    text: String,
    cut: bool,
    images: usize,
    failed: bool,
}

/// The addresses that items link to.
#[derive(Clone)]
pub struct Links {
    pub base: String,
    pub session: uuid::Uuid,
}

#[derive(Template)]
#[template(path = "item.html")]
struct Drawn<'a> {
    links: &'a Links,
    seq: u64,
    kind: &'a Kind,
    /// A reply's Markdown, sanitized.
    html: String,
}

impl Links {
    /// For a piece that the session's page fetches from one level below itself.
    pub fn below(v: &Visit, session: uuid::Uuid) -> Self {
        Self { base: v.base.strip_prefix("../").unwrap_or(&v.base).into(), session }
    }

    pub fn files(&self) -> String {
        show::files(&self.base, self.session)
    }
}

impl Transcript {
    pub fn apply(&mut self, EventView { id: seq, event, mut data, .. }: EventView) {
        self.seq = seq.unwrap_or(self.seq);
        let images = data["images"].as_array().map_or(0, Vec::len);
        let (arguments, failed) = (data["arguments"].take(), data["is_error"] == true);
        let mut take = |key: &str| if let Value::String(text) = data[key].take() { text } else { String::new() };
        let (id, name) = (take("id"), take("name"));
        let kind = match event {
            "message" if take("role") == "user" => {
                self.set_approval(false);
                self.change_unanswered(|call| call.abandoned = true);
                self.calls.clear();
                (self.turn, self.last_reply) = (self.seq, None);
                Kind::User { text: take("text"), images }
            }
            "message" => {
                self.last_reply = Some(self.items.len());
                Kind::Reply { text: take("text"), reasoning: take("reasoning"), last: false }
            }
            "tool_call" => {
                self.last_reply = None;
                self.calls.insert(id, self.items.len());
                Kind::Call(Call { name, arguments, ..Call::default() })
            }
            "approval_required" => {
                let diff = Some(take("diff")).filter(|diff| !diff.is_empty());
                self.change_call(&id, |call| call.diff.clone_from(&diff));
                self.set_approval(false);
                self.approval = Some(self.items.len());
                Kind::Approval { id, call: Call { name, arguments, diff, ..Call::default() }, open: false }
            }
            "approval_decided" => {
                self.set_approval(false);
                self.change_unanswered(|call| call.waiting = false);
                return self.change_call(&id, |call| call.denied = take("decision") == "deny");
            }
            "tool_started" => {
                return self.change_call(&id, |call| call.child = Some(take("session")).filter(|id| !id.is_empty()));
            }
            "tool_result" => {
                let whole = take("output");
                let text = text::clip(&whole, MAX_SHOWN_CHARS).into_owned();
                let output = Output { seq: self.seq, cut: text != whole, text, images, failed };
                self.change_call(&id, |call| call.result = Some(output));
                self.calls.remove(&id);
                return;
            }
            "compacted" => Kind::Summary(take("summary")),
            "notice" => Kind::Notice(take("message")),
            "error" => Kind::Error { code: take("code"), message: take("message") },
            "done" => match self.end_turn(&take("status")) {
                Some(stopped) => stopped,
                None => return,
            },
            _ => return,
        };
        self.changed.insert(self.items.len());
        self.items.push(Item { seq, kind });
    }

    /// Where a stream goes on from.
    pub fn cursor(&self) -> String {
        format!("{}-{}", self.turn, self.seq)
    }

    fn end_turn(&mut self, status: &str) -> Option<Kind> {
        // An approval can be decided only once its turn has ended.
        self.set_approval(status == "awaiting_approval");
        if let Some(Kind::Reply { last, .. }) = self.last_reply.take().map(|at| self.change(at)) {
            *last = true;
        }
        let waiting = status == "awaiting_approval";
        self.change_unanswered(|call| (call.waiting, call.abandoned) = (waiting, !waiting));
        matches!(status, "cancelled" | "interrupted").then(|| Kind::Stopped { interrupted: status == "interrupted" })
    }

    fn set_approval(&mut self, wanted: bool) {
        let at = if wanted { self.approval } else { self.approval.take() };
        if let Some(Kind::Approval { open, .. }) = at.map(|at| self.change(at)) {
            *open = wanted;
        }
    }

    fn change_call(&mut self, id: &str, edit: impl FnOnce(&mut Call)) {
        if let Some(Kind::Call(call)) = self.calls.get(id).copied().map(|at| self.change(at)) {
            edit(call);
        }
    }

    fn change_unanswered(&mut self, edit: impl Fn(&mut Call)) {
        for id in self.calls.keys().cloned().collect::<Vec<_>>() {
            self.change_call(&id, &edit);
        }
    }

    fn change(&mut self, at: usize) -> &mut Kind {
        self.changed.insert(at);
        &mut self.items[at].kind
    }
}

impl Item {
    pub fn html(&self, links: &Links) -> Result<String> {
        let html = match &self.kind {
            Kind::Reply { text, .. } | Kind::Summary(text) => markdown::render(text, &links.files()),
            _ => String::new(),
        };
        render(&Drawn { links, seq: self.seq.unwrap_or(0), kind: &self.kind, html })
    }

    pub fn is_from_user(&self) -> bool {
        matches!(self.kind, Kind::User { .. })
    }
}

impl Call {
    fn argument(&self, name: &str) -> Option<&str> {
        self.arguments[name].as_str()
    }

    /// The argument that says most, for the folded line.
    fn subject(&self) -> String {
        let usual = ["command", "pattern", "path", "url", "query", "task", "tool_id"].map(|name| self.argument(name));
        let any = self.arguments.as_object().into_iter().flatten().map(|(_, value)| value.as_str());
        show::visible(&text::one_line(usual.into_iter().chain(any).flatten().next().unwrap_or_default(), 160))
    }

    /// All that the call was given.
    fn given(&self) -> String {
        match self.argument("command").filter(|_| self.name == "shell") {
            Some(command) => show::visible(command),
            None => show::json(&self.arguments),
        }
    }

    fn given_briefly(&self) -> String {
        text::clip(&self.given(), MAX_SHOWN_CHARS).into()
    }

    /// A class, and a word for those who cannot see its icon.
    fn state(&self) -> (&'static str, &'static str) {
        match &self.result {
            _ if self.denied => ("denied", "Denied"),
            Some(output) if output.failed => ("failed", "Failed"),
            Some(_) => ("finished", "Done"),
            None if self.abandoned => ("denied", "Not finished"),
            None if self.waiting => ("waiting", "Waiting"),
            None => ("running", "Running"),
        }
    }

    /// The file that it has written.
    fn file(&self) -> Option<&str> {
        let writes = matches!(&*self.name, "write_file" | "edit_file" | "patch_file");
        self.argument("path").filter(|_| writes && self.result.as_ref().is_some_and(|output| !output.failed))
    }
}
