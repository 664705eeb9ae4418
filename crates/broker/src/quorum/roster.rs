//! The list of nodes: how the controller keeps it, how operators change it, and how every node follows it.

use std::collections::BTreeMap;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::{ClusterNode, ClusterReport, NodeState, ShardReport};
use ordlog_replication::{HEARTBEAT, node_of};

use super::Quorum;
use super::placement::{Racks, place};
use crate::cluster::Cluster;
use crate::error::Refusal;
use crate::node::Node;
use crate::settings::check_peer_address;
use crate::shard::{COPIES, METADATA_SHARD, MetadataChange, NodeRecord, OFFSETS_TOPIC, Roster};

/// With more, some would have no shard.
pub const MOST_NODES: usize = 36;

/// A node's own `--peers` beats the roster, so that addresses can change.
pub(super) fn follow(cluster: &Cluster, quorum: &Quorum) {
    let (roster, settings) = (cluster.roster(), &cluster.settings);
    let mut addresses: BTreeMap<_, _> = roster.nodes.iter().map(|(&id, node)| (id, node.address.clone())).collect();
    let is_listed = |id: &i32| roster.nodes.contains_key(id) || !roster.nodes.contains_key(&settings.node_id);
    addresses.extend(settings.peers.clone().into_iter().filter(|(id, _)| is_listed(id)));
    addresses.remove(&settings.node_id);
    quorum.peers.set_addresses(addresses);
    quorum.peers.set_retired(&roster.retired | cluster.store.written_off());
    quorum.peers.edit_card(|card| card.roster = roster.nodes.keys().copied().collect());
    cluster.proposals.raise_level(roster.level);
    if roster.retired.contains(&quorum.member) {
        quorum.peers.dismissed.cancel();
    }
    if roster.level > settings.command_level {
        let (level, own) = (roster.level, settings.command_level);
        let cause =
            format!("the cluster uses commands of level {level}, and this release or its command.level stops at {own}");
        quorum.fault.send_replace(Some(cause));
    }
}

pub(super) async fn keep_following(node: &Node, quorum: &Quorum) {
    let mut followed = None;
    loop {
        node.cluster.publish();
        node.follow_leads();
        let version = Some(node.cluster.roster().version);
        if std::mem::replace(&mut followed, version) != version {
            follow(&node.cluster, quorum);
        }
        node.cluster.store.site.metadata_changed.notified().await;
    }
}

/// Finishes what an earlier controller has left undone.
pub(super) async fn keep_settled(cluster: &Cluster) {
    loop {
        let is_undone =
            || cluster.store.metadata(|it| it.unsettled.is_some()) || cluster.topic(OFFSETS_TOPIC).is_none();
        if cluster.is_controller() && is_undone() {
            let _ = cluster.open().await;
        }
        tokio::time::sleep(2 * HEARTBEAT).await;
    }
}

pub(super) async fn keep(cluster: &Cluster, quorum: &Quorum) {
    loop {
        quorum.gossip.changed(8 * HEARTBEAT).await;
        if cluster.is_controller() {
            let _ = quorum.edit_roster(cluster, |_| Ok(())).await;
        }
    }
}

impl Quorum {
    async fn edit_roster(
        &self,
        cluster: &Cluster,
        edit: impl FnOnce(&mut Roster) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let _alone = self.editing_roster.lock().await;
        cluster.epoch(METADATA_SHARD).map_err(|_| ErrorCode::NotController)?;
        let old = cluster.roster();
        let mut roster = Roster::clone(&old);
        edit(&mut roster)?;
        self.register(&mut roster);
        self.dismiss_drained(&mut roster);
        // The founders are placed all at once, or shards would move for each.
        if (roster.nodes != old.nodes || roster.placement.is_empty())
            && (roster.is_formed || roster.nodes.values().all(|node| node.member.is_some()))
        {
            let staying = roster.nodes.iter().filter(|(_, node)| node.member.is_some() && !node.is_leaving);
            let racks: Racks = staying.map(|(&id, node)| (id, node.rack.as_deref())).collect();
            roster.placement = place(&roster.placement, self.groups.len(), &racks);
        }
        roster.is_formed = roster.is_formed || self.is_in_place(&roster);
        let least = roster.nodes.values().map(|node| node.level).min().unwrap_or_default();
        roster.level = roster.level.max(least);
        if roster != *old {
            roster.version += 1;
            cluster.change(MetadataChange::SetRoster(roster)).await?;
        }
        Ok(())
    }

    /// Whichever folder answers at a node's address is that node. An earlier one is retired, but not while a shard
    /// may need it: its disk may only be unmounted.
    fn register(&self, roster: &mut Roster) {
        let is_every_shard_led = (0..).take(self.groups.len()).all(|shard| self.gossip.leader(shard).is_some());
        for status in roster.nodes.keys().filter_map(|&id| self.gossip.live(id)).collect::<Vec<_>>() {
            let id = node_of(status.member);
            for &lost in &status.written_off {
                if roster.member(node_of(lost)) == Some(lost) {
                    roster.replace_member(node_of(lost), None);
                }
            }
            let is_replacement = roster.member(id).is_some_and(|member| member != status.member);
            if roster.retired.contains(&status.member) || is_replacement && !is_every_shard_led {
                continue;
            }
            if is_replacement {
                tracing::warn!("node {id} is back with an empty data folder, and gets its replicas anew");
            }
            roster.replace_member(id, Some(status.member));
            roster.nodes.entry(id).and_modify(|node| (node.rack, node.level) = (status.rack, status.level));
        }
    }

