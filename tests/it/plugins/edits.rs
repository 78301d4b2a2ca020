//! Editing and removing what the user has authored, without loss and without a gain of access.

use super::*;

#[tokio::test]
async fn an_editor_saves_over_no_change_that_was_made_while_it_was_open() {
    let home = Home::new().await;
    let files = [
        ("agents edit a", "agents/a.yaml", "prompt: old\n".to_owned()),
        ("skills edit s", "skills/s/SKILL.md", skill("old", "")),
    ];
    for (command, path, content) in files {
        let path = format!("state/plugins/local/{path}");
        home.write(&path, &content);
        let editor = format!("echo '# theirs' >> {}; echo '# mine' >>", home.text_path(&path));
        let refusal = home.with("EDITOR", &editor).with("TMPDIR", &home.text_path("work")).fails(command).await;
        assert_has(&refusal, "has changed since you opened it");
        assert_eq!(home.read(&path), format!("{content}# theirs\n"));
        let kept = refusal.split_once("kept in ").unwrap().1.lines().next().unwrap().trim_end_matches('.');
        assert_eq!(home.read(kept), format!("{content}# mine\n"));
    }
}

#[tokio::test]
async fn a_copy_of_a_hidden_agent_does_not_replace_the_users_own() {
    let home = Home::new().await;
    home.agent("starter", "prompt: mine\n");
    let editing = home.with("EDITOR", "echo '# more' >>").with("TMPDIR", &home.text_path("work"));
    assert_has(editing.fails("agents edit @builtin/starter").await, "you already have the agent `starter`");
    assert_eq!(home.read("state/plugins/local/agents/starter.yaml"), "prompt: mine\n");
}

#[tokio::test]
async fn a_copy_keeps_no_part_of_what_an_untrusted_plugin_asks_for() {
    let home = Home::new().await;
    let agent = "tools: {built_in: {shell: auto, write_file: auto}}";
    author(
        &home,
        "p",
        "1",
        &[("agents/a.yaml", agent), ("skills/s/SKILL.md", &skill("s", "allowed-tools: Bash Write"))],
    );
    home.ok("plugins install ./p").await;
    let gateway = home.gateway().await;
    let partial = json!({"yaml": "tools: {built_in: {shell: auto}}"});
    assert_has(gateway.refused("PUT /api/agents/a", partial, 403, "UNTRUSTED").await, "asks for: shell;");
    gateway
        .refused("PUT /api/skills/s", json!({"markdown": skill("s", "allowed-tools: shell")}), 403, "UNTRUSTED")
        .await;
    gateway.ok("PUT /api/agents/a", json!({"yaml": "tools: {built_in: {edit_file: auto}}"})).await;
    // From here on it is the user's own.
    gateway.ok("PUT /api/agents/a", json!({"yaml": agent})).await;
}

#[tokio::test]
async fn the_default_agent_stays_unless_another_takes_its_name() {
    let home = Home::new().await;
    author(&home, "p", "1", &[("agents/a.yaml", "")]);
    home.agent("a", "");
    home.ok("config set default_agent a").await;
    assert_has(home.fails("agents remove a").await, "`a` is the default agent");
    home.ok("plugins install ./p").await;
    home.ok("agents remove a").await;
    for command in ["plugins disable p", "plugins remove p"] {
        assert_has(home.fails(command).await, "`a` is the default agent");
    }
    assert_eq!(home.json("agents show a").await["plugin"], "p");
}

#[tokio::test]
async fn a_removed_agent_holds_on_to_no_profile() {
    let home = Home::new().await;
    author(&home, "p", "1", &[("agents/theirs.yaml", "")]);
    home.ok("plugins install ./p").await;
    ["mine", "starter"].iter().for_each(|name| home.agent(name, ""));
    for agent in ["mine", "starter", "@p/theirs"] {
        home.ok(&format!("models bind {agent} --profile main")).await;
    }
    for command in ["agents remove mine", "agents remove starter", "plugins remove p"] {
        home.ok(command).await;
    }
    assert_eq!(home.json("models list").await[0]["agents"], json!({"starter": null}));
}

#[tokio::test]
async fn showing_an_agent_names_its_missing_skills_and_writes_nothing() {
    let home = Home::new().await;
    home.agent("a", "skills: {allow: [verify-and-debug, nothing]}");
    assert_eq!(home.json("agents show a").await["warnings"], json!(["agent `a`: there is no skill `nothing`"]));
    assert!(!home.path("state/cache").exists());
}

#[tokio::test]
async fn a_new_skill_is_one_that_other_hosts_load() {
    let home = Home::new().await;
    for name in ["Notes", "my_notes", "a--b", "notes-"] {
        assert_has(home.fails(&format!("skills create {name} --description x")).await, "Agent Skills format");
    }
    assert_has(home.fails(&format!("skills create a --description {}", "é".repeat(1025))).await, "1,024 characters");
    home.ok(&format!("skills create notes-2 --description {}", "é".repeat(1024))).await;
}

#[tokio::test]
async fn the_users_own_plugin_shows_no_key_among_a_connectors_arguments() {
    let home = Home::new().await;
    let entry = json!([{"name": "c", "command": ["server", "--api-key", "hunter2"], "env": {"KEY": "hunter2"}}]);
    home.write("state/plugins/local/mcp.json", entry.to_string());
    let shown = home.json("plugins show local").await;
    assert_eq!(shown["contents"][0]["asks_for"], "KEY=[hidden] server --api-key [hidden]");
}

#[tokio::test]
async fn a_skill_that_is_not_utf_8_is_named_rather_than_misread() {
    let home = Home::new().await;
    home.write("state/plugins/local/skills/s/SKILL.md", b"---\ndescription: caf\xe9\n---\n");
    assert_has(&home.json("skills show s").await["error"], "skills/s/SKILL.md: line 2 is not UTF-8");
}
