//! `run`, `sessions`, `agents`, `models` and the conventions that every command keeps.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[tokio::test]
async fn run_takes_piped_input_and_prints_only_the_reply() {
    let home = Home::new().await;
    home.model.script([
        delta(json!({"content": "Looking."})).then(calls([("list_dir", json!({}))])),
        says("Done \x1b[2J\u{9b}"),
    ]);
    let ran = home.run("run 'Review this'", "the diff\n").await;
    assert_eq!((ran.code, &*ran.stdout), (0, "Done \\u001b[2J\\u009b\n"));
    assert_eq!(home.model.messages()[0]["content"], "Review this\n\nthe diff");

    let id = home.json("sessions list").await[0]["id"].as_str().unwrap().to_owned();
    home.model.script([says("exact\u{9b}")]);
    let again = home.json(&format!("run --session {} more", &id[..8])).await;
    assert_eq!([&again["session"], &again["status"], &again["text"]], [&*id, "completed", "exact\u{9b}"]);
    assert_has(home.ok(&format!("sessions show {id}")).await, "## user\n\nmore");
    let exported: Value = serde_json::from_str(&home.ok(&format!("sessions export {id}")).await).unwrap();
    assert_eq!(exported["events"].as_array().unwrap().len(), 12);
    home.ok(&format!("sessions delete {id}")).await;
    assert_has(home.fails(&format!("sessions show {id}")).await, "there is no session");
}

#[tokio::test]
async fn run_denies_what_no_allow_covers() {
    let home = Home::new().await;
    let step =
        || calls(["touch a", "touch b; touch c", "mkdir d"].map(|command| ("shell", json!({"command": command}))));
    home.model.script([step(), says("ok"), step(), says("ok")]);
    home.ok("run --allow 'shell:touch *' go").await;
    assert_eq!(home.walk("work")[1..], [home.path("work/a")]);
    home.ok("run --allow shell go").await;
    assert_eq!(home.walk("work").len(), 5);
}

#[tokio::test]
async fn misuse_is_status_2_and_help_opens_nothing() {
    let home = Home::empty().await;
    for line in
        ["run", "run --allow shel x", "nonsense", "models set x", "secret set NAME the-value", "--resume models list"]
    {
        let ran = home.run(line, "").await;
        assert_eq!((ran.code, &*ran.stdout), (2, ""), "{line}");
        assert_lacks(ran.stderr, "the-value");
    }
    let broken = home.with("MUAZ_STORE", "nonsense");
    let help = broken.ok("--help").await;
    let commands = help.split("Commands:\n").nth(1).unwrap().lines().map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        assert_has(broken.ok(&format!("{command} --help")).await, "Example");
    }
    assert_has(broken.ok("completions zsh").await, "purge-scope");
    assert_eq!(
        home.fails("run hi").await,
        "error: no model is set up\n\nhint: run `muaz auth`, or set a vendor's key such as ANTHROPIC_API_KEY\n"
    );
    assert!(!home.path("state").exists());
}

#[tokio::test]
async fn models_are_set_bound_and_removed_and_comments_stay() {
    let home = Home::empty().await;
    assert_eq!(home.with("OPENAI_API_KEY", "sk-from-env").json("models list").await[0]["source"], "environment");
    home.write("state/models.yaml", "# mine\n");
    home.ok("models set a --type anthropic --model one --api-key sk-literal").await;
    home.ok("models set b --type openai-compatible --model two --base-url http://localhost:1/v1 --api-key '${B}'")
        .await;
    for line in ["set-model a three", "default b", "bind starter --profile a --model four"] {
        home.ok(&format!("models {line}")).await;
    }
    let expected = "# mine\nprofiles:\n  a:\n    type: anthropic\n    default_model: three\n    api_key: ${models/a/api_key}\n  b:\n    \
                    type: openai-compatible\n    default_model: two\n    base_url: http://localhost:1/v1\n    api_key: ${B}\ndefault: b\n\
                    agents:\n  starter:\n    profile: a\n    model: four\n";
    assert_eq!(home.read("state/models.yaml"), expected);
    assert_has(home.fails("models default c").await, "no profile `c`");
    assert_has(home.fails("models set c --type openai-compatible --model x").await, "needs a `base_url`");
    for line in ["unbind starter", "remove a", "remove b"] {
        home.ok(&format!("models {line}")).await;
    }
    assert_eq!([home.json("models list").await, home.json("secret list").await], [json!([]), json!([])]);
    assert_has(home.read("state/models.yaml"), "# mine");
}

#[tokio::test]
async fn agents_are_created_edited_and_listed_even_beside_a_broken_one() {
    let home = Home::new().await;
    home.ok("agents create triage --description 'Sorts: things' --prompt 'You sort.'").await;
    assert_has(home.fails("agents create triage").await, "already have");
    home.agent("broken", "tools:\n  built_in:\n    shel: auto\n");
    home.write("state/plugins/local/prompts/p.md", "\u{feff}From a file.\r\n");
    home.write("good.yaml", "prompt_file: prompts/p.md\n");
    home.write("bad.yaml", "max_steps: many\n");
    home.with("EDITOR", &format!("cp {}", home.text_path("good.yaml"))).ok("agents edit starter").await;
    let error = home
        .with("TMPDIR", &home.text_path(""))
        .with("EDITOR", &format!("cp {}", home.text_path("bad.yaml")))
        .fails("agents edit triage")
        .await;
    assert_has(error, "Your text is kept in");

    let agents = home.json("agents list").await;
    assert_eq!([0, 1, 2, 7].map(|at| &agents[at]["name"]), ["broken", "starter", "triage", "@builtin/starter"]);
    assert_has(&agents[0]["error"], "plugins/local/agents/broken.yaml:3");
    assert_eq!(agents[2]["description"], "Sorts: things");
    home.model.script([says("ok")]);
    home.ok("run hi").await;
    assert_has(&home.model.last().body["messages"][0], "\"From a file.\\n\\nWorking directory");
}

#[tokio::test]
async fn everything_that_muaz_makes_is_private() {
    let home = Home::empty().await.without("MUAZ_GATEWAY_TOKEN");
    home.ok(&format!(
        "models set m --type openai-compatible --model x --base-url {} --api-key a-literal",
        home.model.url
    ))
    .await;
    home.model
        .script([calls([("memory", json!({"notebook": "project", "action": "append", "text": "x"}))]), says("ok")]);
    home.ok("run --allow memory hi").await;
    home.ok("gateway link").await;
    let made = home.walk("state");
    assert!(made.len() > 12);
    for path in made {
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{}", path.display());
    }
}
