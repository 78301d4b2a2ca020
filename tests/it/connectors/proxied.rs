//! Everything else that goes out, behind a proxy and a private authority: only they can reach `model.invalid`.

use muaz::connectors::Runtime;

use super::mirror::{mirrored, release};
use super::remote::Remote;
use super::scripted::Scripted;
use super::*;
use crate::network::tls_front;

const FAR: &str = "https://model.invalid";

async fn proxied(home: &Home, upstream: &str) -> Home {
    let (port, _) = tls_front(home, upstream, true).await;
    home.with("https_proxy", &format!("http://127.0.0.1:{port}")).with("SSL_CERT_FILE", &home.text_path("ca.pem"))
}

#[tokio::test]
async fn a_connector_and_its_sign_in_use_the_proxy_and_the_authority() {
    let remote = Remote::start().await;
    let home = proxied(&Home::new().await, remote.url.trim_end_matches("/mcp")).await;
    remote.state().base = FAR.into();
    remote.expire_token();
    home.ok(&format!("mcp add http r {FAR}/mcp")).await;
    attach(&home, &["r"]);
    assert_has(home.without("SSL_CERT_FILE").fails("mcp discover r").await, "TLS certificate");
    for variable in ["no_proxy", "NO_PROXY"] {
        assert_has(home.with(variable, ".invalid").fails("mcp discover r").await, "cannot resolve");
    }
    assert_has(home.fails("mcp discover r").await, "muaz mcp login r");
    let gateway = home.gateway().await;
    oauth::sign_in([&gateway; 2]).await;
    assert_eq!(gateway.tool("r__act", json!({})).await.unwrap(), "act ran");
}

#[tokio::test]
async fn downloads_pages_and_telemetry_use_them() {
    let home = Home::new().await;
    home.write("uvx", "");
    let mirror = mirrored(&home, release(Runtime::Uv, &[("uvx", home.path("uvx"))])).await;
    proxied(&home, &mirror.env["MUAZ_UV_MIRROR"]).await.with("MUAZ_UV_MIRROR", FAR).ok("runtime install uv").await;

    let (sender, mut paths) = tokio::sync::mpsc::unbounded_channel();
    let page = async move |uri: ::http::Uri| sender.send(uri.path().to_owned()).map(|()| "").unwrap();
    let home = proxied(&home, &serve(axum::Router::new().fallback(page)).await).await;
    home.model.script([calls([("fetch_webpage", json!({"url": format!("{FAR}/page")}))]), says("ok")]);
    let home = home.with("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &format!("{FAR}/spans"));
    home.ok("run --allow fetch_webpage hi").await;
    assert_eq!([paths.try_recv().unwrap(), paths.try_recv().unwrap()], ["/page", "/spans"]);
}

#[tokio::test]
async fn a_stdio_server_is_told_of_them() {
    let home = Home::new().await;
    let server = Scripted::only(&home, scripted::having(&["act"]));
    let home = proxied(&home, &home.model.url).await.with("NO_PROXY", "corp.test");
    home.ok("mcp discover s").await;
    for name in ["https_proxy", "NO_PROXY", "SSL_CERT_FILE"] {
        assert_eq!(server.heard("start")[0]["env"][name], home.env[name]);
    }
}

#[tokio::test]
async fn behind_a_proxy_that_ends_tls_every_address_keeps_its_scheme_and_prefix() {
    const PUBLIC: &str = "https://model.invalid/a/b";
    let (home, remote) = (Home::new().await.with("MUAZ_PUBLIC_URL", &format!("{PUBLIC}/")), Remote::start().await);
    remote.expire_token();
    home.ok(&format!("mcp add http r {}", remote.url)).await;
    let gateway = home.gateway().await;
    let (port, _) = tls_front(&home, &gateway.url, true).await;
    let browser = reqwest::Client::builder()
        .proxy(reqwest::Proxy::all(format!("http://127.0.0.1:{port}")).unwrap())
        .tls_certs_only([reqwest::Certificate::from_pem(home.read("ca.pem").as_bytes()).unwrap()])
        .build()
        .unwrap();

    let login = browser.get(format!("{PUBLIC}/")).send().await.unwrap();
    assert_eq!((login.status().as_u16(), login.url().as_str()), (200, &*format!("{PUBLIC}/login")));
    let home_page = browser.get(format!("{PUBLIC}/")).bearer_auth(TOKEN).send().await.unwrap();
    let (base, page) = (home_page.url().clone(), home_page.text().await.unwrap());
    let addresses = [" src=\"", " href=\"", " action=\""].iter().flat_map(|attribute| page.split(attribute).skip(1));
    let addresses: Vec<_> = addresses.map(|rest| base.join(rest.split('"').next().unwrap()).unwrap()).collect();
    assert!(addresses.iter().all(|address| address.as_str().starts_with(&format!("{PUBLIC}/"))), "{addresses:?}");
    let script = addresses.iter().find(|address| address.path().ends_with(".js")).unwrap();
    assert_eq!(browser.get(script.clone()).send().await.unwrap().status(), 200);

    let begin = browser.post(format!("{PUBLIC}/api/connectors/r/authorize")).bearer_auth(TOKEN).header("origin", FAR);
    let begun: Value = begin.send().await.unwrap().json().await.unwrap();
    let url: url::Url = begun["url"].as_str().unwrap().parse().unwrap();
    let [back, state] = ["redirect_uri", "state"].map(|name| url.query_pairs().find(|pair| pair.0 == name).unwrap().1);
    assert_eq!(back, format!("{PUBLIC}/oauth/callback"));
    let ended = browser.get(format!("{back}?code=c&state={state}")).send().await.unwrap();
    assert_has(ended.text().await.unwrap(), "Signed in to r");
}
