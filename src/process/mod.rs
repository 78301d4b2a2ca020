//! The one way to start a child.
//!
//! Each tool's or connector's child runs under a supervisor, which is this same program started again. The supervisor
//! adopts whatever the child leaves behind and ends it all when the child exits, when it is told to,
//! or when muaz dies, even by SIGKILL. A confined child takes one more step, which locks itself in
//! and then becomes the command.

pub mod channel;
#[cfg(target_os = "linux")]
mod confine;
mod init;
#[cfg(target_os = "linux")]
mod listener;
#[cfg(target_os = "linux")]
mod metadata;
#[cfg(target_os = "linux")]
mod mounts;
mod supervisor;
pub mod tenant;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Output, Stdio};

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;
use tokio::process::{ChildStderr, ChildStdout};

pub use self::init::run_as_init;
use crate::deployment::{Deployment, Environment, Limits};
use crate::error::{Code, Error, IoContext, Result};

const SUPERVISE: &str = "__supervise";
const CONFINE: &str = "__confine";
/// A child's own variables travel under this prefix, and the last step takes it off. Otherwise one such as
/// `LD_PRELOAD` would act on the steps that are not yet confined.
const WRAPPED: &str = "MUAZ_CHILD_";
/// What a hosted child is told that its user is called, since its UID may have no name.
const USER_NAME: &str = "muaz";
const SHARED_MEMORY: &str = "/dev/shm";

/// What every child keeps of muaz's environment, besides the proxy variables.
const BASIC_VARIABLES: &[&str] = &[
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
/// What a server also keeps, on a personal install.
const USER_VARIABLES: &[&str] = &["HOME", "USER", "LOGNAME", "TMPDIR", "XDG_CACHE_HOME"];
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
    /// A hosted child's home, for temporary files and package caches.
    pub scratch: PathBuf,
    /// What a hosted child may read, besides the system and the runtimes.
    pub read: Vec<PathBuf>,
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
    /// Under a hub, where other tenants' processes are on the same machine.
    tenant: Option<Limits>,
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
        own: &[(&str, &str)],
    ) -> Result<(Self, pipe::Receiver)> {
        let mut command = supervised(deployment, allowance, dir, argv)?;
        let inherited =
            deployment.environment.iter().filter(|(name, _)| !allowance.withheld.iter().any(|key| **name == **key));
        command.envs(inherited.filter(|(name, _)| !is_muaz_variable(name) && (is_basic(name) || !deployment.hosted)));
        command.envs(fixed_variables(deployment, allowance)).envs(wrapped(own));
        let start = || {
            let (reader, writer) = std::io::pipe()?;
            let supervisor = { command }.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
            Ok((Self { supervisor }, pipe::Receiver::from_owned_fd(reader.into())?))
        };
        start().map_err(|error| cannot_start(argv, &error))
    }

    /// Starts a server that is spoken to on its standard streams. It gets `own` and a small base, and nothing
    /// else of muaz's environment.
    pub fn serve(
        deployment: &Deployment,
        allowance: &Allowance,
        dir: &Path,
        argv: &[&str],
        own: &[(&str, &str)],
    ) -> Result<(Self, pipe::Sender, ChildStdout, ChildStderr)> {
        let mut command = supervised(deployment, allowance, dir, argv)?;
        let of_the_user = |name: &OsStr| !deployment.hosted && USER_VARIABLES.iter().any(|own| name == *own);
        command.envs(deployment.environment.iter().filter(|(name, _)| is_basic(name) || of_the_user(name)));
        command.envs(fixed_variables(deployment, allowance)).envs(wrapped(own));
        let start = || {
            let (reader, writer) = std::io::pipe()?;
            let supervisor = { command }.stdin(reader).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            Ok((Self { supervisor }, pipe::Sender::from_owned_fd(writer.into())?))
        };
        let (mut child, input) = start().map_err(|error| cannot_start(argv, &error))?;
        match (child.supervisor.stdout.take(), child.supervisor.stderr.take()) {
            (Some(output), Some(errors)) => Ok((child, input, output, errors)),
            _ => Err(Code::Internal.error("a child has no pipes")),
        }
    }

    /// Waits until the child and all its descendants are gone; gives its status as a shell would.
    pub async fn wait(&mut self) -> Result<i32> {
        self.supervisor.wait().await.map(shell_status).map_err(|error| Code::Io.error(error))
    }

    /// Sends the child's process group SIGTERM.
    pub fn ask_to_stop(&self) {
        self.signal(Signal::USR1);
    }

    pub fn stop(&self) {
        self.signal(Signal::TERM);
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.supervisor.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = rustix::process::kill_process(pid, signal);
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
    let step = step.to_str().filter(|step| [SUPERVISE, CONFINE].contains(step))?;
    let mut command = Command::new(program);
    command.args(rest);
    let next_plan = rest.get(1).filter(|_| rest[0] == CONFINE && step == SUPERVISE);
    if next_plan.is_none() {
        for (name, value) in Environment::of_process().iter() {
            if let Some(own) = name.to_str().and_then(|name| name.strip_prefix(WRAPPED)) {
                command.env_remove(name).env(own, value);
            }
        }
    }
    let outcome = match step {
        SUPERVISE => {
            let plan: Option<Confinement> = next_plan.and_then(|plan| serde_json::from_str(plan.to_str()?).ok());
            supervisor::run(detail.to_str()?.parse().ok()?, command, |command| match plan {
                #[cfg(target_os = "linux")]
                Some(Confinement { files: Some(files), external: false, .. }) => metadata::spawn(command, files),
                _ => command.spawn(),
            })
        }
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
    let status = users_program(deployment, "sh")
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(file)
        .status()
        .at("run", editor)?;
    if status.success() { Ok(()) } else { Err(Code::Io.error(format_args!("`{editor}` ended with {status}"))) }
}

/// Runs one of the user's own programs to its end, with no input.
pub async fn output_of(deployment: &Deployment, program: &str, arguments: &[String]) -> std::io::Result<Output> {
    tokio::process::Command::from(users_program(deployment, program))
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .await
}

/// Starts another muaz that is to outlive this one. So it has no supervisor, and it has the whole environment.
pub fn detach(deployment: &Deployment, argv: &[String], log: File) -> Result<std::process::Child> {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).env_clear().envs(deployment.environment.iter()).stdin(Stdio::null());
    log.try_clone().and_then(|output| command.stdout(output).stderr(log).spawn()).at("run", &argv[0])
}

