//! The hub, with real gateways behind it.

mod credentials;
mod isolation;
mod jwt;
mod lifecycle;
mod passing;
#[cfg(all(feature = "mongodb", feature = "dynamodb", feature = "kms"))]
mod replicas;

use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal};
use tokio_util::sync::CancellationToken;

use crate::support::*;

const PROXY_SECRET: &str = "the-secret-of-the-proxy";

/// A deployment whose proxy names people in a header.
pub async fn deployment() -> Home {
    let home = Home::hosted("unused").await.without("MUAZ_SCOPE").without("MUAZ_WORKSPACE_ROOT");
    std::fs::set_permissions(&home.root, PermissionsExt::from_mode(0o755)).unwrap();
    home.with("MUAZ_MASTER_KEY", KEY_A)
        .with("MUAZ_AUTH_USER_HEADER", "X-Forwarded-User")
        .with("MUAZ_AUTH_PROXY_SECRET", PROXY_SECRET)
}

pub async fn hub(home: &Home, options: &str) -> Gateway {
    Gateway::run(home, &["hub", "--port", "0"].into_iter().chain(options.split_whitespace()).collect::<Vec<_>>()).await
}

fn person(server: &Gateway, name: &str) -> Gateway {
    let email = format!("{name}@example.com");
    server.with(&[("x-forwarded-user", name), ("x-forwarded-email", &email), ("x-muaz-proxy-secret", PROXY_SECRET)])
}

fn bearer(server: &Gateway, token: &str) -> Gateway {
    server.with(&[("authorization", &format!("Bearer {}", token.trim()))])
}

/// A person who lets the shell run without asking.
pub async fn with_shell(server: &Gateway, name: &str) -> Gateway {
    let person = person(server, name);
    person.ok("PUT /api/config", json!({"tools": {"built_in": {"shell": "auto"}}})).await;
    person
}

async fn status(caller: &Gateway, route: &str) -> u16 {
    caller.call(route, Value::Null).await.0
}

/// The process of the person's latest gateway.
async fn pid_of(hub: &Gateway, name: &str) -> String {
    let sign = format!("has started scope=\"user:{name}\" pid=");
    eventually("the start is logged", async || hub.log().contains(&sign)).await;
    hub.log().rsplit_once(&sign).unwrap().1.split_whitespace().next().unwrap().into()
}

fn signal(pid: &str, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

async fn metric(hub: &Gateway, name: &str) -> u64 {
    let text = hub.request(http::Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    text.lines().find_map(|line| line.strip_prefix(&format!("muaz_hub_{name} "))).expect(&text).parse().unwrap()
}

/// Begins a turn that says "first", and waits for the gate before it says " second".
async fn stalled_turn(home: &Home, caller: &Gateway, session: &str) -> (Events, CancellationToken) {
    let gate = CancellationToken::new();
    home.model.script([delta(json!({"content": "first"})).wait(&gate).then(says(" second"))]);
    (caller.send(session, "go").await.until("text_delta").await, gate)
}

async fn chat(home: &Home, caller: &Gateway, session: &str, text: &str) {
    home.model.script([says("ok")]);
    assert_eq!(caller.say(session, text).await.status(), "completed");
}
