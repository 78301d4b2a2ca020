//! The gateway's access rules, limits, errors and management routes.

use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn every_documented_route_exists_and_needs_the_token() {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    let document = gateway.get("/api/openapi.json").await;
    let mut routes = vec![(Method::GET, "/v1/models".to_owned()), (Method::POST, "/v1/chat/completions".into())];
    for (path, item) in document["paths"].as_object().unwrap() {
        let methods = item.as_object().unwrap().keys();
        routes.extend(methods.map(|method| (method.to_uppercase().parse().unwrap(), path.replace(['{', '}'], ""))));
    }
    assert!(routes.len() > 35);
    for (method, path) in routes {
        let response = gateway
            .client
            .request(method.clone(), format!("{}{path}", gateway.url))
            .bearer_auth("wrong")
            .send()
            .await
            .unwrap();
        assert_eq!(response.status(), 401, "{method} {path}");
    }
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is not defined");
    }
    for open in ["/healthz", "/readyz", "/login", "/static/chat.js"] {
        assert_eq!(gateway.client.get(format!("{}{open}", gateway.url)).send().await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn other_hosts_and_origins_are_refused() {
    let home = Home::new().await.with("MUAZ_PUBLIC_URL", "https://muaz.example/a/b/");
    let gateway = home.gateway().await;
    let cases = [
        ("host", "rebound.example", 403),
        ("host", "localhost:1", 200),
        ("host", "muaz.example", 200),
        ("origin", "https://other.example", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("origin", "https://muaz.example", 200),
        ("origin", &gateway.url, 200),
    ];
    for (header, value, status) in cases {
        assert_eq!(
            gateway.request(Method::GET, "/api/sessions").header(header, value).send().await.unwrap().status(),
            status,
            "{value}"
        );
    }
}

#[tokio::test]
async fn signing_in_gives_a_cookie_that_any_process_of_the_scope_takes_under_a_sub_path() {
    let home = Home::new().await.without("MUAZ_GATEWAY_TOKEN").with("MUAZ_PUBLIC_URL", "https://muaz.example/a/b");
    let (gateway, other) = (home.gateway().await, home.gateway().await);
    let token = home.read("state/gateway-token");
    assert_lacks(gateway.log(), token.trim());
    eventually("it says how to sign in", async || gateway.log().contains("muaz gateway link --port")).await;
    let get = |gateway: &Gateway, path: &str| gateway.client.get(format!("{}{path}", gateway.url));
    assert_eq!(get(&gateway, "/a/b").send().await.unwrap().headers()["location"], "/a/b/login");

    let link = home.ok("gateway link").await;
    let link = link.trim().strip_prefix("https://muaz.example").unwrap();
    assert_eq!(get(&gateway, &format!("{link}x")).send().await.unwrap().status(), 401);
    let form = gateway.client.post(format!("{}/login", gateway.url)).form(&[("token", token.trim())]);
    for response in [get(&gateway, link).send().await.unwrap(), form.send().await.unwrap()] {
        let cookie = response.headers()["set-cookie"].to_str().unwrap();
        assert_has(cookie, "; HttpOnly; SameSite=Lax; Secure; Path=/a/b;");
        let cookie = cookie.split(';').next().unwrap();
        let page = get(&other, "/").header("cookie", cookie).send().await.unwrap();
        assert_has(page.headers()["content-security-policy"].to_str().unwrap(), "default-src 'none'");
        assert_has(page.text().await.unwrap(), "src=\"/a/b/static/");
        assert_eq!(get(&other, "/a/b/api/sessions").header("cookie", cookie).send().await.unwrap().status(), 200);

        let stranger = home.with("MUAZ_SCOPE", "other").with("MUAZ_GATEWAY_TOKEN", token.trim()).gateway().await;
        assert_eq!(get(&stranger, "/api/sessions").header("cookie", cookie).send().await.unwrap().status(), 401);
    }
    let audit = home.json("audit").await;
    assert_eq!([0, 1, 2].map(|at| &audit[at]["outcome"]), ["ok", "ok", "refused"]);
}

#[tokio::test]
async fn signing_in_leads_on_only_to_a_page_of_the_gateway() {
    let home = Home::new().await.with("MUAZ_PUBLIC_URL", "https://muaz.example/");
    let gateway = home.gateway().await;
    let cases = [
        ("agents/edit?name=a", "/agents/edit?name=a"),
        ("/other.example", "/"),
        ("\\other.example", "/"),
        ("a\nb", "/"),
    ];
    for (next, expected) in cases {
        let form = gateway.client.post(format!("{}/login", gateway.url)).form(&[("token", TOKEN), ("next", next)]);
        assert_eq!(form.send().await.unwrap().headers()["location"], expected);
    }
}

#[tokio::test]
async fn behind_a_sign_in_the_audit_log_names_who_sent_each_message() {
    let secret = "the-secret-of-the-proxy";
    let home = Home::new().await.with("MUAZ_AUTH_USER_HEADER", "X-User").with("MUAZ_AUTH_PROXY_SECRET", secret);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    for name in ["ada", "bo"] {
        home.model.script([says("ok")]);
        gateway.with(&[("x-user", name), ("x-muaz-proxy-secret", secret)]).say(&session, "private words").await;
    }
    let audit = home.json("audit").await;
    let sent = audit.as_array().unwrap().iter().filter(|record| record["action"] == "message");
    let sent: Vec<Value> = sent.map(|record| json!([record["actor"], record["target"], record["session"]])).collect();
    let id = session.rsplit('/').next().unwrap();
    assert_eq!(sent, [json!(["user:bo", "starter", id]), json!(["user:ada", "starter", id])]);
    assert_lacks(audit, "private words");
}

#[tokio::test]
async fn with_nowhere_to_keep_a_token_it_is_printed_and_with_no_model_it_says_how_to_add_one() {
    let home = Home::empty().await.with("MUAZ_STORE", "memory");
    let gateway = home.without("MUAZ_GATEWAY_TOKEN").gateway().await;
    eventually("it explains", async || gateway.log().contains("muaz auth")).await;
    assert_has(gateway.log(), "nowhere to keep a token");
    let gateway = home.gateway().await;
    let route = format!("POST {}/messages", gateway.session().await);
    assert_has(gateway.refused(&route, json!({"text": "hi"}), 400, "NO_MODEL").await, "muaz auth");
    assert!(!home.path("state").exists());
}

#[tokio::test]
async fn malformed_requests_are_refused_with_their_cause() {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let (messages, deep) =
        (format!("POST {session}/messages"), (0..200).fold(json!(1), |inner, _| json!({"a": inner})));
    let cases = [
        (&*messages, json!({"txt": "a"}), 400, "INVALID_REQUEST", "unknown field `txt`"),
        (&messages, json!({"text": 1}), 400, "INVALID_REQUEST", "text: invalid type"),
        (&messages, json!({"text": " "}), 400, "INVALID_REQUEST", "empty"),
        (&messages, json!({"text": "x".repeat((2 << 20) + 1)}), 413, "TOO_LARGE", "2 MiB"),
        ("PUT /api/config", deep, 400, "INVALID_REQUEST", "128"),
        ("PUT /api/config", Value::Null, 400, "INVALID_REQUEST", "EOF"),
        ("PUT /api/config", json!({"default_agent": "x".repeat(2 << 20)}), 413, "TOO_LARGE", "1 MiB"),
        ("POST /api/sessions", json!({"agent": "nobody"}), 404, "NOT_FOUND", "no agent `nobody`"),
        ("POST /api/sessions", json!({"agent": "../../config"}), 400, "INVALID_REQUEST", "not a valid agent name"),
        ("POST /api/sessions", json!({"working_dir": "/no/such"}), 400, "INVALID_REQUEST", "/no/such does not exist"),
        ("GET /api/sessions?limit=0", Value::Null, 400, "INVALID_REQUEST", "`limit`"),
        ("GET /api/sessions?limit=x", Value::Null, 400, "INVALID_REQUEST", "limit"),
        ("GET /api/sessions?cursor=x", Value::Null, 400, "INVALID_REQUEST", "`cursor`"),
        ("GET /api/sessions/nope", Value::Null, 404, "NOT_FOUND", "no session nope"),
        ("GET /api/nope", Value::Null, 404, "NOT_FOUND", "no such route"),
        ("DELETE /api/config", Value::Null, 405, "METHOD_NOT_ALLOWED", "method"),
    ];
    for (route, body, status, code, cause) in cases {
        assert_has(gateway.refused(route, body, status, code).await, cause);
    }
    assert_eq!(gateway.get(&session).await["events"], json!([]));

    for (route, length, limit) in
        [(messages, 17 << 20, "16 MiB"), (format!("PUT {session}/files/f"), 257 << 20, "256 MiB")]
    {
        let mut socket = tokio::net::TcpStream::connect(gateway.url.replace("http://", "")).await.unwrap();
        let head = format!(
            "{route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {length}\r\n\r\n"
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with("HTTP/1.1 413") && response.contains(limit), "{response}");
    }
}

#[tokio::test]
async fn a_quiet_stream_has_heartbeats_and_a_client_that_never_reads_holds_up_nothing() {
    let home = Home::new().await;
    let words = (0..64).map(|_| delta(json!({"content": "x".repeat(200_000)}))).reduce(Reply::then).unwrap();
    home.model.script([words.finish("stop"), Reply::stream("").hang()]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let _never_read = gateway.send(&session, "go").await;
    eventually("the turn ends", async || gateway.follow(&session, 3).await.end().await.all("done").len() == 1).await;

    let request = gateway.request(Method::POST, &format!("{}/messages", gateway.session().await));
    let mut response = request.json(&json!({"text": "go"})).send().await.unwrap();
    assert_eq!([&response.headers()["x-accel-buffering"], &response.headers()["cache-control"]], ["no", "no-cache"]);
    response.chunk().await.unwrap();
    assert!(response.chunk().await.unwrap().unwrap().starts_with(b":"));
}

#[tokio::test]
async fn models_agents_and_secrets_are_managed_without_showing_a_value() {
    let home = Home::empty().await;
    let gateway = home.gateway().await;
    let profile = json!({"type": "openai-compatible", "base_url": home.model.url, "default_model": "a", "api_key": "literal-key", "headers": {"X-Auth": "literal-header"}});
    gateway.ok("PUT /api/models/m", profile).await;
    gateway.ok("PATCH /api/models/m", json!({"default_model": "b"})).await;
    gateway.ok("PUT /api/agents/mine", json!({"yaml": "prompt: Mine."})).await;
    gateway.ok("PUT /api/agents/@local%2Fmine/model", json!({"profile": "m", "model": "c"})).await;
    assert_has(
        gateway.refused("PUT /api/agents/mine", json!({"yaml": "promt: x"}), 400, "INVALID_SETTINGS").await,
        "did you mean `prompt`?",
    );

    home.model.script([says("ready"), says("ok")]);
    gateway.ok("POST /api/models/m/test", Value::Null).await;
    assert_eq!(home.model.last().body["model"], "b");
    gateway.ok("PUT /api/secrets", json!({"name": "models/m/api_key", "value": "changed-key"})).await;
    gateway.say(&gateway.session_with(json!({"agent": "mine"})).await, "hi").await;
    let last = home.model.last();
    assert_eq!([&last.headers["authorization"], &last.headers["x-auth"]], ["Bearer changed-key", "literal-header"]);
    assert_eq!(last.body["model"], "c");
    assert_eq!(
        gateway.get("/api/secrets?limit=1").await,
        json!({"items": [{"name": "models/m/api_key"}], "next": "1"})
    );
    for shown in [
        gateway.get("/api/models").await.to_string(),
        home.read("state/models.yaml"),
        home.read("state/audit/audit.jsonl"),
    ] {
        ["literal-", "changed-key"].iter().for_each(|value| assert_lacks(&shown, value));
    }

    assert_has(gateway.refused("DELETE /api/models/m", Value::Null, 400, "INVALID_REQUEST").await, "unbind");
    for route in
        ["/api/agents/@local%2Fmine/model", "/api/agents/mine", "/api/secrets/models/m/api_key", "/api/models/m"]
    {
        gateway.ok(&format!("DELETE {route}"), Value::Null).await;
        gateway.refused(&format!("DELETE {route}"), Value::Null, 404, "NOT_FOUND").await;
    }
    assert_eq!(gateway.get("/api/secrets").await["items"], json!([]));
}

#[tokio::test]
async fn requests_are_taken_as_the_document_describes_them() {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    let (paths, session) = (&gateway.get("/api/openapi.json").await["paths"], gateway.session().await);
    let required = |path: &str| paths[path]["post"]["requestBody"]["required"] == true;
    let posts = ["/api/sessions", "/api/pipelines/{name}/runs", "/api/clients", "/api/connectors"];
    assert_eq!(posts.map(required), [false, false, true, true]);
    let parameters = paths["/api/sessions/{id}/events"]["get"]["parameters"].as_array().unwrap();
    assert_eq!(parameters.iter().find(|it| it["name"] == "after").unwrap()["schema"]["format"], "uint64");

    assert_has(gateway.refused("PUT /api/secrets", json!(["A", "b"]), 400, "INVALID_REQUEST").await, "an object");
    home.write("work/file", "text");
    assert_has(
        gateway.refused(&format!("GET {session}/files/file?limit=0"), Value::Null, 400, "INVALID_REQUEST").await,
        "limit",
    );
}

#[tokio::test]
async fn the_saved_and_the_effective_config_are_of_one_moment() {
    let home = Home::new().await;
    // Large enough to be read on another thread, which lets a write in between two reads.
    let config = |port: u16| json!({"port": port, "web_tools": {"user_agent": "x".repeat(70_000)}});
    let gateway = home.gateway().await;
    gateway.ok("PUT /api/config", config(2000)).await;
    for port in 2001..2011 {
        let reads = futures_util::future::join_all((0..4).map(|_| gateway.get("/api/config")));
        let (_, views) = tokio::join!(gateway.ok("PUT /api/config", config(port)), reads);
        views.iter().for_each(|view| assert_eq!(view["config"]["port"], view["effective"]["port"]));
    }
}
