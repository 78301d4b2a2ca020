//! Waking, stopping, the cap, crashes, limits and draining.

use futures_util::future::join_all;

use super::*;

async fn gone(pid: &str) {
    eventually("the gateway stops", async || !is_alive(pid)).await;
}

#[tokio::test]
async fn requests_that_arrive_together_wake_one_gateway_and_none_is_lost_to_its_stop() {
    let home = deployment().await;
    let hub = hub(&home, "").await;
    let alice = person(&hub, "alice");
    join_all((0..300).map(|_| alice.get("/api/sessions"))).await;
    assert_eq!(metric(&hub, "gateway_starts_total").await, 1);

    // Each gateway is stopped the moment that it is idle, so most requests meet a stop.
    let hasty = super::hub(&home, "--idle-secs 0").await;
    let (alice, mut made) = (person(&hasty, "alice"), 0);
    while metric(&hasty, "gateway_starts_total").await < 20 {
        let after = async |micros| {
            tokio::time::sleep(std::time::Duration::from_micros(micros)).await;
            alice.session().await
        };
        made += join_all([0, 1000 * (made as u64 % 17)].map(after)).await.len();
    }
    assert_eq!(alice.get("/api/sessions?limit=1000").await["items"].as_array().unwrap().len(), made);
    eventually("all have stopped", async || metric(&hasty, "gateways_live").await == 0).await;
    assert_eq!(metric(&hasty, "gateway_failures_total").await, 0);
}

#[tokio::test]
async fn a_turn_that_nobody_reads_keeps_its_gateway_and_its_place_under_the_cap() {
    let home = deployment().await.with("MUAZ_SHUTDOWN_GRACE_SECS", "0");
    let hub = hub(&home, "--idle-secs 0 --max-live 1").await;
    let (alice, bob) = (person(&hub, "alice"), person(&hub, "bob"));
    let session = alice.session().await;
    let (events, gate) = stalled_turn(&home, &alice, &session).await;
    drop(events);
    for _ in 0..3 {
        let refusal = bob.request(http::Method::GET, "/api/sessions").send().await.unwrap();
        assert_eq!((refusal.status().as_u16(), refusal.headers().contains_key("retry-after")), (503, true));
    }
    let pid = pid_of(&hub, "alice").await;
    gate.cancel();
    gone(&pid).await;
    assert_eq!(status(&bob, "GET /api/sessions").await, 200);
    assert_eq!(alice.get(&session).await["status"], "completed");
    assert_eq!(metric(&hub, "refusals_total").await, 3);
}

#[tokio::test]
async fn at_the_cap_the_longest_idle_makes_way() {
    let home = deployment().await;
    let hub = hub(&home, "--max-live 3").await;
    let busy = person(&hub, "busy");
    let (events, gate) = stalled_turn(&home, &busy, &busy.session().await).await;
    for (name, idle) in [("a", 1), ("b", 2), ("a", 2), ("c", 2)] {
        person(&hub, name).get("/api/sessions").await;
        eventually("it is idle", async || metric(&hub, "gateways_idle").await == idle).await;
    }
    gone(&pid_of(&hub, "b").await).await;
    assert!(is_alive(&pid_of(&hub, "a").await));
    assert_eq!(metric(&hub, "gateway_evictions_total").await, 1);
    gate.cancel();
    assert_eq!(events.end().await.text(), "first second");
}

#[tokio::test]
async fn one_tenant_cannot_take_all_the_hubs_connections() {
    let home = deployment().await;
    let hub = hub(&home, "--max-requests 2").await;
    let alice = person(&hub, "alice");
    let session = alice.session().await;
    let (_turn, second) = (stalled_turn(&home, &alice, &session).await, alice.follow(&session, 0).await);
    assert_has(alice.refused("GET /api/sessions", Value::Null, 503, "UNAVAILABLE").await, "requests open");
    person(&hub, "bob").session().await;
    drop(second);
    eventually("her place is free", async || status(&alice, "GET /api/sessions").await == 200).await;
}

