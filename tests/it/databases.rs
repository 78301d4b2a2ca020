//! Many processes over one real database.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::response::IntoResponse;
use futures_util::future::join_all;
use muaz::deployment::{Deployment, Role};
use muaz::services::Services;
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use crate::operator::{check_sample, contents, populate, purge_mid_turn};
use crate::secrets::key_sent;
use crate::support::servers::{Database, Link, Raw, aws, collection, dynamo, relay};
use crate::support::*;

macro_rules! on_both {
    ($($case:ident),+) => {
        mod mongodb { $(on_both!(@case $case, Mongo, "needs MongoDB");)+ }
        mod dynamodb { $(on_both!(@case $case, Dynamo, "needs a DynamoDB emulator");)+ }
    };
    (@case $case:ident, $database:ident, $reason:literal) => {
        #[tokio::test]
        #[ignore = $reason]
        async fn $case() {
            let database = super::Database::$database;
            super::$case(database, database.home("a").await).await;
        }
    };
}

on_both!(
    processes_share_sessions_approvals_and_cancel,
    a_process_paused_past_its_lease_writes_nothing,
    a_large_result_is_identical_after_a_restart,
    chunks_that_a_killed_writer_left_are_cleared_up,
    secrets_are_sealed_to_their_scope,
    a_rotation_killed_halfway_loses_no_secret,
    a_purge_in_the_middle_of_a_turn_leaves_no_row,
    an_outage_fails_promptly_and_heals_by_itself,
    an_unset_scope_is_refused_beyond_loopback,
    rows_of_format_1_still_open
);

async fn processes_share_sessions_approvals_and_cancel(_: Database, home: Home) {
    let gate = CancellationToken::new();
    let step = Reply::stream("").wait(&gate).then(calls([("shell", json!({"command": "echo ran >> count"}))]));
    home.model.script([step, says("done"), delta(json!({"content": "slow"})).hang()]);
    let (first, second) = (home.gateway().await, home.gateway().await);
    let session = first.session().await;
    let send = |gateway: &Gateway| {
        gateway.request(reqwest::Method::POST, &format!("{session}/messages")).json(&json!({"text": "go"})).send()
    };
    let raced = join_all([&first, &second, &first, &second, &first, &second].map(send)).await;
    let mut statuses: Vec<u16> = raced.iter().map(|response| response.as_ref().unwrap().status().as_u16()).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409, 409, 409]);
    gate.cancel();
    join_all(raced.into_iter().map(|response| response.unwrap().bytes())).await;
    let asked = second.follow(&session, 0).await.end().await;
    first.kill().await;

    let third = home.gateway().await;
    assert_eq!(
        (third.decide(&session, &asked, "allow").await.status(), &*home.read("work/count")),
        ("completed", "ran\n")
    );
    let events = second.send(&session, "again").await.until("text_delta").await;
    assert_eq!(home.model.messages().len(), 5);
    third.ok(&format!("POST {session}/cancel"), Value::Null).await;
    assert_eq!(events.end().await.status(), "cancelled");
    assert_eq!(third.get("/api/sessions").await["items"][0]["title"], "go");
    assert!(!home.path("state").exists(), "nothing is kept in local files");
}

async fn a_process_paused_past_its_lease_writes_nothing(database: Database, home: Home) {
    home.ok("config set tools.built_in.shell auto").await;
    let gate = CancellationToken::new();
    home.model.script([
        delta(json!({"content": "stale"})).wait(&gate).then(calls([("shell", json!({"command": "touch stale"}))])),
        says("fresh"),
    ]);
    let (paused, other) = (home.gateway().await, home.gateway().await);
    let session = paused.session().await;
    let stale = paused.send(&session, "go").await.until("text_delta").await;
    paused.signal(Signal::STOP);
    gate.cancel();
    assert_eq!(other.follow(&session, 0).await.end().await.status(), "interrupted");
    assert_eq!(other.say(&session, "take over").await.text(), "fresh");

    let before = format!("{:?}", database.dump(&home).await);
    paused.signal(Signal::CONT);
    let stale = stale.end().await;
    assert_eq!((stale.status(), &stale.one("error")["code"]), ("failed", &json!("LEASE_LOST")));
    assert!(format!("{:?}", database.dump(&home).await) == before && !home.path("work/stale").exists());
}

