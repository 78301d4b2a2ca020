//! muaz as an MCP server, and the same search inside its own agents.

mod agents;
mod bridge;
mod clients;
mod jev;
mod official;
mod plain;
mod selections;
mod semantic;
mod service;
mod tools;

use reqwest::Method;

use crate::connectors::scripted::{Scripted, register};
use crate::support::*;

fn tool(name: &str, description: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    json!({"name": name, "description": description, "inputSchema": schema})
}

fn usual_tools() -> Value {
    json!([tool("forecast", "Get the weather forecast for a city"), tool("send_mail", "Send an email message")])
}

/// The connector `s`, with its tools known and enabled.
async fn enabled(home: &Home, tools: Value) -> Scripted {
    let server = Scripted::new(home, "s", json!({"tools": tools}));
    home.ok(&format!("mcp add stdio s -- python3 {} s", home.text_path("work/scripted.py"))).await;
    home.ok("mcp discover s").await;
    home.ok("mcp enable s/*").await;
    server
}

/// An MCP client of the revisions that have sessions.
#[derive(Clone)]
struct Mcp {
    url: String,
    token: String,
    session: Option<String>,
}

impl Mcp {
    async fn open(gateway: &Gateway, path: &str, token: &str) -> Self {
        let mut mcp = Self { url: format!("{}{path}", gateway.url), token: token.trim().into(), session: None };
        let response = mcp.post(json!({"id": 0, "method": "initialize", "params": hello()})).await;
        assert_eq!(response.status(), 200);
        mcp.session = Some(response.headers()["mcp-session-id"].to_str().unwrap().into());
        mcp
    }

    async fn post(&self, mut message: Value) -> reqwest::Response {
        message["jsonrpc"] = "2.0".into();
        let request = client().request(Method::POST, &self.url).bearer_auth(&self.token).json(&message);
        let request = request
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", "2025-06-18");
        self.session.iter().fold(request, |request, id| request.header("mcp-session-id", id)).send().await.unwrap()
    }

    async fn ask(&self, method: &str, params: Value) -> Value {
        self.post(json!({"id": 1, "method": method, "params": params})).await.json().await.unwrap()
    }

    async fn call(&self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments})).await["result"].take()
    }

    async fn find(&self, task: &str) -> Value {
        let result = self.call("find_tool", json!({"task": task})).await;
        assert_eq!(
            serde_json::from_str::<Value>(said(&result)).ok(),
            Some(result["structuredContent"].clone()),
            "{result}"
        );
        result["structuredContent"].clone()
    }

    async fn execute(&self, found: &Value, arguments: Value) -> Value {
        self.call("execute_tool", choice(found, arguments)).await
    }

    async fn listed(&self) -> Vec<String> {
        let tools = self.ask("tools/list", json!({})).await["result"]["tools"].take();
        tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }
}

fn hello() -> Value {
    json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}})
}

fn choice(found: &Value, arguments: Value) -> Value {
    json!({"selection_id": found["selection_id"], "tool_id": found["candidates"][0]["tool_id"], "arguments": arguments})
}

fn said(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

#[track_caller]
fn assert_refused(result: &Value, code: &str) {
    assert!(result["isError"] == true && said(result).starts_with(&format!("{code}: ")), "expected {code} in {result}");
}
