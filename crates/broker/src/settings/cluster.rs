//! The settings that make a broker one node of several.

use std::collections::BTreeMap;

use super::value::{items, number};
use super::{SettingError, Settings, check_peer_address};
use crate::quorum::MOST_NODES;
use crate::shard::COPIES;

/// Kafka's settings that ask for some number of replicas. They hold as long as there are that many.
pub(super) const COUNTS_OF_COPIES: &[&str] = &[
    "default.replication.factor",
    "offsets.topic.replication.factor",
    "share.coordinator.state.topic.min.isr",
    "share.coordinator.state.topic.replication.factor",
    "transaction.state.log.min.isr",
    "transaction.state.log.replication.factor",
];

impl Settings {
    pub(super) fn copies(&self) -> usize {
        self.peers.len().clamp(1, COPIES)
    }

    pub(super) fn check_cluster(&self) -> Result<(), SettingError> {
        let is_cluster = !self.peers.is_empty();
        for (name, value) in COUNTS_OF_COPIES.iter().filter_map(|name| self.given.get_key_value(*name)) {
            match (number::<usize>(value), is_cluster) {
                (2.., false) => {
                    return Err(SettingError::invalid(name, value, "a single broker keeps one copy, so it must be 1"));
                }
                (copies, true) if copies > COPIES => {
                    return Err(SettingError::invalid(name, value, format!("a cluster keeps {COPIES} copies")));
                }
                _ => {}
            }
        }
        let invalid = |name, value: &str, cause: &str| Err(SettingError::invalid(name, value, cause));
        match &self.peer_listen {
            Some(address) if !is_cluster => invalid("peer.listen", address, "it needs --peers, the list of all nodes"),
            _ if !is_cluster => Ok(()),
            _ if !self.fsync => {
                invalid("fsync", "off", "a node that forgets what it has promised can lose the cluster's data")
            }
            _ if self.discard_damaged_journal => invalid(
                "journal.discard.damaged",
                "true",
                "a node that forgets its votes can lose the cluster's data: start it with an empty folder instead",
            ),
            _ if !self.peers.contains_key(&self.node_id) => invalid(
                "peers",
                &show_peers(self),
                &format!("it must list this node, whose --node-id is {}", self.node_id),
            ),
            _ => Ok(()),
        }
    }
}

pub(super) fn set_peers(settings: &mut Settings, text: &str) -> Result<(), String> {
    let mut peers = BTreeMap::new();
    for item in items(text) {
        let pair =
            item.split_once(['=', '@']).and_then(|(id, address)| Some((id.trim().parse().ok()?, address.trim())));
        let (id @ 0.., address) = pair.ok_or("expected ID=HOST:PORT for each node, with commas between them")? else {
            return Err("a node's id cannot be negative".into());
        };
        let address = check_peer_address(address)?;
        if peers.values().any(|other| *other == address) || peers.insert(id, address).is_some() {
            return Err(format!("{item} repeats an id or an address"));
        }
    }
    if peers.len() > MOST_NODES {
        return Err(format!("a cluster has at most {MOST_NODES} nodes"));
    }
    settings.peers = peers;
    Ok(())
}

pub(super) fn show_peers(settings: &Settings) -> String {
    settings.peers.iter().map(|(id, address)| format!("{id}={address}")).collect::<Vec<_>>().join(",")
}
