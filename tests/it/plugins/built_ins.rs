//! What comes inside the binary, and its mirrors.

use std::time::{Duration, SystemTime};

use super::*;

#[tokio::test]
async fn every_built_in_loads_and_the_reviewers_can_change_nothing() {
    let home = Home::new().await;
    assert_eq!(column(&home.json("plugins search").await, "name"), json!(["auto-sde"]));
    home.ok("plugins install auto-sde").await;
    for plugin in ["builtin", "auto-sde"] {
        let contents = home.json(&format!("plugins show {plugin}")).await["contents"].clone();
        assert!(contents.as_array().unwrap().iter().all(|content| content["error"].is_null()), "{contents}");
    }
    home.model.script([says("ok")]);
    assert_eq!(home.run("run --agent coding hi", "").await.stderr, "");
    assert_has(&home.model.last().body["messages"][0]["content"], "- verify-and-debug: ");
    home.with("EDITOR", "sed -i s/200/50/").ok("agents edit coding").await;
    assert_has(home.read("state/plugins/local/prompts/coding.md"), "You are a senior engineer");

    home.config("tools: {default: auto, built_in: {shell: auto, memory: auto}}");
    home.model.script([says("ok"), says("finding"), says("finding"), says("Ready to merge")]);
    home.ok("run --agent codebase hi").await;
    assert_eq!(home.run("pipelines run code-review", "+ a line").await.stdout, "Ready to merge\n");
    for request in &home.model.requests()[1..] {
        assert_eq!(
            column(&column(&request.body["tools"], "function"), "name"),
            json!(["read_file", "list_dir", "search"])
        );
    }
    let report = home.model.messages()[0]["content"].to_string();
    assert_eq!((report.matches("\\nfinding\\n").count(), report.contains("+ a line")), (2, true));
}

#[tokio::test]
async fn a_mirror_is_written_once_and_swept_only_when_old_unwanted_and_unused() {
    let home = Home::new().await;
    home.agent("starter", "skills: {allow: [verify-and-debug]}");
    let turn = async || {
        home.model.script([says("ok")]);
        home.ok("run hi").await;
    };
    turn().await;
    let path = path_of(home.model.last().body["messages"][0]["content"].as_str().unwrap(), "verify-and-debug");
    let [stale, young, used] = ["a", "b", "c"].map(|digit| format!("state/cache/{}", digit.repeat(24)));
    [&stale, &young, &used].iter().for_each(|dir| home.write(&format!("{dir}/SKILL.md"), ""));
    home.write("state/cache/other/file", "");
    let long_ago = SystemTime::now() - Duration::from_secs(2 * 24 * 3600);
    let aged = [&*stale, &used, &path, path.trim_end_matches("SKILL.md"), "state/cache/other"].map(|path| {
        let file = std::fs::File::open(home.path(path)).unwrap();
        file.set_modified(long_ago).unwrap();
        file
    });
    aged[1].lock_shared().unwrap();

    turn().await;
    assert_eq!(
        [&*stale, &young, &used, "state/cache/other"].map(|dir| home.path(dir).exists()),
        [false, true, true, true]
    );
    assert_eq!(std::fs::metadata(&path).unwrap().modified().unwrap(), long_ago);
}

#[tokio::test]
async fn a_mirror_that_has_lost_a_file_or_its_content_is_mended() {
    let home = Home::new().await;
    home.agent("starter", "skills: {allow: [verify-and-debug]}");
    let gateway = home.gateway().await;
    let path = path_of(&prompt(&home, &gateway).await.0, "verify-and-debug");
    let (content, dir) = (home.read(&path), path.trim_end_matches("SKILL.md"));
    let harms: [&dyn Fn() -> std::io::Result<()>; 3] =
        [&|| std::fs::remove_file(&path), &|| std::fs::write(&path, ""), &|| std::fs::remove_dir_all(dir)];
    for harm in harms {
        harm().unwrap();
        prompt(&home, &gateway).await;
        assert_eq!(home.read(&path), content);
    }
}
