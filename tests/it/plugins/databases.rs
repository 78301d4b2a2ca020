//! Plugins on stores that have no files.

use super::registries::Registry;
use super::*;
use crate::support::servers::Database;

async fn a_skill_works_after_a_restart_with_an_empty_disk(database: Database) {
    let home = database.home("user:a").await;
    let files = [
        ("agents/starter.yaml", "skills: {allow: [count, own]}"),
        ("skills/count/SKILL.md", &*skill("counts", "allowed-tools: shell:${SKILL_DIR}/scripts/count.sh")),
        ("skills/count/scripts/count.sh", "#!/bin/sh\nwc -c < \"$(dirname \"$0\")/../large\"\n"),
        ("skills/count/large", &*"x".repeat(500_000)),
    ];
    author(&home, "tools", "1", &files);
    let registry = Registry::new(&home, "corp").await;
    registry.publish("tools").await;
    home.ok(&format!("config set plugin_registries '{}'", json!([registry.entry()]))).await;
    for command in ["plugins install tools", "plugins trust tools", "skills create own --description mine"] {
        home.ok(command).await;
    }
    std::fs::remove_dir_all(home.path("work/tools")).unwrap();
    for _ in 0..2 {
        let _ = std::fs::remove_dir_all(home.path("state"));
        let gateway = home.gateway().await;
        let (system, _) = prompt(&home, &gateway).await;
        let path = path_of(&system, "count");
        home.model.script([
            read(&path_of(&system, "own")),
            read(&path),
            shell(&path.replace("SKILL.md", "scripts/count.sh")),
            says("ok"),
        ]);
        let events = gateway.say(&gateway.session().await, "go").await;
        let outputs = column(&json!(events.all("tool_result")), "output");
        assert_has(&outputs[0], "description: mine");
        assert_eq!((&outputs[1], &outputs[2]), (&json!(files[1].1), &json!("500000\n[exit status 0]")));
    }
    assert_eq!(
        column(&home.with("MUAZ_SCOPE", "user:b").json("plugins list").await, "name"),
        json!(["local", "builtin"])
    );

    // It moves to files whole, and leaves nothing behind when removed.
    home.ok("export all.jsonl").await;
    let on_files = home.with("MUAZ_STORE", &home.text_path("files"));
    on_files.ok("import all.jsonl").await;
    assert_eq!(on_files.json("skills show count").await["markdown"], files[1].1);
    home.ok("plugins remove tools").await;
    assert!(database.dump(&home).await.iter().all(|row| !row.key.contains("plugins/tools")));
}

async fn many_skills_share_one_mirror_which_is_mended(database: Database) {
    let home = database.home("user:a").await;
    let mut names = Vec::from_iter((0..20).map(|n| format!("s{n}")));
    let skills = Vec::from_iter(names.iter().map(|name| (format!("skills/{name}/SKILL.md"), skill(name, ""))));
    names[0] = "missing".into();
    let agent = json!({"skills": {"allow": names}}).to_string();
    let files = skills.iter().map(|(path, content)| (&**path, &**content));
    author(&home, "many", "1", &Vec::from_iter(files.chain([("agents/starter.yaml", &*agent)])));
    home.ok("plugins install ./many").await;
    home.ok("skills create s2 --description mine").await;

    let gateway = home.gateway().await;
    let (system, notices) = prompt(&home, &gateway).await;
    assert_has(notices, "there is no skill `missing`");
    assert_has(&system, "- s2: mine");
    let path = path_of(&system, "s1");
    assert_eq!(path_of(&system, "s19"), path.replace("/s1/", "/s19/"));
    std::fs::remove_file(&path).unwrap();
    assert_eq!(gateway.tool("read_file", json!({"path": path})).await.unwrap(), skill("s1", ""));
    // It is in the mirror, and the agent does not name it.
    gateway.tool("read_file", json!({"path": path.replace("/s1/", "/s0/")})).await.unwrap_err();
}

macro_rules! on_each_database {
    ($($module:ident: $database:expr;)+) => {$(
        mod $module {
            use super::*;

            #[tokio::test]
            #[ignore = "needs the database, and minisign"]
            async fn minisign_a_skill_works_after_a_restart_with_an_empty_disk() {
                a_skill_works_after_a_restart_with_an_empty_disk($database).await;
            }

            #[tokio::test]
            #[ignore = "needs the database"]
            async fn many_skills_share_one_mirror() {
                many_skills_share_one_mirror_which_is_mended($database).await;
            }

            #[tokio::test]
            #[ignore = "needs the database"]
            async fn a_killed_update_leaves_one_whole_version() {
                crate::plugins::installs::killed_updates_leave_one_whole_version(&$database.home("a").await).await;
            }

            #[tokio::test]
            #[ignore = "needs the database"]
            async fn of_several_installs_at_once_one_succeeds() {
                crate::plugins::installs::installs_at_once_admit_one(&$database.home("a").await).await;
            }

            #[tokio::test]
            #[ignore = "needs the database"]
            async fn a_run_goes_on_in_another_process() {
                crate::plugins::pipelines::a_run_that_waits_goes_on_elsewhere(&$database.home("a").await).await;
            }
        }
    )+};
}

on_each_database! {
    on_mongodb: Database::Mongo;
    on_dynamodb: Database::Dynamo;
}
