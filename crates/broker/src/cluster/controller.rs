//! Changes to topics, one at a time, so that what was checked still holds when it is committed.

use std::collections::BTreeSet;

use ordlog_protocol::ErrorCode;
use tokio::sync::MutexGuard;
use uuid::Uuid;

use super::{Cluster, Topic};
use crate::clock;
use crate::error::Refusal;
use crate::quorum::Errand;
use crate::settings::{Overrides, Partitioner};
use crate::shard::{Access, AccessChange, Growth, MetadataChange, OFFSETS_TOPIC, ShardId, TopicChange, TopicRecord};

const MOST_ACLS: usize = 100_000;
const MOST_USERS: usize = 100_000;
const MOST_QUOTAS: usize = 100_000;
const MAX_NAME_LENGTH: usize = 249;

/// The right to change topics. While it is held, the catalog shows every earlier change.
pub struct Controller<'a> {
    cluster: &'a Cluster,
    /// The metadata's, when the turn began.
    version: u64,
    _turn: MutexGuard<'a, ()>,
}

impl Cluster {
    pub async fn controller(&self) -> Result<Controller<'_>, Refusal> {
        let turn = self.controller_turn.lock().await;
        if !self.is_controller() {
            return Err(Refusal::new(ErrorCode::NotController, "The cluster has no controller at the moment."));
        }
        self.publish();
        self.settle().await?;
        Ok(Controller { cluster: self, version: self.published(), _turn: turn })
    }

    /// For a client that only asks for the topic. Any node can.
    pub async fn create_by_default(&self, name: &str) -> Result<(), ErrorCode> {
        if let Some(quorum) = self.quorum.as_ref().filter(|_| !self.is_controller()) {
            let code = quorum.ask_controller(&Errand::Create { name: name.to_owned() }).await?;
            return ErrorCode::try_from_code(code).map_or(Ok(()), Err);
        }
        let create =
            async { self.controller().await?.create_topic(name, self.settings.num_partitions, Overrides::new()).await };
        create.await.map(drop).map_err(|refusal| refusal.code)
    }

    /// The client ids of a topic's stock producers of keyed records, on all nodes.
    pub async fn stock_producers(&self, topic: &Topic) -> Vec<String> {
        let others = self.ask_others::<Vec<String>>(&Errand::StockProducers { topic: topic.id }).await;
        let all = others.into_iter().flat_map(|(_, ids)| ids).chain(topic.stock_producers.client_ids());
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Finishes any change that a crash cut short, and creates the offsets topic.
    pub async fn open(&self) -> Result<(), Refusal> {
        let controller = self.controller().await?;
        if self.topic(OFFSETS_TOPIC).is_none() {
            let segment_bytes = self.settings.offsets_segment_bytes.to_string();
            let overrides =
                [("cleanup.policy", "compact"), ("compression.type", "producer"), ("segment.bytes", &segment_bytes)];
            let overrides = overrides.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            controller.create_topic(OFFSETS_TOPIC, self.settings.offsets_partitions, overrides).await?;
        }
        Ok(())
    }
}

