//! The file tools, and the routes that share their rules.

use std::os::unix::fs::{PermissionsExt, symlink};

use reqwest::Method;

use crate::support::*;

async fn writable() -> (Home, Gateway) {
    let home = Home::new().await;
    home.config("tools: {built_in: {write_file: auto, edit_file: auto, patch_file: auto}}");
    let gateway = home.gateway().await;
    (home, gateway)
}

#[tokio::test]
async fn reading_pages_through_text_in_any_usual_encoding() {
    let (home, gateway) = writable().await;
    home.write("work/lines", "GIFT\n2\n3\n4\n");
    home.write("work/wide", b"\xff\xfeh\0\xe9\0");
    home.write("work/binary", b"\x7fELF\0\0");
    home.write("work/sub/x", "");
    let read = async |arguments| gateway.tool("read_file", arguments).await;
    assert_eq!(
        read(json!({"path": "lines", "offset": 2, "limit": 2})).await.unwrap(),
        "2\n3\n[the file goes on; read more with offset 4]"
    );
    assert_eq!(read(json!({"path": home.path("work/wide")})).await.unwrap(), "hé");
    assert_has(read(json!({"path": "lines", "offset": 5})).await.unwrap_err(), "ends at line 4");
    assert_has(read(json!({"path": "binary"})).await.unwrap_err(), "binary file");
    assert_has(read(json!({"path": "sub"})).await.unwrap_err(), "is a directory");
    assert_eq!(
        gateway.tool("list_dir", json!({"path": "."})).await.unwrap(),
        "binary (6 bytes)\nlines (11 bytes)\nsub/\nwide (6 bytes)"
    );
}

#[tokio::test]
async fn a_large_result_is_stored_whole_and_the_model_gets_both_ends() {
    let (home, gateway) = writable().await;
    let content = format!("START{}END", "x\n".repeat((2 << 20) - 4));
    home.write("work/big", &content);
    assert!(gateway.tool("read_file", json!({"path": "big"})).await.unwrap() == content);
    let sent = home.model.messages()[2]["content"].as_str().unwrap().to_owned();
    assert!(sent.chars().count() <= 50_000 && sent.starts_with("START") && sent.ends_with("END"));
    assert_has(sent, "characters cut, lines 12473 to");
}

