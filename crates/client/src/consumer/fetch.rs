//! One Fetch request, and what its answer does to the partitions in it.

use std::sync::Arc;
use std::time::Duration;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::{ERAS_TAG, Era};
use ordlog_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use ordlog_protocol::messages::fetch_response::PartitionData;
use ordlog_protocol::messages::{FetchRequest, FetchResponse};
use uuid::Uuid;

use super::fetched::Fetched;
use super::locate::fail;
use super::progress::{Cursor, Tenure};
use super::state::{Content, Next, State};
use crate::error::check;
use crate::net::{Connection, by_topic, clamped, millis};
use crate::{Client, Config, Error, Isolation, Result, TopicPartition};

const FIRST_WITH_EPOCHS: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

pub(super) struct Wanted {
    pub tenure: Arc<Tenure>,
    pub cursor: Cursor,
    pub topic_id: Uuid,
    pub leader_epoch: i32,
    pub max_bytes: usize,
    pub served: u64,
    pub answered: bool,
}

pub(super) struct Fetch {
    pub node: i32,
    pub number: u64,
    pub wanted: Vec<Wanted>,
}

impl Fetch {
    pub async fn send(
        &mut self,
        client: &Client,
        connection: Option<Connection>,
    ) -> Result<(Connection, FetchResponse)> {
        let connection = match connection.filter(Connection::is_open) {
            Some(connection) => connection,
            None => client.cluster.dedicated(self.node, &client.config).await?,
        };
        // A partition's first answer tells whether it is at its end, which the application may be waiting to hear.
        let wait = if self.wanted.iter().all(|wanted| wanted.answered) {
            client.config.fetch_max_wait
        } else {
            Duration::ZERO
        };
        let request = self.request(&client.config, connection.version::<FetchRequest>()?, wait);
        let response = connection.call_parked(&request, wait).await?;
        connection.note_throttle(response.throttle_time_ms);
        check(response.error_code, format_args!("broker {}", self.node))?;
        Ok((connection, response))
    }

    fn request(&mut self, config: &Config, version: i16, wait: Duration) -> FetchRequest {
        // The broker fills its answer in this order, and lets only the first partition exceed the limits.
        self.wanted.sort_by_key(|wanted| wanted.served);
        let partitions = self.wanted.iter().map(|wanted| {
            let partition = FetchPartition::default()
                .with_partition(wanted.tenure.id.partition)
                .with_current_leader_epoch(wanted.leader_epoch)
                .with_fetch_offset(wanted.cursor.offset)
                .with_last_fetched_epoch(if version >= FIRST_WITH_EPOCHS { wanted.cursor.epoch } else { -1 })
                .with_partition_max_bytes(clamped(wanted.max_bytes));
            (&wanted.tenure.id, (wanted.topic_id, partition))
        });
        let mut topics = by_topic(partitions, |name, partitions| {
            let topic = FetchTopic::default();
            let topic = if version >= FIRST_WITH_TOPIC_IDS {
                topic.with_topic_id(partitions[0].0)
            } else {
                topic.with_topic(name)
            };
            topic.with_partitions(partitions.into_iter().map(|(_, partition)| partition).collect())
        });
        let first = fastrand::usize(..topics.len().max(1));
        topics.rotate_left(first);
        FetchRequest::default()
            .with_max_wait_ms(millis(wait))
            .with_min_bytes(clamped(config.fetch_min_bytes))
            .with_max_bytes(clamped(config.fetch_max_bytes))
            .with_isolation_level(config.isolation as i8)
            .with_topics(topics)
    }

