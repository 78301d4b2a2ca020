//! `tool_search` in muaz's own agents.

use super::*;

async fn shown(home: &Home, gateway: &Gateway, agent: &str) -> Vec<String> {
    home.agent("starter", agent);
    home.model.script([says("ok")]);
    gateway.say(&gateway.session().await, "hello").await;
    let tools = home.model.last().body["tools"].as_array().unwrap().clone();
    let names = tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.starts_with("s__") || name.ends_with("_tool")).collect()
}

#[tokio::test]
async fn more_than_forty_tools_are_searched_instead_of_shown() {
    let home = Home::new().await;
    enabled(&home, (0..41).map(|at| tool(&format!("t{at}"), "")).collect()).await;
    let (gateway, two) = (home.gateway().await, ["find_tool", "execute_tool"]);
    assert_eq!(shown(&home, &gateway, "tools: {mcp: {s: auto}}").await, two);
    assert_eq!(shown(&home, &gateway, "tool_search: off\ntools: {mcp: {s: auto}}").await.len(), 41);
    let forty = "tools: {mcp: {s: {level: auto, tools: {t0: off}}}}";
    assert_eq!(shown(&home, &gateway, forty).await.len(), 40);
    assert_eq!(shown(&home, &gateway, &format!("tool_search: on\n{forty}")).await, two);
}

#[tokio::test]
async fn levels_and_approvals_are_the_real_tools() {
    let home = Home::new().await;
    let (server, gateway) = (enabled(&home, usual_tools()).await, home.gateway().await);
    home.agent("starter", "tool_search: on\ntools: {mcp: {s: {level: ask, tools: {send_mail: off}}}}");
    let found = gateway.tool("find_tool", json!({"task": "weather forecast by email"})).await.unwrap();
    assert!(found.contains("s/forecast") && !found.contains("send_mail"), "{found}");
    let execute = |id: &str, arguments: Value| json!({"tool_id": id, "arguments": arguments});
    assert_has(gateway.tool("execute_tool", execute("s/send_mail", json!({}))).await.unwrap_err(), "there is no tool");
    assert_has(
        gateway.tool("execute_tool", execute("s/forecast", json!({"city": 1}))).await.unwrap_err(),
        "arguments/city",
    );

    home.model.script([calls([("execute_tool", execute("s/forecast", json!({"city": "Oslo"})))]), says("ok")]);
    let session = gateway.session().await;
    let asked = gateway.say(&session, "go").await;
    let approval = asked.one("approval_required");
    assert_eq!((&approval["name"], &approval["arguments"]), (&json!("s__forecast"), &json!({"city": "Oslo"})));
    assert!(server.heard("tools/call").is_empty());
    assert_eq!(gateway.decide(&session, &asked, "allow").await.one("tool_result")["output"], "forecast ran");
}
