//! A connector's sign-in from the terminal: print the address, and wait for the browser to come back.

use std::time::Duration;

use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use tokio::sync::{mpsc, oneshot};

use super::ACTOR;
use crate::connectors::Connectors;
use crate::connectors::oauth::{self, Callback};
use crate::error::{Code, Error, Result};
use crate::manage::connectors;

const WAIT: Duration = Duration::from_mins(3);

pub async fn run(all: &Connectors, name: &str, port: u16) -> Result<()> {
    let failed = |error: std::io::Error| {
        Code::Io
            .error(format_args!("cannot listen on 127.0.0.1:{port}: {error}"))
            .hint("choose another with --callback-port")
    };
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.map_err(failed)?;
    let redirect =
        format!("http://{}/callback", listener.local_addr().map_err(failed)?).parse().map_err(Error::invalid)?;
    say!("Open this address to sign in to `{name}`:\n{}", connectors::authorize(all, name, &redirect).await?);

    let (arrive, mut arrivals) = mpsc::channel::<(Callback, oneshot::Sender<String>)>(4);
    let handler = async move |Query(callback): Query<Callback>| {
        let (answer, answered) = oneshot::channel();
        let _ = arrive.send((callback, answer)).await;
        answered.await.unwrap_or_default()
    };
    let (stop, stopped) = oneshot::channel::<()>();
    let serve = axum::serve(listener, Router::new().route("/callback", get(handler)))
        .with_graceful_shutdown(async { drop(stopped.await) });
    let server = tokio::spawn(serve.into_future());
    let wait = async {
        while let Some((callback, answer)) = arrivals.recv().await {
            let outcome = oauth::complete(all, ACTOR, &callback).await;
            let _ = answer
                .send(outcome.as_ref().map_or_else(Error::to_string, |_| "Signed in. You can close this page.".into()));
            // Any page can send the browser here with a made-up state, which must not end the wait.
            if !outcome.as_ref().is_err_and(|error| error.code == Code::NotFound) {
                return outcome.map(drop);
            }
        }
        Err(Code::Internal.error("the listener stopped"))
    };
    let outcome = tokio::time::timeout(WAIT, wait)
        .await
        .unwrap_or_else(|_| Err(Error::invalid("nobody signed in within three minutes")));
    drop(stop);
    let _ = tokio::time::timeout(Duration::from_secs(1), server).await;
    outcome
}
