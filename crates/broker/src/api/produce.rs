//! Version 7 allows zstd, 8 adds error messages, and 13 names topics by id. `acks=1` is as durable as `acks=all`.

use std::cell::RefCell;

use bytes::Bytes;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::{self, BatchError, Rules};
use ordlog_protocol::compression::{Codec, CompressionError, Inflater};
use ordlog_protocol::messages::produce_request::PartitionProduceData;
use ordlog_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use ordlog_protocol::messages::{ProduceRequest, ProduceResponse};

use super::Client;
use crate::clock;
use crate::cluster::{Cluster, Topic};
use crate::commit::{Outcomes, Receipt};
use crate::error::Refusal;
use crate::net::Fault;
use crate::shard::{Command, ShardId};
use crate::store::UNWRITTEN_BUDGET;

/// What one batch and one request may inflate to on a network thread. Larger ones would hold up other clients.
const INLINE_BATCH_BYTES: usize = 4 << 20;
const INLINE_REQUEST_BYTES: usize = 16 << 20;
const FIRST_VERSION_WITH_IDS: i16 = 13;

thread_local!(static INFLATER: RefCell<Inflater> = RefCell::default());

/// The reply, in which each partition without an error awaits a command's outcome.
pub struct Draft {
    response: ProduceResponse,
    acks: i16,
}

pub async fn begin(client: &Client<'_>, request: ProduceRequest) -> Result<(Receipt, Draft), Fault> {
    let (cluster, version, acks) = (client.cluster, client.version, request.acks);
    await_memory(cluster).await;
    let max_bytes = cluster.settings.max_request_bytes;
    let mut checked = INFLATER.with_borrow_mut(|inflater| {
        Check::new(cluster, version, inflater, INLINE_BATCH_BYTES, INLINE_REQUEST_BYTES.min(max_bytes))
            .request(&request)
    });
    if checked.ran_out {
        let (_turn, node) = (client.node.large_inflations.acquire().await, client.node.clone());
        let check = move || {
            Check::new(&node.cluster, version, &mut Inflater::default(), max_bytes, max_bytes).request(&request)
        };
        checked = tokio::task::spawn_blocking(check).await.map_err(|_| Fault::Gone)?;
    }
    Ok((cluster.proposals.propose_all(checked.commands.into_iter()), Draft { response: checked.response, acks }))
}

/// Holds producers back to the pace of the disk.
async fn await_memory(cluster: &Cluster) {
    let is_short = || cluster.store.unwritten_bytes() > UNWRITTEN_BUDGET && cluster.store.health.is_well();
    while is_short() {
        let written = cluster.bells.written_behind.notified();
        if is_short() {
            written.await;
        }
    }
}

impl Draft {
    /// `None` under `acks=0`, where a reply would be taken for the next request's.
    pub fn finish(mut self, outcomes: Outcomes, version: i16) -> Result<Option<ProduceResponse>, Fault> {
        let mut outcomes = outcomes.into_iter();
        for partition in self.response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses) {
            match (partition.error_code == 0).then(|| outcomes.next()).flatten() {
                Some(Ok(applied)) => {
                    (partition.base_offset, partition.log_start_offset) = (applied.first, applied.start_offset)
                }
                Some(Err(error)) => (partition.error_code, partition.log_append_time_ms) = (error.code(), -1),
                None => {}
            }
            match ErrorCode::try_from_code(partition.error_code) {
                Some(error) if self.acks == 0 => {
                    return Err(Fault::Unacknowledged(
                        partition.error_message.as_ref().map_or(error.to_string(), ToString::to_string),
                    ));
                }
                // Version 3 does not know that this one can be retried.
                Some(ErrorCode::KafkaStorageError) if version < 4 => {
                    partition.error_code = ErrorCode::NotLeaderOrFollower.code()
                }
                _ => {}
            }
        }
        Ok((self.acks != 0).then_some(self.response))
    }
}

/// One pass over a request's batches.
struct Check<'a> {
    cluster: &'a Cluster,
    version: i16,
    now_ms: i64,
    inflater: &'a mut Inflater,
    batch_limit: usize,
    inflation_left: usize,
    ran_out: bool,
}

struct Checked {
    response: ProduceResponse,
    commands: Vec<(ShardId, Command)>,
    /// A batch was refused for what it inflates to.
    ran_out: bool,
}

impl<'a> Check<'a> {
    fn new(
        cluster: &'a Cluster,
        version: i16,
        inflater: &'a mut Inflater,
        batch_limit: usize,
        request_limit: usize,
    ) -> Self {
        Self {
            cluster,
            version,
            now_ms: clock::unix_ms(),
            inflater,
            batch_limit,
            inflation_left: request_limit,
            ran_out: false,
        }
    }

