//! One shard's Raft group, as one node takes part in it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult};
use openraft::type_config::alias::VoteOf;
use openraft::{ChangeMembers, Config, EmptyNode, Instant, Raft, ReadPolicy, ServerState, Snapshot, SnapshotPolicy};
use tokio::time::timeout;

use crate::entry::{Applied, Payload, Types};
use crate::machine::Adapter;
use crate::rpc::Network;
use crate::storage::Storage;
use crate::{Machine, MemberId, Members, Outbox, Peers, Reply, ShardId, ShardLog, Stamp};

/// How often [`Group::tick`] must be called. One timer for all groups lets their heartbeats share a write.
pub const HEARTBEAT: Duration = Duration::from_millis(125);
/// For how long a leader goes on without hearing from a majority. Followers campaign after 1.5 to 2 times this.
pub const LEASE: Duration = Duration::from_millis(600);
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Group {
    pub(crate) raft: Raft<Types, Adapter>,
    pub(crate) member: MemberId,
    pub(crate) log: Arc<ShardLog>,
    machine: Arc<dyn Machine>,
    purge_wanted: Arc<AtomicU64>,
    /// Held while the machine's state is replaced or dropped.
    replacing: tokio::sync::Mutex<()>,
    is_staging: AtomicBool,
}

/// This node does not lead, or has stopped leading. What it was asked to do may happen all the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("this node does not lead the shard")]
pub struct NotLeader;

#[derive(Debug, Clone, Default)]
pub struct Standing {
    /// The term in which this node leads, if a majority has lately agreed.
    pub leads_in: Option<u64>,
    pub applied: u64,
    /// It has applied all that the leader has said is committed.
    pub is_current: bool,
    pub members: Members,
    pub are_members_committed: bool,
    pub followers: Vec<Follower>,
    /// Why the group has ended.
    pub fault: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct Follower {
    pub member: MemberId,
    /// It has synced the entries up to here.
    pub matched: Option<u64>,
    pub silence: Duration,
}

/// Both from one borrow: a second would wait behind openraft's writer, which waits for the first.
fn role(metrics: &openraft::metrics::RaftServerMetrics<Types>) -> (ServerState, VoteOf<Types>) {
    (metrics.state, metrics.vote)
}

impl Group {
    pub async fn start(
        shard: ShardId,
        log: Arc<ShardLog>,
        machine: Arc<dyn Machine>,
        outbox: Arc<Outbox>,
        peers: Arc<Peers>,
        announces_commits: bool,
    ) -> Result<Arc<Self>, String> {
        let lease_ms = LEASE.as_millis() as u64;
        let config = Config {
            // Shorter than the ticks, so that a heartbeat is due at each.
            heartbeat_interval: HEARTBEAT.as_millis() as u64 / 2,
            election_timeout_min: lease_ms / 2,
            election_timeout_max: lease_ms,
            enable_tick: false,
            enable_elect: !log.is_hollow(),
            enable_pre_vote: Some(true),
            // A leader that can send but not hear must fall silent, or its followers would never replace it.
            quorum_loss_probe_interval: Some(2 * lease_ms + 100),
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            max_payload_entries: 4096,
            backoff: Some("20ms 40ms ...250ms".into()),
            // A hollow replica denies what it once had. openraft would otherwise panic.
            allow_log_reversion: Some(true),
            ..Config::default()
        };
        let (member, purge_wanted) = (peers.card().member, Arc::<AtomicU64>::default());
        let network = Network { peers, shard, announces_commits, purge_wanted: purge_wanted.clone() };
        let storage = Storage { shard, log: log.clone(), outbox };
        let adapter = Adapter { log: log.clone(), machine: machine.clone() };
        let config = Arc::new(config.validate().map_err(|error| error.to_string())?);
        let raft = Raft::new(member, config, network, storage, adapter).await.map_err(|error| error.to_string())?;
        let (replacing, is_staging) = Default::default();
        Ok(Arc::new(Self { raft, member, log, machine, purge_wanted, replacing, is_staging }))
    }

    pub async fn stop(&self) {
        let _ = timeout(PATIENCE, self.raft.shutdown()).await;
    }

    pub async fn tick(&self) {
        if self.raft.is_leader() {
            let _ = self.raft.trigger().tick().await;
        }
    }

