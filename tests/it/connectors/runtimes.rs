//! Fetching Node.js and uv. Here the releases hold only a launcher that starts the scripted server.

use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use muaz::connectors::Runtime;

use super::mirror::{Files, mirrored, release};
use super::scripted::{Scripted, register};
use super::*;

/// An install whose connector `s` runs `npx`, with another `npx` on its `PATH`.
async fn setting() -> (Home, Scripted, Files) {
    let home = Home::new().await;
    let server = Scripted::only(&home, json!({}));
    register(&home, [json!({"name": "s", "command": "npx"})]);
    let [managed, _] = ["managed", "own"].map(|origin| {
        let path = format!("{origin}/npx");
        home.write(&path, format!("#!/bin/sh\nexec python3 scripted.py s {origin}\n"));
        std::fs::set_permissions(home.path(&path), PermissionsExt::from_mode(0o755)).unwrap();
        home.path(&path)
    });
    let mut files = release(Runtime::Node, &[("bin/npx", managed.clone())]);
    files.extend(release(Runtime::Uv, &[("uvx", managed)]));
    (home.with("PATH", &format!("{}:{}", home.text_path("own"), home.env["PATH"])), server, files)
}

async fn installed(home: &Home) -> [bool; 2] {
    let rows = home.json("runtime list").await;
    let row = |name: &str| rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
    ["node", "uv"].map(|name| row(name)["installed"].is_string())
}

#[tokio::test]
async fn processes_that_race_to_install_leave_one_whole_copy() {
    let (offline, _, files) = setting().await;
    let home = mirrored(&offline, files).await;
    assert_eq!(installed(&home).await, [false, false]);
    home.ok("runtime install uv").await;
    assert_eq!(installed(&home).await, [false, true]);
    join_all((0..4).map(|_| home.ok("runtime install"))).await;
    assert_eq!(installed(&home).await, [true, true]);
    assert_eq!(std::fs::read_dir(home.path("state/runtimes")).unwrap().count(), 2);
    assert_has(offline.ok("runtime install").await, &Runtime::Node.folder());
    assert_has(home.ok("runtime list").await, &home.text_path("state/runtimes"));
}

#[tokio::test]
async fn the_first_use_fetches_a_runtime_and_path_stands_in_only_if_it_cannot() {
    let (home, server, files) = setting().await;
    assert_has(home.run("mcp discover", "").await.stderr, "using the npx on PATH");
    assert_has(home.with("PATH", "/nowhere").fails("mcp discover").await, "muaz runtime install");
    mirrored(&home, files).await.ok("mcp discover").await;
    home.ok("mcp discover").await;
    let origins: Vec<Value> = server.heard("start").iter().map(|start| start["argv"][0].clone()).collect();
    assert_eq!(origins, ["own", "managed", "managed"]);
}

#[tokio::test]
async fn an_archive_that_fails_its_checksum_is_dropped_and_nothing_runs() {
    let (home, server, mut files) = setting().await;
    for (_, archive) in files.iter_mut().filter(|(path, _)| path.ends_with(".tar.gz")) {
        *archive = [&archive[..], b"\0"].concat().into();
    }
    let home = mirrored(&home, files).await;
    for line in ["runtime install node", "runtime install uv", "mcp discover"] {
        assert_has(home.fails(line).await, "does not match its checksum");
    }
    assert_eq!((home.walk("state/runtimes").len(), server.starts()), (1, 0));
}
