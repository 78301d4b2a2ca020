//! `muaz gateway start`, `stop`, `status` and `service-file`

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::output::{self, Format};
use crate::connectors::Connectors;
use crate::deployment::{Deployment, SERVICE_LOG};
use crate::error::{Code, Error, IoContext, Result};
use crate::gateway::Presence;
use crate::manage::connectors::{self, Status};
use crate::manage::gateway_tools::{self, Offer};
use crate::store::local_files;
use crate::{process, text};

const POLL: Duration = Duration::from_millis(2);
const START: Duration = Duration::from_secs(60);
const RECENT: usize = 10;

/// `listen` is the arguments that say where.
pub async fn start(deployment: &Deployment, listen: &[String]) -> Result<()> {
    if let Some(Presence { pid, address }) = Presence::find(deployment) {
        say!("muaz is already listening on http://{address}, as process {pid}");
        return Ok(());
    }
    let path = Presence::dir(deployment).join(SERVICE_LOG);
    local_files::create_dir(&Presence::dir(deployment))?;
    let log = File::options().append(true).create(true).mode(0o600).open(&path).at("write", &path)?;
    log.set_len(0).at("write", &path)?;
    let command = [own_command(deployment, "gateway")?, listen.into(), vec!["--detached".into()]].concat();
    let mut child = process::detach(deployment, &command, log)?;

    let wait = async {
        loop {
            match (Presence::find(deployment), child.try_wait()) {
                (None, Ok(None)) => sleep(POLL).await,
                (presence, _) => return presence,
            }
        }
    };
    let presence = timeout(START, wait).await.ok().flatten();
    // Another `start` may have won.
    if presence.is_none_or(|presence| presence.pid != child.id() as i32) {
        let _ = child.kill().and_then(|()| child.wait());
    }
    let Some(Presence { pid, address }) = presence else {
        let said = text::one_line(&text::decode(&local_files::read(&path)?.unwrap_or_default()), 2000)
            .replace(" hint: ", "; ");
        let cause = if said.is_empty() { "it did not answer in a minute" } else { said.trim_start_matches("error: ") };
        return Err(Code::ServiceStartFailed
            .error(format_args!("SERVICE_START_FAILED: {cause}"))
            .hint(format_args!("the log is {}", path.display())));
    };
    say!("muaz is listening on http://{address}, as process {pid}. Its log is {}", path.display());
    Ok(())
}

pub async fn stop(deployment: &Deployment) -> Result<()> {
    let Some(presence) = Presence::find(deployment) else {
        say!("The gateway is not running.");
        return Ok(());
    };
    let failed = |cause: &str| Code::Io.error(format_args!("the gateway, process {}, {cause}", presence.pid));
    let pid = Pid::from_raw(presence.pid).ok_or_else(|| failed("cannot be stopped"))?;
    kill_process(pid, Signal::TERM).map_err(|error| failed(&format!("cannot be stopped: {error}")))?;
    let gone = async {
        while Presence::find(deployment) == Some(presence) {
            sleep(POLL).await;
        }
    };
    timeout(deployment.shutdown_grace + START, gone).await.map_err(|_| failed("has not stopped"))?;
    say!("The gateway has stopped.");
    Ok(())
}

pub async fn status(connectors: &Connectors, format: Format) -> Result<()> {
    let (services, presence) = (&connectors.services, Presence::find(&connectors.services.deployment));
    let (listed, tools, mut activity) = tokio::try_join!(
        connectors::list(connectors),
        gateway_tools::list(connectors, None),
        gateway_tools::activity(services)
    )?;
    activity.truncate(RECENT);
    let count = |name: &str, offer: Offer| {
        tools.iter().filter(|tool| tool.gateway == offer && tool.id.split('/').next() == Some(name)).count()
    };
    let rows = listed.iter().map(|view| {
        let (enabled, changed) = (count(&view.name, Offer::Enabled), count(&view.name, Offer::Changed));
        json!({"name": view.name, "status": view.status, "tools": view.tools.unwrap_or_default(), "enabled": enabled, "changed": changed})
    });
    let rows: Vec<_> = rows.collect();
    let (url, pid) = presence.map(|presence| (format!("http://{}", presence.address), presence.pid)).unzip();
    format.show(
        json!({"running": pid.is_some(), "url": url, "pid": pid, "connectors": rows, "activity": activity}),
        |_| {
            match url.as_ref().zip(pid) {
                Some((url, pid)) => say!("muaz is listening on {url}, as process {pid}"),
                None => say!("The gateway is not running. `muaz gateway start` starts it."),
            }
            if !rows.is_empty() {
                say!("");
                let cells = listed.iter().zip(&rows).map(|(view, row)| {
                    let [tools, enabled, changed] = ["tools", "enabled", "changed"].map(|key| row[key].to_string());
                    // Only the gateway's own process knows whether it has started one.
                    let status = if view.status == Status::StartsOnFirstUse {
                        "ready".into()
                    } else {
                        super::mcp::in_words(view.status)
                    };
                    [view.name.clone(), status, tools, enabled, changed]
                });
                output::table(["CONNECTOR", "STATUS", "TOOLS", "ENABLED", "CHANGED"], cells);
            }
            if !activity.is_empty() {
                say!("");
                let cells = activity.iter().map(|entry| {
                    let audit = entry.body.clone();
                    [output::time(entry.at), audit.actor, audit.action, audit.target, audit.outcome]
                });
                output::table(["WHEN", "WHO", "WHAT", "TOOL", "OUTCOME"], cells);
            }
        },
    );
    Ok(())
}

