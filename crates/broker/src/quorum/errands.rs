//! What nodes ask of each other besides Raft's own messages. Variants keep their places, and new ones go last.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ordlog_protocol::ErrorCode;
use ordlog_replication::{Group, HEARTBEAT, Lane, MemberId, Message, PeerError, Peers, Service, node_of};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::Quorum;
use super::gossip::Status;
use crate::access::User;
use crate::cluster::Cluster;
use crate::node::Node;
use crate::shard::{Applied, Command, METADATA_SHARD, Outcome, PartitionKey, ShardId};
use crate::store::UNWRITTEN_BUDGET;
use crate::transactions::{Enlistment, Unfinished};
use crate::{api, backup, chores, growth};

/// For how long a command waits for its shard to have a leader.
const COMMIT_PATIENCE: Duration = Duration::from_secs(8);
const SHOW_PATIENCE: Duration = Duration::from_secs(1);
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Serialize, Deserialize)]
pub enum Errand {
    Status(Status),
    Commit {
        shard: ShardId,
        commands: Vec<Command>,
    },
    /// Is answered once the catalog shows this version.
    Show {
        version: u64,
    },
    Excerpt {
        shard: ShardId,
        of: PartitionKey,
        offsets: Range<i64>,
    },
    /// A client's request that only the controller can serve.
    Forward {
        frame: Bytes,
        from: SocketAddr,
        user: User,
    },
    Create {
        name: String,
    },
    StockProducers {
        topic: Uuid,
    },
    Laggards,
    Growth(growth::Errand),
    Enlist(Enlistment),
    UnfinishedTransactions,
    Backup(backup::Errand),
}

impl Errand {
    fn route(&self) -> (Lane, Duration) {
        match self {
            Self::Excerpt { .. } | Self::Backup(backup::Errand::Cut { .. }) => (Lane::Copies, Duration::from_secs(30)),
            Self::Forward { .. } => (Lane::Errands, Duration::from_secs(300)),
            Self::Create { .. } | Self::Growth(growth::Errand::Refresh) => (Lane::Errands, 3 * COMMIT_PATIENCE),
            _ => (Lane::Errands, COMMIT_PATIENCE),
        }
    }

    pub(super) async fn send<R: DeserializeOwned>(&self, peers: &Peers, node: i32) -> Result<R, PeerError> {
        let (lane, patience) = self.route();
        let reply = peers.call(node, lane, Message::new(self), patience).await?;
        postcard::from_bytes(&reply).map_err(|cause| PeerError::Failed(cause.to_string()))
    }
}

impl Quorum {
    /// Gives up as soon as the node seems to be down.
    pub async fn ask<R: DeserializeOwned>(&self, node: i32, errand: &Errand) -> Result<R, PeerError> {
        let down = async {
            tokio::time::sleep(HEARTBEAT).await;
            while self.gossip.live(node).is_some() {
                tokio::time::sleep(HEARTBEAT).await;
            }
        };
        tokio::select! {
            biased;
            reply = errand.send(&self.peers, node) => reply,
            () = down => Err(PeerError::Unreachable("it is down".into())),
        }
    }

    /// The controller's node, after waiting out an election.
    pub async fn controller(&self) -> Option<i32> {
        let deadline = Instant::now() + CONTROLLER_PATIENCE;
        while self.gossip.leader_id(METADATA_SHARD).is_none() && Instant::now() < deadline {
            self.gossip.changed(HEARTBEAT).await;
        }
        self.gossip.leader_id(METADATA_SHARD)
    }

    /// Fails if this node turns out to be the controller.
    pub async fn ask_controller<R: DeserializeOwned>(&self, errand: &Errand) -> Result<R, ErrorCode> {
        let other = self.controller().await.filter(|&node| node != node_of(self.member));
        self.ask(other.ok_or(ErrorCode::NotController)?, errand).await.map_err(|_| ErrorCode::NotController)
    }

    /// Follows the shard's leader until it has taken the commands.
    pub async fn commit(&self, cluster: &Cluster, shard: ShardId, commands: Vec<Command>) -> Vec<Outcome> {
        let (deadline, count) = (Instant::now() + COMMIT_PATIENCE, commands.len());
        let errand = Errand::Commit { shard, commands };
        loop {
            let outcomes = match (&errand, self.gossip.leader_id(shard)) {
                (Errand::Commit { commands, .. }, _) if cluster.epoch(shard).is_ok() => {
                    propose(cluster, shard, commands.clone()).await
                }
                (_, Some(leader)) if leader != node_of(self.member) => {
                    self.ask(leader, &errand).await.unwrap_or_default()
                }
                _ => Vec::new(),
            };
            let decode = |code| ErrorCode::try_from_code(code).unwrap_or(ErrorCode::UnknownServerError);
            let outcomes: Vec<Outcome> = outcomes.into_iter().map(|outcome| outcome.map_err(decode)).collect();
            if outcomes.len() == count && !outcomes.iter().any(|it| matches!(it, Err(ErrorCode::NotLeaderOrFollower))) {
                return outcomes;
            }
            if Instant::now() >= deadline {
                return vec![Err(ErrorCode::NotLeaderOrFollower); count];
            }
            self.gossip.changed(HEARTBEAT / 4).await;
        }
    }
}

