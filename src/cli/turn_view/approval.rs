//! Asking the person at the terminal for an approval.

use termimad::crossterm::style::Stylize;

use crate::agent::{Approval, Decision, Op, SKILL_GRANT};
use crate::cli::output::{aside, styled};
use crate::cli::prompt;

/// Shows in full what would be done, and asks. Escape gives the turn up.
pub fn ask(Approval { id, name, arguments, diff }: Approval) -> Op {
    if name == SKILL_GRANT {
        let field = |name: &str| arguments[name].as_str().unwrap_or_default();
        note!("The skill `{}` ({}) asks to run these without approval:", field("skill"), field("path"));
        aside(&styled(&format!("  {}", field("allowed_tools")), Stylize::bold));
        return decide(
            id,
            "Let it?",
            &[("No; ask me each time", Decision::Deny), ("Yes, until that list changes", Decision::Allow)],
        );
    }
    let command = arguments["command"].as_str().filter(|_| name == "shell");
    match diff.filter(|diff| !diff.is_empty()) {
        Some(diff) => diff.lines().for_each(|line| match line.chars().next() {
            Some('+') => aside(&styled(line, Stylize::green)),
            Some('-') => aside(&styled(line, Stylize::red)),
            _ => note!("{line}"),
        }),
        None => aside(&styled(
            &command.map_or_else(|| format!("{arguments:#}"), |command| format!("$ {command}")),
            Stylize::bold,
        )),
    }
    let for_session = format!("Allow {} for this session", if command.is_some() { "this command" } else { &name });
    decide(
        id,
        &format!("Run {name}?"),
        &[("Allow", Decision::Allow), (&for_session, Decision::AllowSession), ("Deny", Decision::Deny)],
    )
}

fn decide(approval: String, question: &str, options: &[(&str, Decision)]) -> Op {
    prompt::forget_typing();
    let chosen = prompt::choose(question, options.iter().map(|(label, _)| label));
    chosen.map_or(Op::Abandon, |chosen| Op::Decide { approval, decision: options[chosen].1 })
}
