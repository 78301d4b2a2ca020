//! When a stdio server starts, and when it ends.

use rustix::process::Signal;

use super::scripted::{Scripted, register};
use super::*;

#[tokio::test]
async fn twenty_known_connectors_start_nothing_until_one_is_called() {
    let home = Home::new().await;
    let all: Vec<String> = (0..20).map(|number| format!("s{number}")).collect();
    let servers: Vec<Scripted> = all.iter().map(|name| Scripted::new(&home, name, json!({}))).collect();
    register(&home, servers.iter().map(Scripted::entry));
    attach(&home, &all.iter().map(String::as_str).collect::<Vec<_>>());
    home.ok("mcp discover").await;
    let total = |count: fn(&Scripted) -> usize| servers.iter().map(count).sum::<usize>();

    let gateway = home.gateway().await;
    assert_eq!(offered(&home, &gateway).await.len(), 20);
    assert_eq!((total(Scripted::starts), total(Scripted::running)), (20, 0));
    assert_eq!(status(&gateway, "s7").await, "starts_on_first_use");
    gateway.tool("s7__act", json!({})).await.unwrap();
    assert_eq!((total(Scripted::starts), servers[7].running()), (21, 1));
    assert_eq!(status(&gateway, "s7").await, "connected");
}

#[tokio::test]
async fn each_session_has_one_server_of_its_own_which_ends_with_it() {
    let home = Home::new().await;
    let server = Scripted::only(&home, json!({}));
    let gateway = home.gateway().await;
    let sessions = [gateway.session().await, gateway.session().await];
    for session in &sessions {
        home.model.script([calls(vec![("s__act", json!({})); 4]), says("ok")]);
        assert_eq!(gateway.say(session, "go").await.all("tool_result").len(), 4);
    }
    assert_eq!((server.heard("tools/call").len(), server.starts(), server.running()), (8, 3, 2));
    gateway.ok(&format!("DELETE {}", sessions[0]), Value::Null).await;
    assert_eq!(server.running(), 1);
}

#[tokio::test]
async fn an_idle_server_is_closed_but_never_during_a_call_and_comes_back_unnoticed() {
    let home = Home::new().await;
    home.config("mcp_idle_timeout_secs: 1");
    let server = Scripted::only(&home, json!({}));
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    assert_eq!(call(&home, &gateway, &session, "s__act", json!({"steps": 8})).await.unwrap(), "act ran");
    server.ends().await;
    assert_eq!(status(&gateway, "s").await, "starts_on_first_use");
    assert_eq!(call(&home, &gateway, &session, "s__act", json!({})).await.unwrap(), "act ran");
    assert_eq!(server.starts(), 3);
}

#[tokio::test]
async fn at_the_limit_the_longest_idle_server_makes_room_unless_none_may_be_closed() {
    let home = Home::new().await;
    let server = Scripted::only(&home, json!({}));
    let gateway = home.gateway().await;
    for _ in 0..33 {
        gateway.tool("s__act", json!({})).await.unwrap();
    }
    assert_eq!(server.running(), 32);
    assert!(!is_alive(&server.heard("start")[1]["pids"][0].to_string()));
    home.config("mcp_idle_timeout_secs: 0");
    assert_has(gateway.tool("s__act", json!({})).await.unwrap_err(), "32 servers are running");
}

/// A grandchild that ignores both the end of its input and SIGTERM, and has a child in another session.
fn stubborn(home: &Home) -> Scripted {
    let server = Scripted::only(home, json!({"stubborn": true}));
    register(home, [json!({"name": "s", "command": ["sh", "-c", "python3 scripted.py s; true"]})]);
    server
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn reconnecting_and_removing_leave_no_process_behind() {
    let home = Home::new().await;
    let server = stubborn(&home);
    let gateway = home.gateway().await;
    for _ in 0..20 {
        gateway.tool("s__act", json!({})).await.unwrap();
        assert_eq!(server.running(), 2);
        gateway.ok("POST /api/connectors/s/discover", Value::Null).await;
        server.ends().await;
    }
    gateway.tool("s__act", json!({})).await.unwrap();
    gateway.ok("DELETE /api/connectors/s", Value::Null).await;
    server.ends().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn no_process_outlives_muaz_however_it_ends() {
    let home = Home::new().await;
    let server = stubborn(&home);
    home.ok("mcp discover").await;
    server.ends().await;
    for signal in [Signal::TERM, Signal::KILL] {
        let mut gateway = home.gateway().await;
        gateway.tool("s__act", json!({})).await.unwrap();
        assert_eq!(server.running(), 2);
        gateway.signal(signal);
        gateway.exit_code().await;
        server.ends().await;
    }
}
