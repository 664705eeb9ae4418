//! Keeps each key in order through its topic's growths. The broker does that only for groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ordlog_client::{Admin, Consumer, Error, Offset, Record, TopicPartition};

use crate::client::Outcome;

/// Holds a partition back at its first record of a later era, until the others have given their earlier ones.
pub struct Eras {
    admin: Admin,
    /// Whether the consumer is given the partitions that are added.
    follows_topics: bool,
    /// Only those that have grown.
    topics: BTreeMap<Arc<str>, Grown>,
}

#[derive(Default)]
struct Grown {
    /// The latest era that may be printed.
    open: u32,
    held: BTreeMap<TopicPartition, Hold>,
    /// The ends that partitions have yet to reach. They were looked up after a hold, and so after its growth.
    awaited: Option<BTreeMap<TopicPartition, i64>>,
}

struct Hold {
    era: u32,
    /// The offset of the record, until the consumer has been moved back to it.
    rewind: Option<i64>,
}

impl Eras {
    pub fn new(admin: Admin, follows_topics: bool) -> Self {
        Self { admin, follows_topics, topics: BTreeMap::new() }
    }

    /// If so, the record comes again once its turn has come.
    #[inline]
    pub fn holds_back(&mut self, record: &Record) -> bool {
        record.era() > 0 && self.topics.entry(record.source().topic.clone()).or_default().holds_back(record)
    }

    /// Follows each event, once its records are printed. Partitions that have `ended` give no more.
    pub async fn steer(&mut self, consumer: &mut Consumer, ended: &BTreeSet<TopicPartition>) -> Outcome {
        for (name, topic) in &mut self.topics {
            for (id, hold) in &mut topic.held {
                if let Some(offset) = hold.rewind.take() {
                    consumer.pause(id)?;
                    consumer.seek(id, Offset::At(offset))?;
                }
            }
            while let Some(next) = topic.held.values().map(|hold| hold.era).min() {
                if topic.awaited.is_none() {
                    let mut partitions = consumer.assignment();
                    if self.follows_topics {
                        partitions = self.admin.topic(name).await?.partition_ids().collect();
                    }
                    partitions.retain(|id| id.topic == *name);
                    topic.awaited = Some(self.admin.offsets(partitions, Offset::End).await?);
                }
                if !topic.has_caught_up(consumer, ended).await? {
                    break;
                }
                (topic.open, topic.awaited) = (next, None);
                for (id, _) in topic.held.extract_if(.., |_, hold| hold.era == next) {
                    if !ended.contains(&id) {
                        consumer.resume(&id)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Grown {
    fn holds_back(&mut self, record: &Record) -> bool {
        let is_early = record.era() > self.open;
        if is_early && !self.held.contains_key(record.source()) {
            self.held.insert(record.source().clone(), Hold { era: record.era(), rewind: Some(record.offset()) });
        }
        is_early
    }

    async fn has_caught_up(&mut self, consumer: &Consumer, ended: &BTreeSet<TopicPartition>) -> Outcome<bool> {
        while let Some(first) = self.awaited.as_mut().and_then(BTreeMap::first_entry) {
            let (id, end) = (first.key(), *first.get());
            if end > 0 && !self.held.contains_key(id) && !ended.contains(id) {
                match consumer.position(id).await {
                    Ok(position) if position >= end => {}
                    Ok(_) | Err(Error::NotAssigned(_)) => return Ok(false),
                    Err(error) => return Err(error.into()),
                }
            }
            first.remove();
        }
        Ok(true)
    }
}
