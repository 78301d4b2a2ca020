//! A turn's course: its events, its prompt, one at a time, reattaching, cancelling and its limits.

use reqwest::Method;
use tokio_util::sync::CancellationToken;

use crate::support::*;

#[tokio::test]
async fn a_turn_with_a_tool_streams_and_stores_the_same_events() {
    let home = Home::new().await;
    home.write("work/a.txt", "alpha");
    home.model.script([calls([("read_file", json!({"path": "a.txt"}))]), says("It says alpha")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let events = gateway.say(&session, "What is in a.txt?").await;

    let names: Vec<&str> = events.seen.iter().map(|event| &*event.name).collect();
    assert_eq!(names, ["message", "tool_call", "usage", "tool_result", "text_delta", "message", "usage", "done"]);
    assert_eq!(events.ids(), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(
        *events.one("tool_result"),
        json!({"id": "call_0", "name": "read_file", "output": "alpha", "is_error": false})
    );
    let stored = gateway.get(&session).await;
    assert_eq!([&stored["status"], &stored["title"]], ["completed", "What is in a.txt?"]);
    let streamed = events.seen.iter().filter(|event| event.id.is_some()).map(|event| &event.data);
    assert!(streamed.eq(stored["events"].as_array().unwrap().iter().map(|event| &event["data"])));

    let audit = gateway.get("/api/audit").await;
    assert_eq!(
        ["actor", "action", "target", "outcome"].map(|field| &audit["items"][0][field]),
        ["api", "tool.call", "read_file", "ok"]
    );
    assert_lacks(&audit, "a.txt");
    gateway.ok(&format!("DELETE {session}"), Value::Null).await;
    assert_lacks(home.dump("state"), "a.txt");
    assert_eq!(gateway.get("/api/usage").await["items"][0]["input_tokens"], 200);
}

#[tokio::test]
async fn notes_are_fixed_for_a_session_and_reach_later_ones() {
    let home = Home::new().await;
    home.config("tools: {built_in: {memory: auto}}");
    home.write("work/AGENTS.md", "Use tabs.");
    let note = |notebook: &str| {
        ("memory", json!({"notebook": notebook, "action": "append", "text": format!("a {notebook} note")}))
    };
    home.model.script([
        calls(["global", "agent", "project"].map(note)),
        says("ok"),
        says("ok"),
        says("ok"),
        says("ok"),
    ]);
    let gateway = home.gateway().await;
    let system = || home.model.last().body["messages"][0]["content"].as_str().unwrap().to_owned();
    let session = gateway.session().await;
    gateway.say(&session, "remember").await;
    let first = system();
    assert_has(&first, "Use tabs.");
    home.write("work/AGENTS.md", "Use spaces.");
    gateway.say(&session, "again").await;
    assert_eq!(system(), first);

    gateway.say(&gateway.session().await, "later").await;
    ["Use spaces.", "a global note", "a agent note", "a project note"]
        .iter()
        .for_each(|part| assert_has(system(), part));
    home.agent("other", "prompt: Be other.");
    home.write("elsewhere/x", "");
    gateway
        .say(&gateway.session_with(json!({"agent": "other", "working_dir": home.path("elsewhere")})).await, "later")
        .await;
    assert!(system().starts_with("Be other.") && system().ends_with("a global note"), "{}", system());
    assert_eq!(gateway.get("/api/memory/agents/starter").await["text"], "a agent note\n");
}

#[tokio::test]
async fn a_turn_outlives_its_client_and_is_picked_up_with_no_gap_or_repeat() {
    let (home, gate) = (Home::new().await, CancellationToken::new());
    let reply = delta(json!({"content": "one "})).wait(&gate).then(says("two"));
    home.model.script([calls([("list_dir", json!({"path": "."}))]), reply]);
    let (gateway, other) = (home.gateway().await, home.gateway().await);
    let session = gateway.session().await;
    let before = gateway.send(&session, "go").await.until("text_delta").await.ids();

    for process in [&gateway, &other] {
        process.refused(&format!("POST {session}/messages"), json!({"text": "me too"}), 409, "TURN_RUNNING").await;
        process.refused(&format!("DELETE {session}"), Value::Null, 409, "TURN_RUNNING").await;
        assert_eq!(process.get(&session).await["status"], "running");
    }
    other.ok(&format!("PATCH {session}"), json!({"title": "Renamed meanwhile"})).await;
    let (here, there) = (gateway.follow(&session, 2).await, other.follow(&session, *before.last().unwrap()).await);
    gate.cancel();
    let (here, there) = (here.end().await, there.end().await);
    assert_eq!((here.ids(), &*here.text(), here.status()), (vec![3, 4, 5, 6, 7], "one two", "completed"));
    assert_eq!(
        ([before, there.ids()].concat(), &there.one("message")["text"]),
        (vec![1, 2, 3, 4, 5, 6, 7], &json!("one two"))
    );
    assert!(gateway.follow(&session, 7).await.end().await.seen.is_empty());
    assert_eq!(gateway.get("/api/sessions").await["items"][0]["title"], "Renamed meanwhile");
}

#[tokio::test]
async fn another_process_cancels_a_tool_and_the_history_stays_whole() {
    let home = Home::new().await;
    home.config("tools: {built_in: {shell: auto}}");
    let commands = ["echo so far; echo $$ > pid; sleep 300", "touch second"];
    home.model.script([calls(commands.map(|command| ("shell", json!({"command": command})))), says("ok")]);
    let (gateway, other) = (home.gateway().await, home.gateway().await);
    let session = gateway.session().await;
    let events = gateway.send(&session, "go").await;
    eventually("the command starts", async || home.read("work/pid").ends_with('\n')).await;
    assert_eq!(other.ok(&format!("POST {session}/cancel"), Value::Null).await, json!({"cancelled": true}));

    assert_eq!(events.end().await.status(), "cancelled");
    assert!(!is_alive(&home.read("work/pid")) && !home.path("work/second").exists());
    assert_eq!(other.say(&session, "next").await.status(), "completed");
    let messages = home.model.messages();
    assert_eq!(messages[2]["content"], "so far\n[stopped before it finished; it may have taken effect]");
    assert_eq!(messages[3]["content"], "not run: the turn was cancelled before this call began");
    assert_eq!(other.ok(&format!("POST {session}/cancel"), Value::Null).await, json!({"cancelled": false}));
}

#[tokio::test]
async fn wrong_calls_go_back_to_the_model() {
    let home = Home::new().await;
    home.config("tools: {blocked: [shell]}");
    let gateway = home.gateway().await;
    let deep = (0..125).fold(json!(1), |inner, _| json!([inner]));
    let cases = [
        ("read_files", json!({"path": "a"}), "did you mean `read_file`?"),
        ("read_file", json!({}), "missing field `path`"),
        ("read_file", json!({"path": "a", "limit": "ten"}), "read_file.limit: invalid type"),
        ("edit_file", json!({"path": "a", "old": "x", "new": "y", "replace_all": true}), "unknown field `replace_all`"),
        ("read_file", json!(["a"]), "not a JSON object"),
        ("read_file", json!({"path": deep}), "not a JSON object"),
        ("shell", json!({"command": "ls"}), "shell is turned off"),
    ];
    for (name, arguments, error) in cases {
        assert_has(gateway.tool(name, arguments).await.unwrap_err(), error);
    }
    assert_lacks(&home.model.last().body["tools"], "\"shell\"");
}

#[tokio::test]
async fn max_steps_ends_a_loop_and_the_session_goes_on() {
    let home = Home::new().await;
    home.agent("starter", "max_steps: 2");
    home.model.script([calls([("list_dir", json!({}))]), calls([("list_dir", json!({}))]), says("ok")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    assert_eq!(gateway.say(&session, "go").await.one("error")["code"], "MAX_STEPS");
    assert_eq!(gateway.say(&session, "go on").await.text(), "ok");
}

#[tokio::test]
async fn an_image_reaches_the_model_and_a_refused_one_does_not_spoil_the_session() {
    let home = Home::new().await;
    home.model.script([Reply::json(400, json!({"error": {"message": "This model takes no images"}})), says("ok")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let route = format!("POST {session}/messages");
    assert_has(
        gateway.refused(&route, json!({"text": "a", "images": ["aGk="]}), 400, "INVALID_REQUEST").await,
        "PNG, JPEG",
    );

    let images = json!([PNG, format!("data:image/png;base64,{PNG}"), {"media_type": "image/png", "data": PNG}]);
    let request =
        gateway.request(Method::POST, &format!("{session}/messages")).json(&json!({"text": "", "images": images}));
    assert_eq!(Events::of(request).await.end().await.status(), "failed");
    assert_eq!(home.model.last().raw.matches(PNG).count(), 3);
    assert_eq!(gateway.say(&session, "never mind").await.status(), "completed");
    assert_lacks(home.model.last().raw, PNG);
}

#[tokio::test]
async fn a_budget_stops_turns_and_prices_give_a_cost() {
    let home = Home::new().await;
    home.profile("type: openai-compatible, prices: {input: 1000, output: 10000}");
    home.config("budget: {daily_tokens: 200}");
    home.model.script([says("one"), calls([("list_dir", json!({}))]), says("never")]);
    let gateway = home.gateway().await;
    assert_eq!(gateway.say(&gateway.session().await, "go").await.status(), "completed");
    for _ in 0..2 {
        assert_eq!(gateway.say(&gateway.session().await, "go").await.one("error")["code"], "BUDGET_EXCEEDED");
    }
    assert_eq!((home.model.requests().len(), &home.json("usage").await[0]["cost"]), (2, &json!(0.4)));
}

#[tokio::test]
async fn usage_is_the_same_from_saved_sums_as_from_the_records() {
    let home = Home::new().await;
    let record = |n: u32| {
        let (id, at) = (uuid::Uuid::now_v7(), format!("2020-01-0{}T00:00:00Z", 1 + n / 100));
        format!(
            "{}\n",
            json!({"id": id, "at": at, "profile": "p", "model": "m", "input_tokens": 2, "output_tokens": 1})
        )
    };
    home.write("state/audit/usage.jsonl", (0..150).map(record).collect::<String>());
    home.model.script([says("ok")]);
    home.ok("run hi").await;
    let first = home.json("usage").await;
    assert_eq!([0, 1, 2].map(|day| &first[day]["input_tokens"]), [100, 100, 200]);
    assert!(home.path("state/state/usage-sums.json").exists());
    assert_eq!(home.json("usage").await, first);
}

#[tokio::test]
async fn retention_deletes_only_idle_sessions() {
    let home = Home::new().await;
    home.model.script([says("ok"), says("ok")]);
    let [old, recent] = [home.json("run old").await, home.json("run recent").await].map(|ran| ran["session"].clone());
    let log = format!("state/sessions/{}.jsonl", old.as_str().unwrap());
    home.write(&log, home.read(&log).replace(&jiff::Timestamp::now().strftime("\"%Y-").to_string(), "\"2020-"));
    std::fs::remove_file(home.path("state/sessions/index.json")).unwrap();
    home.config("retention_days: 30");
    let gateway = home.gateway().await;
    eventually("the old session goes", async || !home.path(&log).exists()).await;
    assert_eq!(
        gateway.get("/api/sessions").await["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|info| &info["id"])
            .collect::<Vec<_>>(),
        [&recent]
    );
}

#[tokio::test]
async fn a_cancelled_reply_counts_against_the_budget() {
    let home = Home::new().await;
    home.config("budget: {daily_tokens: 50}");
    home.model.script([delta(json!({"content": "x".repeat(40)})).hang()]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let events = gateway.send(&session, "go").await.until("text_delta").await;
    gateway.ok(&format!("POST {session}/cancel"), Value::Null).await;
    assert_eq!(events.end().await.one("usage")["output_tokens"], 10);
    assert_eq!(gateway.say(&session, "again").await.one("error")["code"], "BUDGET_EXCEEDED");
}
