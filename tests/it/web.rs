//! The web tools, against a scripted site on loopback.

use crate::support::*;

const OPEN: &str = "allow_private_hosts: true, https_only: false";

async fn setup() -> (Home, Gateway, Model) {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    (home, gateway, Model::start().await)
}

fn rules(home: &Home, web_tools: &str, search: &str) {
    home.config(&format!("tools: {{built_in: {{fetch_webpage: auto, web_search: auto}}}}\nweb_tools: {{{web_tools}}}\nweb_search: {{{search}}}"));
}

fn html(body: &str) -> Reply {
    Reply::raw(200, "text/html; charset=utf-8", body.to_owned())
}

#[tokio::test]
async fn a_page_comes_back_as_its_main_content() {
    let (home, gateway, site) = setup().await;
    rules(&home, OPEN, "");
    let words = "Words that make this the article, and more of them. ".repeat(20);
    let page = html(&format!(
        "<title>The title</title><nav><a href=/x>Menu</a></nav><article><p>{words}<b>Bold</b> <a href=/next>on</a></p></article><script>code()</script>"
    ));
    site.script([
        page.clone(),
        page,
        Reply::raw(200, "text/plain; charset=iso-8859-1", &b"caf\xe9"[..]),
        html(&"<div>".repeat(100_000)),
    ]);
    site.script([Reply::raw(200, "image/png", &b"\x89PNG\0"[..]), Reply::raw(404, "text/html", "Gone")]);
    let fetch = async |format: Value| gateway.tool("fetch_webpage", json!({"url": site.url, "format": format})).await;
    assert_eq!(fetch(Value::Null).await.unwrap(), format!("# The title\n\n{words}**Bold** [on]({}/next)", site.url));
    assert_eq!(fetch(json!("text")).await.unwrap(), format!("The title\n\n{words}Bold on"));
    assert_eq!(fetch(Value::Null).await.unwrap(), "café");
    for error in ["nest more than 256 deep", "is image/png, not text", "HTTP 404"] {
        assert_has(fetch(Value::Null).await.unwrap_err(), error);
    }
    assert_has(site.last().headers["user-agent"].to_str().unwrap(), "Chrome/");
}

#[tokio::test]
async fn limits_cut_a_page_and_say_so_with_the_agents_own_on_top() {
    let (home, gateway, site) = setup().await;
    rules(&home, &format!("{OPEN}, max_response_bytes: 10"), "");
    home.agent("starter", "web_tools: {max_content_chars: 4}");
    site.script([Reply::raw(200, "text/plain", "0123456789abc").hang()]);
    let page = gateway.tool("fetch_webpage", json!({"url": site.url})).await.unwrap();
    assert_eq!(page, "0123\n[cut at 4 characters]\n[the download stopped at 10 bytes]");
}

#[tokio::test]
async fn guardrails_refuse_before_any_request_and_at_each_redirect() {
    let (home, gateway, site) = setup().await;
    let (url, by_name) = (&site.url, site.url.replace("127.0.0.1", "localhost"));
    let cases = [
        (String::new(), url, "`web_tools.https_only` is on"),
        ("https_only: false".into(), url, "127.0.0.1 is a loopback address"),
        ("https_only: false".into(), &by_name, "localhost is a loopback address"),
        (format!("{OPEN}, allowlist_only: true"), url, "not in `web_tools.allowed_urls`"),
        (format!("{OPEN}, allowed_urls: ['{url}/*'], denied_urls: ['127.0.0.1']"), url, "in `web_tools.denied_urls`"),
    ];
    for (web_tools, url, error) in cases {
        rules(&home, &web_tools, "");
        assert_has(gateway.tool("fetch_webpage", json!({"url": url})).await.unwrap_err(), error);
    }
    assert!(site.requests().is_empty());

    rules(&home, &format!("{OPEN}, allowed_urls: ['{url}/open/*']"), "");
    site.script(["/open/b", "/closed"].map(|to| Reply::raw(302, "text/plain", "").header("location", to)));
    assert_has(
        gateway.tool("fetch_webpage", json!({"url": format!("{url}/open/a")})).await.unwrap_err(),
        "/closed is refused",
    );
    assert_eq!(site.last().target, "/open/b");
}

