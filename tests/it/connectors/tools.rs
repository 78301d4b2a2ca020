//! What the model is shown of a connector's tools and results.

use std::collections::HashSet;

use super::scripted::{Scripted, having, register};
use super::*;

#[tokio::test]
async fn odd_names_become_distinct_wire_names_and_the_server_hears_the_originals() {
    let home = Home::new().await;
    let (long, longer) = ("x".repeat(90), "x".repeat(91));
    let originals = ["docs.get", "a.b", "a_b", &long, &longer, "größe", "a/b"];
    let server = Scripted::new(&home, "s", having(&originals));
    register(&home, [server.entry_with("name", json!("Web Search (EU)"))]);
    attach(&home, &["Web Search (EU)"]);
    let gateway = home.gateway().await;
    let tools = offered(&home, &gateway).await;
    assert_eq!(HashSet::<&str>::from_iter(names(&tools)).len(), originals.len());
    let session = gateway.session().await;
    for (name, original) in names(&tools).into_iter().zip(originals) {
        assert!(name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)));
        assert_eq!(call(&home, &gateway, &session, name, json!({})).await.unwrap(), format!("{original} ran"));
    }
    assert_eq!(offered(&home, &home.gateway().await).await, tools);
}

#[tokio::test]
async fn schemas_are_adapted_for_the_model_and_an_unusable_tool_hides_no_other() {
    let home = Home::new().await;
    let usable = [
        json!({"name": "bare", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}, "_meta": {"n": 9007199254740993_u64}}),
        json!({"name": "list", "inputSchema": {"type": "object", "properties": {"tags": {"type": "array"}}}}),
        json!({"name": "either", "inputSchema": {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {}}}]}}),
    ];
    let unusable =
        [json!({"name": "text", "inputSchema": {"type": "string"}}), json!({"title": "?"}), usable[0].clone()];
    let mixed: Vec<&Value> = usable.iter().zip(&unusable).flat_map(|(good, bad)| [good, bad]).collect();
    Scripted::only(&home, json!({"tools": mixed}));
    let gateway = home.gateway().await;
    let found = gateway.ok("POST /api/connectors/s/discover", Value::Null).await;
    assert_eq!((&found["tools"], found["warnings"].as_array().unwrap().len()), (&json!(3), 3), "{found}");
    let shown: Vec<Value> = offered(&home, &gateway).await.iter().map(|tool| tool["parameters"].clone()).collect();
    let properties =
        [json!({}), json!({"tags": {"type": "array", "items": {}}}), json!({"a": {"type": "string"}, "b": {}})];
    assert_eq!(shown, properties.map(|properties| json!({"type": "object", "properties": properties})));
    let kept = home.json("mcp tools s").await;
    assert_eq!(kept.as_array().unwrap().iter().map(|tool| tool["definition"].clone()).collect::<Vec<_>>(), usable);
}