async fn a_large_result_is_identical_after_a_restart(database: Database, home: Home) {
    let content: String = (0..1 << 19).map(|n| format!("{n:05x}é\n")).collect();
    home.write("work/big", &content);
    let gateway = home.gateway().await;
    gateway.tool("read_file", json!({"path": "big"})).await.unwrap();
    gateway.kill().await;
    let gateway = home.gateway().await;
    let session = format!("/api/sessions/{}", gateway.get("/api/sessions").await["items"][0]["id"].as_str().unwrap());
    assert!(
        content.len() == 4 << 20
            && gateway.follow(&session, 0).await.end().await.one("tool_result")["output"] == content
    );
    gateway.ok(&format!("DELETE {session}"), Value::Null).await;
    assert!(
        database
            .dump(&home)
            .await
            .iter()
            .all(|row| ["doc/", "audit/", "usage/"].iter().any(|kept| row.key.starts_with(kept)))
    );
}

async fn chunks_that_a_killed_writer_left_are_cleared_up(database: Database, home: Home) {
    let deployment = Deployment::read(home.env.clone().into_iter().collect(), None, Role::Command).unwrap();
    let store = Services::connect(deployment).await.unwrap().0.store.clone();
    for fill in [b'a', b'b'] {
        store.documents.put("state/big", &vec![fill; 400_000]).await.unwrap();
    }
    let keys = async || Vec::from_iter(database.dump(&home).await.into_iter().map(|row| row.key));
    let head = database.dump(&home).await.into_iter().find(|row| row.key == "doc/state/big").unwrap();
    let mut kept = keys().await;
    assert_eq!(kept.iter().filter(|key| !key.starts_with("doc/")).count(), 2, "{kept:?}");

    let plant = async |key: String, data: String| {
        database.plant(&home, Raw { key: key.clone(), data, chunks: 0, ..head.clone() }).await;
        key
    };
    let note = |hours_ago: u64| {
        let at = (jiff::Timestamp::now().as_second() as u64 - hours_ago * 3600) * 1000;
        format!("loose/{}", uuid::Builder::from_unix_timestamp_millis(at, &[0; 10]).into_uuid())
    };
    // One was killed before it wrote its row, one after, and one is still writing.
    plant(note(2), "doc/state/big\tkilled".into()).await;
    plant("chunk/doc/state/big\tkilled/0000".into(), "x".into()).await;
    plant(note(3), format!("doc/state/big\t{}", head.version)).await;
    kept.push(plant(note(0), "doc/state/big\tlive".into()).await);
    kept.push(plant("chunk/doc/state/big\tlive/0000".into(), "x".into()).await);

    let _gateway = home.gateway().await;
    eventually("the gateway clears up", async || keys().await.len() <= kept.len()).await;
    assert_eq!(BTreeSet::from_iter(keys().await), BTreeSet::from_iter(kept));
    assert_eq!(store.documents.get("state/big").await.unwrap().unwrap().bytes, vec![b'b'; 400_000]);
}

