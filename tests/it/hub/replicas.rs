//! Two hubs over one database, behind nginx.

use super::*;
use crate::support::servers::{Database, collection};

/// Takes the hubs in turn, and stands for the sign-in: everyone is Alice.
async fn nginx(home: &Home, hubs: &[&Gateway]) -> (Gateway, tokio::process::Child) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let servers: String = hubs.iter().map(|hub| format!("server {};", hub.url.trim_start_matches("http://"))).collect();
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config = format!(
        "daemon off; master_process off; user root; pid pid; events {{}}
        http {{ access_log off; {temporary} upstream hubs {{ {servers} }}
            server {{ listen 127.0.0.1:{port};
                location / {{
                    proxy_pass http://hubs; proxy_http_version 1.1; proxy_set_header Host $http_host;
                    proxy_set_header X-Forwarded-User alice; proxy_set_header X-Muaz-Proxy-Secret {PROXY_SECRET};
        }} }} }}"
    );
    home.write("nginx/nginx.conf", config);
    let mut command = tokio::process::Command::new(provided("TEST_NGINX"));
    command.args(["-p", &home.text_path("nginx"), "-c", "nginx.conf", "-e", "errors"]);
    let (child, mut front) = (command.kill_on_drop(true).spawn().unwrap(), hubs[0].with(&[]));
    front.url = format!("http://127.0.0.1:{port}");
    eventually("nginx listens", async || front.request(http::Method::GET, "/readyz").send().await.is_ok()).await;
    (front, child)
}

#[tokio::test]
#[ignore = "needs MongoDB and nginx"]
async fn mongodb_two_hubs_behind_nginx_serve_a_session_in_turn_and_a_kill_loses_nothing_acknowledged() {
    let home = Database::Mongo.attach(&deployment().await).await;
    let on = async |machine: &str| {
        hub(&home.with("MUAZ_HOME", &home.text_path(machine)), &format!("--workspaces {}", home.text_path("volume")))
            .await
    };
    let hubs = [on("first").await, on("second").await];
    let (alice, _nginx) = nginx(&home, &[&hubs[0], &hubs[1]]).await;
    let session = alice.session().await;
    let served = async |hub: &Gateway| metric(hub, "connect_duration_seconds_count").await;
    for text in ["one", "two", "three", "four"] {
        chat(&home, &alice, &session, text).await;
    }
    let before = served(&hubs[0]).await;
    assert_eq!([before.min(2), served(&hubs[1]).await.min(2)], [2, 2]);

    // The whole machine is lost, gateway and all, after a tool's result and in the middle of the next reply.
    home.model.script([calls([("list_dir", json!({}))]), delta(json!({"content": "cut"})).hang()]);
    let seen = alice.send(&session, "five").await.until("text_delta").await;
    let [first, second] = hubs;
    let (lost, left) = if served(&first).await > before { (first, second) } else { (second, first) };
    let pid = pid_of(&lost, "alice").await;
    signal(&pid, Signal::KILL);
    lost.kill().await;
    let replayed = alice.follow(&session, 0).await.end().await;
    assert_eq!(replayed.status(), "interrupted");
    let acknowledged: Vec<_> = seen.seen.iter().filter(|event| event.id.is_some()).collect();
    assert!(acknowledged.iter().any(|event| event.name == "tool_result"));
    assert!(acknowledged.iter().all(|event| replayed.seen.contains(event)), "{:?}", replayed.seen);
    chat(&home, &alice, &session, "six").await;
    let asked = home.model.messages().into_iter().filter(|message| message["role"] == "user");
    let asked = asked.map(|message| message["content"].to_string()).collect::<String>();
    ["one", "two", "three", "four", "five", "six"].iter().for_each(|text| assert_has(&asked, text));

    // Only the hub is lost, and its gateway finishes the turn.
    let ((_cut_off, gate), third) = (stalled_turn(&home, &alice, &session).await, on("third").await);
    left.kill().await;
    gate.cancel();
    let alice = person(&third, "alice");
    let replayed = alice.follow(&session, 0).await.end().await;
    assert_eq!(
        (replayed.status(), &replayed.all("message").last().unwrap()["text"]),
        ("completed", &json!("first second"))
    );
}

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn mongodb_an_idle_gateway_lets_go_of_the_server_and_comes_back() {
    let home = Database::Mongo.attach(&deployment().await).await;
    let name = uuid::Uuid::new_v4().simple().to_string();
    let admin = collection(&home).await.client().database("admin");
    let connections = async || {
        let all = admin.run_command(mongodb::bson::doc! {"currentOp": 1, "$all": true, "appName": &name}).await;
        all.unwrap().get_array("inprog").unwrap().len()
    };
    let home = home.with("MUAZ_STORE", &format!("{}?appName={name}", home.env["MUAZ_STORE"]));
    let hub = hub(&home, "").await;
    let (alice, hubs_own) = (person(&hub, "alice"), connections().await);
    let session = alice.session().await;
    chat(&home, &alice, &session, "one").await;
    assert!(connections().await > hubs_own + 1);
    eventually("only the hub is connected", async || connections().await <= hubs_own + 1).await;
    chat(&home, &alice, &session, "two").await;
    assert_eq!(metric(&hub, "gateway_starts_total").await, 1);
}

#[tokio::test]
#[ignore = "needs DynamoDB"]
async fn dynamodb_a_token_is_checked_and_revoked_in_the_table() {
    let home = Database::Dynamo.attach(&deployment().await).await;
    let hub = hub(&home, "").await;
    let alice = bearer(&hub, &home.ok("hub token user:alice --role chat").await);
    chat(&home, &alice, &alice.session().await, "hello").await;
    home.ok("hub revoke user:alice").await;
    assert_eq!(status(&alice, "GET /api/sessions").await, 401);
}
