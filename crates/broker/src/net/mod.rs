//! Sockets: accepting clients, reading their frames within a memory budget, and replying in order.

mod connection;
mod entrance;
mod inbox;
mod memory;
mod outbox;
mod socket;

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use foldhash::HashMap;
use ordlog_protocol::frame::FrameError;
use ordlog_security::tls::{ServerConnection, subject};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use entrance::{Endpoint, Entrance, bind};
pub use memory::Memory;
use memory::OnDrop;
pub use outbox::Outbox;
pub use socket::Socket;

use crate::access::{ANONYMOUS, User};
use crate::api::Client;
use crate::file_shares::FileShares;
use crate::node::Node;

/// How long a stopping broker waits for a client to take its last replies.
const GRACE: Duration = Duration::from_secs(3);

/// For clients on this machine, where a buffer that the kernel lets grow to megabytes sends a third slower. Other
/// clients keep the kernel's tuning, which a long path needs.
const LOCAL_SEND_BUFFER_BYTES: usize = 192 << 10;

/// Strangers must not be able to fill the log.
const MOST_WARNINGS_IN_A_SECOND: u32 = 20;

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
    #[error("the TLS handshake failed: {0}")]
    Handshake(std::io::Error),
    #[error("it is not logged in: {0}")]
    Login(String),
    #[error("its address has reached max.connections.per.ip")]
    Crowd,
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("the client has gone")]
    Gone,
}

/// What all connections share.
struct Lobby {
    node: Arc<Node>,
    entrances: Vec<Entrance>,
    by_address: Mutex<HashMap<IpAddr, usize>>,
    /// The second that is being counted, and its warnings.
    warned: Mutex<(Instant, u32)>,
}

/// Serves clients until `stop`, then lets them have the replies that they are owed.
pub async fn serve(node: Arc<Node>, entrances: Vec<(TcpListener, Entrance)>, stop: CancellationToken) {
    let (listeners, entrances): (Vec<_>, _) = entrances.into_iter().unzip();
    let most = FileShares::of_this_process().connections.min(node.cluster.settings.max_connections);
    let (places, connections) = (Arc::new(Semaphore::new(most)), TaskTracker::new());
    let lobby = Arc::new(Lobby { node, entrances, by_address: Mutex::default(), warned: (Instant::now(), 0).into() });
    // Beyond the limit, clients wait in the backlog.
    let accept = async || {
        if places.available_permits() == 0 {
            lobby.warn(format_args!("new clients must wait: {most} are all that max.connections and open files allow"));
        }
        let (place, first) = (places.clone().acquire_owned().await, fastrand::usize(..listeners.len()));
        let any = poll_fn(|context| {
            let polled = |index: usize| listeners[index].poll_accept(context).map(|accepted| (index, accepted));
            (first..listeners.len()).chain(0..first).map(polled).find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        (place, any.await)
    };
    while let Some((place, (index, accepted))) = stop.run_until_cancelled(accept()).await {
        match accepted {
            Ok((stream, from)) => {
                let (lobby, stop) = (lobby.clone(), stop.child_token());
                connections.spawn(async move {
                    match lobby.attend(stream, from, &lobby.entrances[index], stop).await {
                        Ok(()) | Err(Fault::Gone) => drop(place),
                        Err(fault) => lobby.warn(format_args!("closing the connection from {from}: {fault}")),
                    }
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
    drop(listeners);
    connections.close();
    connections.wait().await;
}

impl Lobby {
    async fn attend(
        &self,
        mut tcp: TcpStream,
        from: SocketAddr,
        entrance: &Entrance,
        stop: CancellationToken,
    ) -> Result<(), Fault> {
        let (node, settings, host) = (&self.node, &self.node.cluster.settings, from.ip().to_canonical());
        let limit = settings.max_connections_by_address.get(&host).unwrap_or(&settings.max_connections_per_address);
        let (from_there, _counted) = (self.count(host, 1), OnDrop(|| _ = self.count(host, -1)));
        if from_there > *limit {
            return Err(Fault::Crowd);
        }
        let reached = tcp.set_nodelay(true).and_then(|()| tcp.local_addr()).map_err(|_| Fault::Gone)?.ip();
        if from.ip() == reached {
            let _ = rustix::net::sockopt::set_socket_send_buffer_size(&tcp, LOCAL_SEND_BUFFER_BYTES);
        }
        let (deadline, mut tls) = (Instant::now() + settings.login_timeout, None);
        if let Some(acceptor) = &entrance.tls {
            let handshake = Box::pin(stop.run_until_cancelled(timeout_at(deadline, acceptor.shake_hands(&mut tcp))));
            tls = match handshake.await.ok_or(Fault::Gone)?.unwrap_or_else(|late| Err(late.into())) {
                // As from a probe that only opens the port.
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Err(Fault::Gone),
                shaken => Some(Box::new(shaken.map_err(Fault::Handshake)?)),
            };
        }
        let user = user_at_entrance(entrance, tls.as_deref())?.map(|name| User::new(&name, host, &node.cluster));
        let (socket, endpoint) = (Socket::new(tcp, tls), entrance.endpoint(&reached.to_canonical().to_string()));
        let mut client = Client::new(node, Some((&socket, &entrance.protection)), from, endpoint, user);
        let stopping = async {
            stop.cancelled().await;
            // To the connection this looks like a client that has sent its last request.
            let _ = rustix::net::shutdown(&socket.tcp, rustix::net::Shutdown::Read);
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            ended = connection::run(&mut client, &socket, deadline) => ended,
            () = stopping => Ok(()),
        }
    }

    /// Gives the connections that the address now has.
    fn count(&self, host: IpAddr, change: isize) -> usize {
        let (mut by_address, all) = (self.by_address.lock(), &self.node.cluster.store.counters.connections);
        let count = by_address.remove(&host).unwrap_or_default().saturating_add_signed(change);
        by_address.extend((count > 0).then_some((host, count)));
        all.store(all.load(Relaxed).saturating_add_signed(change as i64), Relaxed);
        self.node.memory.share_among(all.load(Relaxed) as usize);
        count
    }

    fn warn(&self, message: std::fmt::Arguments) {
        let (since, count) = &mut *self.warned.lock();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count += 1;
        if *count <= MOST_WARNINGS_IN_A_SECOND { tracing::warn!("{message}") } else { tracing::debug!("{message}") }
    }
}

/// `None` if the client has yet to log in.
fn user_at_entrance(entrance: &Entrance, tls: Option<&ServerConnection>) -> Result<Option<String>, Fault> {
    let protection = &entrance.protection;
    match tls.filter(|tls| tls.peer_certificates().is_some()) {
        _ if protection.protocol.has_sasl() => Ok(None),
        None => Ok(Some(ANONYMOUS.into())),
        Some(tls) => match subject(tls).and_then(|subject| protection.rules.name(&subject)) {
            None => Err(Fault::Login(format!("ssl.principal.mapping.rules makes no name of {:?}", subject(tls)))),
            named => Ok(named),
        },
    }
}
