//! The gateway in the background.

use super::*;

/// Stops the detached gateway even if the test fails.
struct Detached<'a>(&'a Home);

impl Drop for Detached<'_> {
    fn drop(&mut self) {
        let _ = self.0.command(&["gateway", "stop"]).as_std_mut().output();
    }
}

#[tokio::test]
async fn it_starts_reports_and_stops() {
    let home = Home::new().await;
    enabled(&home, usual_tools()).await;
    let _detached = Detached(&home);
    assert_has(home.ok("gateway start --port 0").await, "is listening");
    let status = home.json("gateway status").await;
    let url = status["url"].as_str().unwrap();
    assert_eq!(status["connectors"][0]["enabled"], 2);
    assert_eq!(client().get(format!("{url}/readyz")).send().await.unwrap().status(), 200);
    assert_has(home.ok("gateway start --port 0").await, "already listening");
    assert_has(home.ok("gateway link").await, url);
    Mcp { url: format!("{url}/mcp/direct"), token: TOKEN.into(), session: None }.call("s__forecast", json!({})).await;
    assert_has(home.ok("gateway status").await, "s/forecast");

    home.ok("gateway stop").await;
    assert!(client().get(format!("{url}/healthz")).send().await.is_err());
    assert_eq!(home.json("gateway status").await["running"], false);
}

#[tokio::test]
async fn a_failed_start_gives_its_cause_and_a_stale_record_stops_nothing() {
    let home = Home::new().await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let error = home.fails(&format!("gateway start --port {}", taken.local_addr().unwrap().port())).await;
    assert_has(&error, "SERVICE_START_FAILED");
    assert_has(&error, "Address already in use");

    let mut bystander = tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
    home.write("state/service.json", json!({"pid": bystander.id(), "address": "127.0.0.1:1"}).to_string());
    assert_has(home.ok("gateway stop").await, "not running");
    assert!(bystander.try_wait().unwrap().is_none());
    let unit = home.ok("gateway service-file --port 9000").await;
    assert!(unit.contains(&home.text_path("state")) && unit.contains("9000") && !unit.contains(TOKEN), "{unit}");
}
