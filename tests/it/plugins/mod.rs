//! Skills, plugins, registries and pipelines.

mod built_ins;
#[cfg(all(feature = "mongodb", feature = "dynamodb", feature = "kms"))]
mod databases;
mod edits;
mod installs;
mod pipelines;
mod registries;
mod skills;
mod trust;

use crate::support::*;

fn skill(description: &str, more: &str) -> String {
    format!("---\ndescription: {description}\n{more}\n---\nThe body of {description}.\n")
}

/// Writes a plugin's directory under `work/`, as its author would.
fn author(home: &Home, name: &str, version: &str, files: &[(&str, &str)]) {
    let _ = std::fs::remove_dir_all(home.path(&format!("work/{name}")));
    home.write(&format!("work/{name}/plugin.yaml"), format!("name: {name}\nversion: {version}\n"));
    files.iter().for_each(|(path, content)| home.write(&format!("work/{name}/{path}"), content));
}

/// Takes a turn with no calls in a new session of the default agent, and gives its system prompt and notices.
async fn prompt(home: &Home, gateway: &Gateway) -> (String, String) {
    home.model.script([says("ok")]);
    let events = gateway.say(&gateway.session().await, "hello").await;
    assert_eq!(events.status(), "completed", "{:?}", events.seen);
    (home.model.last().body["messages"][0]["content"].as_str().unwrap().into(), json!(events.all("notice")).to_string())
}

/// The path that a system prompt gives for a skill.
#[track_caller]
fn path_of(prompt: &str, name: &str) -> String {
    let line = prompt.lines().find(|line| line.starts_with(&format!("- {name}: "))).expect(prompt);
    line.rsplit_once(" (").unwrap().1.trim_end_matches(')').into()
}

fn read(path: &str) -> Reply {
    calls([("read_file", json!({"path": path}))])
}

fn shell(command: &str) -> Reply {
    calls([("shell", json!({"command": command}))])
}

/// One field of each item of a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
