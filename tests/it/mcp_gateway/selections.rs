//! A selection is its client's, and runs one call.

use futures_util::future::join_all;

use super::*;

const STALE: &str = "INVALID_OR_EXPIRED_SELECTION";

#[tokio::test]
async fn a_tool_is_found_and_run_once() {
    let home = Home::new().await;
    let (server, gateway) = (enabled(&home, usual_tools()).await, home.gateway().await);
    let mcp = Mcp::open(&gateway, "/mcp", &home.ok("token agent").await).await;
    assert_eq!(mcp.listed().await, ["find_tool", "execute_tool"]);
    let (starts, found) = (server.starts(), mcp.find("weather forecast in Oslo").await);
    assert_eq!(
        (&found["status"], &found["ranker"], &found["expires_in"]),
        (&json!("selected"), &json!("lexical"), &json!(300))
    );
    let definition = &usual_tools()[0];
    let expected = json!({"tool_id": "s/forecast", "description": definition["description"], "input_schema": definition["inputSchema"]});
    assert_eq!(found["candidates"][0], expected);

    let wrong = mcp.execute(&found, json!({"city": 7})).await;
    assert_refused(&wrong, "INVALID_ARGUMENTS");
    assert_has(said(&wrong), "arguments/city");
    let other = json!({"selection_id": found["selection_id"], "tool_id": "s/send_mail", "arguments": {}});
    assert_refused(&mcp.call("execute_tool", other).await, STALE);
    assert_refused(&mcp.call("execute_tool", json!({"tool_id": "s/forecast"})).await, "INVALID_ARGUMENTS");
    assert_eq!(server.starts(), starts);

    assert_eq!(said(&mcp.execute(&found, json!({"city": "Private Town"})).await), "forecast ran");
    assert_refused(&mcp.execute(&found, json!({})).await, STALE);
    assert_eq!(server.heard("tools/call").len(), 1);
    assert_eq!(
        mcp.find("compile my rust crate").await,
        json!({"status": "no_match", "ranker": "lexical", "candidates": []})
    );
    assert_refused(&mcp.call("find_tool", json!({"task": " "})).await, "INVALID_ARGUMENTS");

    let activity = gateway.get("/api/activity").await;
    assert_has(&activity, r#""actor":"client:agent","action":"gateway.call","target":"s/forecast","outcome":"ok""#);
    for private in ["Private Town", "Oslo", "forecast ran"] {
        assert_lacks(home.dump("state") + &gateway.log(), private);
    }
}

#[tokio::test]
async fn a_selection_is_bound_to_its_client_and_session() {
    let home = Home::new().await;
    let (server, gateway) = (enabled(&home, usual_tools()).await, home.gateway().await);
    let (mine, token) = (Mcp::open(&gateway, "/mcp", TOKEN).await, home.ok("token agent").await);
    let found = mine.find("weather").await;
    for other in [Mcp::open(&gateway, "/mcp", TOKEN).await, Mcp::open(&gateway, "/mcp", &token).await] {
        assert_refused(&other.execute(&found, json!({})).await, STALE);
    }
    for stranger in
        [Mcp { session: Some("unknown".into()), ..mine.clone() }, Mcp { token: token.trim().into(), ..mine.clone() }]
    {
        assert_eq!(stranger.post(json!({"id": 1, "method": "tools/list"})).await.status(), 404);
    }
    assert!(server.heard("tools/call").is_empty());
    assert_eq!(said(&mine.execute(&found, json!({})).await), "forecast ran");
}

async fn race(home: Home) {
    let server = enabled(&home, usual_tools()).await;
    let gateways = [home.gateway().await, home.gateway().await];
    let first = Mcp::open(&gateways[0], "/mcp", &home.ok("token agent").await).await;
    let both = [Mcp { url: format!("{}/mcp", gateways[1].url), ..first.clone() }, first];
    let found = both[1].find("weather").await;
    let results = join_all((0..100).map(|at| both[at % 2].execute(&found, json!({})))).await;
    let (ran, refused): (Vec<_>, Vec<_>) = results.iter().partition(|result| said(result) == "forecast ran");
    refused.into_iter().for_each(|result| assert_refused(result, STALE));
    assert_eq!((ran.len(), server.heard("tools/call").len()), (1, 1));

    for gateway in gateways {
        gateway.kill().await;
    }
    let again = home.gateway().await;
    let later = Mcp { url: format!("{}/mcp", again.url), ..both[0].clone() };
    assert_has(said(&later.execute(&found, json!({})).await), "has been used");
}

#[tokio::test]
async fn a_hundred_uses_in_two_processes_run_the_tool_once() {
    race(Home::new().await).await;
}

#[cfg(all(feature = "mongodb", feature = "dynamodb", feature = "kms"))]
#[tokio::test]
#[ignore = "needs MongoDB"]
async fn a_hundred_uses_run_the_tool_once_on_mongodb() {
    race(servers::Database::Mongo.home("racing").await).await;
}

#[cfg(all(feature = "mongodb", feature = "dynamodb", feature = "kms"))]
#[tokio::test]
#[ignore = "needs DynamoDB"]
async fn a_hundred_uses_run_the_tool_once_on_dynamodb() {
    race(servers::Database::Dynamo.home("racing").await).await;
}
