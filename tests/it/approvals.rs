//! Who decides whether a call runs: levels, patterns, people, and the agent that delegated.

use crate::support::*;

fn shell(command: &str) -> Reply {
    calls([("shell", json!({"command": command}))])
}

#[tokio::test]
async fn an_edit_shows_its_diff_and_each_decision_is_taken_once() {
    let home = Home::new().await;
    home.write("work/f", "one\n");
    let edit = |old: &str, new: &str| ("edit_file", json!({"path": "f", "old": old, "new": new}));
    home.model.script([calls([edit("one", "two"), edit("two", "three")]), says("ok")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;

    let first = gateway.say(&session, "go").await;
    assert_eq!((first.status(), &*home.read("work/f")), ("awaiting_approval", "one\n"));
    assert_eq!(gateway.get(&session).await["pending_approvals"], json!([first.one("approval_required")]));
    gateway.refused(&format!("POST {session}/approvals/other"), json!({"decision": "allow"}), 404, "NOT_FOUND").await;
    let second = gateway.decide(&session, &first, "allow").await;
    assert_eq!(second.one("approval_required")["diff"], "--- f\n+++ f\n@@ -1 +1 @@\n-two\n+three\n");
    gateway
        .refused(&format!("POST {session}/approvals/call_0"), json!({"decision": "deny"}), 409, "ALREADY_DECIDED")
        .await;
    let last = gateway.decide(&session, &second, "deny").await;
    assert_eq!((last.status(), &*home.read("work/f")), ("completed", "two\n"));

    let audit = home.json("audit").await;
    let outcomes: Vec<_> = audit.as_array().unwrap().iter().rev().map(|record| &record["outcome"]).collect();
    assert_eq!(outcomes, ["allow", "ok", "deny", "denied"]);
}

#[tokio::test]
async fn allow_session_covers_that_tool_or_that_exact_command() {
    let home = Home::new().await;
    let write = |path: &str| calls([("write_file", json!({"path": path, "content": ""}))]);
    home.model.script([
        write("a"),
        write("b"),
        shell("echo x >> n"),
        shell("echo x >> n"),
        shell("echo y >> n"),
        write("c"),
    ]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let asked = gateway.decide(&session, &gateway.say(&session, "go").await, "allow_session").await;
    let asked = gateway.decide(&session, &asked, "allow_session").await;
    assert_eq!(asked.one("approval_required")["arguments"]["command"], "echo y >> n");
    assert!(home.path("work/b").exists() && home.read("work/n") == "x\nx\n");
    assert_eq!(gateway.say(&gateway.session().await, "elsewhere").await.status(), "awaiting_approval");
}

#[tokio::test]
async fn a_new_message_or_a_cancel_denies_what_was_pending() {
    let home = Home::new().await;
    home.model.script([shell("touch a"), shell("touch b")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    gateway.say(&session, "go").await;
    assert_eq!(gateway.say(&session, "no, do this").await.status(), "awaiting_approval");
    assert_eq!(home.model.messages()[2]["content"], "denied, so it did not run: the user sent a new message");
    gateway.ok(&format!("POST {session}/cancel"), Value::Null).await;
    let stored = gateway.get(&session).await;
    assert_eq!(
        (&stored["status"], &stored["pending_approvals"], home.walk("work").len()),
        (&json!("cancelled"), &json!([]), 1)
    );
}

#[tokio::test]
async fn access_is_decided_again_just_before_the_call() {
    let home = Home::new().await;
    home.model.script([shell("touch a"), says("ok")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let asked = gateway.say(&session, "go").await;
    home.config("tools: {blocked: [shell]}");
    assert_has(gateway.decide(&session, &asked, "allow").await.one("tool_result"), "turned off");
    assert!(!home.path("work/a").exists());
}

#[tokio::test]
async fn the_first_entry_that_names_a_level_decides() {
    let home = Home::new().await;
    home.config("tools: {default: off, blocked: [search], built_in: {shell: auto, edit_file: off}}");
    home.agent(
        "a",
        "network: none\ntools: {default: auto, built_in: {search: auto, web_search: auto, edit_file: ask}}",
    );
    let gateway = home.gateway().await;
    let levels = async |agent: &str| {
        let tools = gateway.get(&format!("/api/tools?agent={agent}")).await;
        let level = |name: &str| {
            tools["items"].as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap()["level"].clone()
        };
        ["search", "web_search", "edit_file", "shell", "write_file", "memory"].map(level)
    };
    assert_eq!(levels("a").await, ["off", "off", "ask", "auto", "ask", "auto"]);
    assert_eq!(levels("starter").await, ["off", "ask", "off", "auto", "ask", "off"]);
}

#[tokio::test]
async fn allow_when_passes_only_what_it_names() {
    let home = Home::new().await;
    home.config(
        "tools:\n  built_in:\n    shell: {level: ask, allow_when: [program=ls, 'echo hi*']}\n    \
         write_file: {level: ask, allow_when: [dir=out, 'docs/*.md']}",
    );
    home.write("work/out/x", "");
    home.write("work/docs/x", "");
    std::os::unix::fs::symlink("..", home.path("work/out/up")).unwrap();
    let gateway = home.gateway().await;
    let commands = [
        ("ls -l", true),
        ("echo hi there", true),
        ("lsof", false),
        ("ls; id", false),
        ("echo hi $(id)", false),
        ("A=b ls", false),
    ];
    let paths =
        [("out/new/f", true), ("docs/a.md", true), ("out/up/f", false), ("outer", false), ("docs/../a.md", false)];
    let commands = commands.map(|(command, passes)| ("shell", json!({"command": command}), passes));
    let paths = paths.map(|(path, passes)| ("write_file", json!({"path": path, "content": ""}), passes));
    for (tool, arguments, passes) in commands.into_iter().chain(paths) {
        home.model.script([calls([(tool, arguments.clone())])].into_iter().chain(passes.then(|| says("ok"))));
        let events = gateway.say(&gateway.session().await, "go").await;
        assert_eq!(events.status(), if passes { "completed" } else { "awaiting_approval" }, "{arguments}");
    }
}

#[tokio::test]
async fn a_delegated_agent_has_no_more_access_than_its_caller_and_its_approvals_survive_a_kill() {
    let home = Home::new().await;
    home.agent("starter", "tools: {built_in: {delegate: auto, write_file: off}}");
    home.agent("helper", "prompt: You help.\ntools: {built_in: {shell: auto, write_file: auto}}");
    let delegate = |agent: &str| calls([("delegate", json!({"agent": agent, "task": "do it"}))]);
    home.model.script([delegate("nobody"), delegate("helper"), shell("echo x >> n"), says("helped"), says("ok")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let asked = gateway.say(&session, "go").await;
    assert_has(asked.one("tool_result"), "the agents are: helper, starter");
    assert_eq!(asked.one("approval_required")["name"], "shell");
    assert_lacks(&home.model.last().body["tools"], "write_file");
    let child = format!("/api/sessions/{}", asked.one("tool_started")["session"].as_str().unwrap());
    gateway
        .refused(&format!("POST {child}/approvals/call_0"), json!({"decision": "allow"}), 400, "INVALID_REQUEST")
        .await;
    gateway.kill().await;

    let gateway = home.gateway().await;
    let events = gateway.decide(&session, &asked, "allow").await;
    assert_eq!(
        (events.status(), &events.one("tool_result")["output"], &*home.read("work/n")),
        ("completed", &json!("helped"), "x\n")
    );
    gateway.ok(&format!("DELETE {session}"), Value::Null).await;
    assert_eq!(gateway.get("/api/sessions").await["items"], json!([]));
}

#[tokio::test]
async fn an_approved_write_does_not_replace_what_its_diff_never_showed() {
    let home = Home::new().await;
    home.write("work/f", "old\n");
    home.model.script([calls([("write_file", json!({"path": "f", "content": "new\n"}))]), says("ok")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let asked = gateway.say(&session, "go").await;
    home.write("work/f", "old\nprecious\n");
    assert_has(gateway.decide(&session, &asked, "allow").await.one("tool_result"), "has changed since");
    assert_eq!(home.read("work/f"), "old\nprecious\n");
}

#[tokio::test]
async fn an_approval_can_be_given_up_when_its_agent_is_gone() {
    let home = Home::new().await;
    home.agent("a", "");
    home.model.script([shell("true")]);
    let gateway = home.gateway().await;
    let session = gateway.session_with(json!({"agent": "a"})).await;
    gateway.say(&session, "go").await;
    home.ok("agents remove a").await;
    gateway.ok(&format!("POST {session}/cancel"), Value::Null).await;
    assert_eq!(gateway.get(&session).await["status"], "cancelled");
}

#[tokio::test]
async fn a_session_outlives_its_directory_but_an_approval_for_that_directory_does_not() {
    let home = Home::hosted("a").await;
    home.write("work/sub/f", "");
    home.model.script([shell("touch first"), says("ok"), shell("touch second"), says("ok")]);
    let gateway = home.gateway().await;
    let session = gateway.session_with(json!({"working_dir": "sub"})).await;
    let asked = gateway.say(&session, "go").await;
    std::fs::remove_dir_all(home.path("work/sub")).unwrap();
    assert_has(gateway.decide(&session, &asked, "allow").await.one("tool_result"), "is gone");

    let asked = gateway.say(&session, "again").await;
    assert_has(asked.one("notice"), "so the session goes on in");
    gateway.decide(&session, &asked, "allow").await;
    assert_eq!(home.walk("work")[1..], [home.path("work/second")]);
}
