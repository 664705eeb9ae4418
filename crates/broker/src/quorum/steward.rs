//! Keeps this node's groups going, and moves what it leads towards the roster's placement, one step at a time.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use foldhash::HashMap;
use ordlog_replication::{Follower, HEARTBEAT, MemberId, Standing, node_of};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::task::AbortOnDropHandle;

use super::gossip::{Leadership, Status};
use super::{Quorum, with_quorum};
use crate::cluster::Cluster;
use crate::node::Node;
use crate::shard::{METADATA_SHARD, Roster, ShardId};

/// A follower is in sync while it answers, and has what was applied this many ticks ago.
const LAG_TICKS: usize = 24;
const SILENCE_LIMIT: Duration = Duration::from_secs(1);
/// For how long a node must be fit before it gets its shards back.
const PROBATION: Duration = Duration::from_secs(2);
/// Applied entries that each shard keeps in memory, for a follower that is a little behind.
const KEPT_BYTES: usize = 1 << 20;
/// What all the shards that a node leads may keep for live followers that are further behind.
const LAGGARDS_BUDGET: usize = 192 << 20;

#[derive(Default)]
struct Care {
    /// The applied index at each of the last ticks, oldest first.
    applied: VecDeque<u64>,
    fit_since: Option<(MemberId, Instant)>,
    change: Option<AbortOnDropHandle<()>>,
    trim: Option<AbortOnDropHandle<()>>,
}

pub(super) async fn run(node: &Arc<Node>, quorum: &Quorum) {
    let cluster = &*node.cluster;
    let mut cares: Vec<Care> = quorum.groups.iter().map(|_| Care::default()).collect();
    let (mut ticks, mut gossips) = (interval(HEARTBEAT), HashMap::<i32, AbortOnDropHandle<()>>::default());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let roster = cluster.roster();
        for (shard, care) in (0..).zip(&mut cares) {
            let group = quorum.group(shard);
            group.tick().await;
            let standing = group.standing();
            if standing.fault.is_some() {
                quorum.fault.send_replace(standing.fault.clone());
            }
            if shard == METADATA_SHARD
                && standing.is_current
                && roster.member(cluster.settings.node_id) == Some(quorum.member)
            {
                quorum.is_ready.store(true, SeqCst);
            }
            Turn { cluster, quorum, shard, roster: &roster, standing }.take(care);
        }
        announce(cluster, quorum);
        gossips.retain(|_, task| !task.is_finished());
        for peer in quorum.peers.nodes() {
            let node = node.clone();
            let gossip = async move { with_quorum(&node, |quorum| quorum.gossip_with(peer)).await };
            gossips.entry(peer).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(gossip)));
        }
    }
}

/// Brings this node's status up to date, which tells the others if it has changed.
pub(super) fn announce(cluster: &Cluster, quorum: &Quorum) {
    let _alone = quorum.announcing.lock();
    let describe = |(shard, epoch): (ShardId, i32)| {
        let (standing, known) = (quorum.group(shard).standing(), quorum.gossip.leader(shard).map(|(_, led)| led));
        let voters: BTreeSet<_> = standing.members.voters.iter().flatten().copied().collect();
        let keeping_up = standing.followers.iter().filter(|follower| keeps_up(quorum, shard, follower));
        let in_sync = keeping_up.map(|follower| follower.member).chain([quorum.member]);
        let in_sync: BTreeSet<_> = in_sync.filter(|member| voters.contains(member)).collect();
        cluster.lead(shard).set_in_sync(in_sync.len());
        // It stays the same while the members do, or every entry would be news.
        let known = known.filter(|known| known.epoch == epoch && known.members == standing.members.all);
        let as_of = known.and_then(|known| known.members_as_of).unwrap_or(standing.applied);
        let members_as_of = standing.are_members_committed.then_some(as_of);
        (shard, Leadership { epoch, voters, members: standing.members.all, in_sync, members_as_of })
    };
    let is_ready = quorum.is_ready.load(SeqCst);
    quorum.gossip.hear(Status {
        member: quorum.member,
        endpoints: quorum.endpoints.iter().map(|it| (it.listener.to_string(), it.host.to_string(), it.port)).collect(),
        rack: cluster.settings.rack.clone(),
        release: env!("CARGO_PKG_VERSION").into(),
        level: cluster.settings.command_level,
        roster_version: cluster.roster().version,
        is_ready,
        can_lead: is_ready && !quorum.is_stopping.load(SeqCst) && cluster.store.health.fault().is_none(),
        leads: cluster.epochs().into_iter().map(describe).collect(),
        written_off: cluster.store.written_off().clone(),
    });
}

fn keeps_up(quorum: &Quorum, shard: ShardId, follower: &Follower) -> bool {
    let due = quorum.due[usize::from(shard)].load(SeqCst);
    follower.silence < SILENCE_LIMIT && follower.matched.is_some_and(|matched| matched >= due)
}

/// One look at one shard.
struct Turn<'a> {
    cluster: &'a Cluster,
    quorum: &'a Quorum,
    shard: ShardId,
    roster: &'a Roster,
    standing: Standing,
}

