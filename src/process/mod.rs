//! The one way to start a child.
//!
//! Each child runs under a supervisor, which is this same program started again. The supervisor
//! adopts whatever the child leaves behind and ends it all when the child exits, when it is told to,
//! or when muaz dies, even by SIGKILL. A confined child takes one more step, which locks itself in
//! and then becomes the command.

#[cfg(target_os = "linux")]
mod confine;
mod supervisor;

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;

use crate::deployment::Deployment;
use crate::error::{Code, Error, IoContext, Result};

const SUPERVISE: &str = "__supervise";
const CONFINE: &str = "__confine";

/// What a hosted child keeps of the operator's environment, besides the proxy variables.
const HOSTED_VARIABLES: &[&str] = &[
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
];
const PROXY_VARIABLES: &[&str] = &["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

/// Keeps programs from waiting for a person who is not there.
const UNATTENDED: &[(&str, &str)] = &[
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_EDITOR", "false"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("SSH_ASKPASS_REQUIRE", "never"),
];

/// What the settings allow a child.
#[derive(Clone, Debug)]
pub struct Allowance {
    /// All that a hosted child may write, apart from its scratch directory.
    pub workspace: PathBuf,
    pub network: bool,
    pub tcp_ports: Vec<u16>,
    /// Variables that hold providers' keys.
    pub withheld: Vec<String>,
}

/// What the confining step enforces.
#[derive(Debug, Serialize, Deserialize)]
struct Confinement {
    files: Option<Files>,
    network: Network,
    /// The operator's sandbox stands behind this one, so a kernel without Landlock is no reason to stop.
    external: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct Files {
    write: Vec<PathBuf>,
    read: Vec<PathBuf>,
    /// Left out of any wider grant.
    hidden: Vec<PathBuf>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Network {
    Any,
    TcpPorts(Vec<u16>),
    None,
}

/// A running child. Dropping it ends the child and all its descendants.
pub struct Child {
    supervisor: tokio::process::Child,
}

impl Child {
    /// Starts a command with no input and no terminal. The pipe carries its output and its errors.
    pub fn spawn(
        deployment: &Deployment,
        allowance: &Allowance,
        dir: &Path,
        argv: &[&str],
    ) -> Result<(Self, pipe::Receiver)> {
        let failed = |error| Code::Io.error(format_args!("cannot start `{}`: {error}", argv[0]));
        let mut command = Command::new(own_program().map_err(failed)?);
        command.args([SUPERVISE, &std::process::id().to_string()]);
        if let Some(confinement) = confinement(deployment, allowance)? {
            let plan = serde_json::to_string(&confinement).map_err(|error| failed(error.into()))?;
            command.arg(own_program().map_err(failed)?).args([CONFINE, &plan]);
        }
        let (reader, writer) = std::io::pipe().map_err(failed)?;
        command.args(argv).current_dir(dir).env_clear().envs(variables(deployment, allowance));
        command.stdin(Stdio::null()).stdout(writer.try_clone().map_err(failed)?).stderr(writer);
        let child = Self { supervisor: tokio::process::Command::from(command).spawn().map_err(failed)? };
        Ok((child, pipe::Receiver::from_owned_fd(reader.into()).map_err(failed)?))
    }

    /// Waits until the child and all its descendants are gone; gives its status as a shell would.
    pub async fn wait(&mut self) -> Result<i32> {
        self.supervisor.wait().await.map(shell_status).map_err(|error| Code::Io.error(error))
    }

    pub fn stop(&self) {
        if let Some(pid) = self.supervisor.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = rustix::process::kill_process(pid, Signal::TERM);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Runs the supervising or confining step, if the arguments ask for one.
pub fn run_step(arguments: &[OsString]) -> Option<ExitCode> {
    let [step, detail, program, rest @ ..] = arguments else { return None };
    let mut command = Command::new(program);
    command.args(rest);
    let outcome = match step.to_str()? {
        SUPERVISE => supervisor::run(detail.to_str()?.parse().ok()?, command),
        #[cfg(target_os = "linux")]
        CONFINE => Err(confine::exec(&serde_json::from_str(detail.to_str()?).ok()?, command)),
        _ => return None,
    };
    Some(outcome.unwrap_or_else(|error| {
        eprintln!("muaz: cannot run {}: {error}", program.display());
        ExitCode::from(126)
    }))
}

/// Opens a file in the user's editor, on the user's own terminal.
pub fn edit(deployment: &Deployment, file: &Path) -> Result<()> {
    let editor = &deployment.editor;
    let status = Command::new("sh")
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(file)
        .env_clear()
        .envs(deployment.environment.iter().filter(|(name, _)| !is_muaz_variable(name)))
        .status()
        .at("run", editor)?;
    if status.success() { Ok(()) } else { Err(Code::Io.error(format_args!("`{editor}` ended with {status}"))) }
}

/// Keeps this process's memory and environment from other processes of the same user.
pub fn shield() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
}

/// How hosted children are confined on this machine, or why they cannot be.
pub fn sandbox_status(deployment: &Deployment) -> Result<String> {
    #[cfg(target_os = "linux")]
    let landlock = confine::landlock_support();
    #[cfg(not(target_os = "linux"))]
    let landlock: Option<&str> = None;
    match (landlock, deployment.external_sandbox) {
        (Some(support), false) => Ok(format!("Landlock: {support}")),
        (Some(_), true) => Ok("external: Landlock confines files, and ports are the operator's".into()),
        (None, true) => Ok("external: this kernel has no Landlock, so the container is the only sandbox".into()),
        (None, false) => Err(unavailable("this kernel has no Landlock, so commands cannot be confined")
            .hint("set MUAZ_SANDBOX=external if this container or microVM serves this one tenant alone")),
    }
}

fn unavailable(cause: &str) -> Error {
    Code::SandboxUnavailable.error(cause)
}

fn confinement(deployment: &Deployment, allowance: &Allowance) -> Result<Option<Confinement>> {
    let external = deployment.external_sandbox;
    let network = if !allowance.network {
        Network::None
    } else if deployment.hosted && !external {
        let proxies = deployment.proxies.http.iter().chain(&deployment.proxies.https);
        let proxies = proxies.filter_map(|proxy| url::Url::parse(proxy.expose()).ok()?.port_or_known_default());
        Network::TcpPorts([443, 22].into_iter().chain(proxies).chain(allowance.tcp_ports.iter().copied()).collect())
    } else {
        Network::Any
    };
    let files = deployment.hosted.then(|| files(deployment, allowance)).transpose()?;
    if cfg!(target_os = "linux") {
        Ok((files.is_some() || network != Network::Any).then_some(Confinement { files, network, external }))
    } else if network == Network::Any {
        Ok(None)
    } else {
        Err(unavailable("commands can be kept off the network only on Linux"))
    }
}

fn files(deployment: &Deployment, allowance: &Allowance) -> Result<Files> {
    sandbox_status(deployment)?;
    let scratch = deployment.scratch_dir();
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(scratch.join("tmp")).at("create", &scratch)?;
    let certificates = HOSTED_VARIABLES.iter().filter(|name| name.contains("CA") || name.contains("CERT"));
    let certificates = certificates.filter_map(|name| deployment.environment.get(name)).map(PathBuf::from);
    Ok(Files {
        write: vec![allowance.workspace.clone(), scratch],
        read: certificates.chain(deployment.runtime_dir.clone()).collect(),
        hidden: deployment.private_paths().into_iter().chain(deployment.per_scope_dirs()).collect(),
    })
}

fn variables(deployment: &Deployment, allowance: &Allowance) -> Vec<(OsString, OsString)> {
    let kept = |name: &OsStr| {
        let text = name.to_string_lossy();
        let listed = HOSTED_VARIABLES.contains(&&*text) || PROXY_VARIABLES.contains(&&*text.to_uppercase());
        (listed || !deployment.hosted) && !is_muaz_variable(name) && !allowance.withheld.iter().any(|key| *key == text)
    };
    let inherited = deployment.environment.iter().filter(|(name, _)| kept(name));
    let mut variables: Vec<(OsString, OsString)> = inherited.map(|(name, value)| (name.into(), value.into())).collect();
    variables.extend(UNATTENDED.iter().map(|(name, value)| (name.into(), value.into())));
    if deployment.hosted {
        let scratch = deployment.scratch_dir();
        variables.extend([("TMPDIR".into(), scratch.join("tmp").into()), ("HOME".into(), scratch.into())]);
    }
    variables
}

fn is_muaz_variable(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"MUAZ_")
}

/// On Linux this path still works after an upgrade has replaced the file.
fn own_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}
