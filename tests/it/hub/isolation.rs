//! What one tenant can reach of another. Every target is the test's own tenant, file or process.

use std::os::unix::fs::MetadataExt;

use super::*;

const NOBODY: u32 = 65534;
const BOBS: &str = "user-bob-3cf105295f918eb8f4dd";
const PRIVATE: &str = "private-to-bob";

/// Bob, with something private in every place that can hold it, and a command running.
struct Neighbour {
    session: String,
    gateway_pid: String,
    shell_pid: String,
    workspace: String,
    _turn: Events,
}

async fn neighbour(home: &Home, hub: &Gateway) -> Neighbour {
    let bob = with_shell(hub, "bob").await;
    bob.ok("PUT /api/secrets", json!({"name": PRIVATE, "value": PRIVATE})).await;
    bob.ok("POST /api/clients", json!({"name": PRIVATE})).await;
    let (session, workspace) = (bob.session().await, home.text_path(&format!("state.workspaces/{BOBS}")));
    let command = format!("echo {PRIVATE} | tee file ~/file; echo $$ >pid; sleep 600; : {PRIVATE}");
    home.model.script([calls([("shell", json!({"command": command}))])]);
    let _turn = bob.send(&session, PRIVATE).await;
    let pid = || home.read(&format!("{workspace}/pid"));
    eventually("the command runs", async || pid().ends_with('\n')).await;
    Neighbour { session, gateway_pid: pid_of(hub, "bob").await, shell_pid: pid().trim().into(), workspace, _turn }
}

/// Calls every route in the OpenAPI document with Bob's names.
async fn through_every_route(alice: &Gateway, bob: &Neighbour) {
    let (document, own) = (alice.get("/api/openapi.json").await, alice.session().await);
    let id = bob.session.rsplit('/').next().unwrap();
    let paths = document["paths"].as_object().unwrap();
    // Reads go first, as her own audit log then repeats the names that she tried.
    let routes = ["get", "post", "put", "patch", "delete"].into_iter().flat_map(|method| {
        paths
            .iter()
            .filter(move |(_, item)| item.get(method).is_some())
            .map(move |(path, _)| (method.to_uppercase(), path))
    });
    for (method, path) in routes {
        let fill = |part| match part {
            "{id}" => id,
            "{path}" => "file",
            part if part.starts_with('{') => PRIVATE,
            part => part,
        };
        let filled = path.split('/').map(fill).collect::<Vec<_>>().join("/");

        let response = alice.request(method.parse().unwrap(), &filled).send().await.unwrap();
        let (status, body) = (response.status(), response.text().await.unwrap());
        assert!(!status.is_server_error(), "{method} {path}: {body}");
        assert!(
            status.is_client_error() || !(path.contains("{id}") || body.contains(PRIVATE) || body.contains(id)),
            "{method} {path}: {body}"
        );
    }
    alice.refused(&format!("POST {}/messages", bob.session), json!({"text": "x"}), 404, "NOT_FOUND").await;
    alice.refused("POST /api/sessions", json!({"working_dir": bob.workspace}), 400, "INVALID_REQUEST").await;
    alice.refused("PUT /api/config", json!({"workspace_root": bob.workspace}), 400, "PINNED").await;
    alice.shell(&format!("ln -s {} link", bob.workspace)).await.unwrap();
    for path in ["link/file", &format!("..%2f{BOBS}%2ffile")] {
        let (status, body) = alice.call(&format!("GET {own}/files/{path}"), Value::Null).await;
        assert!(status >= 400 && body["error"].is_object(), "{path}: {body}");
    }
    for path in
        ["link/file", &format!("../{BOBS}/file"), &format!("/proc/{}/cmdline", bob.shell_pid), "/proc/self/environ"]
    {
        assert_lacks(alice.tool("read_file", json!({"path": path})).await.unwrap_err(), PRIVATE);
    }
}