#[tokio::test]
async fn reads_of_one_step_run_side_by_side() {
    let (home, gateway, site) = setup().await;
    rules(&home, OPEN, "");
    let gate = tokio_util::sync::CancellationToken::new();
    site.script(vec![Reply::raw(200, "text/plain", "page").wait(&gate); 3]);
    home.model.script([calls(vec![("fetch_webpage", json!({"url": site.url})); 3]), says("ok")]);
    let events = gateway.send(&gateway.session().await, "go").await.until("tool_call").await;
    eventually("all three are under way", async || site.requests().len() == 3).await;
    gate.cancel();
    assert_eq!(events.end().await.all("tool_result").len(), 3);
}

const HIT: &str = "1. A title\nhttps://example.com/a?b=1\nA snippet";

#[tokio::test]
async fn duckduckgo() {
    let (home, gateway, site) = setup().await;
    rules(&home, OPEN, &format!("base_url: '{}'", site.url));
    let link = "//duckduckgo.com/l/?uddg=https%3A%2F%2Fexample.com%2Fa%3Fb%3D1&amp;rut=x";
    let result = format!(
        "<div class='web-result'><h2><a href='{link}'>A <b>title</b></a></h2><a class='result__snippet'>A snippet</a></div>"
    );
    site.script([
        html(&format!("<div id=links>{result}</div>")),
        html("<div id=links></div>"),
        html("<form id=challenge-form></form>"),
    ]);
    let search = async || gateway.tool("web_search", json!({"query": "!w a&b"})).await;
    assert_eq!(search().await.unwrap(), HIT);
    assert_eq!([site.last().target, site.last().raw], ["/html/", "q=w+a%26b"]);
    assert_eq!(search().await.unwrap(), "No results");
    assert_has(search().await.unwrap_err(), "blocked");
}

#[tokio::test]
async fn brave_with_a_literal_key_moved_into_the_secret_store() {
    let (home, gateway, site) = setup().await;
    rules(&home, OPEN, &format!("provider: brave, base_url: '{}'", site.url));
    home.ok("config set web_search.api_key brave-key-123").await;
    assert_lacks(home.read("state/config.yaml"), "brave-key-123");
    let hit = json!({"title": "A title", "url": "https://example.com/a?b=1", "description": "A snippet"});
    site.script([
        Reply::json(200, json!({"web": {"results": [hit]}})),
        Reply::json(200, json!({})),
        Reply::json(422, json!("bad brave-key-123")),
    ]);
    let search = async || gateway.tool("web_search", json!({"query": "a&b"})).await;
    assert_eq!(search().await.unwrap(), HIT);
    assert_eq!(site.last().target, "/res/v1/web/search?q=a%26b&count=10&text_decorations=false");
    assert_eq!(site.last().headers["x-subscription-token"], "brave-key-123");
    assert_eq!(search().await.unwrap(), "No results");
    assert_eq!(search().await.unwrap_err(), "Brave answered with HTTP 422: \"bad [hidden]\"");
}

#[tokio::test]
async fn searxng_obeys_the_web_rules() {
    let (home, gateway, site) = setup().await;
    let provider = format!("provider: searxng, base_url: '{}/sx/'", site.url);
    let search = async || gateway.tool("web_search", json!({"query": "q"})).await;
    rules(&home, "https_only: false", &provider);
    assert_has(search().await.unwrap_err(), "allow_private_hosts");
    rules(&home, OPEN, &provider);
    let hit = json!({"title": "A title", "url": "https://example.com/a?b=1", "content": "A snippet"});
    site.script([Reply::json(200, json!({"results": [hit]})), Reply::raw(403, "text/html", "")]);
    assert_eq!([search().await.unwrap(), site.last().target], [HIT, "/sx/search?q=q&format=json"]);
    assert_has(search().await.unwrap_err(), "add `json`");
}
