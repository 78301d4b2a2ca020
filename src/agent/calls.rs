//! Running a reply's tool calls: in order, each at most once, and each with exactly one result.

use std::time::Duration;

use futures_util::future::join_all;

use super::event::{Approval, Decision, Event};
use super::log::Log;
use super::state::OpenCall;
use super::turn::Turn;
use crate::error::Result;
use crate::providers::ToolCall;
use crate::settings::Level;
use crate::store::Durability;
use crate::text;
use crate::tools::{Call, Grant, Output};

/// Settings as fresh as this are not read again for a call that changes nothing.
const FRESH: Duration = Duration::from_secs(1);
/// Reads that finish within this are stored together with their calls, which saves a write.
const INSTANT: Duration = Duration::from_millis(25);
const MAX_SIDE_BY_SIDE: usize = 8;
const MAX_DIFF_CHARS: usize = 200_000;

enum Verdict {
    Run(Call),
    Ask(Call),
    /// A question that comes before the call is judged.
    Offer(Approval),
    /// With the audit log's word for why.
    Refuse(Output, &'static str),
}

impl Turn {
    /// Answers the open calls, until one needs approval or the turn is stopped.
    pub(super) async fn run_calls(&mut self) -> Result<()> {
        while self.log.state.approval.is_none() && !self.stop.is_cancelled() {
            let Some(open) = self.log.state.open.first().cloned() else { break };
            let changes_things =
                self.setup.toolbox.parse(&open.call.name, &open.call.arguments).is_ok_and(|call| !call.is_read_only());
            if changes_things || self.setup.loaded_at.elapsed() > FRESH {
                self.setup.refresh(&self.info, &self.caller).await?;
            }
            match self.judge(&open) {
                Verdict::Refuse(output, outcome) => self.log.answer(&open.call, output, Some(outcome)),
                Verdict::Offer(approval) => self.log.record(Event::ApprovalRequired(approval)),
                Verdict::Ask(call) => match self.preview(&call).await {
                    Ok(diff) => {
                        let ToolCall { id, name, arguments, .. } = open.call;
                        // A person approves the real tool, even when it was reached through `execute_tool`.
                        let (name, arguments) = match call {
                            Call::Connector { tool, arguments } => (tool.wire_name.clone(), arguments.into()),
                            _ => (name, arguments),
                        };

                        self.log.record(Event::ApprovalRequired(Approval { id, name, arguments, diff }));
                    }
                    Err(error) => self.log.answer(&open.call, error.into(), None),
                },
                Verdict::Run(call) if call.is_read_only() => self.run_reads().await?,
                Verdict::Run(Call::Delegate { agent, task }) => self.delegate(&open, &agent, task).await?,
                // An edit must match what is there, but a write would replace changes that nobody was shown.
                Verdict::Run(call @ Call::WriteFile { .. })
                    if open.shown.is_some() && self.preview(&call).await.ok().flatten() != open.shown =>
                {
                    let output =
                        Output::error("not written: the file has changed since this was approved; read it again");
                    self.log.answer(&open.call, output, Some("not_run"));
                }
                Verdict::Run(call) => {
                    self.log.record(Event::ToolStarted { id: open.call.id.clone(), child: None });
                    self.log.flush(Durability::Synced).await?;
                    let output = self.setup.toolbox.run(call, &self.stop).await;
                    self.log.answer(&open.call, output, None);
                }
            }
        }
        Ok(())
    }

    async fn preview(&self, call: &Call) -> Result<Option<String>> {
        Ok(self.setup.toolbox.preview(call).await?.map(|diff| text::clip(&diff, MAX_DIFF_CHARS).into()))
    }

