//! The state of the metadata shard: topics, their placement and settings, producer ids, access, and nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ordlog_protocol::ErrorCode;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Access, AccessChange, Applied, Outcome, Roster, ShardId};
use crate::settings::Overrides;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Metadata {
    /// Counts the changes to topics, settings and access.
    pub version: u64,
    /// What clients may see.
    pub topics: BTreeMap<Uuid, TopicRecord>,
    /// The change that is on its way to the other shards. No other begins until it has arrived.
    pub unsettled: Option<(u64, TopicChange)>,
    /// Defaults for topics, set on one node or, under `None`, on all.
    pub defaults: BTreeMap<Option<i32>, Overrides>,
    pub roster: Arc<Roster>,
    pub access: Arc<Access>,
    next_producer_id: i64,
    /// The topics that have changed since this node's catalog last asked, or `None` for all.
    #[serde(skip)]
    pub(super) changed: Option<BTreeSet<Uuid>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopicRecord {
    pub name: String,
    /// The shard of each partition.
    pub placement: Vec<ShardId>,
    pub overrides: Overrides,
    /// Those that keep order. The first has number 1.
    pub growths: Vec<Growth>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Growth {
    pub from: i32,
    pub to: i32,
    /// Keys move only from old partitions to new ones.
    pub is_multiple: bool,
    pub started_ms: i64,
}

impl Growth {
    /// Whether stragglers are looked for. By default, every stock client has refreshed its metadata in half this time.
    pub fn is_watched(&self, now_ms: i64) -> bool {
        now_ms.saturating_sub(self.started_ms) < 10 * 60 * 1000
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum TopicChange {
    Put { id: Uuid, record: TopicRecord },
    Delete { id: Uuid, name: String },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum MetadataChange {
    /// Refused unless the version is still the one under which it was checked.
    Topic {
        checked_at: u64,
        change: TopicChange,
    },
    Settled {
        version: u64,
    },
    SetDefaults {
        node: Option<i32>,
        overrides: Overrides,
    },
    ReserveProducerIds {
        count: i64,
    },
    /// Refused unless it is the next version.
    SetRoster(Roster),
    /// After changes have been lost, whose versions other shards and nodes may have seen.
    SkipVersions,
    Access(Vec<AccessChange>),
    /// In a backup, which belongs to no cluster.
    ForgetNodes,
}

impl Metadata {
    pub(super) fn apply(&mut self, change: MetadataChange) -> Outcome {
        match change {
            MetadataChange::Topic { checked_at, .. } if checked_at != self.version || self.unsettled.is_some() => {
                return Err(ErrorCode::NotController);
            }
            MetadataChange::Topic { change: TopicChange::Put { id, record }, .. }
                if self.topics.get(&id).is_some_and(|old| old.placement == record.placement) =>
            {
                self.show(id, Some(record));
            }
            MetadataChange::Topic { change, .. } => {
                match change {
                    TopicChange::Delete { id, .. } => self.show(id, None),
                    TopicChange::Put { .. } => self.version += 1,
                }
                self.unsettled = Some((self.version, change));
            }
            MetadataChange::Settled { version } => {
                if let Some((_, TopicChange::Put { id, record })) = self.unsettled.take_if(|(at, _)| *at == version) {
                    self.show(id, Some(record));
                }
            }
            MetadataChange::SetDefaults { node, overrides } => {
                self.defaults.insert(node, overrides);
                (self.version, self.changed) = (self.version + 1, None);
            }
            MetadataChange::ReserveProducerIds { count } => {
                let first = self.next_producer_id;
                self.next_producer_id = first.saturating_add(count);
                return Ok(Applied { first, ..Applied::default() });
            }
            MetadataChange::SetRoster(roster) if roster.version == self.roster.version + 1 => {
                self.roster = roster.into()
            }
            MetadataChange::SkipVersions => {
                self.version += 1 << 20;
                Arc::make_mut(&mut self.roster).version += 1 << 20;
            }
            MetadataChange::Access(changes) => {
                let access = Arc::make_mut(&mut self.access);
                changes.into_iter().for_each(|change| access.apply(change));
                self.version += 1;
            }
            MetadataChange::ForgetNodes => self.roster = Arc::default(),
            MetadataChange::SetRoster(_) => return Err(ErrorCode::NotController),
        }
        Ok(Applied::default())
    }

    fn show(&mut self, id: Uuid, record: Option<TopicRecord>) {
        match record {
            Some(record) => self.topics.insert(id, record),
            None => self.topics.remove(&id),
        };
        self.version += 1;
        self.changed.iter_mut().for_each(|changed| _ = changed.insert(id));
    }
}
