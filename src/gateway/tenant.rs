//! A gateway that a hub started, and that hears from it alone.
//!
//! A machine may hold thousands, so an idle one does not even look for a purge: it does so before its next request.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::server::{Connections, Stop};
use super::{App, Credentials, Shared, routes};
use crate::deployment::Limits;
use crate::error::{Code, Result};
use crate::process::channel::Channel;
use crate::process::tenant::enforce;
use crate::services::Services;

/// How often a turn that nobody is reading is looked at, to see whether it has ended.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Default)]
struct Count {
    taken: u64,
    closed: u64,
}

pub async fn serve_hub(services: Arc<Services>, limits: Limits) -> Result<()> {
    let channel = Channel::to_hub().map_err(|error| Code::Io.error(format_args!("cannot reach the hub: {error}")))?;
    let credentials = Credentials::load(&services).await?;
    let (app, stop) = (Shared::new(services, credentials, false), Stop::listen()?);
    let (connections, dismissed) = (routes::connections(&app), CancellationToken::new());
    let count = watch::Sender::new(Count::default());
    let accept = async {
        accept(&app, &channel, &connections, &count).await;
        dismissed.cancel();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = app.lifetime(stop, dismissed.cancelled()) => outcome,
        never = accept => never,
        never = report(&app, &channel, count.subscribe()) => never,
        never = enforce(limits) => match never {},
    };
    connections.finish().await;
    outcome
}

/// Serves what the hub hands over, until it closes the channel.
async fn accept(app: &App, channel: &Channel, connections: &Connections, count: &watch::Sender<Count>) {
    let close = |count: &watch::Sender<Count>| count.send_modify(|count| count.closed += 1);
    let mut waiting = JoinSet::new();
    loop {
        tokio::select! {
            taken = channel.take() => {
                let Some(socket) = taken else { return };
                count.send_modify(|count| count.taken += 1);
                let store = app.services.store.clone();
                waiting.spawn(async move {
                    // After a purge this process ends, and the hub gives the request to a new one.
                    let purged = store.prepare().await.is_err_and(|error| error.code == Code::ScopePurged);
                    let mut socket = socket.ok().filter(|_| !purged)?;
                    socket.write_u8(0).await.ok().map(|()| socket)
                });
            }
            Some(admitted) = waiting.join_next() => {
                let (served, count) = (admitted.ok().flatten().map(|socket| connections.serve(socket)), count.clone());
                tokio::spawn(async move {
                    // As a task of its own, so that it is counted even if it panics.
                    if let Some(served) = served {
                        let _ = tokio::spawn(served).await;
                    }
                    close(&count);
                });
            }
        }
    }
}

/// Tells the hub each time that no request and no turn is left.
async fn report(app: &App, channel: &Channel, mut count: watch::Receiver<Count>) -> Result<()> {
    let mut reported = 0;
    loop {
        let _ = count.wait_for(|count| count.taken == count.closed && count.taken != reported).await;
        let mut pause = Duration::from_millis(1);
        while !app.engine.is_idle() {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        let Count { taken, closed } = *count.borrow();
        if taken == closed {
            reported = taken;
            let _ = channel.report_idle(taken).await;
        }
    }
}