async fn secrets_are_sealed_to_their_scope(database: Database, home: Home) {
    home.secret("S", "the-secret-value").await;
    assert_eq!(key_sent(&home, "S").await.unwrap(), "the-secret-value");
    let rows = database.dump(&home).await;
    assert_lacks(format!("{rows:?}"), "the-secret-value");

    let record = rows.into_iter().find(|row| row.key == "secret/S").unwrap();
    database.plant(&home, Raw { scope: "b".into(), ..record.clone() }).await;
    let thief = home.with("MUAZ_SCOPE", "b");
    assert_has(key_sent(&thief, "S").await.unwrap_err(), "is under key");
    let with_its_key = thief.without("MUAZ_MASTER_KEY").with("MUAZ_SCOPE_KEY", home.ok("scope-key").await.trim());
    assert_has(key_sent(&with_its_key, "S").await.unwrap_err(), "does not open");
    database
        .plant(
            &home,
            Raw { key: "secret/P".into(), data: json!({"scheme": "plain", "value": "planted"}).to_string(), ..record },
        )
        .await;
    assert_has(key_sent(&home, "P").await.unwrap_err(), "not encrypted");
    assert_has(home.without("MUAZ_MASTER_KEY").run("secret set T", "x").await.stderr, "MUAZ_MASTER_KEY");
}

async fn a_rotation_killed_halfway_loses_no_secret(database: Database, home: Home) {
    const COUNT: usize = 150;
    let gateway = home.gateway().await;
    for n in 0..COUNT {
        gateway.ok("PUT /api/secrets", json!({"name": format!("S{n:03}"), "value": format!("v{n}")})).await;
    }
    let both = home.with("MUAZ_MASTER_KEY", KEY_B).with("MUAZ_MASTER_KEY_PREVIOUS", KEY_A);
    let versions = async || database.dump(&home).await.into_iter().map(|row| row.version).collect::<Vec<_>>();
    let before = versions().await;
    // It runs in short bursts, so that it is caught between its first record and its last.
    let mut rotation = both.command(&["secret", "rotate"]).spawn().unwrap();
    let pid = rustix::process::Pid::from_raw(rotation.id().unwrap().cast_signed()).unwrap();
    eventually("the rotation begins", async || {
        rustix::process::kill_process(pid, Signal::CONT).unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(15)).await;
        rustix::process::kill_process(pid, Signal::STOP).unwrap();
        versions().await != before
    })
    .await;
    rotation.kill().await.unwrap();

    let (all, expected) = (
        (0..COUNT).map(|n| format!("S{n:03}")).collect::<Vec<_>>().join("}${"),
        (0..COUNT).map(|n| format!("v{n}")).collect::<String>(),
    );
    assert_eq!(key_sent(&both, &all).await.unwrap(), expected);
    let report = both.json("secret rotate").await;
    assert!(report[0]["current"].as_u64() > Some(0) && report[0]["stale"].as_u64() > Some(0), "{report}");
    assert_eq!(key_sent(&both.without("MUAZ_MASTER_KEY_PREVIOUS"), &all).await.unwrap(), expected);
}

async fn a_purge_in_the_middle_of_a_turn_leaves_no_row(database: Database, home: Home) {
    purge_mid_turn(&home).await;
    let rows = database.dump(&home).await;
    assert!(!rows.is_empty() && rows.iter().all(|row| row.scope == "ab"), "{rows:?}");
}

async fn an_outage_fails_promptly_and_heals_by_itself(database: Database, home: Home) {
    let (address, switch) = relay(database.address()).await;
    let home = database.via(&home, &address);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    for outage in [Link::Down, Link::Silent] {
        switch.send_replace(outage);
        let (ready, message, start, doctor) = tokio::join!(
            gateway.call("GET /readyz", Value::Null),
            gateway.refused("GET /api/sessions", Value::Null, 503, "STORE_UNAVAILABLE"),
            home.fails("gateway --port 0"),
            home.run("doctor", ""),
        );
        assert_eq!((ready.0, gateway.call("GET /healthz", Value::Null).await.0, doctor.code), (503, 200, 1));
        assert_eq!(message, "the store does not answer; the log says why");
        [gateway.log(), start, doctor.stdout].iter().for_each(|error| {
            assert_has(error, if database == Database::Mongo { "MongoDB at" } else { "DynamoDB table" })
        });
        switch.send_replace(Link::Up);
        eventually("it is ready again", async || gateway.call("GET /readyz", Value::Null).await.0 == 200).await;
        home.model.script([says("back")]);
        assert_eq!(gateway.say(&session, "hi").await.text(), "back");
    }
}