    fn request(mut self, request: &ProduceRequest) -> Checked {
        let mut commands = Vec::with_capacity(request.topic_data.iter().map(|topic| topic.partition_data.len()).sum());
        let mut response = ProduceResponse::default();
        response.responses.reserve_exact(request.topic_data.len());
        for sent in &request.topic_data {
            let topic = if self.version >= FIRST_VERSION_WITH_IDS {
                self.cluster.topic_by_id(sent.topic_id).ok_or(ErrorCode::UnknownTopicId)
            } else {
                self.cluster.topic(&sent.name).ok_or(ErrorCode::UnknownTopicOrPartition)
            };
            let topic = topic.map_err(Refusal::from).and_then(|topic| self.topic(&topic, request.acks).map(|()| topic));
            let answer = |data: &PartitionProduceData| {
                let mut answer = PartitionProduceResponse::default().with_index(data.index).with_base_offset(-1);
                match topic.as_ref().map_err(Clone::clone).and_then(|topic| Ok((topic, self.partition(topic, data)?))) {
                    Ok((topic, command)) => {
                        commands.push(command);
                        answer.log_append_time_ms = if topic.settings.log_append_time { self.now_ms } else { -1 };
                    }
                    Err(refusal) => (answer.error_code, answer.error_message) = (refusal.code.code(), refusal.text()),
                }
                answer
            };
            let partitions = sent.partition_data.iter().map(answer).collect();
            let named = TopicProduceResponse::default().with_name(sent.name.clone()).with_topic_id(sent.topic_id);
            response.responses.push(named.with_partition_responses(partitions));
        }
        Checked { response, commands, ran_out: self.ran_out }
    }

    fn topic(&self, topic: &Topic, acks: i16) -> Result<(), Refusal> {
        if !(-1..=1).contains(&acks) {
            return Err(Refusal::new(ErrorCode::InvalidRequiredAcks, format!("acks is 0, 1 or -1, not {acks}")));
        }
        if topic.is_internal() {
            return Err(Refusal::new(ErrorCode::InvalidTopicException, "only the broker writes to an internal topic"));
        }
        self.cluster.store.health.admit_records()
    }

    fn partition(&mut self, topic: &Topic, data: &PartitionProduceData) -> Result<(ShardId, Command), Refusal> {
        let partition = topic.partition(data.index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let sent = data.records.as_ref().filter(|records| !records.is_empty());
        let sent = sent.ok_or_else(|| Refusal::new(ErrorCode::InvalidRecord, "the partition has no batch"))?;
        check_size(sent, topic)?;
        Ok((partition.shard, Command::Append { to: partition.key, batch: self.batch(topic, sent)? }))
    }

    /// The batch as it will be stored, which is nearly always as it was sent.
    fn batch(&mut self, topic: &Topic, sent: &Bytes) -> Result<Bytes, Refusal> {
        let settings = &topic.settings;
        let unless_replaced = |ms: i64| if settings.log_append_time { i64::MAX } else { ms };
        let rules = Rules {
            require_keys: settings.compact,
            earliest_timestamp: self.now_ms.saturating_sub(unless_replaced(settings.timestamp_before_max_ms)),
            latest_timestamp: self.now_ms.saturating_add(unless_replaced(settings.timestamp_after_max_ms)),
            max_inflated_bytes: self.batch_limit.min(self.inflation_left),
        };
        let refuse = |error: BatchError| Refusal::new(error.code(), error);
        let inflated_before = self.inflater.total_bytes();
        let valid = match batch::validate(sent, &rules, self.inflater) {
            Ok(valid) => valid,
            Err(error) => {
                self.inflation_left -= rules.max_inflated_bytes.min(match error {
                    // The codec may have run up to its limit before it failed.
                    BatchError::Compression(_) => sent.len().saturating_mul(1 << 15),
                    _ => self.inflater.total_bytes().wrapping_sub(inflated_before),
                });
                self.ran_out |= matches!(error, BatchError::Compression(CompressionError::TooLarge { .. }));
                return Err(refuse(error));
            }
        };
        let (header, codec) = (valid.header, valid.header.codec().map_err(refuse)?);
        if codec != Codec::None {
            self.inflation_left -= valid.records.len();
        }
        if codec == Codec::Zstd && self.version < 7 {
            return Err(Refusal::new(ErrorCode::UnsupportedCompressionType, "zstd needs version 7 of Produce"));
        }
        if header.is_transactional() {
            return Err(Refusal::new(ErrorCode::InvalidTxnState, "this broker does not support transactions"));
        }

        let max_timestamp = if settings.log_append_time { self.now_ms } else { valid.max_timestamp };
        let times_are_right =
            (header.max_timestamp, header.has_log_append_time()) == (max_timestamp, settings.log_append_time);
        let mut stored = match settings.compression.filter(|&wanted| wanted != codec) {
            Some(wanted) => batch::rewrite(header, wanted, valid.records).map_err(refuse)?,
            None if times_are_right => return Ok(sent.clone()),
            None => sent.to_vec(),
        };
        check_size(&stored, topic)?;
        batch::set_max_timestamp(&mut stored, max_timestamp, settings.log_append_time);
        Ok(stored.into())
    }
}

fn check_size(batch: &[u8], topic: &Topic) -> Result<(), Refusal> {
    let (size, limit) = (batch.len(), topic.settings.max_message_bytes);
    if size > limit {
        return Err(Refusal::new(
            ErrorCode::MessageTooLarge,
            format!("the batch has {size} bytes, and max.message.bytes is {limit}"),
        ));
    }
    Ok(())
}
