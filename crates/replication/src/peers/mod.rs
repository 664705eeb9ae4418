//! Connections between nodes. Each node dials every other, and answers on the connections that others have dialled.

mod card;
mod link;
mod server;
mod tls;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ordlog_security::tls::Stream;
use parking_lot::RwLock;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use card::Card;
use link::Link;
pub use tls::PeerTls;
pub use wire::Message;
pub(crate) use wire::SMALLEST_SHARED;

use crate::{Group, MemberId, ShardId, node_of};

const GREETING_PATIENCE: Duration = Duration::from_secs(2);
const PING_PATIENCE: Duration = Duration::from_secs(10);

/// The first byte of a frame's body.
pub(crate) mod kind {
    pub const RAFT: u8 = 0;
    pub const OWNER: u8 = 1;
    pub const PING: u8 = 2;
    pub const REPLY: u8 = 3;
    pub const FAILED: u8 = 4;
    pub const DISMISSED: u8 = 5;
}

/// Each is a connection of its own, so that nothing urgent waits behind something large.
#[derive(Debug, Clone, Copy)]
pub enum Lane {
    Heartbeats,
    Entries,
    Errands,
    Copies,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PeerError {
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Failed(String),
}

/// The owner of a node's groups.
pub trait Service: Send + Sync {
    fn group(&self, shard: ShardId) -> Option<&Arc<Group>>;

    /// Waits until the node can take more entries, or says why it cannot.
    fn has_room(&self) -> BoxFuture<'_, Result<(), String>>;

    /// Answers [`Peers::call`].
    fn answer(self: Arc<Self>, from: MemberId, request: Bytes) -> BoxFuture<'static, Result<Message, String>>;
}

pub struct Peers {
    card: RwLock<Card>,
    tls: Option<PeerTls>,
    nodes: RwLock<BTreeMap<i32, Arc<Peer>>>,
    retired: RwLock<BTreeSet<MemberId>>,
    service: OnceLock<Weak<dyn Service>>,
    /// Cancelled when another node says that this member has been removed or replaced.
    pub dismissed: CancellationToken,
}

struct Peer {
    address: String,
    lanes: [tokio::sync::Mutex<Option<Arc<Link>>>; 4],
}

impl Peers {
    pub fn new(card: Card, tls: Option<PeerTls>) -> Arc<Self> {
        let (nodes, retired, service, dismissed) = Default::default();
        Arc::new(Self { card: card.into(), tls, nodes, retired, service, dismissed })
    }

    pub fn card(&self) -> Card {
        self.card.read().clone()
    }

    pub fn edit_card(&self, edit: impl FnOnce(&mut Card)) {
        edit(&mut self.card.write());
    }

    pub fn set_service(&self, service: Weak<dyn Service>) {
        let _ = self.service.set(service);
    }

    /// Members that are turned away for good.
    pub fn set_retired(&self, members: BTreeSet<MemberId>) {
        *self.retired.write() = members;
    }

    pub fn set_addresses(&self, addresses: BTreeMap<i32, String>) {
        let mut nodes = self.nodes.write();
        nodes.retain(|node, peer| addresses.get(node) == Some(&peer.address));
        for (node, address) in addresses {
            nodes.entry(node).or_insert_with(|| Arc::new(Peer { address, lanes: Default::default() }));
        }
    }

    pub fn nodes(&self) -> Vec<i32> {
        self.nodes.read().keys().copied().collect()
    }

    /// Asks a node who it is, whichever cluster it belongs to.
    pub async fn greet(&self, node: i32) -> Result<Card, PeerError> {
        Ok(self.dial(node, &*self.peer(node)?).await?.1)
    }

    /// Waits until the node ends the connection that this lane has now.
    pub async fn hung_up(&self, node: i32, lane: Lane) -> Option<()> {
        let link = self.peer(node).ok()?.lanes[lane as usize].lock().await.clone()?;
        link.hung_up().await;
        Some(())
    }

