//! Keeping a sign-in alive, and giving it up.

use ::http::StatusCode;
use futures_util::future::join_all;

use super::remote::Remote;
use super::*;

/// Begins a sign-in to `r`, and gives its state.
async fn begin(gateway: &Gateway) -> String {
    let begun = gateway.ok("POST /api/connectors/r/authorize", Value::Null).await;
    let url: url::Url = begun["url"].as_str().unwrap().parse().unwrap();
    url.query_pairs().find(|(name, _)| name == "state").unwrap().1.into()
}

async fn come_back(gateway: &Gateway, query: &str) -> (u16, String) {
    let page = client().get(format!("{}/oauth/callback?{query}", gateway.url)).send().await.unwrap();
    (page.status().as_u16(), page.text().await.unwrap())
}

/// Signs in to `r`, beginning on one gateway and ending on the other.
pub async fn sign_in([first, second]: [&Gateway; 2]) {
    let (status, page) = come_back(second, &format!("code=c&state={}", begin(first).await)).await;
    assert_eq!(status, 200, "{page}");
}

/// Has both gateways meet an expired token several times at once.
pub async fn race(remote: &Remote, gateways: [&Gateway; 2]) {
    remote.expire_token();
    join_all(gateways.repeat(3).iter().map(|gateway| gateway.ok("POST /api/connectors/r/discover", Value::Null))).await;
}

async fn signed_in() -> (Home, Remote, Gateway) {
    let (home, remote) = (Home::new().await, Remote::start().await);
    remote.expire_token();
    home.ok(&format!("mcp add http r {}", remote.url)).await;
    attach(&home, &["r"]);
    assert_has(home.fails("mcp discover r").await, "muaz mcp login r");
    let gateway = home.gateway().await;
    sign_in([&gateway; 2]).await;
    assert_eq!(gateway.tool("r__act", json!({})).await.unwrap(), "act ran");
    (home, remote, gateway)
}

#[tokio::test]
async fn calls_and_processes_that_meet_an_expired_token_refresh_it_once() {
    let (home, remote, gateway) = signed_in().await;
    let other = home.gateway().await;
    race(&remote, [&gateway, &other]).await;
    remote.state().keeps_refresh_token = true;
    race(&remote, [&gateway, &other]).await;
    race(&remote, [&gateway, &other]).await;
    assert_eq!(remote.state().refreshes, ["refresh-token-1", "refresh-token-2", "refresh-token-2"]);
}

#[tokio::test]
async fn a_401_without_a_challenge_or_the_tokens_own_expiry_also_leads_to_a_refresh() {
    let (home, remote, gateway) = signed_in().await;
    let session = gateway.session().await;
    let act = async || call(&home, &gateway, &session, "r__act", json!({})).await.unwrap();
    act().await;
    remote.state().omits_challenge = true;
    remote.state().short_lived = true;
    remote.expire_token();
    act().await;
    remote.state().short_lived = false;
    act().await;
    assert_eq!(remote.state().refreshes, ["refresh-token-1", "refresh-token-2"]);
    remote.expire_token();
    sign_in([&gateway; 2]).await;
}

#[tokio::test]
async fn an_outage_keeps_the_sign_in_and_a_rejected_grant_asks_for_a_new_one() {
    let (home, remote, gateway) = signed_in().await;
    let session = gateway.session().await;
    let act = async || call(&home, &gateway, &session, "r__act", json!({})).await;
    act().await.unwrap();
    remote.expire_token();
    remote.state().refusal = Some((StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable"));
    assert_has(act().await.unwrap_err(), "OAuth failed");
    remote.state().refusal = None;
    act().await.unwrap();

    remote.expire_token();
    remote.state().refusal = Some((StatusCode::BAD_REQUEST, "invalid_grant"));
    for _ in 0..2 {
        let error = act().await.unwrap_err();
        assert_has(&error, "muaz mcp login r");
        assert_lacks(error, "may have happened");
    }
    assert_eq!(remote.state().refreshes, ["refresh-token-1", "refresh-token-1", "refresh-token-2"]);
    assert_eq!(status(&gateway, "r").await, "needs_sign_in");
    remote.state().refusal = None;
    sign_in([&gateway; 2]).await;
    act().await.unwrap();
    assert_eq!((status(&gateway, "r").await, remote.count("tools/call")), (json!("connected"), 4));
}

#[tokio::test]
async fn a_state_works_once_and_a_refused_sign_in_leaves_the_old_one() {
    let (_home, _remote, gateway) = signed_in().await;
    let state = begin(&gateway).await;
    assert_has(come_back(&gateway, "code=c&state=made-up").await.1, "is unknown");
    assert_has(come_back(&gateway, &format!("error=access_denied&state={state}")).await.1, "access_denied");
    assert_eq!(come_back(&gateway, &format!("code=c&state={state}")).await.0, 400);
    assert_eq!(gateway.tool("r__act", json!({})).await.unwrap(), "act ran");
}

#[tokio::test]
async fn a_token_goes_to_no_other_address_and_is_removed_with_its_connector() {
    let (home, remote, _gateway) = signed_in().await;
    let other = Remote::start().await;
    other.state().token = remote.state().token.clone();
    scripted::register(&home, [json!({"name": "r", "url": other.url})]);
    assert_has(home.fails("mcp discover r").await, "needs a sign-in");
    home.ok("mcp remove r").await;
    home.ok(&format!("mcp add http r {}", remote.url)).await;
    assert_has(home.fails("mcp discover r").await, "needs a sign-in");
}