/// With the user's own rights and variables, less muaz's.
fn users_program(deployment: &Deployment, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(deployment.environment.iter().filter(|(name, _)| !is_muaz_variable(name)));
    command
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
    let tenant = deployment.tenant.as_ref().map(|tenant| tenant.limits);
    if cfg!(target_os = "linux") {
        Ok((files.is_some() || network != Network::Any).then_some(Confinement { files, network, external, tenant }))
    } else if network == Network::Any {
        Ok(None)
    } else {
        Err(unavailable("commands can be kept off the network only on Linux"))
    }
}

fn files(deployment: &Deployment, allowance: &Allowance) -> Result<Files> {
    sandbox_status(deployment)?;
    let scratch = allowance.scratch.clone();
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(scratch.join("tmp")).at("create", &scratch)?;
    let certificates = BASIC_VARIABLES.iter().filter(|name| name.contains("CA") || name.contains("CERT"));
    let certificates = certificates.filter_map(|name| deployment.environment.get(name)).map(PathBuf::from);
    let is_alone = deployment.external_sandbox || deployment.tenant.as_ref().is_some_and(|own| own.limits.own_mounts);
    Ok(Files {
        write: [allowance.workspace.clone(), scratch]
            .into_iter()
            .chain(is_alone.then(|| SHARED_MEMORY.into()))
            .collect(),
        read: certificates.chain([deployment.runtimes()]).chain(allowance.read.clone()).collect(),
        hidden: deployment.private_paths().into_iter().chain(deployment.per_scope_dirs()).collect(),
    })
}

/// The command, behind its supervisor and any confinement, with an empty environment.
fn supervised(
    deployment: &Deployment,
    allowance: &Allowance,
    dir: &Path,
    argv: &[&str],
) -> Result<tokio::process::Command> {
    let muaz = own_program().map_err(|error| cannot_start(argv, &error))?;
    let mut command = tokio::process::Command::new(&muaz);
    command.args([SUPERVISE, &std::process::id().to_string()]);
    if let Some(confinement) = confinement(deployment, allowance)? {
        let plan = serde_json::to_string(&confinement).map_err(|error| cannot_start(argv, &error.into()))?;
        command.arg(muaz).args([CONFINE, &plan]);
    }
    command.args(argv).current_dir(dir).env_clear();
    tenant::CHILD_STARTED.notify_one();
    Ok(command)
}

fn wrapped<'a>(own: &'a [(&str, &str)]) -> impl Iterator<Item = (String, &'a str)> {
    own.iter().map(|(name, value)| (format!("{WRAPPED}{name}"), *value))
}

fn cannot_start(argv: &[&str], error: &std::io::Error) -> Error {
    Code::Io.error(format_args!("cannot start `{}`: {error}", argv[0]))
}

fn is_basic(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    BASIC_VARIABLES.contains(&&*name) || PROXY_VARIABLES.contains(&&*name.to_uppercase())
}

fn fixed_variables(deployment: &Deployment, allowance: &Allowance) -> Vec<(&'static str, PathBuf)> {
    let own = [
        ("TMPDIR", allowance.scratch.join("tmp")),
        ("HOME", allowance.scratch.clone()),
        ("USER", USER_NAME.into()),
        ("LOGNAME", USER_NAME.into()),
    ];
    UNATTENDED
        .iter()
        .map(|(name, value)| (*name, value.into()))
        .chain(own.into_iter().filter(|_| deployment.hosted))
        .collect()
}

fn is_muaz_variable(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"MUAZ_")
}

/// On Linux this path still works after an upgrade has replaced the file.
fn own_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// For work that changes its thread for good.
#[cfg(target_os = "linux")]
fn on_own_thread<T: Send>(work: impl FnOnce() -> std::io::Result<T> + Send) -> std::io::Result<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, work)?.join().map_err(|_| std::io::ErrorKind::Other)?
    })
}

fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}
