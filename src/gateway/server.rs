//! Connections: accepting them, timing out the idle, and letting responses finish at the end.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Code, Result};

/// For a request's head, and so also for an idle connection. Longer than proxies keep theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const LAST_RESPONSES: Duration = Duration::from_millis(300);
const BACKLOG: u32 = 4096;
/// Each running turn holds a few descriptors, and the usual soft limit is 1,024.
const WANTED_DESCRIPTORS: u64 = 65_536;

/// Serves HTTP on connections, however they came.
pub struct Connections {
    respond: Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>,
    http: http1::Builder,
    open: GracefulShutdown,
}

/// The signals that ask a server to stop.
pub struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

pub async fn listen(host: &str, port: u16) -> Result<(TcpListener, SocketAddr)> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = current.map(|current| current.max(maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });

    let bind = async {
        let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await?;
        let address = found.min_by_key(|address| address.is_ipv6()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let address = socket.local_addr()?;
        Ok((socket.listen(BACKLOG)?, address))
    };
    bind.await.map_err(|error: io::Error| {
        Code::Io
            .error(format_args!("cannot listen on {host}:{port}: {error}"))
            .hint("choose another with --host or --port")
    })
}

/// Serves until `lifetime` ends, and gives its outcome.
pub async fn serve<T>(listener: TcpListener, connections: Connections, lifetime: impl Future<Output = T>) -> T {
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let _ = socket.set_nodelay(true);
                    tokio::spawn(connections.serve(socket));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    let outcome = tokio::select! { outcome = lifetime => outcome, never = accept => never };
    connections.finish().await;
    outcome
}

pub fn through(router: &Router, request: Request) -> BoxFuture<'static, Response> {
    TowerToHyperService::new(router.clone()).call(request).map(IntoResponse::into_response).boxed()
}

/// The answer to `/readyz`, from whether the store answers.
pub fn readiness(store: Result<()>) -> Result<Json<Value>> {
    // Anyone may ask, so the cause goes to the log.
    store.map(|()| Json(json!({"status": "ready"}))).map_err(|error| {
        tracing::warn!("not ready: {error}");
        Code::StoreUnavailable.error("the store does not answer; the log says why")
    })
}

pub async fn liveness() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

impl Connections {
    pub fn new(respond: impl Fn(Request) -> BoxFuture<'static, Response> + Send + Sync + 'static) -> Self {
        crate::error::begin_serving();
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        Self { respond: Arc::new(respond), http, open: GracefulShutdown::new() }
    }

    pub fn serve<S>(&self, socket: S) -> impl Future<Output = hyper::Result<()>> + Send + use<S>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let respond = self.respond.clone();
        let service =
            service_fn(move |request: Request<Incoming>| respond(request.map(Body::new)).map(Ok::<_, Infallible>));
        self.open.watch(self.http.serve_connection(TokioIo::new(socket), service))
    }

    pub async fn finish(self) {
        let _ = tokio::time::timeout(LAST_RESPONSES, self.open.shutdown()).await;
    }
}

impl Stop {
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(|error| Code::Io.error(error));
        Ok(Self { terminate: listen(SignalKind::terminate())?, interrupt: listen(SignalKind::interrupt())? })
    }

    pub async fn asked(&mut self) {
        tokio::select! { _ = self.terminate.recv() => {}, _ = self.interrupt.recv() => {} }
    }

    /// Ctrl-C while draining, which cuts it short.
    pub async fn insisted(&mut self) {
        self.interrupt.recv().await;
    }
}
