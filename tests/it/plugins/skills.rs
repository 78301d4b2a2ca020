//! Finding skills, telling the model of them, and what reading one allows.

use std::os::unix::fs::symlink;

use super::*;

const LOCAL: &str = "state/plugins/local/skills";

#[tokio::test]
async fn an_agent_gets_the_skills_that_it_names_from_the_first_place_that_has_each() {
    let home = Home::new().await;
    author(
        &home,
        "p",
        "1",
        &[("skills/c/SKILL.md", &skill("plugin's c", "")), ("skills/d/SKILL.md", &skill("plugin's d", ""))],
    );
    home.ok("plugins install ./p").await;
    let places = [
        ("work/.muaz/skills", "a"),
        ("work/.agents/skills", "ab"),
        (LOCAL, "abcx"),
        ("state/plugins/local/more", "ce"),
    ];
    for (place, names) in places {
        names.chars().for_each(|name| home.write(&format!("{place}/{name}/SKILL.md"), skill(place, "")));
    }
    home.write("work/.muaz/skills/d/SKILL.md", "No front matter");
    let gateway = home.gateway().await;
    assert_lacks(prompt(&home, &gateway).await.0, "Skills");

    home.agent("starter", "skills: {allow: [a, b, c, d, e, nothing], paths: [../more]}");
    let (system, notices) = prompt(&home, &gateway).await;
    let listed = system.split_once("## Available Skills").unwrap().1.lines().filter(|line| line.starts_with("- "));
    let listed: Vec<_> = listed.map(|line| line.split_once(" (").unwrap().0).collect();
    let expected = [
        "a: work/.muaz/skills",
        "b: work/.agents/skills",
        "c: state/plugins/local/skills",
        "d: plugin's d",
        "e: state/plugins/local/more",
    ];
    assert_eq!(listed, expected.map(|line| format!("- {line}")));
    assert_has(&notices, "there is no skill `nothing`");
    assert_has(&notices, ".muaz/skills/d/SKILL.md: it has no front matter");
    assert_eq!(home.json("agents show starter").await["warnings"].as_array().unwrap().len(), 2);

    let all = home.json("skills list").await;
    let of_c: Vec<_> = all
        .as_array()
        .unwrap()
        .iter()
        .filter(|one| one["name"] == "c")
        .map(|one| json!([one["source"], one["hidden"]]))
        .collect();
    assert_eq!(json!(of_c), json!([["local", false], ["p", true]]));
}

#[tokio::test]
async fn an_agent_reads_its_own_skills_and_nothing_beside_them() {
    let home = Home::new().await;
    home.write(&format!("{LOCAL}/own/SKILL.md"), skill("own", ""));
    home.write(&format!("{LOCAL}/own/notes/a.md"), "a reference");
    home.write(&format!("{LOCAL}/other/SKILL.md"), skill("other", ""));
    home.write("work/.agents/skills/cloned/SKILL.md", skill("cloned", ""));
    home.write("private", "not for agents");
    symlink(home.path("private"), home.path("work/.agents/skills/cloned/link")).unwrap();
    home.write("deploy/SKILL.md", skill("linked", ""));
    home.write("deploy/.env", "not for agents");
    symlink(home.path("deploy"), home.path("work/.agents/skills/linked")).unwrap();
    home.agent("starter", "skills: {allow: [own, cloned, linked]}");
    let gateway = home.gateway().await;
    let dir = home.text_path(&format!("{LOCAL}/own"));
    let at = |path: &str| json!({"path": format!("{dir}/{path}")});

    assert_eq!(gateway.tool("read_file", at("notes/a.md")).await.unwrap(), "a reference");
    assert_has(gateway.tool("list_dir", at("")).await.unwrap(), "notes/");
    assert_has(gateway.tool("search", json!({"pattern": "reference", "path": dir})).await.unwrap(), "a.md");
    let link = json!({"path": home.text_path("work/.agents/skills/cloned/link")});
    assert_has(
        gateway.tool("read_file", json!({"path": ".agents/skills/linked/.env"})).await.unwrap_err(),
        "is hidden",
    );
    assert_lacks(
        gateway.tool("search", json!({"pattern": "not", "path": ".agents/skills/linked"})).await.unwrap_or_default(),
        "not for agents",
    );
    for arguments in [at("../other/SKILL.md"), at("../../../../models.yaml"), link] {
        assert_has(gateway.tool("read_file", arguments).await.unwrap_err(), "outside the working directory");
    }
    let write = json!({"path": format!("{dir}/SKILL.md"), "content": ""});
    assert_has(gateway.tool("write_file", write).await.unwrap_err(), "outside the working directory");
}