#[tokio::test]
async fn edits_keep_mode_links_and_line_ends() {
    let (home, gateway) = writable().await;
    home.write("work/run.sh", "a\r\nb\r\n");
    std::fs::set_permissions(home.path("work/run.sh"), PermissionsExt::from_mode(0o750)).unwrap();
    symlink("run.sh", home.path("work/link")).unwrap();
    gateway.tool("edit_file", json!({"path": "link", "old": "a\nb", "new": "a\nc"})).await.unwrap();
    gateway.tool("patch_file", json!({"path": "run.sh", "patch": "@@ -1,2 +1,3 @@\n a\n c\n+c\n"})).await.unwrap();
    gateway.tool("edit_file", json!({"path": "run.sh", "old": "c", "new": "d", "all": true})).await.unwrap();
    gateway.tool("write_file", json!({"path": "new/dir/f", "content": "é"})).await.unwrap();
    assert_eq!([home.read("work/run.sh"), home.read("work/new/dir/f")], ["a\r\nd\r\nd\r\n", "é"]);
    assert_eq!(home.path("work/run.sh").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert!(home.path("work/link").is_symlink() && home.walk("work").len() == 6);
}

#[tokio::test]
async fn nothing_reaches_outside_the_directory_or_into_muazs_state() {
    let home = Home::new().await;
    home.config("tools: {built_in: {write_file: auto}}");
    home.write("outside", "needle");
    home.write("state/memory/agents/other.md", "needle");
    std::fs::rename(home.path("state"), home.path("work/.muaz")).unwrap();
    for (link, target) in
        [("out", "outside"), ("up", ""), ("dangling", "made"), ("inner", "work/.muaz"), ("AGENTS.md", "outside")]
    {
        symlink(home.path(target), home.path("work").join(link)).unwrap();
    }
    let gateway = home.with("MUAZ_HOME", &home.text_path("work/.muaz")).gateway().await;
    let (session, absolute) = (gateway.session().await, home.text_path("outside"));

    for path in [
        "../outside",
        &absolute,
        "out",
        "up/outside",
        "up/made",
        "dangling",
        "no/../../made",
        ".muaz/config.yaml",
        "inner/new",
    ] {
        gateway.tool("read_file", json!({"path": path})).await.unwrap_err();
        gateway.tool("write_file", json!({"path": path, "content": "x"})).await.unwrap_err();
        for method in [Method::GET, Method::PUT] {
            let response =
                gateway.request(method, &format!("{session}/files/{}", path.replace('/', "%2F"))).send().await.unwrap();
            assert!(matches!(response.status().as_u16(), 403 | 404), "{path}");
        }
    }
    assert_eq!(gateway.tool("search", json!({"pattern": "needle"})).await.unwrap(), "No matches");
    assert_lacks(gateway.tool("list_dir", json!({})).await.unwrap(), ".muaz");
    assert_lacks(&home.model.last().body["messages"][0], "needle");
    assert!(home.read("outside") == "needle" && !home.path("made").exists());
    assert_has(
        gateway.refused("POST /api/sessions", json!({"working_dir": "inner"}), 400, "INVALID_REQUEST").await,
        "muaz's own state",
    );
}

#[tokio::test]
async fn search_obeys_ignore_files_and_clips_by_bytes() {
    let (home, gateway) = writable().await;
    home.write("work/.gitignore", "ignored.rs\n");
    for path in ["ignored.rs", ".git/config", "src/a.rs", ".github/b.yml"] {
        home.write(&format!("work/{path}"), "no\r\nneedle\r\n");
    }
    home.write("work/min.js", format!("{0}pin{0}", "x".repeat(1 << 20)));
    home.write("work/log", "many\n".repeat(500_000));
    let search = async |arguments| gateway.tool("search", arguments).await;
    assert_eq!(search(json!({"pattern": "^needle$"})).await.unwrap(), ".github/b.yml:2:needle\nsrc/a.rs:2:needle");
    assert_eq!(search(json!({"pattern": "needle", "glob": "*.rs"})).await.unwrap(), "src/a.rs:2:needle");
    let line = search(json!({"pattern": "pin"})).await.unwrap();
    assert!(
        line.len() < 500 && line.contains("xpinx") && line.ends_with("[clipped from a line of 2097155 bytes]"),
        "{line}"
    );
    let many = search(json!({"pattern": "many", "path": "log"})).await.unwrap();
    assert!(many.len() < 50_000 && many.starts_with("log:1:many\n") && many.ends_with("narrow the search]"));
    assert_has(search(json!({"pattern": "("})).await.unwrap_err(), "not a regular expression");
}

#[tokio::test]
async fn files_go_in_and_out_over_http() {
    let (_home, gateway) = writable().await;
    let session = gateway.session().await;
    let (path, content) = (format!("{session}/files/in/a b.html"), vec![7u8; 20 << 20]);
    assert_eq!(gateway.request(Method::PUT, &path).body(content.clone()).send().await.unwrap().status(), 200);
    let response = gateway.request(Method::GET, &path).send().await.unwrap();
    assert_eq!(response.headers()["content-disposition"], "attachment; filename*=UTF-8''a%20b%2Ehtml");
    assert!(response.bytes().await.unwrap() == content);
    assert_eq!(
        gateway.get(&format!("{session}/files/in")).await,
        json!({"items": [{"name": "a b.html", "kind": "file", "size": 20 << 20}], "next": null})
    );
    for root in ["files", "files/"] {
        assert_eq!(gateway.get(&format!("{session}/{root}")).await["items"][0]["kind"], "directory");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_search_to_the_end_of_a_large_log_does_not_hold_it_in_memory() {
    let (home, gateway) = writable().await;
    home.write("work/log", "needle\n");
    gateway.tool("search", json!({"pattern": "needle"})).await.unwrap();
    home.write("work/log", format!("{}\n", "x".repeat(9999)).repeat(6000) + "needle\n");
    let before = gateway.peak_bytes();
    assert_eq!(gateway.tool("search", json!({"pattern": "needle"})).await.unwrap(), "log:6001:needle");
    assert!(gateway.peak_bytes() < before + (15 << 20));
}

#[tokio::test]
async fn following_the_offsets_gives_the_model_every_line_once() {
    let (home, gateway) = writable().await;
    let content: String = (1..=12_000).map(|line| format!("line {line}\n")).collect();
    home.write("work/long", &content);
    let (mut read, mut offset) = (String::from("line 1\n"), Some(2));
    while let Some(at) = offset.take() {
        gateway.tool("read_file", json!({"path": "long", "offset": at})).await.unwrap();
        let sent = home.model.messages().pop().unwrap();
        let mut parts = sent["content"].as_str().unwrap().split("[the file goes on; read more with offset ");
        read += parts.next().unwrap();
        offset = parts.next().map(|rest| rest.trim_end_matches(']').parse::<usize>().unwrap());
    }
    assert!(read == content);
}

#[tokio::test]
async fn a_patch_that_makes_or_deletes_a_file_leaves_an_existing_one_alone() {
    let (home, gateway) = writable().await;
    let patch = async |patch: &str| gateway.tool("patch_file", json!({"path": "f", "patch": patch})).await;
    let make = "--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+a\n";
    patch(make).await.unwrap();
    assert_has(patch(make).await.unwrap_err(), "this one exists");
    assert_has(patch("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n").await.unwrap_err(), "cannot delete");
    assert_eq!(home.read("work/f"), "a\n");
}

#[tokio::test]
async fn a_call_that_leaves_its_text_out_erases_no_notebook() {
    let home = Home::new().await;
    home.write("state/memory/global.md", "Keep me\n");
    home.model.script([calls([("memory", json!({"notebook": "global", "action": "replace"}))]), says("ok")]);
    home.ok("run --allow memory go").await;
    assert_eq!(home.model.messages()[2]["content"], "`text` is missing");
    assert_eq!(home.read("state/memory/global.md"), "Keep me\n");
}
