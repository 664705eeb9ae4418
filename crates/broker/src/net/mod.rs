//! Sockets: accepting clients, reading their frames within a memory budget, and replying in order.

mod connection;
mod inbox;
mod memory;
mod outbox;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ordlog_protocol::StrBytes;
use ordlog_protocol::frame::FrameError;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use memory::RequestMemory;
pub use outbox::Outbox;

use crate::StartError;
use crate::file_shares::FileShares;
use crate::node::Node;
use crate::settings::Settings;

/// How long a half-sent request or a half-read reply may stand still.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// How long a stopping broker waits for a client to take its last replies.
const GRACE: Duration = Duration::from_secs(3);

/// For clients on this machine, where a buffer that the kernel lets grow to megabytes sends a third slower. Other
/// clients keep the kernel's tuning, which a long path needs.
const LOCAL_SEND_BUFFER_BYTES: usize = 192 << 10;

/// Why the broker closes a connection.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("a request claims {claimed} bytes, and socket.request.max.bytes is {limit} (TLS and HTTP look like this)")]
    Oversized { claimed: u32, limit: usize },
    #[error("a request stopped half way")]
    Stalled,
    #[error("version {1} of {0:?} is not supported")]
    Unsupported(ordlog_protocol::messages::ApiKey, i16),
    #[error("a request with acks=0 failed, and closing is the only way to say so: {0}")]
    Unacknowledged(String),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("the client has gone")]
    Gone,
}

/// The address that clients are told to use.
#[derive(Clone)]
pub struct Endpoint {
    pub host: StrBytes,
    pub port: i32,
}

impl Endpoint {
    /// Unless one is set, it is the address that was asked for or, on all interfaces, the one that was `reached`.
    pub fn advertised(settings: &Settings, bound: SocketAddr, reached: SocketAddr) -> Self {
        let (host, port) = match (&settings.advertise, settings.listen.rsplit_once(':')) {
            (Some(advertised), _) => advertised.clone(),
            (None, Some((host, _))) if !bound.ip().is_unspecified() => {
                (host.trim_matches(['[', ']']).to_owned(), bound.port())
            }
            _ => (reached.ip().to_canonical().to_string(), bound.port()),
        };
        Self { host: host.into(), port: port.into() }
    }

    /// For other nodes to pass on. On all interfaces, it is the host by which they reach this one.
    pub fn among_peers(settings: &Settings, bound: SocketAddr, peer_address: &str) -> Self {
        let mut endpoint = Self::advertised(settings, bound, bound);
        if let Some((host, _)) =
            peer_address.rsplit_once(':').filter(|_| settings.advertise.is_none() && bound.ip().is_unspecified())
        {
            endpoint.host = host.trim_matches(['[', ']']).to_owned().into();
        }
        endpoint
    }
}

pub async fn bind(address: &str) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound = try_bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    bound
        .map(|(bound, listener)| (listener, bound))
        .map_err(|cause| StartError::Listen { address: address.to_owned(), cause })
}

async fn try_bind(address: &str) -> io::Result<TcpListener> {
    let resolved = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    let address = resolved.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    // After a restart every client comes back at once.
    socket.listen(4096)
}

/// Serves clients until `stop`, then lets them have the replies that they are owed.
pub async fn serve(node: Arc<Node>, listener: TcpListener, bound: SocketAddr, stop: CancellationToken) {
    let connections = TaskTracker::new();
    let places = Arc::new(Semaphore::new(FileShares::of_this_process().connections));
    // Beyond their share of open files, clients wait in the backlog, or the store could not open its own.
    let accept = async || {
        if places.available_permits() == 0 {
            tracing::warn!("new clients must wait: connections have used their share of the limit on open files");
        }
        (places.clone().acquire_owned().await, listener.accept().await)
    };
    while let Some((place, accepted)) = stop.run_until_cancelled(accept()).await {
        match accepted {
            Ok((stream, client)) => {
                let attending = attend(node.clone(), stream, client, bound, stop.child_token());
                connections.spawn(async { (attending.await, place) });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn attend(node: Arc<Node>, stream: TcpStream, client: SocketAddr, bound: SocketAddr, stop: CancellationToken) {
    let Ok(reached) = stream.set_nodelay(true).and_then(|()| stream.local_addr()) else { return };
    if client.ip() == reached.ip() {
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, LOCAL_SEND_BUFFER_BYTES);
    }
    let endpoint = Endpoint::advertised(&node.cluster.settings, bound, reached);
    let stopping = async {
        stop.cancelled().await;
        // To the connection this looks like a client that has sent its last request.
        let _ = rustix::net::shutdown(&stream, rustix::net::Shutdown::Read);
        tokio::time::sleep(GRACE).await;
    };
    let connections = &node.cluster.store.counters.connections;
    connections.fetch_add(1, Relaxed);
    tokio::select! {
        biased;
        ended = connection::run(&node, &stream, client, endpoint) => match ended {
            Ok(()) | Err(Fault::Gone) => {}
            Err(fault) => tracing::warn!("closing the connection from {client}: {fault}"),
        },
        () = stopping => {}
    }
    connections.fetch_sub(1, Relaxed);
}
