//! The `semantic` ranker, with the real model.

use super::*;

#[tokio::test]
async fn without_its_model_it_says_how_to_get_it() {
    let home = Home::new().await;
    enabled(&home, usual_tools()).await;
    home.config("tool_search: {ranker: semantic}");
    let refusal =
        home.gateway().await.refused("POST /api/tools/find", json!({"task": "rain"}), 400, "INVALID_SETTINGS").await;
    assert_has(refusal, "muaz runtime install embeddings");

    let mirror = serve(axum::Router::new().fallback(async || "not the model")).await;
    assert_has(home.with("HF_ENDPOINT", &mirror).fails("runtime install embeddings").await, "checksum");
    assert_eq!(home.path("state/runtimes").read_dir().unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs Hugging Face"]
async fn the_real_model_finds_a_tool_by_meaning_and_its_vectors_are_kept() {
    let home = Home::new().await.with("MUAZ_RUNTIME_DIR", &provided("TEST_MODELS")).without("HF_ENDPOINT").online();
    let install = home.command(&["runtime", "install", "embeddings"]).output().await.unwrap();
    assert!(install.status.success(), "{}", String::from_utf8_lossy(&install.stderr));
    enabled(&home, usual_tools()).await;

    let search =
        async || home.gateway().await.ok("POST /api/tools/find", json!({"task": "will it rain in Oslo"})).await;
    let found = search().await;
    assert_eq!((&found["ranker"], &found["candidates"][0]["tool_id"]), (&json!("semantic"), &json!("s/forecast")));
    let written = || home.path("state/state/vectors/s").metadata().and_then(|file| file.modified());
    let first = written().unwrap();
    assert_eq!((search().await, written().unwrap()), (found, first));
    home.ok("mcp remove s").await;
    assert!(written().is_err());
}
