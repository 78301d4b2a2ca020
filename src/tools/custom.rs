//! Starting a custom command, on the same terms as the agent's shell.

use tokio::net::unix::pipe;

use super::Toolbox;
use crate::error::{Code, Result};
use crate::plugins::commands::Command;
use crate::plugins::manifest::DIR_VARIABLE;
use crate::plugins::{Origin, mirror};
use crate::process::Child;
use crate::redact::Secret;
use crate::settings::{BuiltIn, ToolName};

impl Toolbox {
    /// `arguments` become `"$@"`, so nothing in them is read as shell syntax.
    pub async fn start_command(
        &self,
        command: &Command,
        arguments: &[String],
        model: &str,
    ) -> Result<(Child, pipe::Receiver)> {
        let (services, plugin) = (&self.services, &command.plugin);
        if self.access.settings.blocks(&ToolName::BuiltIn(BuiltIn::Shell)) {
            return Err(Code::Forbidden.error("custom commands are off, because `shell` is in `tools.blocked`"));
        }
        let (mut allowance, mut own) = (self.allowance(), plugin.values(services).await?.variables(services).await?);
        if command.line.contains(DIR_VARIABLE) && plugin.origin != Origin::Builtin {
            let dir = allowance.read.push_mut(mirror::on_disk(services, &plugin.folder).await?);
            own.push((DIR_VARIABLE.into(), Secret::unlisted(dir.to_string_lossy())));
        }
        let session = self.session.to_string();
        let about = [("MUAZ_SESSION_ID", &*session), ("MUAZ_AGENT_NAME", &self.agent_name), ("MUAZ_MODEL", model)];
        let own: Vec<(&str, &str)> = own.iter().map(|(name, value)| (&**name, value.expose())).chain(about).collect();
        let start = ["/bin/sh", "-c", "--", &command.line, &command.name];
        let argv: Vec<&str> = start.into_iter().chain(arguments.iter().map(String::as_str)).collect();
        Child::spawn(&services.deployment, &allowance, self.workspace.dir(), &argv, &own)
    }
}
