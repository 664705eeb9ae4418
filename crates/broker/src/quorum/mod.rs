//! A node's part in a cluster of several. Each shard is a Raft group, and openraft decides who leads and what is
//! committed. The rest is here:
//!
//! - `formation` takes a folder into a cluster, and `roster` is the controller's list of nodes, with `placement`.
//! - `leading` serves a shard while this node leads it, and `steward` moves replicas and leaders to their places.
//! - `machine` applies entries and snapshots, and `copying` fetches records for those and for repairs.
//! - `gossip` spreads who is up and who leads, and `errands` are all that nodes ask of each other besides.

mod copying;
mod errands;
mod formation;
mod gossip;
mod leading;
mod machine;
mod placement;
mod roster;
mod steward;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use ordlog_replication::{Group, HEARTBEAT, MemberId, Outbox, Peers};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

pub use errands::Errand;
pub use formation::enter;
use gossip::Gossip;
use machine::ShardMachine;
pub use roster::MOST_NODES;

use crate::StopError;
use crate::chores::Bells;
use crate::cluster::Cluster;
use crate::net::Endpoint;
use crate::node::Node;
use crate::shard::{METADATA_SHARD, OFFSETS_TOPIC, ShardId};
use crate::store::Store;

/// For how long a node that starts again keeps clients waiting, if it finds no majority.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(5);
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(5);

pub struct Quorum {
    pub gossip: Gossip,
    peers: Arc<Peers>,
    member: MemberId,
    /// This node, as other nodes tell clients to reach it.
    endpoints: Vec<Endpoint>,
    groups: Vec<Arc<Group>>,
    /// For each shard, the member to which its leader should hand over.
    heirs: Vec<watch::Sender<Option<MemberId>>>,
    /// For each shard, the entry that a follower must have to be in sync.
    due: Vec<AtomicU64>,
    announcing: parking_lot::Mutex<()>,
    editing_roster: tokio::sync::Mutex<()>,
    outbox: Arc<Outbox>,
    /// It has the cluster's metadata, and so may lead.
    is_ready: AtomicBool,
    is_stopping: AtomicBool,
    fault: watch::Sender<Option<String>>,
}

impl Quorum {
    pub async fn start(
        store: &Arc<Store>,
        bells: &Arc<Bells>,
        outbox: Arc<Outbox>,
        peers: Arc<Peers>,
        endpoints: Vec<Endpoint>,
    ) -> Result<Self, String> {
        let (mut groups, member) = (Vec::new(), peers.card().member);
        for (shard, log) in store.shard_ids().zip(&store.logs) {
            let machine = Arc::new(ShardMachine::new(shard, store.clone(), bells.clone(), peers.clone()));
            let start =
                Group::start(shard, log.clone(), machine, outbox.clone(), peers.clone(), shard == METADATA_SHARD);
            groups.push(start.await?);
        }
        let (announcing, editing_roster, is_ready, is_stopping, fault) = Default::default();
        let due = groups.iter().map(|_| AtomicU64::default()).collect();
        let (gossip, heirs) = (Gossip::new(member, groups.len()), groups.iter().map(|_| Default::default()).collect());
        Ok(Self {
            gossip,
            peers,
            member,
            endpoints,
            groups,
            heirs,
            due,
            announcing,
            editing_roster,
            outbox,
            is_ready,
            is_stopping,
            fault,
        })
    }

    pub fn group(&self, shard: ShardId) -> &Arc<Group> {
        &self.groups[usize::from(shard)]
    }

    /// Starts all that runs until the node stops.
    pub fn run(&self, node: &Arc<Node>, tasks: &mut JoinSet<()>) {
        self.peers.set_service(Arc::downgrade(node) as _);
        roster::follow(&node.cluster, self);
        for shard in node.cluster.store.shard_ids() {
            let node = node.clone();
            tasks.spawn(async move { with_quorum(&node, |quorum| leading::run(&node, quorum, shard)).await });
        }
        let (node, cluster) = (node.clone(), node.cluster.clone());
        tasks.spawn(async move { cluster.proposals.keep_pace().await });
        tasks.spawn(async move {
            let (node, cluster) = (&node, &*node.cluster);
            with_quorum(node, |quorum| async move {
                tokio::join!(
                    steward::run(node, quorum),
                    roster::keep_following(node, quorum),
                    roster::keep(cluster, quorum),
                    roster::keep_settled(cluster),
                    copying::keep_repairing(cluster, quorum),
                );
            })
            .await
        });
    }

    /// Returns when clients can be served.
    pub async fn await_opening(&self, cluster: &Cluster) {
        let began = Instant::now();
        loop {
            let roster = cluster.roster();
            let has_state = roster.is_formed && cluster.topic(OFFSETS_TOPIC).is_some();
            let knows_all = self.is_ready.load(SeqCst) && self.gossip.has_tried(self.peers.nodes());
            if has_state && (knows_all || began.elapsed() > CATCH_UP_PATIENCE) {
                return;
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Returns if this node can no longer take part.
    pub async fn ended(&self) -> StopError {
        let mut fault = self.fault.subscribe();
        tokio::select! {
            () = self.peers.dismissed.cancelled() => StopError::Dismissed,
            Ok(fault) = fault.wait_for(Option::is_some) => StopError::Replication(fault.clone().unwrap_or_default()),
        }
    }

    /// Gives each shard to another replica, where one can take it.
    pub async fn hand_over_all(&self, cluster: &Cluster) {
        self.is_stopping.store(true, SeqCst);
        self.groups.iter().for_each(|group| group.set_electable(false));
        let deadline = Instant::now() + HAND_OVER_PATIENCE;
        while Instant::now() < deadline {
            let has_heir = |&shard: &ShardId| self.gossip.can_be_handed_over(shard);
            if !cluster.epochs().keys().any(has_heir) {
                break;
            }
            sleep(HEARTBEAT / 8).await;
        }
        // The heirs may need this node's vote, and clients are best told of them here.
        self.gossip.await_elections().await;
    }

    pub async fn stop(&self) {
        futures_util::future::join_all(self.groups.iter().map(|group| group.stop())).await;
        self.peers.set_addresses(Default::default());
    }
}

async fn with_quorum<'a, F: Future<Output = ()>>(node: &'a Node, run: impl FnOnce(&'a Quorum) -> F) {
    if let Some(quorum) = &node.cluster.quorum {
        run(quorum).await;
    }
}