#[tokio::test]
async fn a_gateway_that_crashes_or_runs_out_of_memory_affects_no_other_and_is_back_at_the_next_request() {
    let home = deployment().await;
    let hub = hub(&home, "--memory-mb 128").await;
    let (alice, bob) = (person(&hub, "alice"), person(&hub, "bob"));
    let session = alice.session().await;
    let (bobs, gate) = stalled_turn(&home, &bob, &bob.session().await).await;

    let _cut_off = stalled_turn(&home, &alice, &session).await;
    signal(&pid_of(&hub, "alice").await, Signal::KILL);
    assert_eq!(alice.get(&session).await["status"], "interrupted");

    // 14 MB of text, and many times that once parsed.
    let hoard = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"x","arguments":{{"a":[{}0]}}}}}}"#,
        "0,".repeat(7_000_000)
    );
    let request = alice.request(http::Method::POST, "/mcp").header("accept", "application/json, text/event-stream");
    assert_eq!(request.header("content-type", "application/json").body(hoard).send().await.unwrap().status(), 502);
    eventually("both are counted", async || metric(&hub, "gateway_failures_total").await == 2).await;
    assert_has(hub.log(), "memory allocation");
    chat(&home, &alice, &session, "again").await;

    gate.cancel();
    let bobs = bobs.end().await;
    assert_eq!((bobs.status(), &*bobs.text()), ("completed", "first second"));
}

#[tokio::test]
async fn commands_are_held_to_the_tenants_memory_and_processes() {
    let home = deployment().await;
    for options in ["", "--uids none"] {
        let hub = hub(&home, &format!("--memory-mb 200 --max-processes 40 {options}")).await;
        let tenant = with_shell(&hub, &format!("tenant{}", options.len())).await;
        // Like an agent that holds keys, it lets nothing trace it. It counts all the same.
        let hoard = |megabytes| {
            format!(
                "python3 -c 'import ctypes, time; ctypes.CDLL(None).prctl(4, 0); x = b\"x\" * ({megabytes} << 20); time.sleep(50)'"
            )
        };
        assert_has(tenant.shell(&hoard(300)).await.unwrap_err(), "MemoryError");
        let together = tenant.shell(&format!("for _ in 1 2 3; do {} & done; wait", hoard(90))).await;
        assert_has(together.unwrap_err(), "over the limit");
        let many = "python3 -c 'import subprocess as s; [p.wait() for p in [s.Popen([\"sleep\", \"50\"]) for _ in range(80)]]'";
        let refusal = tenant.shell(many).await.unwrap_err();
        assert!(["over the limit", "temporarily unavailable"].iter().any(|sign| refusal.contains(sign)), "{refusal}");
        assert_eq!(tenant.shell("echo fine").await.unwrap(), "fine\n[exit status 0]");
        assert_eq!(metric(&hub, "gateway_starts_total").await, 1);
    }
}

#[tokio::test]
async fn a_gateway_that_cannot_start_is_a_503_and_a_users_broken_settings_are_not() {
    let home = deployment().await;
    home.write("pins.yaml", "network: none");
    home.write("state.scopes/user%3aalice/config.yaml", "nonsense: [");
    let hub = hub(&home.with("MUAZ_CONFIG_FILE", &home.text_path("pins.yaml")), "").await;
    assert_eq!(status(&person(&hub, "alice"), "GET /api/sessions").await, 200);
    let bob = person(&hub, "bob");
    home.write("pins.yaml", "netwrok: none");
    bob.refused("GET /api/config", Value::Null, 503, "UNAVAILABLE").await;
    eventually("the log says why", async || hub.log().contains("netwrok")).await;
    home.write("pins.yaml", "network: none");
    assert_eq!(bob.get("/api/config").await["effective"]["network"], "none");
}

#[tokio::test]
async fn on_sigterm_the_hub_lets_turns_finish_and_starts_nothing() {
    let home = deployment().await.with("MUAZ_SHUTDOWN_GRACE_SECS", "60");
    let mut hub = hub(&home, "").await;
    let (alice, anyone) = (person(&hub, "alice"), hub.with(&[]));
    let session = alice.session().await;
    person(&hub, "idle").session().await;
    let (events, gate) = stalled_turn(&home, &alice, &session).await;
    assert_eq!(status(&anyone, "GET /readyz").await, 200);
    hub.signal(Signal::TERM);
    gone(&pid_of(&hub, "idle").await).await;
    assert_eq!((status(&anyone, "GET /readyz").await, status(&anyone, "GET /healthz").await), (503, 200));
    person(&hub, "bob").refused("GET /api/sessions", Value::Null, 503, "SHUTTING_DOWN").await;
    assert_eq!(alice.get(&session).await["status"], "running");
    let pid = pid_of(&hub, "alice").await;
    gate.cancel();
    assert_eq!(events.end().await.status(), "completed");
    assert_eq!((hub.exit_code().await, is_alive(&pid)), (Some(0), false));

    let mut hasty = super::hub(&home.with("MUAZ_SHUTDOWN_GRACE_SECS", "0"), "").await;
    let (events, _gate) = stalled_turn(&home, &person(&hasty, "alice"), &session).await;
    hasty.signal(Signal::TERM);
    assert_eq!((events.end().await.status(), hasty.exit_code().await), ("interrupted", Some(0)));
}