    /// What the broker has said of each partition, in the order of `wanted`.
    pub fn answers<'a>(
        &'a self,
        response: &'a Result<FetchResponse>,
    ) -> impl Iterator<Item = (&'a Wanted, Result<&'a PartitionData>)> {
        let (topics, unanswered) = match response {
            Ok(response) => {
                (&response.responses[..], Error::refused(format!("broker {}", self.node), ErrorCode::NetworkException))
            }
            Err(error) => (&[][..], error.clone()),
        };
        // A topic comes back under its id or under its name.
        let names: foldhash::HashMap<_, _> =
            self.wanted.iter().map(|wanted| (wanted.topic_id, &*wanted.tenure.id.topic)).collect();
        let mut answers = foldhash::HashMap::default();
        for topic in topics {
            let name =
                if topic.topic.is_empty() { names.get(&topic.topic_id).copied() } else { Some(topic.topic.as_str()) };
            answers.extend(topic.partitions.iter().map(|answer| ((name, answer.partition_index), answer)));
        }
        self.wanted.iter().map(move |wanted| {
            let answer = answers.get(&(Some(&wanted.tenure.id.topic), wanted.tenure.id.partition));
            (wanted, answer.copied().ok_or_else(|| unanswered.clone()))
        })
    }

    pub fn apply(self, config: &Config, state: &mut State, response: Result<FetchResponse>) {
        for (wanted, answer) in self.answers(&response) {
            if state.unmoved(&wanted.tenure, Next::Fetch(wanted.cursor)).is_none_or(|partition| partition.paused) {
                continue;
            }
            if let Err(error) = answer.and_then(|answer| self.apply_one(config, state, wanted, answer)) {
                fail(config, state, &wanted.tenure, error);
            }
        }
    }

    fn apply_one(
        &self,
        config: &Config,
        state: &mut State,
        Wanted { tenure, cursor, .. }: &Wanted,
        answer: &PartitionData,
    ) -> Result<()> {
        let (id, offset) = (&tenure.id, cursor.offset);
        let partition = state.partition(id)?;
        let out_of_range = answer.error_code == ErrorCode::OffsetOutOfRange.code();
        let diverged_at = answer.diverging_epoch.end_offset;
        if (0..offset).contains(&diverged_at) {
            return Err(Error::Truncated { partition: id.clone(), offset, end: diverged_at });
        } else if cursor.epoch >= 0 && (out_of_range || diverged_at >= 0) {
            // The broker does not know the epoch, but the offset may be good.
            partition.next = Next::Fetch(Cursor { offset, epoch: -1 });
            return Ok(());
        } else if out_of_range {
            partition.next = Next::Explain(offset);
            return Ok(());
        }
        check(answer.error_code, id)?;

        let fetched = fetched(config, id, offset, answer)?;
        let is_news = !std::mem::replace(&mut partition.answered, true) || fetched.is_some();
        let mut reached = offset;
        (partition.failures, partition.at_start) = (0, false);
        if let Some((fetched, after)) = fetched {
            (partition.next, partition.served, reached) = (Next::Fetch(after), self.number, after.offset);
            state.push(tenure, Content::Records(fetched));
        }
        if is_news && reached >= visible_end(config, answer) {
            state.push(tenure, Content::AtEnd);
        }
        Ok(())
    }
}

/// The answer's batches and the place after them, if they reach beyond `offset`.
pub(super) fn fetched(
    config: &Config,
    id: &TopicPartition,
    offset: i64,
    answer: &PartitionData,
) -> Result<Option<(Fetched, Cursor)>> {
    let aborted = answer.aborted_transactions.iter().flatten().filter(|_| config.isolation == Isolation::ReadCommitted);
    let aborted = aborted.map(|it| (it.first_offset, it.producer_id.0)).collect();
    let mut found = Fetched::new(answer.records.clone().unwrap_or_default(), aborted)
        .map_err(|cause| Error::Corrupt { partition: id.clone(), offset, cause: cause.to_string() })?
        .filter(|(_, after)| after.offset > offset);
    if let Some(((fetched, _), eras)) = found.as_mut().zip(answer.unknown_tagged_fields.get(&ERAS_TAG)) {
        fetched.eras.extend(Era::decode(eras));
    }
    Ok(found)
}

pub(super) fn visible_end(config: &Config, answer: &PartitionData) -> i64 {
    if config.isolation == Isolation::ReadCommitted && answer.last_stable_offset >= 0 {
        answer.last_stable_offset
    } else {
        answer.high_watermark
    }
}