/// A launchd plist on macOS, and otherwise a systemd user unit.
pub fn file(deployment: &Deployment, listen: &[String]) -> Result<()> {
    let command = [own_command(deployment, "gateway")?, listen.into()].concat();
    // Connectors' commands are found on it.
    let path = deployment.environment.get("PATH").map(|path| format!("PATH={path}"));
    let variables: Vec<String> = settings(deployment).chain(path).collect();
    let render = if cfg!(target_os = "macos") { launchd } else { systemd };
    say!("{}", render(&command, &variables));
    Ok(())
}

/// This binary, with this home.
pub fn own_command(deployment: &Deployment, command: &str) -> Result<Vec<String>> {
    let paths = [
        std::env::current_exe().at("find", "muaz")?,
        std::path::absolute(&deployment.home).at("find", &deployment.home)?,
    ];
    let [program, home] = paths.map(|path| {
        path.into_os_string()
            .into_string()
            .map_err(|path| Error::invalid(format_args!("{} is not UTF-8", path.display())))
    });
    Ok(vec![program?, "--home".into(), home?, command.into()])
}

/// muaz's variables, as `NAME=value`, for another start. Those that hold a secret are named on standard error instead.
pub fn settings(deployment: &Deployment) -> impl Iterator<Item = String> {
    let all = deployment.environment.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    all.filter(|(name, _)| name.starts_with("MUAZ_") && *name != "MUAZ_HOME").filter_map(|(name, value)| {
        let is_key =
            (name.contains("_KEY") || name.contains("_TOKEN")) && !name.ends_with("_FILE") && !name.ends_with("_ID");
        if is_key || (value.contains("://") && value.contains(['@', '?'])) {
            note!("{name} is left out, as it may be secret. Give it to muaz another way, such as a _FILE variable.");
            return None;
        }
        Some(format!("{name}={value}"))
    })
}

fn systemd(command: &[String], variables: &[String]) -> String {
    let quoted = |word: &String| {
        format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%"))
    };
    let command = command.iter().map(|word| quoted(word).replace('$', "$$")).collect::<Vec<_>>().join(" ");
    let variables: String =
        variables.iter().map(|variable| ["Environment=", &quoted(variable), "\n"].concat()).collect();
    format!(
        "# Save as ~/.config/systemd/user/muaz.service, then: systemctl --user enable --now muaz
[Unit]
Description=muaz gateway

[Service]
ExecStart={command}
{variables}KillMode=mixed
Restart=on-failure

[Install]
WantedBy=default.target"
    )
}

fn launchd(command: &[String], variables: &[String]) -> String {
    let element = |tag: &str, text: &str| {
        format!("    <{tag}>{}</{tag}>\n", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
    };
    let command: String = command.iter().map(|word| element("string", word)).collect();
    let pairs = variables.iter().filter_map(|variable| variable.split_once('='));
    let variables: String = pairs.map(|(name, value)| element("key", name) + &element("string", value)).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!-- Save as ~/Library/LaunchAgents/muaz.plist, then: launchctl load ~/Library/LaunchAgents/muaz.plist -->
<plist version="1.0">
<dict>
  <key>Label</key><string>muaz</string>
  <key>ProgramArguments</key>
  <array>
{command}  </array>
  <key>EnvironmentVariables</key>
  <dict>
{variables}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
</dict>
</plist>"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_text_in_both_formats() {
        let (command, variables) = ([r#"/a b/"100%" $x <&>"#.to_owned()], ["PATH=/$a&".to_owned()]);
        assert!(
            systemd(&command, &variables)
                .contains("ExecStart=\"/a b/\\\"100%%\\\" $$x <&>\"\nEnvironment=\"PATH=/$a&\"\n")
        );
        let plist = launchd(&command, &variables);
        assert!(plist.contains("$x &lt;&amp;&gt;</string>") && plist.contains("<string>/$a&amp;</string>"));
    }
}
