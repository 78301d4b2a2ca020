//! The REPL's commands for skills, and the custom commands.

use std::path::PathBuf;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::{COMMANDS, Repl};
use crate::cli::output::{self, Format, printable};
use crate::cli::turn_view::ctrl_c;
use crate::cli::{ACTOR, prompt};
use crate::error::{Code, Error, Result};
use crate::manage::skills;
use crate::plugins::agents::Agent;
use crate::plugins::commands::{self, Command};
use crate::text;

impl Repl {
    pub(super) async fn list_skills(&self) -> Result<()> {
        let (services, dir) = (&self.engine.services, self.dir().await?);
        crate::cli::skills::list(Format { json: false }, &skills::list(services, dir.as_deref()).await?);
        match &Agent::load(services, &self.agent).await?.file.skills.allow[..] {
            [] => note!("\n{} has none of them. An agent gets those that its `skills.allow` names.", self.agent),
            own => note!("\n{} has: {}", self.agent, own.join(", ")),
        }
        Ok(())
    }

    pub(super) async fn show_skill(&self, name: &str) -> Result<()> {
        let skill = skills::show(&self.engine.services, name, self.dir().await?.as_deref()).await?;
        crate::cli::skills::show(Format { json: false }, skill);
        note!("\nTo have the agent use it: /skill {name} YOUR REQUEST");
        Ok(())
    }

    pub(super) async fn use_skill(&mut self, name: &str, request: &str) -> Result<()> {
        let agent = Agent::load(&self.engine.services, &self.agent).await?;
        if !agent.file.skills.allow.iter().any(|own| own == name) {
            return Err(Error::invalid(format_args!("{} does not have the skill `{name}`", agent.name))
                .hint(format_args!("add it to `skills.allow` with `muaz agents edit {}`", agent.name)));
        }
        self.send(format!("Use the skill `{name}` for this: {request}")).await
    }

    async fn dir(&self) -> Result<Option<PathBuf>> {
        let Some(id) = self.session else { return Ok(None) };
        Ok(Some(self.engine.workspace(id).await?.dir().into()))
    }

    /// Each one's `/name` and purpose.
    pub(super) async fn custom_commands(&self) -> Vec<(String, String)> {
        let all = commands::list(&self.engine.services).await.unwrap_or_default();
        let described = all.into_iter().filter(|command| !command.name.starts_with('@')).map(|command| {
            let name = format!("/{}", command.name);
            let about = match command.error {
                _ if COMMANDS.iter().any(|(own, ..)| *own == name) => {
                    format!("({}'s is hidden by muaz's own)", command.plugin)
                }
                Some(error) => format!("broken: {error}"),
                None => text::one_line(&command.description, 80),
            };
            (name, about)
        });
        described.collect()
    }

    /// Tells whether there is such a command.
    pub(super) async fn run_command(&mut self, name: &str, typed: &str) -> Result<bool> {
        let command = match Command::load(&self.engine.services, name).await {
            Err(error) if error.code == Code::NotFound => return Ok(false),
            loaded => loaded?,
        };
        if !command.plugin.entry.trusted {
            note!("`{}` is not trusted, and its /{name} runs:\n\n$ {}\n", command.plugin.name, command.line.trim());
            prompt::forget_typing();
            if prompt::choose("Run it?", ["No", "Yes, this once"]) != Ok(1) {
                return Ok(true);
            }
        }
        let arguments = words(typed);
        let (id, mut interrupt) = (self.open_session().await?, ctrl_c()?);
        let (mut child, pipe) = self.engine.start_command(id, ACTOR, &command, &arguments).await?;
        let (mut reader, mut line) = (BufReader::new(pipe), Vec::new());
        let showing = async {
            while let Ok(1..) = (&mut reader).take(64 << 10).read_until(b'\n', &mut line).await {
                let ending = if line.ends_with(b"\n") { "" } else { "\n" };
                output::write(&(printable(&String::from_utf8_lossy(&line)) + ending));
                line.clear();
            }
            child.wait().await
        };
        tokio::select! {
            _ = interrupt.recv() => note!("Cancelled."),
            status = showing => match status? {
                0 => {}
                status => note!("/{name} ended with exit status {status}."),
            },
        }
        Ok(true)
    }
}

/// Quotes round words join them. People type sentences and paths here, so nothing else is special.
fn words(typed: &str) -> Vec<String> {
    let (mut words, mut rest) = (Vec::new(), typed.trim());
    while !rest.is_empty() {
        let quoted = ['"', '\''].into_iter().find_map(|quote| rest.strip_prefix(quote)?.split_once(quote));
        let (word, after) = quoted
            .filter(|(_, after)| after.chars().next().is_none_or(char::is_whitespace))
            .or_else(|| rest.split_once(char::is_whitespace))
            .unwrap_or((rest, ""));
        words.push(word.into());
        rest = after.trim_start();
    }
    words
}

#[test]
fn no_word_is_lost_or_changed() {
    assert_eq!(
        words(r#" say "a b"  #12 it's Bob's C:\x 'open"#),
        ["say", "a b", "#12", "it's", "Bob's", r"C:\x", "'open"]
    );
}