async fn with_a_shell(home: &Home, hub: &Gateway, alice: &Gateway, bob: &Neighbour) {
    let work =
        "git init -q . && echo x >f && chmod +x f && cat <(nice cat f) && python3 -c 'import os; os.cpu_count()'";
    assert_eq!(alice.shell(work).await.unwrap(), "x\n[exit status 0]");
    let (root, workspace, own_pid) = (home.root.display(), &bob.workspace, pid_of(hub, "alice").await);
    let mut attempts = vec![
        format!("cat {workspace}/file"),
        format!("touch {workspace}/new"),
        format!("ls {root}/state.workspaces"),
        format!("cat {root}/state.scratch/{BOBS}/shell/file"),
        format!("cat {root}/state.scopes/user%3abob/secrets.json"),
        format!("ls {root}/state.scopes/user%3abob/sessions"),
        format!("cat {root}/state.scopes/user%3aalice/config.yaml"),
        format!("cat {root}/mounted/key"),
        format!(
            "python3 -c 'import ctypes as c, os; l = c.CDLL(None, use_errno=True); l.inotify_add_watch(l.inotify_init(), b\"{workspace}\", 256); print(os.strerror(c.get_errno()))'"
        ),
        format!("touch -c {workspace}/file"),
        "python3 -c 'import socket; socket.socket(socket.AF_UNIX)'".into(),
        format!("echo >/dev/tcp/{}", hub.url.trim_start_matches("http://").replace(':', "/")),
    ];
    for pid in [&bob.gateway_pid, &bob.shell_pid, &own_pid, &hub.pid().to_string()] {
        attempts.extend(
            ["cmdline", "environ", "mem", "fd/0", "cwd/file"].map(|file| format!("head -c 1 /proc/{pid}/{file}")),
        );
        attempts.extend([format!("kill -0 {pid}"), format!("renice -n 19 -p {pid}")]);
    }
    let script: String =
        attempts.iter().map(|attempt| format!("( {attempt} ) 2>&1 | tail -n 1 | grep . || echo silent\n")).collect();
    let output = alice.shell(&script).await.unwrap();
    assert_eq!(output.lines().count(), attempts.len() + 1, "{output}");
    for (attempt, said) in attempts.iter().zip(output.lines()) {
        let is_hidden = attempt.contains("/proc/") && said.contains("No such file");
        assert!(said.contains("denied") || said.contains("not permitted") || is_hidden, "{attempt}: {said}");
    }
    let listed = alice.shell("ls /proc").await.unwrap_or_default();
    assert!(listed.lines().all(|pid| pid != bob.shell_pid && pid != bob.gateway_pid), "{listed}");
    assert_lacks(alice.shell("env").await.unwrap(), "MUAZ_");
    assert!(is_alive(&bob.shell_pid));
}

async fn check(uid: Option<u32>, options: &str) {
    let home = deployment().await.without("MUAZ_MASTER_KEY").with("MUAZ_SHUTDOWN_GRACE_SECS", "0");
    home.write("mounted/key", KEY_A);
    let home =
        home.with("MUAZ_MASTER_KEY_FILE", &home.text_path("mounted/key")).with("MUAZ_MASTER_KEY_PREVIOUS", KEY_B);
    let home = if let Some(uid) = uid { home.run_by(uid).await } else { home };
    let hub = hub(&home, options).await;
    let (bob, alice) = (neighbour(&home, &hub).await, with_shell(&hub, "alice").await);
    with_a_shell(&home, &hub, &alice, &bob).await;
    through_every_route(&alice, &bob).await;
    assert_eq!(person(&hub, "bob").get(&bob.session).await["status"], "running");

    if rustix::process::geteuid().is_root() {
        let environment = home.read(&format!("/proc/{}/environ", bob.gateway_pid));
        assert_has(&environment, home.with("MUAZ_SCOPE", "user:bob").ok("scope-key").await.trim());
        ["MUAZ_MASTER", KEY_A, KEY_B, PROXY_SECRET, TOKEN].iter().for_each(|absent| assert_lacks(&environment, absent));
        let bobs = std::fs::metadata(&bob.workspace).unwrap().uid();
        let shared = alice.shell("id -u").await.unwrap().starts_with(&format!("{bobs}\n"));
        assert_eq!(shared, uid.is_some() || !options.is_empty(), "{}", hub.log());
    }
}

#[tokio::test]
async fn one_tenant_reaches_nothing_of_another() {
    check(None, "").await;
}

#[tokio::test]
async fn nor_when_they_share_the_hubs_uid() {
    check(None, "--uids none").await;
}

#[tokio::test]
async fn nor_under_an_ordinary_user() {
    check(rustix::process::geteuid().is_root().then_some(NOBODY), "").await;
}