async fn an_unset_scope_is_refused_beyond_loopback(_: Database, home: Home) {
    assert_has(home.without("MUAZ_SCOPE").fails("gateway --host 0.0.0.0 --port 0").await, "MUAZ_SCOPE is not set");
}

async fn rows_of_format_1_still_open(database: Database, home: Home) {
    for line in include_str!("../samples/format-1/rows.jsonl").lines() {
        database.plant(&home, serde_json::from_str(line).unwrap()).await;
    }
    check_sample(&home.with("MUAZ_SCOPE", "sample")).await;
}

#[tokio::test]
#[ignore = "needs both databases"]
async fn a_scope_goes_from_files_to_mongodb_to_dynamodb_and_back_unchanged() {
    let files = Home::hosted("a").await.with("MUAZ_MASTER_KEY", KEY_A);
    populate(&files).await;
    files.write("state.scopes/a/plugins/local/blob", (0..900_000).map(|n: u32| n as u8).collect::<Vec<_>>());
    let back = files.with("MUAZ_STORE", &files.text_path("back"));
    let stores =
        [files.clone(), Database::Mongo.attach(&files).await, Database::Dynamo.attach(&files).await, back.clone()];
    for (hop, pair) in stores.windows(2).enumerate() {
        pair[0].ok(&format!("export ../{hop}.jsonl --with-secrets")).await;
        pair[1].ok(&format!("import ../{hop}.jsonl")).await;
        assert_eq!(contents(&pair[1]).await, contents(&files).await);
    }
    files.ok("export ../first.jsonl").await;
    back.ok("export ../last.jsonl").await;
    assert!(files.read("first.jsonl") == files.read("last.jsonl"));
    assert_eq!(key_sent(&back, "S").await.unwrap(), "secret-mark-of-a");
}

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn mongodb_gets_its_index_and_no_error_shows_the_password() {
    let home = Database::Mongo.home("a").await;
    home.ok("sessions list").await;
    assert_eq!(collection(&home).await.list_index_names().await.unwrap(), ["_id_", "recency"]);
    let address = Database::Mongo.address();
    for (url, cause) in [
        (format!("mongodb://me:hunter2%21@{address}/db"), "Authentication failed"),
        (format!("mongodb://me:hunter2/!@{address}/db"), "not a valid MongoDB connection string"),
        // Refused from the string alone, before any connection.
        ("mongodb://me:hunter2@db.invalid/db".into(), "would not use verified TLS"),
        ("mongodb://me:hunter2@db.invalid/db?tls=true&tlsInsecure=true".into(), "would not use verified TLS"),
    ] {
        let error = home.with("MUAZ_STORE", &url).with("MUAZ_LOG", "trace").fails("gateway --port 0").await;
        assert_has(&error, cause);
        assert_lacks(&error, "hunter2");
    }
}

#[tokio::test]
#[ignore = "needs a DynamoDB emulator"]
async fn a_missing_or_misshapen_dynamodb_table_gets_the_command_that_makes_it() {
    let home = Database::Dynamo.home("a").await;
    let name = format!("t{}", uuid::Uuid::new_v4().simple());
    let home = home.with("MUAZ_STORE", &format!("dynamodb://{name}"));
    let command = format!("aws dynamodb create-table --table-name {name} ");
    assert_has(home.fails("gateway --port 0").await, &command);
    let (attributes, keys) =
        (json!([{"AttributeName": "id", "AttributeType": "S"}]), json!([{"AttributeName": "id", "KeyType": "HASH"}]));
    dynamo("CreateTable", json!({"TableName": name, "BillingMode": "PAY_PER_REQUEST", "AttributeDefinitions": attributes, "KeySchema": keys})).await;
    assert_has(home.fails("gateway --port 0").await, &command);
}

