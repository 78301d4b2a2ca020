//! Slips that could pass unseen, and saves that could lose something.

use crate::support::*;

#[tokio::test]
async fn a_slip_is_named_with_the_way_out() {
    let home = Home::empty().await;
    let cases = [
        ("web_tools:\n  denied_urls:\n    - *.a.test\n", "config.yaml:3", "begins with `*` in quotes"),
        ("web_tools:\n  user_agent: a: b\n", "config.yaml:2", "holds `: ` in quotes"),
        ("default_agent: @p/a\n", "config.yaml:1", "begins with `@` must be in quotes"),
        ("web_tools:\n\u{a0}\u{a0}https_only: false\n", "config.yaml:2", "line 2 has a no-break space"),
        ("web_tools:\n  denied_urls:\n  - a.test,b.test\n", "config.yaml:3", "is not a URL glob"),
        ("web_tools:\n  denied_urls:\n  - a.test/*,b.test/*\n", "config.yaml:3", "a `- ` of its own"),
        ("web_tools:\n  denied_urls: [“*.a.test”]\n", "config.yaml:2", "is not a URL glob"),
        ("web_tools:\n  denied_urls: [a.test/page#part]\n", "config.yaml:2", "is not a URL glob"),
        ("budget:\n  daily_tokens: 1,000\n", "config.yaml:2", "in digits alone"),
    ];
    for (yaml, place, advice) in cases {
        home.config(yaml);
        let error = home.fails("config show").await;
        [place, advice].iter().for_each(|part| assert_has(&error, part));
    }

    home.config("");
    home.write(
        "state/models.yaml",
        "profiles: {a: {type: openai, default_model: m, prices: {input: .nan, output: 1}}}",
    );
    assert_has(home.fails("models list").await, "models.yaml:1: `profiles.a.prices.input`");
    home.write("work/p/plugin.yaml", "name: p\nversion: 1\nsettings:\n- {name: key, secret: true}\n- {name: key}\n");
    assert_has(home.fails("plugins install ./p").await, "`key` is there twice");
}

#[tokio::test]
async fn settings_that_are_commented_out_outlast_their_section() {
    let home = Home::empty().await;
    home.config("web_tools:\n  user_agent: |\n    a\nbudget:\n    # monthly_tokens: 9\n    daily_tokens: 5\nport: 1\n");
    home.ok("config unset budget.daily_tokens").await;
    assert_eq!(home.read("state/config.yaml"), "web_tools:\n  user_agent: |\n    a\n# monthly_tokens: 9\nport: 1\n");
}

#[tokio::test]
async fn a_profile_named_by_a_number_is_changed_and_removed_in_place() {
    let home = Home::empty().await;
    let file = |model: &str| format!("profiles:\n  a:\n    type: openai\n    default_model: m\n{model}");
    home.write("state/models.yaml", file("  4:\n    type: openai\n    default_model: old\n"));
    home.ok("models set-model 4 new").await;
    assert_eq!(home.read("state/models.yaml"), file("  4:\n    type: openai\n    default_model: new\n"));
    home.ok("models remove 4").await;
    assert_eq!(home.read("state/models.yaml"), file(""));
}

#[tokio::test]
async fn one_anchor_serves_many_profiles_but_cannot_multiply_without_end() {
    let home = Home::empty().await;
    let aliases: String = (0..150).map(|n| format!("  p{n}: {{<<: *base, default_model: m{n}}}\n")).collect();
    home.write("state/models.yaml", format!("profiles:\n  a: &base {{type: openai, default_model: m}}\n{aliases}"));
    let profile = &home.json("models list").await[150]["profile"];
    assert_eq!([&profile["type"], &profile["default_model"]], ["openai", "m149"]);

    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    home.config(&format!("port: 1\na0: &a0 [x]\n{}", (1..20).map(level).collect::<String>()));
    assert_has(home.fails("config unset port").await, "its aliases repeat more than the limit");
}

#[tokio::test]
async fn a_save_never_takes_a_file_past_its_limit() {
    let home = Home::empty().await;
    let full = format!("[]//{}", " ".repeat((1 << 20) - 4));
    home.write("state/mcp.json", &full);
    assert_has(home.fails("mcp add stdio a -- a").await, "over the limit of 1 MiB");
    assert!(home.read("state/mcp.json") == full);
}

#[tokio::test]
async fn a_notebook_in_another_encoding_is_not_saved_over() {
    let home = Home::new().await;
    home.config("tools: {built_in: {memory: auto}}");
    home.write("state/memory/global.md", b"one\ncaf\xe9\n");
    let note = json!({"notebook": "global", "action": "append", "text": "more"});
    assert_has(home.gateway().await.tool("memory", note).await.unwrap_err(), "global.md: line 2 is not UTF-8");
    assert_eq!(std::fs::read(home.path("state/memory/global.md")).unwrap(), b"one\ncaf\xe9\n");
}

#[tokio::test]
async fn an_edit_cannot_grow_a_file_past_the_limit() {
    let home = Home::new().await;
    home.config("tools: {built_in: {edit_file: auto}}");
    home.write("work/f", "x".repeat(70_000));
    let edit = json!({"path": "f", "old": "x", "new": "y".repeat(1000), "all": true});
    assert_has(home.gateway().await.tool("edit_file", edit).await.unwrap_err(), "over the limit of 64 MiB");
    assert!(home.read("work/f") == "x".repeat(70_000));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_path_that_names_something_endless_is_refused() {
    let home = Home::empty().await;
    home.write("defaults/.keep", "");
    std::os::unix::fs::symlink("/dev/zero", home.path("defaults/models.yaml")).unwrap();
    let cases = [
        (home.with("MUAZ_CONFIG_FILE", "/dev/zero"), "config show", "over the limit of 1 MiB"),
        (home.with("MUAZ_MASTER_KEY_FILE", "/dev/zero"), "scope-key", "over the limit of 1 MiB"),
        (home.with("MUAZ_DEFAULTS_DIR", &home.text_path("defaults")), "models list", "over the limit of 1 MiB"),
        (home.clone(), "mcp import /dev/zero", "over the limit of"),
        (home.clone(), "import /dev/zero", "is not a muaz export"),
    ];
    for (home, line, cause) in cases {
        assert_has(home.fails(line).await, cause);
    }
}