#[tokio::test]
async fn a_skill_loads_as_windows_and_people_save_it() {
    let home = Home::new().await;
    let text = "---\nname: x\ndescription: Use when: tests fail é\nargument-hint: [file] to check\nmetadata:\n  a: {b: c}\n---\nOne\n---\nTwo\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [text.into(), format!("\u{feff}\r\n{}", text.replace('\n', " \r\n")).into_bytes(), utf16];
    forms.iter().enumerate().for_each(|(n, bytes)| home.write(&format!("{LOCAL}/s{n}/SKILL.md"), bytes));
    home.write(&format!("{LOCAL}/t-open/SKILL.md"), "---\ndescription: never closed\n");
    home.write(&format!("{LOCAL}/README.md"), "Not a skill");
    home.write(&format!("{LOCAL}/u-bare/SKILL.md"), "# Canvas\n\n## Use\n\nShows a\npage.\n\nMore");
    home.write("credentials", "# Mine\nkey = private");
    home.write("work/.agents/skills/w-link/.keep", "");
    symlink(home.path("credentials"), home.path("work/.agents/skills/w-link/SKILL.md")).unwrap();

    let all = home.json("skills list").await;
    assert_eq!(column(&all, "name"), json!(["s0", "s1", "s2", "t-open", "u-bare", "verify-and-debug", "w-link"]));
    assert_eq!(all[4]["description"], "Canvas: Shows a page.");
    assert_lacks(format!("{all}{}", home.json("skills show w-link").await), "private");
    assert!((0..3).all(|n| all[n]["description"] == "Use when: tests fail é"), "{all}");
    assert_has(&all[3]["error"], "skills/t-open/SKILL.md: no `---` line ends its front matter");
}

#[tokio::test]
async fn links_are_followed_and_broken_ones_are_named() {
    let home = Home::new().await;
    home.write("dotfiles/whole/SKILL.md", skill("whole", ""));
    home.write("dotfiles/single.md", skill("single", ""));
    home.write("dotfiles/skills/single/.keep", "");
    home.write("work/.agents/.keep", "");
    home.agent("starter", "skills: {allow: [whole, single, loop, dangling]}");
    let links = [
        ("dotfiles/skills", LOCAL),
        ("dotfiles/skills", "work/.agents/skills"),
        ("dotfiles/whole", "dotfiles/skills/whole"),
        ("dotfiles/single.md", "dotfiles/skills/single/SKILL.md"),
        ("dotfiles/skills/loop", "dotfiles/skills/loop"),
        ("gone", "dotfiles/skills/dangling"),
    ];
    links.iter().for_each(|(target, link)| symlink(home.path(target), home.path(link)).unwrap());

    let gateway = home.gateway().await;
    let (system, notices) = prompt(&home, &gateway).await;
    for name in ["whole", "single"] {
        assert_eq!(gateway.tool("read_file", json!({"path": path_of(&system, name)})).await.unwrap(), skill(name, ""));
        assert_eq!(home.ok("skills list").await.matches(&format!("\n{name} ")).count(), 1);
    }
    assert_has(&notices, "loop/SKILL.md: its link leads nowhere");
    assert_has(&notices, "dangling/SKILL.md: its link leads nowhere");
}

#[tokio::test]
async fn allowed_tools_count_once_the_skill_is_read_and_never_lift_off() {
    let home = Home::new().await;
    home.write(
        &format!("{LOCAL}/s/SKILL.md"),
        skill("s", "allowed-tools:\n  - TodoWrite\n  - Bash(echo:*)\n  - Write"),
    );
    home.agent("starter", "{skills: {allow: [s]}, tools: {built_in: {write_file: off}}}");
    let mut gateway = home.gateway().await;
    let (path, session) = (path_of(&prompt(&home, &gateway).await.0, "s"), gateway.session().await);
    home.model.script([shell("echo early")]);
    assert_eq!(gateway.say(&session, "go").await.status(), "awaiting_approval");
    home.model.script([read(&path), says("ok")]);
    gateway.say(&session, "read it").await;

    gateway.kill().await;
    gateway = home.gateway().await;
    home.model.script([
        shell("echo hi"),
        calls([("write_file", json!({"path": "f", "content": ""}))]),
        shell("echo a; echo b"),
    ]);
    let events = gateway.say(&session, "go").await;
    assert_eq!(
        column(&json!(events.all("tool_result")), "output"),
        json!(["hi\n[exit status 0]", "write_file is turned off, so it did not run"])
    );
    assert_eq!(events.one("approval_required")["arguments"]["command"], "echo a; echo b");
}

