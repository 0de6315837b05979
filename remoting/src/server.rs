//! Accepting connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::Connection;
use crate::{Peer, Service};

/// Room for every client of a large site to reconnect at once.
const BACKLOG: u32 = 4096;
/// The pause after a failed accept, which usually means that no file descriptor is free.
const ACCEPT_RETRY: Duration = Duration::from_millis(200);
/// How long a stopping server waits for peers to take their last replies.
const STOP_GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {addr}: {cause}")]
pub struct ListenError {
    pub addr: SocketAddr,
    pub cause: io::Error,
}

#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    addr: SocketAddr,
}

impl Listener {
    /// Takes the port. Connections wait until [`Self::serve`] runs.
    pub fn bind(addr: SocketAddr) -> Result<Self, ListenError> {
        let bind = || {
            let socket = if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(addr)?;
            Ok(Self { addr: socket.local_addr()?, socket: socket.listen(BACKLOG)? })
        };
        bind().map_err(|cause| ListenError { addr, cause })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }

    /// Runs a service for each connection until `stop` is cancelled and the last replies are sent.
    pub async fn serve<S: Service>(
        self,
        idle_timeout: Duration,
        stop: CancellationToken,
        service: impl Fn(Peer) -> S,
    ) {
        let connections = TaskTracker::new();
        let mut failing = false;
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            let was_failing = std::mem::replace(&mut failing, accepted.is_err());
            match accepted {
                // Setting up fails only if the peer has already gone.
                Ok((stream, _)) => drop(Connection::new(stream, &service).map(|connection| {
                    // With a token of its own, a connection shares no lock with the others.
                    connections
                        .spawn(connection.run(Some(idle_timeout), stop.child_token().cancelled_owned()))
                })),
                Err(error) => {
                    if !was_failing {
                        tracing::warn!("cannot accept connections on {}: {error}", self.addr);
                    }
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
        drop(self.socket);
        connections.close();
        tokio::time::timeout(STOP_GRACE, connections.wait()).await.ok();
    }
}