    /// Calls [`Service::answer`] on another node. After an error the call may have had its effect all the same.
    pub async fn call(&self, node: i32, lane: Lane, request: Message, patience: Duration) -> Result<Bytes, PeerError> {
        self.call_as(kind::OWNER, node, lane, request, patience).await
    }

    pub(crate) async fn call_as(
        &self,
        kind: u8,
        node: i32,
        lane: Lane,
        request: Message,
        patience: Duration,
    ) -> Result<Bytes, PeerError> {
        let (peer, mut used) = (self.peer(node)?, None);
        let call = async {
            let link = used.insert(self.link(node, &peer, lane).await?);
            self.converse(link, kind, request).await
        };
        let outcome = timeout(patience, call).await;
        outcome.unwrap_or_else(|_| {
            // Or requests would pile up behind a node that has stopped.
            used.inspect(|link| link.close());
            Err(PeerError::Unreachable(format!("it has not answered for {patience:?}")))
        })
    }

    /// A call that may take any time, on a connection of its own, for as long as the node shows signs of life.
    pub(crate) async fn call_at_length(&self, node: i32, request: Message) -> Result<Bytes, PeerError> {
        let link = self.connect(node, &*self.peer(node)?).await?;
        let watch = async {
            while let Ok(Some(_)) = timeout(PING_PATIENCE, link.call(kind::PING, Message::default())).await {
                tokio::time::sleep(PING_PATIENCE / 10).await;
            }
        };
        tokio::select! {
            reply = self.converse(&link, kind::RAFT, request) => reply,
            () = watch => Err(PeerError::Unreachable("it has stopped answering".into())),
        }
    }

    async fn converse(&self, link: &Link, kind: u8, request: Message) -> Result<Bytes, PeerError> {
        let reply = link.call(kind, request).await;
        let reply = reply.ok_or_else(|| PeerError::Unreachable("the connection has ended".into()))?;
        match reply.kind {
            kind::REPLY => Ok(reply.body),
            kind::DISMISSED => {
                self.dismissed.cancel();
                Err(PeerError::Unreachable("it no longer counts this node as a member".into()))
            }
            _ => Err(PeerError::Failed(String::from_utf8_lossy(&reply.body).into_owned())),
        }
    }

    fn peer(&self, node: i32) -> Result<Arc<Peer>, PeerError> {
        self.nodes.read().get(&node).cloned().ok_or_else(|| PeerError::Unreachable("its address is not known".into()))
    }

    async fn link(&self, node: i32, peer: &Peer, lane: Lane) -> Result<Arc<Link>, PeerError> {
        let mut slot = peer.lanes[lane as usize].lock().await;
        match slot.as_ref().filter(|link| link.is_open()) {
            Some(link) => Ok(link.clone()),
            None => Ok(slot.insert(Arc::new(Box::pin(self.connect(node, peer)).await?)).clone()),
        }
    }

    async fn connect(&self, node: i32, peer: &Peer) -> Result<Link, PeerError> {
        let ((stream, theirs), own) = (self.dial(node, peer).await?, self.card().cluster);
        match theirs.cluster {
            same if same == own => Ok(Link::new(stream)),
            Some(other) => Err(PeerError::Unreachable(format!("{} belongs to another cluster, {other}", peer.address))),
            None => Err(PeerError::Unreachable("it has not joined yet".into())),
        }
    }

    async fn dial(&self, node: i32, Peer { address, .. }: &Peer) -> Result<(Stream, Card), PeerError> {
        let dial = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let mut stream = match &self.tls {
                Some(tls) => Box::pin(tls.connect(socket, address)).await?,
                None => socket.into(),
            };
            self.card().exchange(&mut stream).await.map(|card| (stream, card))
        };
        let dialled = timeout(GREETING_PATIENCE, dial).await.unwrap_or_else(|late| Err(late.into()));
        let (stream, card) = dialled.map_err(|cause| PeerError::Unreachable(format!("{address}: {cause}")))?;
        match node_of(card.member) {
            found if found == node => Ok((stream, card)),
            found => Err(PeerError::Unreachable(format!("{address} is node {found}"))),
        }
    }
}
