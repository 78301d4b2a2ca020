//! Proxies and private certificate authorities, which every client must honour.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use crate::support::*;

/// Ends TLS in front of `upstream`, with a certificate from a new authority whose own is in `ca.pem`.
/// As a proxy it first takes a CONNECT, and records it.
pub async fn tls_front(home: &Home, upstream: &str, as_proxy: bool) -> (u16, Arc<Mutex<Vec<String>>>) {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
    let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    home.write("ca.pem", authority.pem());
    let key = rcgen::KeyPair::generate().unwrap();
    let names = rcgen::CertificateParams::new(["localhost".into(), "model.invalid".into()]).unwrap();
    let chain = vec![names.signed_by(&key, &authority).unwrap().into()];
    let config =
        ServerConfig::builder_with_provider(Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key.into())
            .unwrap();

    let (listener, acceptor) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), TlsAcceptor::from(Arc::new(config)));
    let (port, heads) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(Vec::new())));
    let (model, seen) = (upstream.replace("http://", ""), heads.clone());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut socket, mut head) = (BufReader::new(socket), String::new());
            if as_proxy {
                while socket.read_line(&mut head).await.unwrap() > 2 {}
                seen.lock().unwrap().push(head);
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            }
            let (Ok(mut secured), mut model) =
                (acceptor.accept(socket).await, TcpStream::connect(&model).await.unwrap())
            else {
                continue;
            };
            tokio::spawn(async move { copy_bidirectional(&mut secured, &mut model).await });
        }
    });
    (port, heads)
}

#[tokio::test]
async fn a_private_authority_is_trusted_once_named_and_a_failure_says_so() {
    let home = Home::empty().await;
    let url = format!("https://localhost:{}", tls_front(&home, &home.model.url, false).await.0);
    home.ok(&format!("models set m --type openai-compatible --model x --base-url {url}")).await;
    home.config("web_tools: {allow_private_hosts: true}");
    home.write("other.pem", rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
    let error = home.with("SSL_CERT_FILE", &home.text_path("other.pem")).fails("run hi").await;
    ["TLS certificate", "SSL_CERT_FILE"].iter().for_each(|part| assert_has(&error, part));
    let error = home.with("SSL_CERT_FILE", &home.text_path("none.pem")).without("SSL_CERT_DIR").fails("run hi").await;
    ["No CA certificates", "SSL_CERT_FILE"].iter().for_each(|part| assert_has(&error, part));

    home.model.script([
        calls([("fetch_webpage", json!({"url": url}))]),
        Reply::raw(200, "text/plain", "the page"),
        says("ok"),
    ]);
    home.with("SSL_CERT_FILE", &home.text_path("ca.pem")).ok("run --allow fetch_webpage hi").await;
    assert_eq!(home.model.messages()[2]["content"], "the page");

    let unnamed = url.replace("localhost", "127.0.0.1");
    home.ok(&format!("models set m --type openai-compatible --model x --base-url {unnamed}")).await;
    assert_has(home.with("SSL_CERT_FILE", &home.text_path("ca.pem")).fails("run hi").await, "not valid for name");
}

#[tokio::test]
async fn the_proxy_variables_are_honoured_in_either_case() {
    let home = Home::empty().await;
    let (port, heads) = tls_front(&home, &home.model.url, true).await;
    home.ok("models set m --type openai-compatible --model x --base-url https://model.invalid").await;
    let home = home.with("SSL_CERT_FILE", &home.text_path("ca.pem"));
    let proxy = format!("http://me:proxy-password@127.0.0.1:{port}");
    for variable in ["HTTPS_PROXY", "https_proxy"] {
        home.model.script([says("through")]);
        assert_eq!(home.with(variable, &proxy).ok("run hi").await, "through\n");
        let head = heads.lock().unwrap().pop().unwrap();
        assert!(
            head.starts_with("CONNECT model.invalid:443") && head.contains("Basic bWU6cHJveHktcGFzc3dvcmQ="),
            "{head}"
        );
    }
}

#[tokio::test]
async fn a_stream_is_not_compressed_and_beats_during_a_long_tool() {
    let home = Home::new().await;
    home.config("tools: {built_in: {shell: auto}}");
    home.model.script([calls([("shell", json!({"command": "sleep 600"}))])]);
    let gateway = home.gateway().await;
    // The usual client would undo the compression, and hide its header.
    let raw =
        reqwest::Client::builder().no_proxy().no_gzip().tls_certs_only([]).read_timeout(PATIENCE).build().unwrap();
    let request = raw.post(format!("{}{}/messages", gateway.url, gateway.session().await)).bearer_auth(TOKEN);
    let mut response = request.header("accept-encoding", "gzip").json(&json!({"text": "go"})).send().await.unwrap();
    assert!(!response.headers().contains_key("content-encoding"));
    let mut seen = String::new();
    while !seen.contains("\n: ") {
        seen += &String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap());
    }
    assert!(seen.contains("event: tool_call") && !seen.contains("event: tool_result"), "{seen}");
}
