//! Connections: accepting them, timing out the idle, and letting responses finish at the end.

use std::io;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

/// For a request's head, and so also for an idle connection. Longer than proxies keep theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const LAST_RESPONSES: Duration = Duration::from_millis(300);
const BACKLOG: u32 = 4096;
/// Each running turn holds a few descriptors, and the usual soft limit is 1,024.
const WANTED_DESCRIPTORS: u64 = 65_536;

pub async fn listen(host: &str, port: u16) -> io::Result<TcpListener> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = current.map(|current| current.max(maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });

    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await?;
    let address = found.min_by_key(|address| address.is_ipv6()).ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `lifetime` ends, and gives its outcome.
pub async fn serve<T>(listener: TcpListener, router: Router, lifetime: impl Future<Output = T>) -> T {
    let connections = GracefulShutdown::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let _ = socket.set_nodelay(true);
                    let service = TowerToHyperService::new(router.clone());
                    tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(socket), service)));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    let outcome = tokio::select! { outcome = lifetime => outcome, never = accept => never };
    let _ = tokio::time::timeout(LAST_RESPONSES, connections.shutdown()).await;
    outcome
}