#[tokio::test]
async fn every_kind_of_result_gives_the_model_its_data_or_a_note() {
    let home = Home::new().await;
    let server = Scripted::only(&home, json!({}));
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let act = async |arguments: Value| call(&home, &gateway, &session, "s__act", arguments).await;
    let blob = "QUJD".repeat(100);
    let block = |block: Value| json!({"content": [block]});
    let both = |block: Value, data: Value| json!({"content": [block], "structuredContent": data});
    let text = |text: &str| json!({"type": "text", "text": text});
    let sound = json!({"type": "audio", "data": blob, "mimeType": "audio/wav"});
    let cases = [
        (json!({"structuredContent": {"id": 9007199254740993_u64}}), r#"{"id":9007199254740993}"#),
        (json!({"content": [], "structuredContent": {"n": 1}}), r#"{"n":1}"#),
        (block(json!({"type": "resource", "resource": {"uri": "a:b", "text": "inside"}})), "[resource a:b]\ninside"),
        (
            block(json!({"type": "resource", "resource": {"uri": "a:b", "blob": blob}})),
            "[left out: 300 bytes of binary data a:b]",
        ),
        (block(json!({"type": "resource_link", "uri": "a:b", "name": "report"})), "[link a:b] report"),
        (block(json!({"type": "audio", "data": blob, "mimeType": "audio/wav"})), "[left out: 300 bytes of audio/wav]"),
        (both(text("Found 12 rows"), json!({"failed": 2})), "Found 12 rows\n{\"failed\":2}"),
        (both(text("a\tb"), json!({"content": "a\tb"})), "a\tb"),
        (both(text(r#"{"n": "\u00e9"}"#), json!({"n": "é"})), r#"{"n": "\u00e9"}"#),
        (both(sound.clone(), json!({"content": [sound]})), "[left out: 300 bytes of audio/wav]"),
        (
            both(sound.clone(), json!({"wav": blob, "seconds": 4})),
            "[left out: 300 bytes of audio/wav]\n{\"wav\":\"[as above]\",\"seconds\":4}",
        ),
        (block(json!({"type": "hologram"})), "[left out: content of the type \"hologram\"]"),
        (block(json!({"type": "image", "data": PNG, "mimeType": "image/png"})), "[image]"),
    ];
    for (result, expected) in cases {
        assert_eq!(act(json!({"result": result})).await.as_deref(), Ok(expected), "{result}");
    }
    assert_has(home.model.last().raw, &format!("data:image/png;base64,{PNG}"));

    let failed = json!({"content": [{"type": "text", "text": "no such row"}], "isError": true});
    assert_eq!(act(json!({"result": failed})).await.unwrap_err(), "no such row");
    assert_has(
        act(json!({"error": "out of quota"})).await.unwrap_err(),
        "`s`: it answered with error -32000: out of quota",
    );
    assert_has(act(json!({"result": {"content": 7}})).await.unwrap_err(), "not a tool's result");
    let large = act(json!({"bytes": 5_000_000})).await.unwrap();
    assert!(large.starts_with("xxx") && home.model.last().raw.len() < 500_000);
    assert_has(home.model.last().raw, "characters cut");
    act(json!({"result": {"content": []}})).await.unwrap();
    assert_eq!(home.model.messages().last().unwrap()["content"], "(no output)");
    assert_eq!(server.starts(), 2, "once to learn its tools, and once for every call");
}

#[tokio::test]
async fn a_refresh_replaces_the_remembered_tools_in_every_process() {
    let home = Home::new().await;
    let server = Scripted::only(&home, having(&["a", "b"]));
    let gateway = home.gateway().await;
    assert_eq!(names(&offered(&home, &gateway).await), ["s__a", "s__b"]);
    server.script(having(&["c", "d"]));
    assert_eq!(names(&offered(&home, &gateway).await), ["s__a", "s__b"]);
    assert_eq!(home.ok("mcp discover").await, "s: 2 tools\n");
    assert_eq!(names(&offered(&home, &gateway).await), ["s__c", "s__d"]);
    assert_lacks(home.ok("mcp tools").await, "s/a");
    gateway.tool("s__a", json!({})).await.unwrap_err();
    assert!(server.heard("tools/call").is_empty());

    server.script(having(&["e"]));
    register(&home, [server.entry_with("args", json!(["--new"]))]);
    assert_eq!(names(&offered(&home, &gateway).await), ["s__e"]);
}

#[tokio::test]
async fn a_pattern_for_a_folder_does_not_pass_a_path_that_climbs_out_of_it() {
    let home = Home::new().await;
    let tool = json!({"name": "write", "inputSchema": {"type": "object", "required": ["path"]}});
    let server = Scripted::only(&home, json!({"tools": [tool]}));
    home.agent("starter", "tools: {mcp: {s: {tools: {write: {level: ask, allow_when: ['/notes/*']}}}}}");
    let writes = ["/notes/a..b", "/notes/../keys"].map(|path| ("s__write", json!({"path": path})));
    home.model.script([calls(writes), says("ok")]);
    home.ok("run go").await;
    let heard = server.heard("tools/call");
    assert_eq!(heard.iter().map(|call| &call["params"]["arguments"]["path"]).collect::<Vec<_>>(), ["/notes/a..b"]);
    assert_has(&home.model.messages()[3], "denied");
}

#[tokio::test]
async fn a_tool_never_runs_with_a_rounded_integer() {
    let home = Home::new().await;
    let server = Scripted::only(&home, json!({}));
    let call = |arguments: &str| json!({"function": {"name": "s__act", "arguments": arguments}});
    let both = [r#"{"wei": [123456789012345678901]}"#, r#"{"id": 18446744073709551615}"#, r#"{"mass": 2e30}"#];
    home.model.script([delta(json!({"tool_calls": both.map(call)})).finish("tool_calls"), says("ok")]);
    home.ok("run go").await;
    assert_has(&home.model.messages()[2], "write it as a string");
    let heard: Vec<Value> = server.heard("tools/call").iter().map(|call| call["params"]["arguments"].clone()).collect();
    assert_eq!(heard, [json!({"id": u64::MAX}), json!({"mass": 2e30})]);
}