async fn propose(cluster: &Cluster, shard: ShardId, commands: Vec<Command>) -> Vec<Result<Applied, i16>> {
    let receipt = cluster.proposals.propose_all(commands.into_iter().map(|command| (shard, command)));
    receipt.outcomes().await.into_iter().map(|outcome| outcome.map_err(|error| error.code())).collect()
}

impl Service for Node {
    fn group(&self, shard: ShardId) -> Option<&Arc<Group>> {
        self.cluster.quorum.as_ref()?.groups.get(usize::from(shard))
    }

    /// A disk that is merely low on space still takes entries, as deletions are among them.
    fn has_room(&self) -> BoxFuture<'_, Result<(), String>> {
        let Cluster { store, bells, quorum, .. } = &*self.cluster;
        Box::pin(async move {
            bells.await_memory(store, 2 * UNWRITTEN_BUDGET).await;
            let unsynced = quorum.as_ref().map_or(0, |quorum| quorum.outbox.size());
            let is_full =
                store.health.is_journal_failing() || store.unwritten_bytes().max(unsynced) > 4 * UNWRITTEN_BUDGET;
            if is_full { Err("its disk is not keeping up".into()) } else { Ok(()) }
        })
    }

    fn answer(self: Arc<Self>, from: MemberId, request: Bytes) -> BoxFuture<'static, Result<Message, String>> {
        Box::pin(async move {
            match postcard::from_bytes(&request).map_err(|cause| format!("an errand is unreadable: {cause}"))? {
                Errand::Status(status) => Ok(Message::new(&swap_statuses(&self.cluster, from, status))),
                // On a task of its own, so that it runs to its end even if the connection does not.
                errand => tokio::spawn(run(self, errand)).await.map_err(|error| error.to_string())?,
            }
        })
    }
}

/// Anybody can dial in, so only the folder that the roster names is believed.
fn swap_statuses(cluster: &Cluster, from: MemberId, status: Status) -> Option<Status> {
    let quorum = cluster.quorum.as_ref()?;
    if status.member == from && from != quorum.member && cluster.roster().member(node_of(from)) == Some(from) {
        quorum.gossip.hear(status);
    }
    quorum.gossip.live(cluster.settings.node_id)
}

async fn run(node: Arc<Node>, errand: Errand) -> Result<Message, String> {
    let cluster = &*node.cluster;
    let known = |shard| Some(shard).filter(|&it| usize::from(it) < cluster.store.shards.len()).ok_or("no such shard");
    Ok(match errand {
        Errand::Status(_) => Message::default(),
        Errand::Commit { shard, commands } => Message::new(&propose(cluster, known(shard)?, commands).await),
        Errand::Show { version } => {
            timeout(SHOW_PATIENCE, cluster.await_published(version)).await.map_err(|_| "its metadata is behind")?;
            Message::default()
        }
        Errand::Excerpt { shard, of, offsets } => Message::new(&cluster.excerpt(shard, of, offsets).await?),
        Errand::Backup(errand) => Message::new(&errand.run(&node.cluster).await?),
        Errand::Forward { frame, from, user } => {
            Message::new(&api::answer_forwarded(&node, frame, from, user).await.map_err(|fault| fault.to_string())?)
        }
        Errand::Create { name } if cluster.is_controller() => {
            Message::new(&Box::pin(cluster.create_by_default(&name)).await.err().map_or(0, |error| error.code()))
        }
        Errand::Create { .. } => return Err("it is not the controller".into()),
        Errand::StockProducers { topic } => Message::new(
            &cluster.topic_by_id(topic).map(|topic| topic.stock_producers.client_ids()).unwrap_or_default(),
        ),
        Errand::Laggards => Message::new(&chores::retention::Laggards::here(&node)),
        Errand::Enlist(enlistment) => {
            Message::new(&node.cluster.enlist_here(enlistment).await.map_err(|error| error.code()))
        }
        Errand::UnfinishedTransactions => Message::new(&Unfinished::here(cluster).await),
        Errand::Growth(errand) => node.warden.answer(&node, errand).await?,
    })
}
