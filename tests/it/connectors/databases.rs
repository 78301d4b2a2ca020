//! Two hosted gateways that share connectors, their tools and a sign-in through a database.

use super::oauth::{race, sign_in};
use super::remote::Remote;
use super::scripted::{Scripted, having};
use super::*;
use crate::support::servers::Database;

async fn share(database: Database) {
    let (home, remote) = (database.home("a").await, Remote::start().await);
    remote.expire_token();
    home.write("defaults/mcp.json", json!([{"name": "r", "url": remote.url, "oauth": true}]).to_string());
    let server = Scripted::new(&home, "s", having(&["a"]));
    let (first, second) = (home.gateway().await, home.gateway().await);
    first.ok("POST /api/connectors", server.entry_with("env", json!({"KEY": "literal-key-value"}))).await;
    first.ok("PUT /api/agents/starter", json!({"yaml": "tools: {mcp: {r: auto, s: auto}}"})).await;
    sign_in([&first, &second]).await;
    assert_eq!(names(&offered(&home, &first).await), ["r__act", "s__a"]);
    assert_eq!((names(&offered(&home, &second).await), server.starts()), (vec!["r__act", "s__a"], 1));
    assert_eq!(second.tool("s__a", json!({})).await.unwrap(), "a ran");
    assert_eq!(server.heard("start")[1]["env"]["KEY"], "literal-key-value");

    race(&remote, [&first, &second]).await;
    assert_eq!(remote.state().refreshes, ["refresh-token-1"]);
    server.script(having(&["b"]));
    first.ok("POST /api/connectors/s/discover", Value::Null).await;
    assert_eq!(names(&offered(&home, &second).await), ["r__act", "s__b"]);
    let rows = format!("{:?}", database.dump(&home).await);
    ["literal-key", "access-token", "refresh-token"].iter().for_each(|secret| assert_lacks(&rows, secret));
    first.ok("DELETE /api/connectors/s", Value::Null).await;
    assert_eq!(names(&offered(&home, &second).await), ["r__act"]);
}

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn gateways_share_connectors_on_mongodb() {
    share(Database::Mongo).await;
}

#[tokio::test]
#[ignore = "needs a DynamoDB emulator"]
async fn gateways_share_connectors_on_dynamodb() {
    share(Database::Dynamo).await;
}
