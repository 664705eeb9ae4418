//! What each node says of itself: that it is up, and what it leads. It only guides clients and the placing of
//! replicas. Nothing is acknowledged on its word.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ordlog_protocol::StrBytes;
use ordlog_replication::{LEASE, Lane, MemberId, Message, node_of};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Errand, Quorum};
use crate::cluster::{BrokerView, ShardView, Topology};
use crate::net::Endpoint;
use crate::shard::{Roster, ShardId};

const PERIOD: Duration = Duration::from_millis(250);
const SILENCE_LIMIT: Duration = Duration::from_millis(1500);
/// An election takes up to two leases. Some clients ask again only after seconds, so an answer waits that long.
const ELECTION_PATIENCE: Duration = LEASE.saturating_mul(5).checked_div(2).expect("2 is not 0");

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub member: MemberId,
    /// Each listener's name, host and port.
    pub endpoints: Vec<(String, String, i32)>,
    pub rack: Option<String>,
    pub release: String,
    pub level: u32,
    pub roster_version: u64,
    pub is_ready: bool,
    /// It is ready, is not stopping, and its disk is well.
    pub can_lead: bool,
    pub leads: BTreeMap<ShardId, Leadership>,
    /// The members that a recovery of its folder has gone on without.
    pub written_off: BTreeSet<MemberId>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Leadership {
    pub epoch: i32,
    pub voters: BTreeSet<MemberId>,
    /// With the learners.
    pub members: BTreeSet<MemberId>,
    pub in_sync: BTreeSet<MemberId>,
    /// An entry at which these members were committed, unless they are changing.
    pub members_as_of: Option<u64>,
}

pub struct Gossip {
    own_id: i32,
    state: RwLock<State>,
    /// Is told of every change to any status.
    changes: watch::Sender<()>,
    own_changes: watch::Sender<()>,
}

struct State {
    heard: BTreeMap<i32, Heard>,
    tried: BTreeSet<i32>,
    /// The newest of each shard, which must not go back while it has no leader.
    epochs: Vec<i32>,
    leaderless_since: Option<Instant>,
}

struct Heard {
    status: Status,
    /// `None` once a call to it has failed.
    at: Option<Instant>,
}

impl Gossip {
    pub(super) fn new(member: MemberId, shards: usize) -> Self {
        let (heard, tried, changes, own_changes) = Default::default();
        let state = State { heard, tried, epochs: vec![0; shards], leaderless_since: Some(Instant::now()) };
        Self { own_id: node_of(member), state: state.into(), changes, own_changes }
    }

    pub(super) fn hear(&self, status: Status) {
        let (node, mut state) = (node_of(status.member), self.state.write());
        for (&shard, leadership) in &status.leads {
            if let Some(epoch) = state.epochs.get_mut(usize::from(shard)) {
                *epoch = leadership.epoch.max(*epoch);
            }
        }
        let is_news = state.live(node).is_none_or(|known| *known != status);
        state.heard.insert(node, Heard { status, at: Some(Instant::now()) });
        state.note_leaderless();
        if is_news {
            self.changes.send_replace(());
        }
        if is_news && node == self.own_id {
            self.own_changes.send_replace(());
        }
    }

    fn lose(&self, node: i32) {
        let mut state = self.state.write();
        state.heard.entry(node).and_modify(|heard| heard.at = None);
        state.note_leaderless();
    }

    /// The status of a node that is up.
    pub(super) fn live(&self, node: i32) -> Option<Status> {
        self.state.read().live(node).cloned()
    }

    pub(super) fn can_lead(&self, member: MemberId) -> bool {
        self.state.read().live(node_of(member)).is_some_and(|status| status.member == member && status.can_lead)
    }

    pub(super) fn can_be_handed_over(&self, shard: ShardId) -> bool {
        self.leader(shard).is_some_and(|(_, led)| led.in_sync.iter().any(|&member| self.can_lead(member)))
    }

    pub(super) fn newest_roster(&self) -> u64 {
        self.state.read().all_live().map(|status| status.roster_version).max().unwrap_or_default()
    }

    pub fn live_others(&self) -> Vec<i32> {
        let state = self.state.read();
        let ready = state.all_live().filter(|status| status.is_ready).map(|status| node_of(status.member));
        ready.filter(|&node| node != self.own_id).collect()
    }

    pub(super) fn has_tried(&self, nodes: Vec<i32>) -> bool {
        self.state.read().tried.is_superset(&nodes.into_iter().collect())
    }

    pub(super) fn leader(&self, shard: ShardId) -> Option<(i32, Leadership)> {
        self.state.read().leader(shard).map(|(node, leadership)| (node, leadership.clone()))
    }

    pub fn leader_id(&self, shard: ShardId) -> Option<i32> {
        self.state.read().leader(shard).map(|(node, _)| node)
    }