#[tokio::test]
#[ignore = "needs a DynamoDB emulator"]
async fn dynamodb_throttling_lost_replies_and_unprocessed_items_do_no_harm() {
    let count = Arc::new(AtomicUsize::new(0));
    let moody = async move |headers: http::HeaderMap, body: String| {
        let operation = headers["x-amz-target"].to_str().unwrap().rsplit('.').next().unwrap();
        let (mut body, turn): (Value, _) =
            (serde_json::from_str(&body).unwrap(), count.fetch_add(1, Ordering::Relaxed));
        let error = |status: u16, kind: &str| {
            (http::StatusCode::from_u16(status).unwrap(), json!({"__type": kind}).to_string()).into_response()
        };
        if turn % 7 == 3 {
            return error(400, "ProvisionedThroughputExceededException");
        }
        let mut held_back = json!({});
        for (table, writes) in body.get_mut("RequestItems").and_then(Value::as_object_mut).into_iter().flatten() {
            let writes = writes.as_array_mut().unwrap();
            held_back[table] = writes.split_off(writes.len().div_ceil(2)).into();
        }
        let response = pass_on(&headers, body.to_string()).await;
        match operation {
            "PutItem" if turn % 5 == 0 => error(500, "InternalServerError"),
            "BatchWriteItem" => json!({"UnprocessedItems": held_back}).to_string().into_response(),
            _ => response,
        }
    };
    let direct = Database::Dynamo.home("a").await;
    let home = direct.with("AWS_ENDPOINT_URL_DYNAMODB", &serve(axum::Router::new().fallback(moody)).await);
    for _ in 0..4 {
        home.model.script([
            calls([("memory", json!({"notebook": "global", "action": "append", "text": "note"}))]),
            says("ok"),
        ]);
        home.ok("run --allow memory go").await;
    }
    let rows = Database::Dynamo.dump(&direct).await;
    assert_eq!(rows.iter().find(|row| row.key == "doc/memory/global.md").unwrap().data, "note\n".repeat(4));
    assert!(rows.iter().all(|row| row.recency.is_some() == row.key.starts_with("session/")));
    assert_eq!(home.json("purge-scope --yes").await["audit_records"], 4);
    assert!(Database::Dynamo.dump(&direct).await.is_empty());
}

async fn pass_on(headers: &http::HeaderMap, body: String) -> axum::response::Response {
    let request = client().post(format!("http://{}/", Database::Dynamo.address()));
    let names = ["authorization", "x-amz-target", "content-type"];
    let request = names.iter().fold(request, |request, name| request.header(*name, &headers[*name]));
    let response = request.body(body).send().await.unwrap();
    (response.status(), response.text().await.unwrap()).into_response()
}

