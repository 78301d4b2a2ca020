//! Kills, shutdowns and torn files.

use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use crate::support::*;

#[tokio::test]
async fn an_approval_survives_sigkill_and_its_tool_runs_exactly_once() {
    let home = Home::new().await;
    home.model.script([calls([("shell", json!({"command": "echo ran >> count"}))]), says("done")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    assert_eq!(gateway.say(&session, "go").await.status(), "awaiting_approval");
    gateway.kill().await;

    let (first, second) = (home.gateway().await, home.gateway().await);
    let approval = first.get(&session).await["pending_approvals"][0]["id"].clone();
    let (route, allow) =
        (format!("POST {session}/approvals/{}", approval.as_str().unwrap()), json!({"decision": "allow"}));
    let raced = futures_util::future::join_all(
        [&first, &second, &first, &second].map(|gateway| gateway.call(&route, allow.clone())),
    )
    .await;
    let mut statuses: Vec<u16> = raced.iter().map(|(status, _)| *status).collect();
    statuses.sort_unstable();
    assert_eq!((statuses, &*home.read("work/count")), (vec![200, 409, 409, 409], "ran\n"));
    assert_eq!(second.get(&session).await["status"], "completed");
}

#[tokio::test]
async fn a_tool_cut_off_by_sigkill_dies_too_and_is_never_run_again() {
    let home = Home::new().await;
    home.config("tools: {built_in: {shell: auto}}");
    home.model.script([calls([("shell", json!({"command": "sleep 300 & echo $! >> pids; wait"}))]), says("ok")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let _events = gateway.send(&session, "go").await;
    eventually("the command starts", async || home.read("work/pids").ends_with('\n')).await;
    gateway.kill().await;
    eventually("the command dies", async || !is_alive(&home.read("work/pids"))).await;

    let gateway = home.gateway().await;
    assert_eq!(gateway.get(&session).await["status"], "interrupted");
    assert_eq!(gateway.follow(&session, 0).await.end().await.status(), "interrupted");
    let events = gateway.say(&session, "go on").await;
    assert_eq!((&events.one("done")["status"], home.read("work/pids").lines().count()), (&json!("completed"), 1));
    let result = "outcome unknown: the turn was interrupted after this call began, so it may have taken effect";
    assert_eq!(home.model.messages()[2]["content"], result);
}

#[tokio::test]
async fn a_log_cut_anywhere_opens_and_goes_on() {
    let home = Home::new().await;
    home.config("tools: {built_in: {write_file: auto}}");
    let step = [
        ("write_file", json!({"path": "f", "content": "x"})),
        ("list_dir", json!({})),
        ("shell", json!({"command": "true"})),
    ];
    home.model.script([delta(json!({"content": "first"})).then(calls(step)), says("done")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    gateway.decide(&session, &gateway.say(&session, "go").await, "allow").await;
    let log = home.read(&format!("state{}.jsonl", session.trim_start_matches("/api")));

    for end in log.match_indices('\n').map(|(at, _)| at).skip(1) {
        for damaged in
            [log[..=end].to_owned(), log[..end].into(), log[..end - 9].into(), format!("{}\0\0\0\0", &log[..=end])]
        {
            let id = uuid::Uuid::new_v4();
            home.write(&format!("state/sessions/{id}.jsonl"), &damaged);
            home.model.script([says("fine")]);
            let session = format!("/api/sessions/{id}");
            assert_eq!(gateway.say(&session, "go on").await.text(), "fine", "after: {damaged}");
            let ids = gateway.follow(&session, 0).await.end().await.ids();
            assert!(ids.iter().copied().eq(1..=ids.len() as u64), "{ids:?} after: {damaged}");
        }
    }
    assert_has(gateway.log(), "skipped a damaged line");
}

#[tokio::test]
async fn damaged_files_hide_nothing_that_is_intact() {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    let sessions = [gateway.session().await, gateway.session().await];
    let listed = async || {
        let page = gateway.get("/api/sessions").await;
        page["items"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .map(|info| format!("/api/sessions/{}", info["id"].as_str().unwrap()))
            .collect::<Vec<_>>()
    };
    home.write(&format!("state/sessions/{}.jsonl", uuid::Uuid::new_v4()), "");
    let index = home.read("state/sessions/index.json");
    for damaged in ["", &index[..index.len() - 20], &"\0".repeat(index.len())] {
        home.write("state/sessions/index.json", damaged);
        assert_eq!(listed().await, sessions);
        assert_eq!(
            serde_json::from_str::<Value>(&home.read("state/sessions/index.json")).unwrap()["sessions"]
                .as_array()
                .unwrap()
                .len(),
            2
        );
    }

    home.secret("A", "first value").await;
    home.write("state/audit/audit.jsonl", home.read("state/audit/audit.jsonl") + "{\"id\":\"01");
    home.secret("B", "second value").await;
    let audit = home.json("audit").await;
    assert_eq!([&audit[0]["target"], &audit[1]["target"]], ["B", "A"]);
}

#[tokio::test]
async fn sigterm_lets_a_turn_finish_and_stores_where_another_stood() {
    let (home, gate) = (Home::new().await.with("MUAZ_SHUTDOWN_GRACE_SECS", "4"), CancellationToken::new());
    home.config("tools: {built_in: {shell: auto}}");
    home.model.script([
        calls([("shell", json!({"command": "echo $$ > pid; sleep 300"}))]),
        delta(json!({"content": "a"})).wait(&gate).finish("stop"),
    ]);
    let mut gateway = home.gateway().await;
    let (slow, quick, idle) = (gateway.session().await, gateway.session().await, gateway.session().await);
    let slow_events = gateway.send(&slow, "go").await.until("tool_started").await;
    let quick_events = gateway.send(&quick, "go").await.until("text_delta").await;

    gateway.signal(Signal::TERM);
    eventually("it is not ready", async || gateway.call("GET /readyz", Value::Null).await.0 == 503).await;
    gateway.refused(&format!("POST {idle}/messages"), json!({"text": "late"}), 503, "SHUTTING_DOWN").await;
    gate.cancel();
    assert_eq!([quick_events.end().await.status(), slow_events.end().await.status()], ["completed", "interrupted"]);
    assert_eq!((gateway.exit_code().await, is_alive(&home.read("work/pid"))), (Some(0), false));
    assert_eq!(home.gateway().await.get(&slow).await["status"], "interrupted");
}

#[tokio::test]
async fn when_no_file_can_grow_sessions_are_still_listed_and_deleted() {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    let sessions = [gateway.session().await, gateway.session().await, gateway.session().await];
    let record = json!({"id": uuid::Uuid::now_v7(), "at": "2020-01-01T00:00:00Z", "profile": "p", "model": "m", "input_tokens": 2, "output_tokens": 1});
    home.write("state/audit/usage.jsonl", format!("{record}\n").repeat(150));
    std::fs::remove_file(home.path("state/sessions/index.json")).unwrap();

    // A limit on files' sizes stands in for a full disk, which takes privileges to make.
    home.write("limited", format!("#!/bin/sh\ntrap '' XFSZ\nulimit -f 0\nexec '{}' \"$@\"\n", home.program.display()));
    let script = home.text_path("limited");
    let mut limited = home.with("MUAZ_LOG", "error");
    limited.program = "/bin/sh".into();
    let full = Gateway::run(&limited, &[&script, "gateway", "--port", "0"]).await;
    let listed = async |gateway: &Gateway| {
        let page = gateway.get("/api/sessions").await;
        let path = |info: &Value| format!("/api/sessions/{}", info["id"].as_str().unwrap());
        page["items"].as_array().unwrap().iter().rev().map(path).collect::<Vec<_>>()
    };
    assert_eq!(listed(&full).await, sessions);
    assert_eq!(full.get("/api/usage").await["items"][0]["input_tokens"], 300);
    full.refused("POST /api/sessions", json!({}), 500, "IO").await;
    assert_eq!(home.walk("state/sessions").iter().filter(|path| path.is_file()).count(), 3);

    // Here its audit record cannot be written, and the answer says so. On a disk, the deletion makes room for it.
    assert_has(full.refused(&format!("DELETE {}", sessions[0]), Value::Null, 500, "IO").await, "audit");
    assert_eq!(listed(&full).await, sessions[1..]);
    assert_eq!(listed(&gateway).await, sessions[1..]);
}

#[tokio::test]
async fn a_killed_writer_s_copy_does_not_outlive_what_it_held() {
    let home = Home::new().await;
    home.secret("A", "the-first-value").await;
    let leave_copy = |name: &str| home.write(&format!("state/.muaz-tmp-{name}"), home.read("state/secrets.json"));
    leave_copy("killed");
    home.secret("A", "the-second-value").await;
    assert_lacks(home.dump("state"), "the-first-value");

    leave_copy("killed");
    home.write("state/.muaz-tmp-live", "still being written");
    let live = std::fs::File::open(home.path("state/.muaz-tmp-live")).unwrap();
    live.lock_shared().unwrap();
    home.ok("secret remove A").await;
    assert_lacks(home.dump("state"), "the-second-value");
    assert!(home.path("state/.muaz-tmp-live").exists());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn deleting_one_of_many_sessions_takes_less_memory_than_their_index() {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    let [first, second, kept] = [gateway.session().await, gateway.session().await, gateway.session().await];
    let mut info = gateway.get("/api/sessions").await["items"][0].clone();
    gateway.ok(&format!("DELETE {first}"), Value::Null).await;
    (info["title"], info["updated_at"]) = ("x".repeat(2000).into(), "2020-01-01T00:00:00Z".into());
    let old = (0..5000).map(|_| {
        info["id"] = json!(uuid::Uuid::new_v4());
        format!(",{info}\n")
    });
    let index = home.read("state/sessions/index.json").replace("]}\n", &format!("{}]}}\n", old.collect::<String>()));
    home.write("state/sessions/index.json", &index);

    let before = gateway.peak_bytes();
    gateway.ok(&format!("DELETE {second}"), Value::Null).await;
    assert!(gateway.peak_bytes().saturating_sub(before) < index.len() / 2);
    let index: Value = serde_json::from_str(&home.read("state/sessions/index.json")).unwrap();
    let sessions = index["sessions"].as_array().unwrap();
    assert_eq!((sessions.len(), sessions[5000]["id"].as_str()), (5001, kept.rsplit('/').next()));
}

#[tokio::test]
async fn a_lock_dies_with_its_holder_and_leaves_no_process_id_behind() {
    let home = Home::new().await;
    home.ok("config set port 1").await;
    let before = home.walk("state");
    let hold = "import fcntl, os, sys; fcntl.flock(os.open(sys.argv[1], 0), fcntl.LOCK_EX); os.mkdir('held'); input()";
    let mut python = home.clone();
    python.program = "python3".into();
    let mut holder = python.command(&["-c", hold, &home.text_path("state")]).spawn().unwrap();
    eventually("the lock is held", async || home.path("work/held").exists()).await;
    let mut writer = home.command(&["config", "set", "port", "2"]).spawn().unwrap();
    assert!(tokio::time::timeout(std::time::Duration::from_millis(500), writer.wait()).await.is_err());

    holder.kill().await.unwrap();
    assert!(writer.wait().await.unwrap().success());
    assert_eq!((&*home.read("state/config.yaml"), home.walk("state").len()), ("port: 2\n", before.len()));
}