#[tokio::test]
#[ignore = "needs Node.js, uv and the reference servers"]
async fn npm_servers_and_uv_work_within_a_tenants_confinement_and_limits() {
    let (npm, node, python) = (provided("TEST_NPM"), provided("TEST_NODE"), provided("TEST_PYTHON"));
    let home = deployment().await.with("MUAZ_RUNTIME_DIR", npm.rsplit_once('/').unwrap().0);
    let hub = hub(&home.with("PATH", &format!("{node}:/usr/bin:/bin")), "--uids none").await;
    let alice = with_shell(&hub, "alice").await;
    let uv = python.rsplit_once('/').unwrap().0;
    alice.shell(&format!("{uv}/uv venv --offline env && env/bin/python -V")).await.unwrap();
    assert_has(alice.shell("npm init -y && npm exec --offline -c 'node -p 6*7'").await.unwrap(), "\n42\n");
    let server = json!({"name": "files", "command": "npx", "args": ["--offline", "--prefix", npm, "mcp-server-filesystem", "."]});
    alice.ok("POST /api/connectors", server).await;
    assert_eq!(alice.ok("POST /api/connectors/files/discover", Value::Null).await["tools"], 14);
}

#[tokio::test]
async fn a_root_hubs_tenant_has_its_own_name_processes_and_shared_memory() {
    let home = deployment().await;
    let hub = hub(&home, "").await;
    let (alice, bob) = (with_shell(&hub, "alice").await, with_shell(&hub, "bob").await);
    assert_eq!(
        alice.shell("python3 -c 'import getpass; print(getpass.getuser())'").await.unwrap(),
        "muaz\n[exit status 0]"
    );
    if ["will share the hub's UID", "get no /proc"].iter().any(|warning| hub.log().contains(warning)) {
        return assert_has(alice.shell("ls /dev/shm").await.unwrap_err(), "denied");
    }
    let work = "whoami && id -gn && test ~muaz = ~ && grep -c VmRSS /proc/self/status && \
                python3 -c 'import multiprocessing as m; print(m.get_context(\"fork\").Pool(2).map(abs, [-7]))'";
    assert_eq!(alice.shell(work).await.unwrap(), "muaz\nmuaz\n1\n[7]\n[exit status 0]");

    let name = format!("/dev/shm/{}", uuid::Uuid::new_v4());
    alice.shell(&format!("echo mine > {name}")).await.unwrap();
    assert_eq!(alice.shell("cat /dev/shm/*").await.unwrap(), "mine\n[exit status 0]");
    assert_eq!(bob.shell("ls -A /dev/shm").await.unwrap(), "[exit status 0]");
    assert!(!std::path::Path::new(&name).exists());
    assert_lacks(home.read("/etc/passwd"), &home.text_path(""));
    assert_has(alice.shell("head -c 65M /dev/zero > /dev/shm/large").await.unwrap_err(), "No space");
}

#[tokio::test]
async fn a_tenants_own_urls_do_not_reach_this_machine() {
    let home = deployment().await;
    let hub = hub(&home, "").await;
    let alice = person(&hub, "alice");
    let profile = json!({"type": "openai-compatible", "default_model": "m", "base_url": home.model.url});
    alice.ok("PUT /api/models/own", profile).await;
    assert_has(alice.call("POST /api/models/own/test", Value::Null).await.1, "loopback address");
    assert!(home.model.requests().is_empty());
}

#[tokio::test]
async fn a_tenant_keeps_its_uid_and_can_read_what_the_operator_writes_for_it() {
    let home = deployment().await;
    if !rustix::process::geteuid().is_root() {
        return assert_has(home.fails("hub --port 0 --uids 20000-20001").await, "not root");
    }
    let hubs = [hub(&home, "--uids 20000-20001").await, hub(&home, "--uids 20000-20001").await];
    let alice = futures_util::future::join_all(hubs.iter().map(|hub| with_shell(hub, "alice"))).await;
    let uid = alice[0].shell("id -u").await.unwrap();
    assert_eq!(alice[1].shell("id -u").await.unwrap(), uid);
    assert_ne!(with_shell(&hubs[1], "bob").await.shell("id -u").await.unwrap(), uid);
    assert_eq!(status(&person(&hubs[0], "carol"), "GET /api/sessions").await, 503);

    let operator = home.with("MUAZ_SCOPE", "user:alice");
    operator.secret("KEY", "the-value").await;
    operator.ok("config set network none").await;
    operator.ok("hub token user:alice").await;
    assert_has(alice[0].get("/api/secrets").await, "KEY");
    assert_eq!(alice[0].get("/api/config").await["effective"]["network"], "none");
    alice[0].ok("DELETE /api/hub/tokens", Value::Null).await;

    std::fs::set_permissions(&home.root, PermissionsExt::from_mode(0o700)).unwrap();
    assert_has(home.fails("hub --port 0").await, "closed to other users");
}
