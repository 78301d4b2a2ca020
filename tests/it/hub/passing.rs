//! What passes through the hub, to a child or to a gateway elsewhere.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use http::Method;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

/// Alice's gateway as a pod would be, and a hub that finds it by her scope's name.
async fn with_upstream(home: &Home) -> (Gateway, Gateway) {
    let scoped = home.with("MUAZ_SCOPE", "user:alice");
    let pod = scoped.without("MUAZ_MASTER_KEY").with("MUAZ_SCOPE_KEY", scoped.ok("scope-key").await.trim());
    // With no DNS here, the name is in the path, and so every scope's requests come to this one gateway.
    let pod = pod.gateway().await;
    let to = pod.url.clone();
    let route = async move |request: axum::extract::Request| {
        let (head, body) = request.into_parts();
        let target = head.uri.to_string();
        let request = client().request(head.method, format!("{to}/{}", target.splitn(3, '/').last().unwrap()));
        let sent = request.headers(head.headers).body(axum::body::to_bytes(body, usize::MAX).await.unwrap()).send();
        http::Response::from(sent.await.unwrap())
    };
    let services = serve(axum::Router::new().fallback(route)).await;
    (hub(home, &format!("--upstream {services}/{{scope}}")).await, pod)
}

#[tokio::test]
async fn streams_and_files_pass_as_they_come() {
    let home = deployment().await;
    let (remote, _pod) = with_upstream(&home).await;
    for hub in [&remote, &hub(&home, "").await] {
        let alice = person(hub, "alice");
        let session = alice.session().await;
        let (events, gate) = stalled_turn(&home, &alice, &session).await;
        let second = alice.request(Method::GET, &format!("{session}/events")).send().await.unwrap();
        assert_eq!(second.headers()["x-accel-buffering"], "no");
        assert_eq!(second.headers()["cache-control"], "no-cache");
        gate.cancel();
        let events = events.end().await;
        assert_eq!(events.text(), "first second");
        assert_eq!(alice.follow(&session, events.ids()[0]).await.end().await.ids(), events.ids()[1..]);

        let (path, content) = (format!("{session}/files/a%20b%3F.bin"), [0, 255, 13, 10].repeat(1 << 20));
        assert!(alice.request(Method::PUT, &path).body(content.clone()).send().await.unwrap().status().is_success());
        assert!(alice.request(Method::GET, &path).send().await.unwrap().bytes().await.unwrap() == content);
        assert_eq!(status(&alice, "GET /").await, 200);
    }
    person(&remote, "bob").refused("GET /api/sessions", Value::Null, 401, "UNAUTHORIZED").await;
}

#[tokio::test]
async fn an_upstream_gets_its_scopes_name_and_none_of_the_callers_credentials() {
    let (home, seen) = (deployment().await, Arc::new(Mutex::new(String::new())));
    let record = seen.clone();
    let answer = async move |request: axum::extract::Request| {
        *record.lock().unwrap() = format!("{} {:?}", request.uri(), request.headers());
        [("set-cookie", "session=planted")]
    };
    let upstream = serve(axum::Router::new().fallback(answer)).await;
    let mut hub = hub(&home, &format!("--upstream {upstream}/muaz-{{scope}}")).await;
    let token = home.ok("hub token user:alice --role admin").await;
    let name = home.json("scopes list").await[0]["dns_name"].as_str().unwrap().to_owned();
    for caller in [person(&hub, "alice"), bearer(&hub, &token)] {
        let names = ["cookie", "x-forwarded-access-token", "x-muaz-assertion"];
        let request = names
            .iter()
            .fold(caller.request(Method::GET, "/a?b=c"), |request, name| request.header(*name, "callers-own"));
        assert!(!request.send().await.unwrap().headers().contains_key("set-cookie"));
        let seen = seen.lock().unwrap().clone();
        [&format!("/muaz-{name}/a?b=c "), "x-muaz-assertion", upstream.trim_start_matches("http://")]
            .iter()
            .for_each(|part| assert_has(&seen, part));
        ["callers-own", PROXY_SECRET, "authorization", "x-forwarded-user"]
            .iter()
            .for_each(|part| assert_lacks(&seen, part));
    }
    hub.signal(Signal::TERM);
    assert_eq!(hub.exit_code().await, Some(0));
}

#[tokio::test]
async fn another_sites_page_is_refused_and_a_sub_path_is_kept() {
    let home = deployment().await.with("MUAZ_PUBLIC_URL", "https://muaz.example/a/b");
    let hub = hub(&home, "").await;
    let alice = person(&hub, "alice");
    for (name, value) in [("origin", "https://other.example"), ("origin", "null"), ("host", "other.example")] {
        assert_eq!(
            alice.request(Method::POST, "/api/sessions").header(name, value).send().await.unwrap().status(),
            403
        );
    }
    assert_eq!(metric(&hub, "gateway_starts_total").await, 0);
    for prefix in ["", "/a/b"] {
        let from_page = |method, path| {
            alice
                .request(method, &format!("{prefix}{path}"))
                .header("host", "muaz.example")
                .header("origin", "https://muaz.example")
                .send()
        };
        assert_eq!(from_page(Method::POST, "/api/sessions").await.unwrap().status(), 201);
        assert_eq!(from_page(Method::GET, "/readyz").await.unwrap().status(), 200);
        assert_has(from_page(Method::GET, "/").await.unwrap().text().await.unwrap(), "\"/a/b/");
    }
    let large = alice.request(Method::PUT, "/api/config").header("content-length", 17 << 20);
    let never = reqwest::Body::wrap_stream(futures_util::stream::pending::<std::io::Result<Vec<u8>>>());
    assert_eq!(large.body(never).send().await.unwrap().status(), 413);
}

#[tokio::test]
#[ignore = "needs the Python SDK"]
async fn python_sdk_sign_in_to_a_connector_comes_back_through_the_hub_to_its_own_tenant() {
    let mut command = tokio::process::Command::new(provided("TEST_PYTHON"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/protected.py"));
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let url = BufReader::new(server.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
    let home = deployment().await.with("MUAZ_PUBLIC_URL", "https://muaz.example/a");
    home.write("defaults/mcp.json", json!({"mcpServers": {"p": {"url": url, "oauth": true}}}).to_string());
    let hub = hub(&home, "--idle-secs 0").await;
    let begun = person(&hub, "alice").ok("POST /api/connectors/p/authorize", Value::Null).await;
    let approved = client().get(begun["url"].as_str().unwrap()).send().await.unwrap();
    let back = approved.headers()["location"].to_str().unwrap().strip_prefix("https://muaz.example").unwrap();
    assert!(back.starts_with("/a/oauth/callback?"));
    assert_eq!(status(&person(&hub, "bob"), &format!("GET {back}")).await, 400);
    let page = person(&hub, "alice").request(Method::GET, back).send().await.unwrap();
    assert_has(page.text().await.unwrap(), "Signed in to p");
}
