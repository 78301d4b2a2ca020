//! `purge-scope`, `doctor`, `export`, `import` and `scopes list` on files, and the stored formats.

use crate::secrets::key_sent;
use crate::support::*;

/// Gives a scope one of everything, each marked with the scope's name.
pub async fn populate(home: &Home) {
    let mark = format!("mark-of-{}", home.env["MUAZ_SCOPE"]);
    home.secret("S", &format!("secret-{mark}")).await;
    home.ok(&format!("agents create {mark} --prompt x")).await;
    home.model
        .script([calls([("memory", json!({"notebook": "global", "action": "append", "text": mark}))]), says("ok")]);
    home.ok(&format!("run --allow memory {mark}")).await;
}

/// All that a scope holds, in a form that does not depend on the store.
pub async fn contents(home: &Home) -> Vec<Value> {
    let mut contents = vec![
        home.json("audit").await,
        home.json("usage").await,
        home.json("secret list").await,
        home.json("agents list").await,
    ];
    for info in home.json("sessions list").await.as_array().unwrap() {
        contents.push(home.json(&format!("sessions show {}", info["id"].as_str().unwrap())).await);
    }
    contents
}

/// Purges scope `a` while its gateway is in the middle of a turn, and checks that `ab` is as it was.
pub async fn purge_mid_turn(home: &Home) {
    let home = home.without("MUAZ_WORKSPACE_ROOT").with("MUAZ_MASTER_KEY", KEY_A);
    let neighbour = home.with("MUAZ_SCOPE", "ab");
    populate(&home).await;
    populate(&neighbour).await;
    let before = contents(&neighbour).await;
    home.ok("config set tools.built_in.shell auto").await;
    home.model.script([calls([("shell", json!({"command": "while :; do date > busy; sleep 0.1; done"}))])]);
    let mut gateway = home.gateway().await;
    let _events = gateway.send(&gateway.session().await, "go").await.until("tool_started").await;

    let keyless = home.without("MUAZ_MASTER_KEY");
    assert_has(keyless.fails("purge-scope").await, "--yes");
    let (dry, receipt) = (keyless.json("purge-scope --dry-run").await, keyless.json("purge-scope --yes").await);
    assert_eq!(["documents", "sessions", "secrets"].map(|kind| &receipt[kind]), [3, 2, 1]);
    assert_eq!(dry, receipt);
    assert_eq!(gateway.exit_code().await, Some(1));
    assert_has(gateway.log(), "has been purged");
    assert_has(keyless.fails("purge-scope --yes").await, "has nothing stored");
    assert!(!home.path("state.workspaces/a").exists() && !home.path("state.scratch/a").exists());
    assert_eq!(contents(&neighbour).await, before);
    assert_eq!(
        home.json("scopes list").await.as_array().unwrap().iter().map(|found| &found["scope"]).collect::<Vec<_>>(),
        ["ab"]
    );
}

#[tokio::test]
async fn a_purge_leaves_nothing_of_its_scope_and_all_of_the_next() {
    let home = Home::hosted("a").await;
    purge_mid_turn(&home).await;
    assert!(!home.path("state.scopes/a").exists());
}

#[tokio::test]
async fn an_interrupted_purge_is_finished_by_another_and_spares_what_muaz_did_not_make() {
    let home = Home::new().await;
    home.secret("S", "a-value").await;
    home.write("state/notes.txt", "the user's");
    home.write("state/runtimes/node", "shared");
    let mut first = home.command(&["purge-scope", "--yes"]).spawn().unwrap();
    eventually("the scope is marked", async || home.read("state/store.json").contains("purging")).await;
    first.kill().await.unwrap();
    assert_has(home.fails("gateway --port 0").await, "run `muaz purge-scope` again");
    home.ok("purge-scope --yes").await;
    let mut left = home.walk("state");
    left.sort();
    assert_eq!(left, ["state", "state/notes.txt", "state/runtimes", "state/runtimes/node"].map(|path| home.path(path)));
}

#[tokio::test]
async fn an_import_adds_what_is_missing_and_overwrites_nothing() {
    let source = Home::hosted("a").await.with("MUAZ_MASTER_KEY", KEY_A);
    populate(&source).await;
    source.ok("config set port 1").await;
    source.ok("export ../bare.jsonl").await;
    source.ok("export ../all.jsonl --with-secrets").await;
    assert_has(source.fails("export ../all.jsonl").await, "already exists");
    assert_lacks(source.read("bare.jsonl"), "aes-256-gcm");
    assert_lacks(source.read("all.jsonl"), "secret-mark");

    let target = source.with("MUAZ_SCOPE", "b");
    source.write("cut.jsonl", source.read("all.jsonl").replace("{\"end\":{}}\n", ""));
    assert_has(target.fails("import ../cut.jsonl").await, "cut short");
    assert_has(target.with("MUAZ_MASTER_KEY", KEY_B).fails("import ../all.jsonl").await, "is under key");
    assert!(!source.path("state.scopes/b").exists());
    target.write("state.scopes/b/config.yaml", "port: 2");
    target.ok("import ../all.jsonl").await;
    assert_has(
        target.ok("import ../all.jsonl").await,
        "Imported 0 documents, 0 sessions, 0 audit records, 0 usage records and 0 secrets",
    );
    assert_eq!(contents(&target).await, contents(&source).await);
    assert_eq!(
        [target.read("state.scopes/b/config.yaml"), key_sent(&target, "S").await.unwrap()],
        ["port: 2", "secret-mark-of-a"]
    );
}