    fn dismiss_drained(&self, roster: &mut Roster) {
        let is_free_of = |id: i32, shard| {
            self.gossip.leader(shard).is_some_and(|(_, led)| {
                let holders = if shard == METADATA_SHARD { &led.voters } else { &led.members };
                led.members_as_of.is_some() && holders.iter().all(|&member| node_of(member) != id)
            })
        };
        let is_drained = |&(&id, node): &(&i32, &NodeRecord)| {
            let is_placed = roster.placement.iter().flatten().any(|&placed| placed == id);
            node.is_leaving && !is_placed && (0..).take(self.groups.len()).all(|shard| is_free_of(id, shard))
        };
        for id in roster.nodes.iter().filter(is_drained).map(|(&id, _)| id).collect::<Vec<_>>() {
            tracing::info!("node {id} has no replicas left, and is removed");
            roster.replace_member(id, None);
            roster.nodes.remove(&id);
        }
    }

    fn is_in_place(&self, roster: &Roster) -> bool {
        let is_placed = |(shard, placed): (_, &Vec<i32>)| {
            self.gossip.leader(shard).is_some_and(|(leader, led)| {
                let is_alike = |members: &std::collections::BTreeSet<_>| {
                    members.len() == placed.len() && members.iter().all(|&member| placed.contains(&node_of(member)))
                };
                placed.first() == Some(&leader) && is_alike(&led.in_sync) && is_alike(&led.voters)
            })
        };
        !roster.placement.is_empty() && (0..).zip(&roster.placement).all(is_placed)
    }

    pub async fn add_node(&self, cluster: &Cluster, id: i32, address: String) -> Result<(), Refusal> {
        let invalid = |message: String| Refusal::new(ErrorCode::InvalidRequest, message);
        let address =
            check_peer_address(&address).map_err(|cause| invalid(format!("The address is wrong: {cause}.")))?;
        let add = |roster: &mut Roster| {
            if let Some((other, _)) = roster.nodes.iter().find(|(other, node)| **other != id && node.address == address)
            {
                return Err(invalid(format!("Node {other} has that address.")));
            }
            if id < 0 || roster.nodes.len() >= MOST_NODES && !roster.nodes.contains_key(&id) {
                return Err(invalid(format!("A cluster has at most {MOST_NODES} nodes, with ids from 0 up.")));
            }
            let is_up_elsewhere = |node: &NodeRecord| node.address != address && self.gossip.live(id).is_some();
            if roster.nodes.get(&id).is_some_and(is_up_elsewhere) {
                return Err(invalid(format!(
                    "Node {id} is running at another address. Stop it first, or choose a new id."
                )));
            }
            let node = roster.nodes.entry(id).or_default();
            (node.address, node.is_leaving) = (address.clone(), false);
            Ok(())
        };
        self.edit_roster(cluster, add).await
    }

    pub async fn remove_node(&self, cluster: &Cluster, id: i32) -> Result<(), Refusal> {
        let remove = |roster: &mut Roster| {
            let stays = |(&other, node): (&i32, &NodeRecord)| other != id && node.member.is_some() && !node.is_leaving;
            let staying = roster.nodes.iter().filter(|&node| stays(node)).count();
            let missing = || Refusal::new(ErrorCode::BrokerIdNotRegistered, format!("There is no node {id}."));
            let node = roster.nodes.get_mut(&id).ok_or_else(missing)?;
            if node.member.is_some() && staying < COPIES {
                let message =
                    format!("That would leave {staying} nodes for {COPIES} replicas. Add another node first.");
                return Err(Refusal::new(ErrorCode::PolicyViolation, message));
            }
            node.is_leaving = true;
            Ok(())
        };
        self.edit_roster(cluster, remove).await
    }

    pub fn describe(&self, cluster: &Cluster) -> ClusterReport {
        let roster = cluster.roster();
        let node = |(&id, node): (&i32, &NodeRecord)| {
            let status = self.gossip.live(id);
            let state = match &status {
                _ if node.is_leaving => NodeState::Leaving,
                Some(status) if status.is_ready => NodeState::Up,
                Some(_) => NodeState::Starting,
                None if node.member.is_none() => NodeState::Awaited,
                None => NodeState::Down,
            };
            let address = status
                .as_ref()
                .and_then(|it| it.endpoints.first())
                .map(|(_, host, port)| crate::settings::join_address(host, port));
            let (peer_address, rack, release) = (node.address.clone(), node.rack.clone(), status.map(|it| it.release));
            ClusterNode { id, state, address, peer_address, rack, release }
        };
        let shard = |id| {
            let (leader, led) = self.gossip.leader(id).unzip();
            let placed = roster.placement.get(usize::from(id)).cloned().unwrap_or_default();
            let led = led.unwrap_or_default();
            // A replaced folder may still count as a voter, but its node has no replica yet.
            let current = |members: std::collections::BTreeSet<_>| {
                members.into_iter().filter(|member| !roster.retired.contains(member)).map(node_of).collect()
            };
            ShardReport {
                id,
                leader,
                epoch: led.epoch,
                placed,
                voters: current(led.voters),
                in_sync: current(led.in_sync),
            }
        };
        ClusterReport {
            id: cluster.store.cluster_id().to_owned(),
            level: roster.level,
            nodes: roster.nodes.iter().map(node).collect(),
            shards: cluster.store.shard_ids().map(shard).collect(),
        }
    }
}