#[tokio::test]
#[ignore = "needs a DynamoDB emulator"]
async fn a_write_whose_reply_is_lost_counts_once_though_others_follow_before_its_retry() {
    let direct = Database::Dynamo.home("a").await;
    let append =
        |text: &str| [calls([("memory", json!({"notebook": "global", "action": "append", "text": text}))]), says("ok")];
    // The reply to the next change of the notebook is lost. Meanwhile the other gateway makes this many more.
    let (next, other) = (Arc::new(std::sync::Mutex::new(None::<usize>)), Arc::new(direct.gateway().await));
    let lossy = {
        let next = next.clone();
        async move |headers: http::HeaderMap, body: String| {
            let changes = body.contains("doc/memory/global.md") && body.contains("ConditionExpression");
            let response = pass_on(&headers, body).await;
            let Some(count) = next.lock().unwrap().take_if(|_| changes) else { return response };
            for n in 0..count {
                let text = other.get("/api/memory/global").await["text"].as_str().unwrap().to_owned();
                other.ok("PUT /api/memory/global", json!({"text": format!("{text}other {n}\n")})).await;
            }
            http::StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    };
    let home = direct.with("AWS_ENDPOINT_URL_DYNAMODB", &serve(axum::Router::new().fallback(lossy)).await);
    for (text, others) in [("first", 1), ("second", 3)] {
        *next.lock().unwrap() = Some(others);
        home.model.script(append(text));
        home.ok("run --allow memory go").await;
    }
    let gateway = home.gateway().await;
    assert_eq!(gateway.get("/api/memory/global").await["text"], "first\nother 0\nsecond\nother 0\nother 1\nother 2\n");
}

#[tokio::test]
#[ignore = "needs a DynamoDB emulator"]
async fn a_deletion_whose_reply_is_lost_is_reported_as_done() {
    let deletes = Arc::new(AtomicUsize::new(0));
    let lossy = async move |headers: http::HeaderMap, body: String| {
        let response = pass_on(&headers, body).await;
        let lost =
            headers["x-amz-target"].as_bytes().ends_with(b"DeleteItem") && deletes.fetch_add(1, Ordering::Relaxed) == 0;
        if lost { http::StatusCode::INTERNAL_SERVER_ERROR.into_response() } else { response }
    };
    let home = Database::Dynamo.home("a").await;
    let home = home.with("AWS_ENDPOINT_URL_DYNAMODB", &serve(axum::Router::new().fallback(lossy)).await);
    home.secret("S", "the-secret-value").await;
    home.ok("secret remove S").await;
    assert_has(home.fails("secret remove S").await, "no secret");
}

/// A failover takes back what only the old primary had. The checks in `reliability/` bring one about.
#[tokio::test]
#[ignore = "needs MongoDB"]
async fn mongodb_is_asked_only_for_what_a_majority_has() {
    use ::mongodb::bson::{Document, doc};
    use futures_util::TryStreamExt;

    let home = Database::Mongo.home("a").await;
    let records = collection(&home).await;
    let database = records.client().default_database().unwrap();
    database.run_command(doc! {"profile": 2}).await.unwrap();
    home.model.script([says("ok")]);
    home.with("MUAZ_STORE", &format!("{}?readConcernLevel=local", home.env["MUAZ_STORE"])).ok("run hi").await;
    let reads = database.collection::<Document>("system.profile").find(doc! {"command.find": "records"}).await.unwrap();
    let reads: Vec<Document> = reads.try_collect().await.unwrap();
    let concern = |read: &Document| read.get_document("command").unwrap().get_document("readConcern").ok().cloned();
    assert!(
        !reads.is_empty() && reads.iter().all(|read| concern(read) == Some(doc! {"level": "majority"})),
        "{reads:?}"
    );
}

#[tokio::test]
#[ignore = "needs a KMS emulator"]
async fn kms_takes_over_from_a_master_key_and_binds_the_scope() {
    let address = provided("TEST_KMS");
    let new_key = async || {
        aws(&address, "kms", "TrentService.CreateKey", json!({})).await["KeyMetadata"]["KeyId"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let master = Home::hosted("a")
        .await
        .with("MUAZ_MASTER_KEY", KEY_A)
        .with("AWS_ENDPOINT_URL_KMS", &format!("http://{address}"));
    master.secret("S", "the-secret-value").await;
    let both = master.with("MUAZ_KMS_KEY_ID", &new_key().await);
    both.fails("secret rotate --check").await;
    both.ok("secret rotate").await;

    let kms = both.without("MUAZ_MASTER_KEY");
    assert_eq!(key_sent(&kms, "S").await.unwrap(), "the-secret-value");
    assert_has(key_sent(&master, "S").await.unwrap_err(), &format!("is under key {}", kms.env["MUAZ_KMS_KEY_ID"]));
    kms.write("state.scopes/b/secrets.json", kms.read("state.scopes/a/secrets.json"));
    assert_has(key_sent(&kms.with("MUAZ_SCOPE", "b"), "S").await.unwrap_err(), "does not open");
}