#[tokio::test]
async fn doctor_reports_everything_says_how_to_fix_it_and_writes_nothing() {
    let home = Home::hosted("a").await.with("MUAZ_MASTER_KEY", KEY_A).with("MUAZ_NETWORK", "none");
    let report = home.ok("doctor --offline").await;
    for part in [
        "a (hosted)",
        "survives a restart",
        "encrypted, in the store; key ",
        "\"none\" (from MUAZ_NETWORK)",
        "sandbox",
        "not tried",
    ] {
        assert_has(&report, part);
    }
    assert!(home.model.requests().is_empty() && !home.path("state.scopes").exists());
    assert_has(home.with("MUAZ_STORE", "memory").ok("doctor --offline").await, "does not survive a restart");

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let profiles = format!(
        "dead: {{type: openai, default_model: x, base_url: 'http://{closed}'}}, keyed: {{type: openai, default_model: x}}"
    );
    home.write("defaults/models.yaml", format!("profiles: {{{profiles}}}"));
    let ran = home.with("MUAZ_LOCAL_MODEL_ACCESS", "host_gateway").run("doctor --json", "").await;
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let fixes: Vec<_> = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["ok"] == false)
        .map(|check| &check["fix"])
        .collect();
    assert_eq!((ran.code, fixes.len()), (1, 2));
    assert_has(fixes[0], "muaz secret set OPENAI_API_KEY");
    assert_has(fixes[1], "host.docker.internal");
}

#[tokio::test]
async fn doctor_misses_the_secrets_that_the_gateway_would() {
    let home = Home::new().await;
    home.ok(&format!(
        "models set main --type openai-compatible --model x --base-url '{}?key=${{MINE}}'",
        home.model.url
    ))
    .await;
    let with_variable = home.with("MINE", "a-value");
    assert_has(with_variable.ok("doctor --offline").await, "local (personal)");
    for home in [home, with_variable.with("MUAZ_BLOCKED_TOOLS", "shell")] {
        assert_has(home.run("doctor --offline", "").await.stdout, "${MINE} is not set");
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let home = Home::new().await;
    home.write("state/store.json", "{\"format\": 2}");
    assert_has(home.fails("sessions list").await, "has format 2, and this muaz reads up to 1");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn scopes_are_not_kept_beside_a_mount_point() {
    let home = Home::hosted("a").await.with("MUAZ_STORE", "/proc");
    assert_has(home.fails("sessions list").await, "/proc is a mount point");
}

/// Checks a scope that holds `tests/samples`: its secret opens, and its pending approval can be taken.
pub async fn check_sample(home: &Home) {
    let session = home.json("sessions list").await[0]["id"].clone();
    let shown = home.json(&format!("sessions show {}", session.as_str().unwrap())).await;
    let expected: Value = serde_json::from_str(include_str!("../samples/format-1/events.json")).unwrap();
    assert_eq!((&shown["events"], &shown["title"]), (&expected, &json!("A sample session")));
    assert_eq!(shown["pending_approvals"][0]["name"], "shell");
    assert_eq!(home.json("usage").await[0]["input_tokens"], 500);
    assert_eq!(home.json("audit").await.as_array().unwrap().len(), 6);
    assert_eq!(key_sent(home, "service/key").await.unwrap(), "the-sample-value");
}

#[tokio::test]
async fn what_format_1_stored_still_opens() {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/format-1");
    let files = Home::hosted("sample").await.with("MUAZ_MASTER_KEY", KEY_A);
    for path in files.walk(&format!("{samples}/files")).iter().filter(|path| path.is_file()) {
        let relative = path.strip_prefix(format!("{samples}/files")).unwrap();
        files.write(&format!("state.scopes/sample/{}", relative.display()), std::fs::read(path).unwrap());
    }
    check_sample(&files).await;

    let imported = files.with("MUAZ_SCOPE", "imported");
    imported.ok(&format!("import '{samples}/export.jsonl'")).await;
    check_sample(&imported).await;
}

#[tokio::test]
async fn a_scope_whose_own_record_is_damaged_is_named_and_can_be_purged() {
    let home = Home::new().await;
    let damaged = home.with("MUAZ_SCOPE", "damaged");
    damaged.ok("config set retention_days 9").await;
    damaged.write("state.scopes/damaged/store.json", "{");
    assert_has(home.fails("scopes list").await, "damaged: the store's store.json is damaged");
    assert_eq!(damaged.json("purge-scope --yes").await["documents"], 1);
    assert_lacks(home.ok("scopes list").await, "damaged");

    damaged.write("state.scopes/damaged/store.json", r#"{"format": 99}"#);
    assert_has(damaged.fails("purge-scope --yes").await, "format 99");
}
