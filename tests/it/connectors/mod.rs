//! muaz as an MCP client, against scripted servers and real ones.

mod access;
mod config;
#[cfg(all(feature = "mongodb", feature = "dynamodb", feature = "kms"))]
mod databases;
mod faults;
mod http;
mod import;
mod lifecycle;
mod mirror;
mod oauth;
mod proxied;
#[cfg(target_os = "linux")]
mod real;
pub mod remote;
mod runtimes;
pub mod scripted;
mod sign_in;
mod tools;

use crate::support::*;

/// Gives the default agent these connectors, with no need to ask.
fn attach(home: &Home, names: &[&str]) {
    let levels: Value = names.iter().map(|name| (*name, "auto")).collect();
    home.agent("starter", &json!({"tools": {"mcp": levels}}).to_string());
}

/// Has the model make one call in a session. Gives its output, as an error if it failed.
async fn call(home: &Home, gateway: &Gateway, session: &str, tool: &str, arguments: Value) -> Result<String, String> {
    home.model.script([calls([(tool, arguments)]), says("ok")]);
    let events = gateway.say(session, "go").await;
    assert_eq!(events.status(), "completed", "{:?}", events.seen);
    let result = events.one("tool_result");
    let output = result["output"].as_str().unwrap().into();
    if result["is_error"] == true { Err(output) } else { Ok(output) }
}

/// Takes a turn with no calls, and gives the connectors' tools that the model was shown.
async fn offered(home: &Home, gateway: &Gateway) -> Vec<Value> {
    home.model.script([says("ok")]);
    assert_eq!(gateway.say(&gateway.session().await, "hello").await.status(), "completed");
    let tools = home.model.last().body["tools"].as_array().unwrap().clone();
    let functions = tools.into_iter().map(|tool| tool["function"].clone());
    functions.filter(|function| function["name"].as_str().unwrap().contains("__")).collect()
}

fn names(tools: &[Value]) -> Vec<&str> {
    tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

async fn status(gateway: &Gateway, name: &str) -> Value {
    gateway.get(&format!("/api/connectors/{name}")).await["status"].clone()
}
