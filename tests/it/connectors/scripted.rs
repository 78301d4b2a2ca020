//! The handle on `tests/servers/scripted.py`.

use crate::support::*;

pub struct Scripted {
    home: Home,
    name: String,
}

impl Scripted {
    /// In the workspace, where a confined child can reach it too. It is not yet a connector.
    pub fn new(home: &Home, name: &str, script: Value) -> Self {
        home.write("work/scripted.py", include_str!("../../servers/scripted.py"));
        let server = Self { home: home.clone(), name: name.into() };
        server.script(script);
        server
    }

    /// The install's only connector, `s`, given to the default agent.
    pub fn only(home: &Home, script: Value) -> Self {
        let server = Self::new(home, "s", script);
        register(home, [server.entry()]);
        super::attach(home, &["s"]);
        server
    }

    /// Takes effect at its next start.
    pub fn script(&self, script: Value) {
        self.home.write(&format!("work/{}.json", self.name), script.to_string());
    }

    pub fn entry(&self) -> Value {
        json!({"name": self.name, "command": ["python3", self.home.path("work/scripted.py"), self.name]})
    }

    pub fn entry_with(&self, key: &str, value: Value) -> Value {
        let mut entry = self.entry();
        entry[key] = value;
        entry
    }

    /// The messages of one method, from all its runs. Each run begins with a `start`.
    pub fn heard(&self, method: &str) -> Vec<Value> {
        let log = self.home.read(&format!("work/{}.log", self.name));
        let messages = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages.filter(|message| message["method"] == method).collect()
    }

    pub fn starts(&self) -> usize {
        self.heard("start").len()
    }

    /// How many of its processes, and of theirs, are alive.
    pub fn running(&self) -> usize {
        let starts = self.heard("start");
        let pids = starts.iter().flat_map(|start| start["pids"].as_array().unwrap());
        pids.filter(|pid| is_alive(&pid.to_string())).count()
    }

    pub async fn ends(&self) {
        eventually("the server's processes end", async || self.running() == 0).await;
    }
}

pub fn register(home: &Home, entries: impl IntoIterator<Item = Value>) {
    home.write("state/mcp.json", Value::from_iter(entries).to_string());
}

/// A script for a server with these tools.
pub fn having(names: &[&str]) -> Value {
    let tools: Value = names.iter().map(|name| json!({"name": name, "inputSchema": {"type": "object"}})).collect();
    json!({"tools": tools})
}
