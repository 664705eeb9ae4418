//! Finds offsets by asking partitions' leaders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ordlog_protocol::messages::{BrokerId, ListOffsetsRequest};

use super::{Cluster, TopicInfo, by_topic};
use crate::error::check;
use crate::{Error, Isolation, Result, TopicPartition};

/// A place in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Offset {
    /// The oldest record that is still kept.
    Start,
    /// After the newest record that may be read.
    End,
    At(i64),
    /// The first record from this time on, in milliseconds since 1970, or the end if there is none.
    Time(i64),
}

pub(crate) type Found = BTreeMap<TopicPartition, Result<i64>>;

type Topics = Result<BTreeMap<Arc<str>, Result<Arc<TopicInfo>>>>;

fn topic_names(wanted: &[(TopicPartition, Offset)]) -> BTreeSet<Arc<str>> {
    wanted.iter().map(|(id, _)| id.topic.clone()).collect()
}

impl Cluster {
    /// One attempt, with a result for each partition.
    pub async fn find_offsets(&self, wanted: &[(TopicPartition, Offset)], isolation: Isolation) -> Found {
        let names = Vec::from_iter(topic_names(wanted));
        let topics = if names.is_empty() { Ok(Vec::new()) } else { self.describe(Some(&names), false).await };
        self.find_among(&topics.map(BTreeMap::from_iter), wanted, isolation).await
    }

    /// Like [`Self::find_offsets`], but with the leaders that were last heard of.
    pub async fn find_at_known_leaders(&self, wanted: &[(TopicPartition, Offset)], isolation: Isolation) -> Found {
        let known = topic_names(wanted).into_iter().map(|name| Some((name.clone(), Ok(self.cached(&name)?))));
        match known.collect() {
            Some(topics) => self.find_among(&Ok(topics), wanted, isolation).await,
            None => self.find_offsets(wanted, isolation).await,
        }
    }

    async fn find_among(&self, topics: &Topics, wanted: &[(TopicPartition, Offset)], isolation: Isolation) -> Found {
        // The end is read first: a record that arrives between the two questions must not be passed over.
        let timed = wanted.iter().filter(|(_, offset)| matches!(offset, Offset::Time(_)));
        let ends: Vec<_> = timed.map(|(id, _)| (id.clone(), Offset::End)).collect();
        let ends = self.ask_leaders(topics, &ends, isolation).await;
        let mut found = self.ask_leaders(topics, wanted, isolation).await;
        for (id, end) in ends {
            if let Some(Ok(..0)) = found.get(&id) {
                found.insert(id, end);
            }
        }
        found
    }

    async fn ask_leaders(&self, topics: &Topics, wanted: &[(TopicPartition, Offset)], isolation: Isolation) -> Found {
        let leader = |id: &TopicPartition| {
            let leaderless = || Error::refused(id, ErrorCode::LeaderNotAvailable);
            let topic = topics.as_ref().map_err(Error::clone)?.get(&id.topic).ok_or_else(leaderless)?.clone()?;
            let partition = topic.partition(id)?;
            Ok((partition.leader.ok_or_else(leaderless)?, partition.leader_epoch))
        };
        let mut found = Found::new();
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (id, offset) in wanted {
            let timestamp = match *offset {
                Offset::Start => -2,
                Offset::End => -1,
                Offset::Time(time) => time.max(0),
                Offset::At(offset) => {
                    found.insert(id.clone(), Ok(offset));
                    continue;
                }
            };
            match leader(id) {
                Ok((node, epoch)) => {
                    let question =
                        ListOffsetsPartition::default().with_partition_index(id.partition).with_timestamp(timestamp);
                    by_leader.entry(node).or_default().push((id, question.with_current_leader_epoch(epoch)));
                }
                Err(error) => drop(found.insert(id.clone(), Err(error))),
            }
        }
        let asking = by_leader.into_iter().map(|(node, questions)| self.ask_leader(node, questions, isolation));
        found.extend(join_all(asking.collect::<Vec<_>>()).await.into_iter().flatten());
        found
    }

    async fn ask_leader(
        &self,
        node: i32,
        questions: Vec<(&TopicPartition, ListOffsetsPartition)>,
        isolation: Isolation,
    ) -> Found {
        let ids: Vec<_> = questions.iter().map(|(id, _)| (*id).clone()).collect();
        let topics = by_topic(questions, |name, partitions| {
            ListOffsetsTopic::default().with_name(name).with_partitions(partitions)
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level(isolation as i8)
            .with_topics(topics);
        let answer = async {
            let connection = self.shared(node).await?;
            Ok((connection.call(&request).await?.topics, connection.incomplete()))
        };
        let (topics, unanswered) = answer.await.unwrap_or_else(|error: Error| (Vec::new(), error));
        let mut found: Found = ids.into_iter().map(|id| (id, Err(unanswered.clone()))).collect();
        for topic in topics {
            for partition in topic.partitions {
                let id = TopicPartition::new(topic.name.as_str(), partition.partition_index);
                let offset = check(partition.error_code, &id).map(|()| partition.offset);
                found.entry(id).and_modify(|result| *result = offset);
            }
        }
        found
    }
}