impl Controller<'_> {
    /// What [`Self::create_topic`] checks. The settings are the caller's to check.
    pub fn check_new_topic(&self, name: &str, partitions: i32) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if self.cluster.topic(name).is_some() {
            return Err(Refusal::new(ErrorCode::TopicAlreadyExists, format!("Topic '{name}' already exists.")));
        }
        if partitions < 1 {
            return Err(Refusal::new(
                ErrorCode::InvalidPartitions,
                format!("A topic needs at least 1 partition, not {partitions}."),
            ));
        }
        self.check_room(partitions.unsigned_abs() as usize)
    }

    pub async fn create_topic(&self, name: &str, partitions: i32, overrides: Overrides) -> Result<Uuid, Refusal> {
        self.check_new_topic(name, partitions)?;
        let (id, placement) = (Uuid::new_v4(), self.place(partitions.unsigned_abs() as usize).collect());
        let record = TopicRecord { name: name.to_owned(), placement, overrides, growths: Vec::new() };
        self.commit(TopicChange::Put { id, record }).await?;
        Ok(id)
    }

    /// What [`Self::grow_topic`] checks. It returns the number of partitions to add, and how they keep order.
    pub async fn check_growth(&self, topic: &Topic, partitions: i32) -> Result<(usize, Option<Growth>), Refusal> {
        let (name, current) = (&topic.name, topic.partitions.len());
        if topic.is_internal() {
            let message = format!("Topic '{name}' cannot grow: groups would no longer find their offsets.");
            return Err(Refusal::new(ErrorCode::InvalidTopicException, message));
        }
        let added = usize::try_from(partitions).unwrap_or_default().saturating_sub(current);
        if added == 0 {
            let message = format!("Topic '{name}' has {current} partitions, so {partitions} would not be an increase.");
            return Err(Refusal::new(ErrorCode::InvalidPartitions, message));
        }
        self.check_room(added)?;
        Ok((added, plan_growth(topic, partitions, &self.cluster.stock_producers(topic).await)?))
    }

    pub async fn grow_topic(&self, topic: &Topic, partitions: i32) -> Result<(), Refusal> {
        let (mut record, (added, growth)) = (record_of(topic), self.check_growth(topic, partitions).await?);
        record.placement.extend(self.place(added));
        record.growths.extend(growth);
        self.commit(TopicChange::Put { id: topic.id, record }).await
    }

    /// Replaces all of the topic's own settings.
    pub async fn configure_topic(&self, topic: &Topic, overrides: Overrides) -> Result<(), Refusal> {
        self.commit(TopicChange::Put { id: topic.id, record: TopicRecord { overrides, ..record_of(topic) } }).await
    }

    /// Replaces all the defaults of one node or, for `None`, of the cluster.
    pub async fn set_defaults(&self, node: Option<i32>, overrides: Overrides) -> Result<(), Refusal> {
        self.cluster.change(MetadataChange::SetDefaults { node, overrides }).await?;
        self.cluster.spread().await;
        Ok(())
    }

    /// Makes all of the changes, or none.
    pub async fn change_access(&self, changes: Vec<AccessChange>) -> Result<(), Refusal> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut next = Access::clone(&self.cluster.policy().stored);
        changes.iter().for_each(|change| next.apply(change.clone()));
        if next.acls.len() > MOST_ACLS || next.users.len() > MOST_USERS || next.quotas.len() > MOST_QUOTAS {
            let message =
                format!("A cluster has at most {MOST_ACLS} ACLs, {MOST_USERS} users and {MOST_QUOTAS} quotas.");
            return Err(Refusal::new(ErrorCode::PolicyViolation, message));
        }
        self.cluster.change(MetadataChange::Access(changes)).await?;
        self.cluster.spread().await;
        Ok(())
    }

    pub async fn delete_topic(&self, topic: &Topic) -> Result<(), Refusal> {
        if topic.is_internal() {
            let message = format!("Topic '{}' holds every group's offsets, and cannot be deleted.", topic.name);
            return Err(Refusal::new(ErrorCode::InvalidTopicException, message));
        }
        self.commit(TopicChange::Delete { id: topic.id, name: topic.name.to_string() }).await
    }

    async fn commit(&self, change: TopicChange) -> Result<(), Refusal> {
        self.cluster.change(MetadataChange::Topic { checked_at: self.version, change }).await?;
        self.cluster.settle().await?;
        self.cluster.spread().await;
        Ok(())
    }

    fn check_room(&self, more: usize) -> Result<(), Refusal> {
        let (current, most) = (self.cluster.partition_count(), self.cluster.settings.max_partitions);
        if current + more > most {
            let message = format!(
                "The cluster has {current} partitions, and {more} more would pass its limit of {most} (max.partitions)."
            );
            return Err(Refusal::new(ErrorCode::PolicyViolation, message));
        }
        Ok(())
    }

    /// Deals new partitions to the data shards in turn.
    fn place(&self, count: usize) -> impl Iterator<Item = ShardId> {
        let (first, shards) = (self.cluster.partition_count(), self.cluster.store.shards.len() - 1);
        (first..first + count).map(move |turn| (1 + turn % shards) as ShardId)
    }
}

/// How a topic would grow in order, unless it is set to grow as on Kafka.
fn plan_growth(topic: &Topic, to: i32, producers: &[String]) -> Result<Option<Growth>, Refusal> {
    let (name, from) = (&topic.name, topic.partitions.len() as i32);
    if !topic.settings.ordered_growth {
        return Ok(None);
    }
    if topic.settings.compact {
        let message = format!(
            "Topic '{name}' is compacted, and a key's old value would outlive its tombstone in another partition. \
             Move to a new topic with `ordlog topic migrate`."
        );
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }
    let hashes = topic.settings.partitioner != Partitioner::Custom;
    let is_multiple = hashes && to % from == 0;
    if !is_multiple && !producers.is_empty() {
        let multiple = format!("Grow to {}, a multiple of {from}, or stop", (to / from + 1) * from);
        let message = format!(
            "Growing topic '{name}' from {from} to {to} partitions would reorder keys while their producers are \
             connected. {} these producers for the moment of the growth: {producers:?}.",
            if hashes { &multiple } else { "Stop" }
        );
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }
    Ok(Some(Growth { from, to, is_multiple, started_ms: clock::unix_ms() }))
}

fn record_of(topic: &Topic) -> TopicRecord {
    let placement = topic.partitions.iter().map(|partition| partition.shard).collect();
    TopicRecord {
        name: topic.name.to_string(),
        placement,
        overrides: topic.overrides.clone(),
        growths: topic.growths.clone(),
    }
}

/// A name becomes part of a path, so this is also what keeps files inside the data folder.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=MAX_NAME_LENGTH).contains(&name.len()) && name != "." && name != ".." && name.bytes().all(is_legal) {
        return Ok(());
    }
    let message = format!(
        "A topic's name has 1 to {MAX_NAME_LENGTH} ASCII letters, digits, '.', '_' or '-', and is not '.' or '..': {name:?}"
    );
    Err(Refusal::new(ErrorCode::InvalidTopicException, message))
}