#[tokio::test]
async fn a_projects_grant_counts_once_accepted_and_until_it_changes() {
    let home = Home::new().await;
    let path = ".agents/skills/s/SKILL.md";
    let grant = |tools: &str| home.write(&format!("work/{path}"), skill("s", &format!("allowed-tools: {tools}")));
    grant("shell:echo *");
    home.agent("starter", "skills: {allow: [s]}");
    home.model.script([read(path), shell("echo hi"), says("ok")]);
    assert_has(home.run("run go", "").await.stderr, "denied: shell needs approval");

    let gateway = home.gateway().await;
    let offered = async |tools: &str| {
        home.model.script([read(path), shell("echo hi")]);
        let session = gateway.session().await;
        let asked = gateway.say(&session, "go").await;
        let approval = asked.one("approval_required");
        assert_eq!(
            (&approval["name"], &approval["arguments"]["allowed_tools"]),
            (&json!("skill_grant"), &json!(tools))
        );
        (session, asked)
    };
    let (session, asked) = offered("shell:echo *").await;
    let declined = gateway.decide(&session, &asked, "deny").await;
    assert_has(&declined.one("tool_result")["output"], "The body of s");
    assert_eq!(declined.one("approval_required")["name"], "shell");

    let (session, asked) = offered("shell:echo *").await;
    home.model.script([says("ok"), read(path), shell("echo again"), says("ok")]);
    assert_eq!(gateway.decide(&session, &asked, "allow").await.all("tool_result")[1]["output"], "hi\n[exit status 0]");
    assert_eq!(gateway.say(&gateway.session().await, "go").await.status(), "completed");

    // What is accepted is what was shown, and not what the file has come to say meanwhile.
    grant("shell:ls");
    let (session, asked) = offered("shell:ls").await;
    grant("shell");
    assert_eq!(gateway.decide(&session, &asked, "allow").await.one("approval_required")["name"], "shell");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_hosted_users_skills_lead_nowhere_outside_their_workspace() {
    let home = Home::hosted("a").await;
    home.write("elsewhere/s/SKILL.md", skill("another tenant's", ""));
    home.write("work/.agents/skills/.keep", "");
    home.write("work/shared/t/SKILL.md", skill("in the workspace", ""));
    symlink(home.path("elsewhere/s"), home.path("work/.agents/skills/s")).unwrap();
    let gateway = home.gateway().await;
    let paths = [home.text_path("elsewhere"), "../../../../../elsewhere".into(), home.text_path("work/shared")];
    gateway
        .ok(
            "PUT /api/agents/starter",
            json!({"yaml": json!({"skills": {"allow": ["s", "t"], "paths": paths}}).to_string()}),
        )
        .await;
    let (system, notices) = prompt(&home, &gateway).await;
    assert_has(&system, "- t: in the workspace");
    assert_lacks(
        format!("{system}{}{}", gateway.get("/api/skills").await, gateway.get("/api/skills/s").await),
        "another tenant's",
    );
    assert_eq!(notices.matches("is outside the plugin").count(), 2, "{notices}");
}

#[tokio::test]
async fn skills_are_created_edited_and_removed() {
    let home = Home::new().await;
    home.ok("skills create notes --description 'Use when: releasing' --instructions 'Be brief'").await;
    assert_has(home.fails("skills create notes --description x").await, "muaz skills edit notes");
    home.with("EDITOR", "sed -i s/brief/long/").ok("skills edit notes").await;
    assert_has(home.with("EDITOR", "sed -i /description/d").fails("skills edit notes").await, "has no `description`");
    let shown = home.json("skills show notes").await;
    assert_eq!(shown["description"], "Use when: releasing");
    assert_has(&shown["markdown"], "Be long");

    author(&home, "p", "1", &[("skills/s/SKILL.md", &skill("theirs", "")), ("skills/s/run.sh", "echo")]);
    home.ok("plugins install p").await;
    home.with("EDITOR", "sed -i s/theirs/mine/").ok("skills edit s").await;
    assert_eq!(
        (home.read(&format!("{LOCAL}/s/run.sh")), &home.json("skills show s").await["description"]),
        ("echo".into(), &json!("mine"))
    );
    home.ok("skills remove s").await;
    assert_eq!(home.json("skills show s").await["source"], "p");
    assert_has(home.fails("skills remove s").await, "no skill of your own");
}
