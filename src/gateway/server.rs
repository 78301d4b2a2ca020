//! Connections: accepting them, timing out the idle, and letting responses finish at the end.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::{Json, Router};
use hyper::server::conn::http1;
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
    router: Router,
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
pub async fn serve<T>(listener: TcpListener, router: Router, lifetime: impl Future<Output = T>) -> T {
    let connections = Connections::new(router);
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
    pub fn new(router: Router) -> Self {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        Self { router, http, open: GracefulShutdown::new() }
    }

    pub fn serve<S>(&self, socket: S) -> impl Future<Output = hyper::Result<()>> + Send + use<S>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        self.open.watch(self.http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(self.router.clone())))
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