    /// Waits a little for any status to change.
    pub(super) async fn changed(&self, patience: Duration) {
        let _ = timeout(patience, self.changes.subscribe().changed()).await;
    }

    /// Waits until every shard has a leader, unless that has already taken longer than an election.
    pub async fn await_elections(&self) {
        let mut changes = self.changes.subscribe();
        loop {
            let Some(since) = self.state.read().leaderless_since else { return };
            let deadline = since + ELECTION_PATIENCE;
            if Instant::now() >= deadline || timeout_at(deadline, changes.changed()).await.is_err() {
                return;
            }
        }
    }

    pub fn topology(&self, roster: &Roster, listener: &StrBytes) -> Topology {
        let state = self.state.read();
        let broker = |status: &Status| {
            let (_, host, port) = status.endpoints.iter().find(|(name, ..)| *listener == **name)?;
            let endpoint = Endpoint { listener: listener.clone(), host: host.clone().into(), port: *port };
            Some(BrokerView { id: node_of(status.member), endpoint, rack: status.rack.clone() })
        };
        let shard = |(shard, &epoch): (ShardId, &i32)| {
            let (leader, mut replicas) = (state.leader(shard), Vec::new());
            let voters = leader.iter().flat_map(|(_, led)| &led.voters).copied().map(node_of);
            for node in roster.placement.get(usize::from(shard)).into_iter().flatten().copied().chain(voters) {
                replicas.extend((!replicas.contains(&node)).then_some(node));
            }
            let is_in_sync =
                |&node: &i32| leader.is_some_and(|(_, led)| led.in_sync.iter().any(|&it| node_of(it) == node));
            let in_sync = replicas.iter().copied().filter(is_in_sync).collect();
            ShardView { leader: leader.map(|(node, _)| node), epoch, replicas, in_sync }
        };
        let brokers = state.all_live().filter(|status| status.is_ready || !status.leads.is_empty());
        Topology {
            brokers: brokers.filter_map(broker).collect(),
            shards: (0..).zip(&state.epochs).map(shard).collect(),
        }
    }
}

impl State {
    fn live(&self, node: i32) -> Option<&Status> {
        let heard = self.heard.get(&node)?;
        heard.at.filter(|at| at.elapsed() < SILENCE_LIMIT).map(|_| &heard.status)
    }

    fn all_live(&self) -> impl Iterator<Item = &Status> {
        self.heard.keys().filter_map(|&node| self.live(node))
    }

    fn leader(&self, shard: ShardId) -> Option<(i32, &Leadership)> {
        let newest = *self.epochs.get(usize::from(shard))?;
        let mut claims = self.heard.iter().filter_map(|(&node, heard)| Some((node, heard.status.leads.get(&shard)?)));
        claims.find(|&(node, led)| led.epoch == newest && self.live(node).is_some())
    }

    fn note_leaderless(&mut self) {
        let is_led = (0..self.epochs.len()).all(|shard| self.leader(shard as ShardId).is_some());
        self.leaderless_since = (!is_led).then(|| self.leaderless_since.unwrap_or_else(Instant::now));
    }
}

impl Quorum {
    /// Swaps statuses with one node, for as long as it is listed.
    pub(super) async fn gossip_with(&self, node: i32) {
        let (gossip, mut own_changes, mut was_up) = (&self.gossip, self.gossip.own_changes.subscribe(), None);
        while self.peers.nodes().contains(&node) {
            own_changes.mark_unchanged();
            let request = Message::new(&Errand::Status(gossip.live(gossip.own_id).unwrap_or_default()));
            let reply = self.peers.call(node, Lane::Heartbeats, request, SILENCE_LIMIT).await;
            let heard = reply.map_err(|cause| cause.to_string()).and_then(|reply| {
                postcard::from_bytes::<Option<Status>>(&reply).ok().flatten().ok_or_else(|| "it is starting".to_owned())
            });
            match (&heard, was_up.replace(heard.is_ok())) {
                (Ok(_), Some(false)) => tracing::info!("node {node} is up"),
                (Err(cause), Some(true) | None) => tracing::warn!("node {node} cannot be reached: {cause}"),
                _ => {}
            }
            match heard {
                Ok(status) => gossip.hear(status),
                Err(_) => gossip.lose(node),
            }
            gossip.state.write().tried.insert(node);
            let is_up = was_up == Some(true);
            tokio::select! {
                _ = timeout(if is_up { PERIOD } else { PERIOD / 2 }, own_changes.changed()) => {}
                // Clients ask for a dead leader's successor at once, and some not again for seconds.
                Some(()) = self.peers.hung_up(node, Lane::Heartbeats), if is_up => {}
            }
        }
        gossip.state.write().heard.remove(&node);
    }
}
