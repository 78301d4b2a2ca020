use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{Gateway, Model, PATIENCE, TOKEN, Value, eventually};

/// An install in a temporary directory: `state/` is muaz's home, and `work/` the current directory.
#[derive(Clone)]
pub struct Home {
    pub root: PathBuf,
    pub model: Model,
    pub env: BTreeMap<String, String>,
    pub program: PathBuf,
    pub uid: Option<u32>,
    _dir: Arc<tempfile::TempDir>,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Home {
    /// With the scripted model as its default profile.
    pub async fn new() -> Self {
        let home = Self::empty().await;
        home.profile("type: openai-compatible");
        home
    }

    pub async fn empty() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("work")).unwrap();
        let env = [
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("HOME", root.to_str().unwrap()),
            ("MUAZ_HOME", root.join("state").to_str().unwrap()),
            ("MUAZ_GATEWAY_TOKEN", TOKEN),
            // Keeps the tests away from the developer's keychain, and from any cloud's metadata service.
            ("DBUS_SESSION_BUS_ADDRESS", "unix:path=/nonexistent"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
            ("MUAZ_NODE_MIRROR", "http://127.0.0.1:1"),
            ("MUAZ_UV_MIRROR", "http://127.0.0.1:1"),
            ("HF_ENDPOINT", "http://127.0.0.1:1"),
            ("TYPESAFE_BASE_URL", "http://127.0.0.1:1"),
            // No name is looked up beyond the hosts file.
            ("RES_OPTIONS", "attempts:0"),
            ("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
            ("AWS_SECRET_ACCESS_KEY", "dummy-secret-access-key"),
            ("AWS_REGION", "us-east-1"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let program = env!("CARGO_BIN_EXE_muaz").into();
        Self { root, model: Model::start().await, env: env.into(), program, uid: None, _dir: Arc::new(dir) }
    }

    /// A hosted scope, which gets its model from the deployment and works in `work/`.
    pub async fn hosted(scope: &str) -> Self {
        let home = Self::new().await;
        home.write("defaults/models.yaml", home.read("state/models.yaml"));
        std::fs::remove_dir_all(home.path("state")).unwrap();
        let (defaults, work) = (home.text_path("defaults"), home.text_path("work"));
        home.with("MUAZ_SCOPE", scope).with("MUAZ_DEFAULTS_DIR", &defaults).with("MUAZ_WORKSPACE_ROOT", &work)
    }

    /// The same install, with one more variable.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut home = self.clone();
        home.env.insert(name.into(), value.into());
        home
    }

    /// Able to reach registries as this machine does.
    pub fn online(&self) -> Self {
        let wanted = ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "HTTPS_PROXY", "NO_PROXY"];
        let mut home = self.without("RES_OPTIONS");
        home.env.extend(std::env::vars().filter(|(name, _)| wanted.contains(&&*name.to_uppercase())));
        home
    }

    /// The same install, with all its files given to another user, who runs it.
    pub async fn run_by(&self, uid: u32) -> Self {
        // The build directory may be closed to other users.
        std::fs::copy(&self.program, self.path("muaz")).unwrap();
        let home = Self { program: self.path("muaz"), uid: Some(uid), ..self.clone() };
        home.walk("").iter().for_each(|path| std::os::unix::fs::chown(path, Some(uid), Some(uid)).unwrap());
        // Another test's child may hold the new file open for an instant, between its fork and its exec.
        eventually("the copy runs", async || home.command(&["--version"]).output().await.is_ok()).await;
        home
    }

    pub fn without(&self, name: &str) -> Self {
        let mut home = self.clone();
        home.env.remove(name);
        home
    }

    /// Makes the scripted model the only profile, with these settings.
    pub fn profile(&self, settings: &str) {
        let profile = format!("{{base_url: '{}/v1', default_model: mock, {settings}}}", self.model.url);
        self.write("state/models.yaml", format!("profiles:\n  main: {profile}\n"));
    }

    pub fn config(&self, yaml: &str) {
        self.write("state/config.yaml", yaml);
    }

    pub fn agent(&self, name: &str, yaml: &str) {
        self.write(&format!("state/plugins/local/agents/{name}.yaml"), yaml);
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub fn text_path(&self, relative: &str) -> String {
        self.path(relative).display().to_string()
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        std::fs::write(self.path(relative), content).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, relative: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(relative)).unwrap_or_default()).into()
    }

    /// Every file and directory under a path.
    pub fn walk(&self, relative: &str) -> Vec<PathBuf> {
        let walk = ignore::WalkBuilder::new(self.path(relative)).standard_filters(false).build();
        walk.flatten().map(ignore::DirEntry::into_path).collect()
    }

    /// The names and contents of everything under a path.
    pub fn dump(&self, relative: &str) -> String {
        let show = |path: &Path| format!("{}\n{}\n", path.display(), self.read(path.to_str().unwrap()));
        self.walk(relative).iter().map(|path| show(path)).collect()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).env_clear().envs(&self.env).current_dir(self.path("work")).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    pub async fn run(&self, line: &str, input: &str) -> Ran {
        let words = shlex::split(line).unwrap();
        let mut child = self.command(&words.iter().map(String::as_str).collect::<Vec<_>>()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
        let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await.expect(line).unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    /// Runs a command that must succeed, and gives its output.
    pub async fn ok(&self, line: &str) -> String {
        let ran = self.run(line, "").await;
        assert_eq!(ran.code, 0, "muaz {line}: {}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json")).await).unwrap()
    }

    /// Runs a command that must fail, and gives its errors.
    pub async fn fails(&self, line: &str) -> String {
        let ran = self.run(line, "").await;
        assert_eq!(ran.code, 1, "muaz {line}: {}{}", ran.stdout, ran.stderr);
        ran.stderr
    }

    pub async fn secret(&self, name: &str, value: &str) {
        let ran = self.run(&format!("secret set {name}"), value).await;
        assert_eq!(ran.code, 0, "{}", ran.stderr);
    }

    pub async fn gateway(&self) -> Gateway {
        Gateway::start(self).await
    }
}
