//! The `jev` ranker, against a server that holds it to the API's documented limits.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::response::IntoResponse;
use http::{HeaderMap, StatusCode};

use super::*;

const KEY: &str = "the-key-for-jev";

/// It favours the options whose description holds the task, and turns its first request away.
async fn jev(home: &Home) -> (Home, Arc<Mutex<Vec<Value>>>) {
    let heard = Arc::<Mutex<Vec<Value>>>::default();
    let log = heard.clone();
    let answer = async move |headers: HeaderMap, Json(body): Json<Value>| {
        let refuse =
            |status, detail: Value| (status, [("retry-after", "0")], Json(json!({"detail": detail}))).into_response();
        let (question, mut log) = (&body["questions"]["tool"], log.lock().unwrap());
        let options = question["criteria"].as_object().unwrap();
        log.push(body.clone());
        if headers["authorization"] != format!("Bearer {KEY}") {
            return refuse(StatusCode::UNAUTHORIZED, "Invalid API key".into());
        } else if log.len() == 1 {
            return refuse(StatusCode::TOO_MANY_REQUESTS, "Slow down".into());
        } else if options.len() > 255 || question["type"] != "choice" || body["model"] != "jev-latest" {
            return refuse(StatusCode::UNPROCESSABLE_ENTITY, json!([{"msg": "invalid question"}]));
        } else if (body["state"].to_string().len() + question.to_string().len()) / 2 > 32_000 {
            return refuse(StatusCode::BAD_REQUEST, json!({"error_type": "max_tokens_exceeded"}));
        }
        let fits =
            |description: &Value| description.as_str().unwrap().contains(body["state"]["task"].as_str().unwrap());
        let count = options.values().filter(|description| fits(description)).count();
        let chance = |name: &str, description| {
            if fits(description) { 1.0 / count as f64 } else { f64::from(count == 0 && name == "none") }
        };
        let chances: Value =
            options.iter().map(|(name, description)| (name.clone(), chance(name, description))).collect();
        Json(json!({"model": "jev-1.13.0", "answers": {"tool": {"type": "choice", "probabilities": chances}}}))
            .into_response()
    };
    let url = serve(axum::Router::new().route("/v1/systemone", axum::routing::post(answer))).await;
    (home.with("TYPESAFE_BASE_URL", &url), heard)
}

#[tokio::test]
async fn three_thousand_tools_are_ranked_in_stages_and_uncut() {
    let (home, heard) = jev(&Home::new().await).await;
    let description = |at: usize| format!("{}number {at}; twin {};", "A long description. ".repeat(at % 40), at % 1500);
    enabled(&home, (0..3000).map(|at| tool(&format!("t{at}"), &description(at))).collect()).await;
    home.secret("jev", KEY).await;
    let gateway = home.gateway().await;
    let mcp = Mcp::open(&gateway, "/mcp", TOKEN).await;
    let outcome = async |task: &str| {
        let found = mcp.find(task).await;
        let ids: Vec<&Value> =
            found["candidates"].as_array().unwrap().iter().map(|candidate| &candidate["tool_id"]).collect();
        json!([found["ranker"], found["status"], ids])
    };
    assert_eq!(outcome("number 2718;").await, json!(["jev", "selected", ["s/t2718"]]));
    let mut sent = serde_json::Map::new();
    for request in heard.lock().unwrap().iter() {
        assert_lacks(request, "city");
        sent.extend(request["questions"]["tool"]["criteria"].as_object().unwrap().clone());
    }
    assert!((0..3000).all(|at| sent[&format!("s/t{at}")] == description(at)));
    assert_eq!(outcome("twin 7;").await, json!(["jev", "shortlist", ["s/t7", "s/t1507"]]));
    assert_eq!(outcome("nothing of the kind").await, json!(["jev", "no_match", []]));
}

#[tokio::test]
async fn it_fails_aloud_and_is_not_reached_without_a_network() {
    let (home, heard) = jev(&Home::new().await).await;
    enabled(&home, usual_tools()).await;
    let gateway = home.gateway().await;
    let mcp = Mcp::open(&gateway, "/mcp", TOKEN).await;
    let search = async || mcp.call("find_tool", json!({"task": "weather"})).await;
    home.config("tool_search: {ranker: jev}");
    assert_refused(&search().await, "CREDENTIAL_MISSING");
    home.secret("jev", "a-key-that-is-wrong").await;
    home.config("network: none");
    assert_eq!(mcp.find("weather").await["ranker"], "lexical");
    assert!(heard.lock().unwrap().is_empty());
    home.config("");
    assert_has(said(&search().await), "Invalid API key");
}