    pub fn standing(&self) -> Standing {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let members = Members::of(metrics.membership_config.membership());
        let is_alone = members.voters.iter().flatten().all(|&voter| voter == self.member);
        let has_lease = is_alone || metrics.last_quorum_acked.is_some_and(|acked| acked.elapsed() < LEASE);
        let follower = |(&member, matched): (&MemberId, &Option<_>)| {
            let heard = metrics.heartbeat.as_ref().and_then(|heard| *heard.get(&member)?);
            let matched = matched.map(|id| Stamp::of(id).index);
            Follower { member, matched, silence: heard.map_or(Duration::MAX, |heard| heard.elapsed()) }
        };
        let followers = metrics.replication.iter().flatten().filter(|(member, _)| **member != self.member);
        Standing {
            leads_in: (metrics.state == ServerState::Leader && has_lease).then_some(metrics.current_term),
            applied: metrics.last_applied.map_or(0, |id| id.index),
            is_current: metrics.cluster_committed.is_some() && metrics.last_applied >= metrics.cluster_committed,
            members,
            are_members_committed: metrics.membership_config == metrics.committed_membership_config,
            followers: followers.map(follower).collect(),
            fault: metrics.running_state.as_ref().err().map(ToString::to_string),
        }
    }

    /// Waits until this node has won an election, and gives the term.
    pub async fn elected(&self) -> u64 {
        let mut metrics = self.raft.server_metrics();
        loop {
            let (state, vote) = role(&metrics.borrow_watched());
            if state == ServerState::Leader {
                return vote.leader_id.term;
            }
            if metrics.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Waits until this node knows that `term` is over for it.
    pub async fn deposed(&self, term: u64) {
        let mut metrics = self.raft.server_metrics();
        loop {
            let (state, vote) = role(&metrics.borrow_watched());
            if state != ServerState::Leader || vote.leader_id.term != term || metrics.changed().await.is_err() {
                return;
            }
        }
    }

    /// Returns the entry's index, once a majority has synced it and this node has applied it. A leader that is cut off
    /// never returns.
    pub async fn write(&self, term: u64, payload: Bytes) -> Result<(u64, Reply), NotLeader> {
        let (responder, written) = ProgressResponder::complete_only();
        self.raft.write(Payload(payload)).with_leader(term).responder(responder).await.map_err(|_| NotLeader)?;
        let written = written.await.map_err(|_| NotLeader)?.map_err(|_| NotLeader)?;
        Ok((written.log_id.index, written.data.ok_or(NotLeader)?))
    }

    /// Asks a majority whether this node still leads. Afterwards the machine shows every acknowledged entry.
    pub async fn confirm(&self) -> Result<(), NotLeader> {
        let confirmed = timeout(2 * LEASE, self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await;
        confirmed.ok().and_then(Result::ok).map(drop).ok_or(NotLeader)
    }

    /// Whether every voter syncs the entries up to `index` in time.
    pub async fn reaches_all_voters(&self, index: u64, patience: Duration) -> bool {
        let has_all = |metrics: &openraft::RaftMetrics<Types>| {
            let matched = |voter| metrics.replication.as_ref().and_then(|progress| *progress.get(&voter)?);
            metrics.membership_config.voter_ids().all(|voter| matched(voter).is_some_and(|id| id.index >= index))
        };
        self.raft.wait(Some(patience)).metrics(has_all, "").await.is_ok()
    }

    pub async fn hand_over(&self, to: MemberId) {
        let _ = self.raft.trigger().transfer_leader(to).await;
    }

    pub fn set_electable(&self, is_electable: bool) {
        self.raft.runtime_config().elect(is_electable && !self.log.is_hollow());
    }

    pub async fn add_learners(&self, members: BTreeSet<MemberId>) -> Result<(), NotLeader> {
        self.change(ChangeMembers::AddNodes(members.into_iter().map(|member| (member, EmptyNode {})).collect())).await
    }

    pub async fn remove_learners(&self, members: BTreeSet<MemberId>) -> Result<(), NotLeader> {
        self.change(ChangeMembers::RemoveNodes(members)).await
    }

    /// They must be members already. The other voters become learners.
    pub async fn set_voters(&self, voters: BTreeSet<MemberId>) -> Result<(), NotLeader> {
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await
    }

    async fn change(&self, change: ChangeMembers<MemberId, EmptyNode>) -> Result<(), NotLeader> {
        timeout(PATIENCE, self.raft.change_membership(change, true))
            .await
            .ok()
            .and_then(Result::ok)
            .map(drop)
            .ok_or(NotLeader)
    }

    /// The memory that the entries after `index` take.
    pub fn bytes_after(&self, index: u64) -> usize {
        let recent = self.log.recent.lock();
        match recent.position(index.saturating_add(1)) {
            0 => recent.bytes,
            first => recent.entries.range(first..).map(|entry| entry.size()).sum(),
        }
    }

    /// Frees applied entries, except the newest `kept_bytes` of them.
    pub async fn trim(&self, kept_bytes: usize) {
        let Some(applied) = self.log.applied.lock().at else { return };
        let through = {
            let recent = self.log.recent.lock();
            let mut left = recent.bytes;
            let is_surplus = |entry: &&crate::entry::Entry| {
                let is_surplus = left > kept_bytes && entry.at.index <= applied.index;
                left -= entry.size();
                is_surplus
            };
            recent.entries.iter().take_while(is_surplus).last().map(|entry| entry.at.index)
        };
        let Some(through) = through else { return };
        let is_covered =
            |at: &Option<openraft::type_config::alias::LogIdOf<Types>>| at.is_some_and(|at| at.index >= through);
        let _ = self.raft.trigger().snapshot().await;
        // openraft purges no further than its snapshot, and sends no snapshot to a follower whose entries it has.
        if self.raft.wait(Some(HEARTBEAT)).metrics(|metrics| is_covered(&metrics.snapshot), "").await.is_ok() {
            self.purge_wanted.fetch_max(through, Relaxed);
            let _ = self.raft.trigger().purge_log(through).await;
        }
    }

    pub fn has_replica(&self) -> bool {
        self.log.has_replica()
    }

    /// Drops this node's replica, given that it was no member once the entries up to `as_of` were committed.
    pub async fn vacate(&self, as_of: u64) -> bool {
        let Ok(_alone) = self.replacing.try_lock() else { return false };
        let (log, machine) = (self.log.clone(), self.machine.clone());
        let clear = move || {
            let _unchanging = log.applied.lock();
            // A later entry means that it has been taken in again.
            let is_out = log.recent.lock().last().is_some_and(|last| last.index <= as_of);
            if is_out {
                log.set_hollow(true);
                machine.clear();
            }
            is_out
        };
        let machine = self.machine.clone();
        let cleared = tokio::task::spawn_blocking(move || clear() && machine.persist().is_ok()).await;
        self.set_electable(true);
        cleared.unwrap_or_default()
    }

    pub(crate) async fn append(&self, mut append: AppendEntriesRequest<Types>) -> Result<AppendResult<Types>, String> {
        if let Some(log_id) = append.prev_log_id.filter(|_| self.log.is_hollow()) {
            return Ok(Err(AppendError::Conflict {
                log_id,
                hint: Some(openraft::raft::ConflictHint::new(Vec::new())),
            }));
        }
        if self.is_staging.load(SeqCst) {
            append.leader_commit = None;
        }
        self.raft.append_entries(append).await.map_err(|error| error.to_string())
    }

    pub(crate) async fn install(
        self: Arc<Self>,
        from_node: i32,
        vote: VoteOf<Types>,
        applied: Applied,
        state: Bytes,
    ) -> Result<VoteOf<Types>, String> {
        let _alone = self.replacing.try_lock().map_err(|_| "it is still busy with an earlier snapshot")?;
        self.is_staging.store(true, SeqCst);
        let install = async {
            let before = self.come_to_rest().await?;
            if before < applied.at {
                self.machine.clone().stage(from_node, state.clone()).await?;
            }
            if self.come_to_rest().await? != before {
                return Err("the replica has changed meanwhile".to_owned());
            }
            let installed = self.raft.install_full_snapshot(vote, Snapshot { meta: applied.meta(), snapshot: state });
            installed.await.map(|reply| reply.vote).map_err(|error| error.to_string())
        };
        let outcome = install.await;
        self.is_staging.store(false, SeqCst);
        self.set_electable(true);
        let machine = self.machine.clone();
        let _ = tokio::task::spawn_blocking(move || machine.unstage()).await;
        outcome
    }

    /// Waits until all that is known to be committed has been applied, and says how far that is.
    async fn come_to_rest(&self) -> Result<Option<Stamp>, String> {
        let committed = self.raft.with_raft_state(|state| state.local_committed().copied()).await;
        let committed = committed.map_err(|error| error.to_string())?;
        let wait = self.raft.wait(Some(PATIENCE));
        wait.metrics(|metrics| metrics.last_applied >= committed, "").await.map_err(|_| "applying is slow")?;
        Ok(self.log.applied.lock().at)
    }
}