    fn judge(&self, open: &OpenCall) -> Verdict {
        let parsed = match &open.call.fault {
            Some(fault) => Err(Output::error(fault)),
            None => self.setup.toolbox.parse(&open.call.name, &open.call.arguments).map_err(Output::from),
        };
        let call = match parsed {
            Ok(call) => call,
            Err(output) => return Verdict::Refuse(output, "malformed"),
        };
        let (toolbox, name) = (&self.setup.toolbox, &open.call.name);
        let grants = self.log.state.grants.iter().chain(&self.caller.grants);
        match (
            toolbox.access.decide(&call, &toolbox.workspace, grants, &self.skill_grants()),
            open.decided.as_ref().map(|(_, decision)| decision),
        ) {
            (Level::Off, _) => {
                Verdict::Refuse(Output::error(format!("{name} is turned off, so it did not run")), "blocked")
            }
            // The decision is for the delegated agent's call, not for this one.
            _ if open.child.is_some() => Verdict::Run(call),
            (_, Some(Decision::Deny)) => {
                Verdict::Refuse(Output::error("denied by the user, so it did not run"), "denied")
            }
            _ if self.setup.has_moved(self.log.state.context.as_ref()) => Verdict::Refuse(
                Output::error("not run: the working directory that it was meant for is gone"),
                "not_run",
            ),
            (_, None) if let Some(approval) = self.grant_to_offer(open, &call) => Verdict::Offer(approval),
            (Level::Auto, _) | (Level::Ask, Some(_)) => Verdict::Run(call),
            (Level::Ask, None) if self.caller.attended => Verdict::Ask(call),
            (Level::Ask, None) => Verdict::Refuse(
                Output::error(format!("denied: {name} needs approval, and nobody is here to give it")),
                "denied",
            ),
        }
    }

    /// Runs the allowed read-only calls at the front of the queue side by side.
    async fn run_reads(&mut self) -> Result<()> {
        let reads = self.log.state.open.iter().take(MAX_SIDE_BY_SIDE).map_while(|open| match self.judge(open) {
            Verdict::Run(call) if call.is_read_only() => Some((open.call.clone(), call)),
            _ => None,
        });
        let (asked, calls): (Vec<ToolCall>, Vec<Call>) = reads.unzip();
        let skills: Vec<_> =
            calls.iter().map(|call| self.skill_read_by(call).map(|skill| skill.name.clone())).collect();
        let mut running = join_all(calls.into_iter().map(|call| self.setup.toolbox.run(call, &self.stop)));
        let outputs = match tokio::time::timeout(INSTANT, &mut running).await {
            Ok(outputs) => outputs,
            Err(_) => {
                let (flushed, outputs) = tokio::join!(self.log.flush(Durability::Written), running);
                flushed.map(|()| outputs)?
            }
        };
        for ((call, output), skill) in asked.iter().zip(outputs).zip(skills) {
            let skill = skill.filter(|_| !output.is_error);
            self.log.answer(call, output, None);
            if let Some(name) = skill.filter(|name| !self.log.state.skills_read.contains(name)) {
                self.log.record(Event::SkillRead { name });
            }
        }
        Ok(())
    }
}

impl Log {
    /// Records a call's result. The audit log has `outcome`, or else whether it failed.
    pub(super) fn answer(&mut self, call: &ToolCall, Output { text, images, is_error }: Output, outcome: Option<&str>) {
        let chosen = call.arguments["tool_id"].as_str().filter(|_| call.name == crate::ranking::EXECUTE);
        self.audit("tool.call", chosen.unwrap_or(&call.name), outcome.unwrap_or(if is_error { "error" } else { "ok" }));
        self.record(Event::ToolResult { id: call.id.clone(), name: call.name.clone(), output: text, images, is_error });
    }

    pub(super) fn decide(&mut self, decision: Decision, grant: Option<Grant>) {
        let Some(approval) = self.state.approval.clone() else { return };
        // A delegated agent's approval is granted and audited in its own session.
        let own = self.state.open.first().is_some_and(|open| open.child.is_none());
        if own {
            self.audit("approval", &approval.name, &text::spelling(decision));
        }
        self.record(Event::ApprovalDecided { id: approval.id, decision, grant: grant.filter(|_| own) });
    }

    /// Gives every open call a result without running it, so that any provider accepts the history.
    pub(super) fn close_calls(&mut self, why: &str) {
        while let Some(OpenCall { call, started, decided, .. }) = self.state.open.first().cloned() {
            let (text, outcome) = match decided {
                _ if started => {
                    (format!("outcome unknown: {why} after this call began, so it may have taken effect"), "unknown")
                }
                Some((_, Decision::Deny)) => (format!("denied, so it did not run: {why}"), "denied"),
                _ => (format!("not run: {why} before this call began"), "not_run"),
            };
            self.answer(&call, Output::error(text), Some(outcome));
        }
    }
}
