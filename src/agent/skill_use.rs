//! What reading a skill changes: from then on, its `allowed-tools` pre-approve calls in that session.

use serde_json::json;

use super::event::{Approval, Decision};
use super::state::OpenCall;
use super::turn::Turn;
use crate::error::Result;
use crate::plugins::skills::{self, Skill, Standing};
use crate::tools::{Call, Grant};

/// The name of an approval that is for no call, but asks whether a project's skill may pre-approve calls.
pub const SKILL_GRANT: &str = "skill_grant";

impl Turn {
    pub(super) fn skill_grants(&self) -> Vec<Grant> {
        let counts =
            |skill: &&Skill| skill.standing == Standing::Trusted && self.log.state.skills_read.contains(&skill.name);
        let skills = self.setup.toolbox.skills.all.iter().filter(counts);
        let grants = |skill: &'_ Skill| -> Vec<Grant> {
            Grant::parse_each(&skill.allowed_tools)
                .into_iter()
                .flatten()
                .map(|grant| grant.in_folder(skill.dir()))
                .collect()
        };
        skills.flat_map(grants).collect()
    }

    /// The skill that a call would read for the first time.
    pub(super) fn skill_read_by(&self, call: &Call) -> Option<&Skill> {
        let (Call::ReadFile { path, .. }, toolbox) = (call, &self.setup.toolbox) else { return None };
        toolbox.skills.at(&toolbox.workspace, path).filter(|skill| !self.log.state.skills_read.contains(&skill.name))
    }

    /// What to ask before the call runs, if it is the first use of a grant that the user has not accepted.
    pub(super) fn grant_to_offer(&self, open: &OpenCall, call: &Call) -> Option<Approval> {
        // Under another's ceiling the grant could approve nothing.
        let could_count = self.caller.attended && self.setup.toolbox.access.chain().count() == 1;
        let skill = self.skill_read_by(call).filter(|skill| could_count && skill.standing == Standing::Unaccepted)?;
        let id = format!("{}-grant", open.call.id);
        let grants_any = Grant::parse_each(&skill.allowed_tools).iter().any(Result::is_ok);
        (grants_any && !self.log.state.approvals_asked.contains(&id)).then(|| {
            let arguments = json!({"skill": skill.name, "path": skill.path(), "allowed_tools": skill.allowed_tools});
            Approval { id, name: SKILL_GRANT.into(), arguments, diff: None }
        })
    }

    /// Remembers the grant as the user was shown it, whatever the file says by now.
    pub(super) async fn settle_grant(&mut self, offer: &Approval, decision: Decision) -> Result<()> {
        if decision == Decision::Deny {
            return Ok(());
        }
        let field = |name: &str| offer.arguments[name].as_str().unwrap_or_default();
        skills::accept(&self.engine.services, field("path").as_ref(), field("allowed_tools")).await?;
        self.setup.refresh(&self.info, &self.caller).await
    }
}