impl Turn<'_> {
    fn take(&self, care: &mut Care) {
        if care.applied.len() == LAG_TICKS {
            care.applied.pop_front();
        }
        care.applied.push_back(self.standing.applied);
        self.quorum.due[usize::from(self.shard)].store(care.applied.front().copied().unwrap_or_default(), SeqCst);
        let is_idle = |task: &Option<AbortOnDropHandle<()>>| task.as_ref().is_none_or(|task| task.is_finished());
        if is_idle(&care.trim) {
            care.trim = self.trim();
        }
        let is_leading = self.cluster.epoch(self.shard).is_ok();
        if is_leading && let Some(heir) = self.heir(care) {
            self.quorum.heirs[usize::from(self.shard)].send_replace(Some(heir));
        } else if is_idle(&care.change) && self.roster.version >= self.quorum.gossip.newest_roster() {
            care.change = if is_leading { self.change_members() } else { self.vacate() };
        }
    }

    fn placed(&self) -> impl Iterator<Item = MemberId> {
        let nodes = self.roster.placement.get(usize::from(self.shard)).into_iter().flatten();
        nodes.filter_map(|&node| self.roster.member(node))
    }

    fn keeps_up(&self, member: MemberId) -> bool {
        let is_it = |follower: &Follower| follower.member == member && keeps_up(self.quorum, self.shard, follower);
        self.standing.followers.iter().any(is_it)
    }

    /// The placed node that should lead instead or, if this one must stop leading, any that can.
    fn heir(&self, care: &mut Care) -> Option<MemberId> {
        let (own, gossip, members) = (self.quorum.member, &self.quorum.gossip, &self.standing.members);
        let is_fit = |&member: &MemberId| members.is_voter(member) && self.keeps_up(member) && gossip.can_lead(member);
        let is_unfit = self.quorum.is_stopping.load(SeqCst) || self.cluster.store.health.fault().is_some();
        let is_displaced = self.placed().all(|member| member != own && members.is_voter(member));
        if is_unfit || is_displaced {
            let mut fit: Vec<_> = self.placed().filter(is_fit).collect();
            fit.extend(
                members.all.iter().copied().filter(is_fit).filter(|_| is_unfit).take(usize::from(fit.is_empty())),
            );
            // Shards take turns, so that one node does not get them all.
            let turn = if is_unfit { usize::from(self.shard) / self.roster.nodes.len().max(1) } else { 0 };
            return fit.get(turn % fit.len().max(1)).copied();
        }
        let preferred = self.placed().next().filter(is_fit).filter(|_| self.placed().all(|it| members.is_voter(it)));
        let kept = care.fit_since.filter(|&(member, _)| Some(member) == preferred);
        care.fit_since = kept.or(preferred.map(|member| (member, Instant::now())));
        let (preferred, since) = care.fit_since?;
        (!self.roster.is_formed || since.elapsed() >= PROBATION).then_some(preferred)
    }

    /// New replicas learn first, and vote only once they have caught up. The leader leaves by handing over.
    fn change_members(&self) -> Option<AbortOnDropHandle<()>> {
        let (members, group) = (&self.standing.members, self.quorum.group(self.shard).clone());
        self.placed().next().filter(|_| self.standing.are_members_committed)?;
        let voters: BTreeSet<_> = self.placed().chain([self.quorum.member]).collect();
        // Every node needs the metadata.
        let readers =
            self.roster.nodes.values().filter_map(|node| node.member).filter(|_| self.shard == METADATA_SHARD);
        let wanted: BTreeSet<_> = readers.chain(voters.iter().copied()).collect();
        let missing = &wanted - &members.all;
        let surplus: BTreeSet<_> =
            members.all.difference(&wanted).copied().filter(|&it| !members.is_voter(it)).collect();
        let are_ready = voters.iter().all(|&member| members.is_voter(member) || self.keeps_up(member));
        let task = if !missing.is_empty() {
            tokio::spawn(async move { _ = group.add_learners(missing).await })
        } else if !surplus.is_empty() {
            tokio::spawn(async move { _ = group.remove_learners(surplus).await })
        } else if members.voters != [voters.clone()] && are_ready {
            let nodes: Vec<_> = voters.iter().copied().map(node_of).collect();
            tracing::debug!("shard {} is moving to nodes {nodes:?}", self.shard);
            tokio::spawn(async move { _ = group.set_voters(voters).await })
        } else {
            return None;
        };
        Some(AbortOnDropHandle::new(task))
    }

    /// Frees the space of a shard that has moved away.
    fn vacate(&self) -> Option<AbortOnDropHandle<()>> {
        let (own, group) = (self.quorum.member, self.quorum.group(self.shard));
        if self.shard == METADATA_SHARD || self.placed().any(|member| member == own) || !group.has_replica() {
            return None;
        }
        let (_, led) = self.quorum.gossip.leader(self.shard).filter(|(_, led)| !led.members.contains(&own))?;
        let (group, as_of) = (group.clone(), led.members_as_of?);
        Some(AbortOnDropHandle::new(tokio::spawn(async move { _ = group.vacate(as_of).await })))
    }

    fn trim(&self) -> Option<AbortOnDropHandle<()>> {
        let group = self.quorum.group(self.shard);
        let held = Some(group.bytes_after(0)).filter(|&held| held > 2 * KEPT_BYTES)?;
        let live = self.standing.followers.iter().filter(|follower| follower.silence < SILENCE_LIMIT);
        let needed = live.map(|follower| follower.matched.unwrap_or(0)).min().map_or(0, |at| group.bytes_after(at));
        let kept = needed.min(LAGGARDS_BUDGET / self.cluster.epochs().len().max(1)).max(KEPT_BYTES);
        let group = (held > kept).then(|| group.clone())?;
        Some(AbortOnDropHandle::new(tokio::spawn(async move { group.trim(kept).await })))
    }
}
