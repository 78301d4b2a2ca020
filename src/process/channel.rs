//! The socket between a hub and a gateway that it started. It has no name, so nothing else can connect to it.
//!
//! The hub hands over one end of a new pair of sockets for each request, and the gateway writes one byte there when it
//! will serve it. Whenever the gateway falls idle, it reports how many it has been handed. Either side's end tells the
//! other that it has gone.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

#[cfg(target_os = "linux")]
const NOT_INHERITED: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const NOT_INHERITED: RecvFlags = RecvFlags::empty();

pub struct Channel(UnixStream);

/// One end for this process, and one to give away.
pub fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (near, far) = std::os::unix::net::UnixStream::pair()?;
    Ok((adopt(near.into())?, far.into()))
}

fn adopt(socket: OwnedFd) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(socket);
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

impl Channel {
    /// The hub's end, and the gateway's standard input.
    pub(super) fn new() -> io::Result<(Self, OwnedFd)> {
        socket_pair().map(|(near, far)| (Self(near), far))
    }

    /// The gateway's end.
    pub fn to_hub() -> io::Result<Self> {
        adopt(io::stdin().as_fd().try_clone_to_owned()?).map(Self)
    }

    pub async fn hand_over(&self, connection: OwnedFd) -> io::Result<()> {
        let send = || {
            let (sockets, mut space) =
                ([connection.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&sockets));
            Ok(sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?)
        };
        self.0.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    /// `None` once the hub has closed its end. An error stands for one connection that was lost.
    pub async fn take(&self) -> Option<io::Result<UnixStream>> {
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let bytes = recvmsg(&self.0, &mut [IoSliceMut::new(&mut [0])], &mut control, NOT_INHERITED)?.bytes;
            let socket = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
                _ => None,
            });
            Ok((bytes > 0).then_some(socket))
        };
        let socket = self.0.async_io(Interest::READABLE, receive).await.ok()??;
        Some(socket.ok_or_else(|| io::Error::other("too many open files")).and_then(adopt))
    }

    pub async fn report_idle(&self, taken: u64) -> io::Result<()> {
        self.0.async_io(Interest::WRITABLE, || Ok(rustix::io::write(&self.0, &taken.to_be_bytes())?)).await.map(drop)
    }

    /// `None` once the gateway has gone. So short a write is never split.
    pub async fn idle_report(&self) -> Option<u64> {
        let mut count = [0; 8];
        let read = self.0.async_io(Interest::READABLE, || Ok(rustix::io::read(&self.0, &mut count)?)).await.ok()?;
        (read == count.len()).then_some(u64::from_be_bytes(count))
    }
}
