//! Installing from directories and archives, and which plugin wins.

use std::io::Write;

use super::*;

const MANIFEST: (&str, &str) = ("plugin.yaml", "{name: p, version: 2}");

/// A tar file whose entries are written as given, unchecked. Content that begins with `->` is a link's target.
fn tar(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in entries {
        let (mut header, link) = (tar::Header::new_ustar(), content.strip_prefix("->"));
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        if let Some(target) = link {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(target).unwrap();
        }
        let content = if link.is_some() { "" } else { content };
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn zip(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (path, content) in entries {
        zip.start_file(*path, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[tokio::test]
async fn an_archive_that_is_unsafe_or_too_large_is_refused_and_changes_nothing() {
    let home = Home::new().await;
    home.write("work/p.tar", tar(&[("plugin.yaml", "{name: p, version: 1}"), ("agents/a.yaml", "prompt: old")]));
    home.ok("plugins install p.tar").await;
    let (before, outside, huge) = (home.dump("state/plugins"), home.text_path("escaped"), "\0".repeat((16 << 20) + 1));
    let names: Vec<String> = (0..10_001).map(|n| n.to_string()).collect();
    let cases = [
        (tar(&[MANIFEST, ("../../../escaped", "x")]), "would be written outside"),
        (tar(&[MANIFEST, (&outside, "x")]), "would be written outside"),
        (zip(&[MANIFEST, ("a\\..\\..\\escaped", "x")]), "would be written outside"),
        (tar(&[MANIFEST, ("link", "->../../.."), ("link/escaped", "x")]), "link is a link"),
        (tar(&[MANIFEST, ("a", "x"), ("a/b", "x")]), "a is both a file and a folder"),
        (tar(&[MANIFEST, ("big", &huge)]), "limit of 16 MiB"),
        (tar(&names.iter().map(|name| (&**name, "")).collect::<Vec<_>>()), "limit of 10,000 files"),
        (tar(&[MANIFEST, ("cut", &"x".repeat(2000))])[..2048].to_vec(), "damaged"),
        (tar(&[("agents/a.yaml", "")]), "no plugin.yaml"),
        (tar(&[("plugin.yaml", "{name: ../p, version: 2}")]), "not a valid plugin name"),
        (tar(&[("plugin.yaml", "{name: other, version: 2}")]), "now holds `other`"),
        (b"<html>".to_vec(), "not a .tar.gz, .tar or .zip"),
    ];
    for (archive, reason) in cases {
        home.write("work/p.tar", archive);
        assert_has(home.fails("plugins update p").await, reason);
        assert_eq!((home.dump("state/plugins"), home.path("escaped").exists()), (before.clone(), false));
    }
    for name in ["local", "builtin"] {
        home.write("work/x.zip", zip(&[("plugin.yaml", &format!("{{name: {name}, version: 1}}"))]));
        assert_has(home.fails("plugins install x.zip").await, "is taken");
    }
}

#[tokio::test]
async fn a_zipped_folder_installs_and_its_broken_files_are_named() {
    let home = Home::new().await;
    let files = [
        ("p\\plugin.yaml", "\u{feff}name: p\r\nversion: 1.10\r\n"),
        ("p\\agents\\good.yml", "prompt_file: prompts\\good.md\r\n"),
        ("p\\prompts\\good.md", "Be good"),
        ("p/agents/bad.yaml", "promt: x"),
        ("p/pipelines/bad.yaml", "steps: []"),
        ("p/skills/bad/SKILL.md", "nothing"),
        ("p/mcp.json", "{"),
        ("__MACOSX/p/._plugin.yaml", "litter"),
    ];
    home.write("work/p.zip", zip(&files));
    let ran = home.run("plugins install p.zip", "").await;
    for named in [
        "agents/bad.yaml:1: `promt`",
        "pipelines/bad.yaml: a pipeline has 1 to",
        "skills/bad/SKILL.md",
        "plugins/p/mcp.json",
    ] {
        assert_has(&ran.stderr, named);
    }
    assert_has(ran.stdout, "p 1.10");
    home.model.script([says("ok")]);
    home.ok("run --agent good hi").await;
    assert_has(&home.model.last().body["messages"][0]["content"], "Be good");
    assert_has(home.run("doctor --offline", "").await.stdout, "pipelines/bad.yaml");
}

#[tokio::test]
async fn local_wins_then_the_higher_priority_then_the_built_ins() {
    let home = Home::new().await;
    for name in ["a", "b"] {
        author(&home, name, "1", &[("agents/starter.yaml", "")]);
        home.ok(&format!("plugins install ./{name}")).await;
    }
    home.write("state/plugins.yaml", format!("# Mine\n{}", home.read("state/plugins.yaml")));
    let winner = async || home.json("agents show starter").await["plugin"].clone();
    for (change, expected) in [("priority a -1", "b"), ("disable b", "a"), ("remove a", "builtin"), ("enable b", "b")] {
        home.ok(&format!("plugins {change}")).await;
        assert_eq!(winner().await, expected, "{change}");
    }
    home.agent("starter", "");
    assert_eq!((winner().await, &home.json("agents show @b/starter").await["plugin"]), (json!("local"), &json!("b")));
    assert_has(home.read("state/plugins.yaml"), "# Mine");
    let actions = column(&home.json("audit").await, "action");
    assert_eq!(
        actions,
        json!(
            (["enable", "remove", "disable", "priority", "install", "install"]
                .map(|action| format!("plugin.{action}")))
        )
    );
}

#[tokio::test]
async fn an_update_replaces_the_files_and_keeps_what_the_user_decided() {
    let home = Home::new().await;
    let release = |version: &str, agent: &str| {
        author(&home, "p", version, &[(agent, ""), ("config.yaml", "team: the author's")]);
        home.write("work/p/plugin.yaml", format!("{{name: p, version: {version}, settings: {{team: }}}}"));
    };
    release("1", "agents/old.yaml");
    for command in ["install ./p", "trust p", "config p team mine"] {
        home.ok(&format!("plugins {command}")).await;
    }
    assert_has(home.fails("plugins install ./p").await, "muaz plugins update p");
    release("2", "agents/new.yaml");
    home.ok("plugins update").await;
    let shown = home.json("plugins show p").await;
    let seen =
        json!([shown["version"], shown["trusted"], shown["settings"][0]["value"], column(&shown["contents"], "name")]);
    assert_eq!(seen, json!(["2", true, "mine", ["new"]]));
    home.ok("plugins remove p").await;
    home.ok("plugins install ./p").await;
    assert_eq!(home.json("plugins show p").await["trusted"], false);
}

/// Kills updates ever later, until one finishes. Each time the plugin is wholly one version or wholly the other.
pub async fn killed_updates_leave_one_whole_version(home: &Home) {
    let release = |version: &str| {
        author(home, "p", version, &[]);
        (0..40).for_each(|n| home.write(&format!("work/p/skills/s{n}/SKILL.md"), skill(version, "")));
    };
    release("1");
    home.ok("plugins install ./p").await;
    release("2");
    for round in 0.. {
        let mut update = home.command(&["plugins", "update", "p"]).spawn().unwrap();
        tokio::time::sleep(std::time::Duration::from_secs_f64(0.005 * 1.4_f64.powi(round))).await;
        let _ = update.kill().await;
        let (version, mut skills) = (
            home.json("plugins show p").await["version"].clone(),
            column(&home.json("skills list").await, "description"),
        );
        skills.as_array_mut().unwrap().pop();
        assert_eq!(skills, json!(vec![&version; 40]));
        if version == "2" {
            return;
        }
    }
}

#[tokio::test]
async fn a_killed_update_leaves_one_whole_version() {
    killed_updates_leave_one_whole_version(&Home::new().await).await;
}

/// One of them succeeds, and the plugin's files and its source are both that one's.
pub async fn installs_at_once_admit_one(home: &Home) {
    let versions = ["1", "2", "3", "4"];
    for version in versions {
        home.write(&format!("work/v{version}/plugin.yaml"), format!("{{name: p, version: {version}}}"));
        (0..20).for_each(|n| home.write(&format!("work/v{version}/skills/s{n}/SKILL.md"), skill(version, "")));
    }
    let install = async |version: &str| home.run(&format!("plugins install ./v{version}"), "").await;
    let ran = futures_util::future::join_all(versions.map(install)).await;
    let (won, lost): (Vec<_>, Vec<_>) = versions.into_iter().zip(ran).partition(|(_, ran)| ran.code == 0);
    lost.iter().for_each(|(_, ran)| assert_has(&ran.stderr, "`p` is already installed"));
    assert_eq!(won.len(), 1);
    let (shown, version) = (home.json("plugins show p").await, won[0].0);
    assert_eq!(
        json!([shown["version"], shown["source"]]),
        json!([version, home.text_path(&format!("work/v{version}"))])
    );
}

#[tokio::test]
async fn of_several_installs_at_once_one_succeeds() {
    installs_at_once_admit_one(&Home::new().await).await;
}

#[tokio::test]
async fn a_hosted_user_installs_only_from_their_workspace() {
    let home = Home::hosted("a").await.with("MUAZ_STORE", "memory");
    author(&home, "p", "1", &[("agents/a.yaml", "")]);
    author(&home, "linked", "1", &[]);
    home.write("elsewhere/plugin.yaml", "{name: q, version: 1}");
    std::os::unix::fs::symlink(home.path("elsewhere/plugin.yaml"), home.path("work/linked/stolen")).unwrap();
    let gateway = home.gateway().await;
    gateway.refused("POST /api/plugins", json!({"source": "../elsewhere"}), 403, "FORBIDDEN").await;
    assert_has(
        gateway.refused("POST /api/plugins", json!({"source": "./linked"}), 400, "INVALID_REQUEST").await,
        "stolen",
    );
    assert_eq!(gateway.ok("POST /api/plugins", json!({"source": "./p"})).await["contents"][0]["name"], "a");
    assert_eq!(column(&gateway.get("/api/plugins").await["items"], "name"), json!(["local", "p", "builtin"]));
}

#[tokio::test]
async fn a_hand_made_folder_is_kept_and_a_misshapen_one_spoils_nothing() {
    let home = Home::new().await;
    home.write("state/plugins/mine/agents/precious.yaml", "");
    author(&home, "mine", "1", &[]);
    assert_has(home.fails("plugins install ./mine").await, "already installed");
    assert!(home.path("state/plugins/mine/agents/precious.yaml").exists());

    author(&home, "odd", "1", &[("agents", "a file"), ("mcp.json/x", ""), ("skills/flat.md", "")]);
    home.ok("plugins install ./odd").await;
    assert_has(home.ok("agents list").await, "precious");
    assert_has(home.ok("skills list").await, "each skill is a folder");
    assert_eq!(column(&home.json("mcp list").await, "status"), json!(["failed"]));
}

#[tokio::test]
async fn pack_leaves_out_secrets_and_names_what_is_broken() {
    let home = Home::new().await;
    let key = "untrusted comment: minisign encrypted secret key\nRW";
    author(&home, "p", "1", &[(".env", "A=b"), ("keys/signing", key), ("agents/a.yaml", "promt: x")]);
    for _ in 0..2 {
        assert_has(home.run("plugins pack p --out p", "").await.stderr, "agents/a.yaml:1: `promt`");
    }
    let package = muaz::plugins::archive::Package::read(&home.path("work/p/p-1.tar.gz")).unwrap();
    assert_eq!(Vec::from_iter(package.files.keys()), ["agents/a.yaml", "plugin.yaml"]);
}

#[tokio::test]
async fn pipelines_and_commands_are_written_and_removed_from_the_terminal() {
    let home = Home::new().await.with("EDITOR", "sed -i 's/^description:/& Mine/'");
    for group in ["pipelines", "commands"] {
        home.ok(&format!("{group} edit new")).await;
        assert_eq!(home.json(&format!("{group} list")).await[0]["description"], "Mine");
        home.ok(&format!("{group} remove new")).await;
        assert_lacks(home.ok(&format!("{group} list")).await, "Mine");
    }
}
