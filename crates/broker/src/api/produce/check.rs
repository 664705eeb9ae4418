//! Turns a request's batches into commands, or into the errors of its reply.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::{self, BatchError, Header, Rules, Validated};
use ordlog_protocol::compression::{Codec, CompressionError, Inflater};
use ordlog_protocol::extension::PLACED_UNDER_TAG;
use ordlog_protocol::messages::produce_request::PartitionProduceData;
use ordlog_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use ordlog_protocol::messages::{ProduceRequest, ProduceResponse};
use smallvec::SmallVec;

use crate::census::Counted;
use crate::cluster::{Cluster, Topic};
use crate::error::Refusal;
use crate::growth::producers::{Suspects, check_declared};
use crate::shard::{COPIES, Command, Placement, ShardId};
use crate::watch::producers::Glimpse;

const FIRST_VERSION_WITH_IDS: i16 = 13;

/// One pass over a request's batches.
pub struct Check<'a> {
    cluster: &'a Cluster,
    version: i16,
    now_ms: i64,
    inflater: &'a mut Inflater,
    batch_limit: usize,
    inflation_left: usize,
    ran_out: bool,
    needs_every_replica: bool,
    is_transactional: bool,
    keys: Keys,
    glimpse: Glimpse,
    keys_to_look_at: u32,
}

/// What has been seen of a stock producer's keys.
#[derive(Default)]
struct Keys {
    suspects: Suspects,
    /// Set if the current topic has any: whether one is a straggler.
    in_topic: Option<bool>,
}

/// What a request has sent to one topic.
pub struct Sent {
    pub topic: Arc<Topic>,
    /// Set if a stock producer sent keys: whether any is a straggler.
    pub has_stragglers: Option<bool>,
    pub glimpse: Glimpse,
}

pub struct Checked {
    pub response: ProduceResponse,
    pub commands: Vec<(ShardId, Command)>,
    /// A batch was refused for what it inflates to.
    pub ran_out: bool,
    /// A topic asks for more than a majority.
    pub needs_every_replica: bool,
    /// Some of the commands must still be tied to their transaction.
    pub is_transactional: bool,
    pub suspects: Suspects,
    pub keys_to_look_at: u32,
    pub topics: SmallVec<[Sent; 1]>,
}

impl<'a> Check<'a> {
    pub fn new(
        cluster: &'a Cluster,
        version: i16,
        now_ms: i64,
        inflater: &'a mut Inflater,
        batch_limit: usize,
        request_limit: usize,
    ) -> Self {
        Self {
            cluster,
            version,
            now_ms,
            inflater,
            batch_limit,
            inflation_left: request_limit,
            ran_out: false,
            needs_every_replica: false,
            is_transactional: false,
            keys: Keys::default(),
            glimpse: Glimpse::default(),
            keys_to_look_at: 0,
        }
    }

    pub fn request(mut self, request: &ProduceRequest, suspects: Suspects, keys_to_look_at: u32) -> Checked {
        (self.keys.suspects, self.keys_to_look_at) = (suspects, keys_to_look_at);
        let mut topics = SmallVec::new();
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
                match topic
                    .as_ref()
                    .map_err(Clone::clone)
                    .and_then(|topic| Ok((topic, self.partition(topic, data, request.acks)?)))
                {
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
            let (has_stragglers, glimpse) = (self.keys.in_topic.take(), std::mem::take(&mut self.glimpse));
            topics.extend(topic.ok().map(|topic| Sent { topic, has_stragglers, glimpse }));
        }
        let (suspects, keys_to_look_at) = (self.keys.suspects, self.keys_to_look_at);
        Checked {
            response,
            commands,
            ran_out: self.ran_out,
            needs_every_replica: self.needs_every_replica,
            is_transactional: self.is_transactional,
            suspects,
            keys_to_look_at,
            topics,
        }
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

    fn partition(
        &mut self,
        topic: &Topic,
        data: &PartitionProduceData,
        acks: i16,
    ) -> Result<(ShardId, Command), Refusal> {
        let partition = topic.partition(data.index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        if self.cluster.quorum.is_some() {
            self.replicas(topic, partition.shard, acks).inspect_err(|_| self.cluster.store.health.note_refusal())?;
        }
        let sent = data.records.as_ref().filter(|records| !records.is_empty());
        let sent = sent.ok_or_else(|| Refusal::new(ErrorCode::InvalidRecord, "the partition has no batch"))?;
        check_size(sent, topic)?;
        let (batch, placement) = self.batch(topic, data, sent)?;
        self.cluster.census.admit(Counted::ProducerIds, || {
            let id = Header::parse(&batch).map_or(-1, |header| header.producer_id);
            let known = self.cluster.store.shard(partition.shard).producers(partition.key, |all, _| all.standing(id));
            id < 0 || known.flatten().is_some()
        })?;
        Ok((partition.shard, Command::Append { to: partition.key, batch, placement }))
    }

    fn replicas(&mut self, topic: &Topic, shard: ShardId, acks: i16) -> Result<(), Refusal> {
        self.cluster.epoch(shard)?;
        let (lead, asked) = (self.cluster.lead(shard), if acks == -1 { topic.settings.min_insync_replicas } else { 1 });
        let (in_sync, needed) = (lead.in_sync(), asked.min(COPIES));
        if in_sync < needed && in_sync < self.cluster.roster().copies() {
            let message = format!("{in_sync} replicas are in sync, and min.insync.replicas is {asked}");
            return Err(Refusal::new(ErrorCode::NotEnoughReplicas, message));
        }
        self.needs_every_replica |= needed == COPIES;
        Ok(())
    }

    /// The batch as it will be stored, which is nearly always as it was sent.
    fn batch(
        &mut self,
        topic: &Topic,
        data: &PartitionProduceData,
        sent: &Bytes,
    ) -> Result<(Bytes, Placement), Refusal> {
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
        self.is_transactional |= header.is_transactional();
        let placement = self.keys.place(topic, data, &valid, self.now_ms)?;
        self.glimpse.add(topic, data.index, &valid, &mut self.keys_to_look_at);

        let max_timestamp = if settings.log_append_time { self.now_ms } else { valid.max_timestamp };
        let times_are_right =
            (header.max_timestamp, header.has_log_append_time()) == (max_timestamp, settings.log_append_time);
        let mut stored = match settings.compression.filter(|&wanted| wanted != codec) {
            Some(wanted) => batch::rewrite(header, wanted, valid.records).map_err(refuse)?,
            None if times_are_right => return Ok((sent.clone(), placement)),
            None => sent.to_vec(),
        };
        check_size(&stored, topic)?;
        batch::set_max_timestamp(&mut stored, max_timestamp, settings.log_append_time);
        Ok((stored.into(), placement))
    }
}

impl Keys {
    fn place(
        &mut self,
        topic: &Topic,
        data: &PartitionProduceData,
        batch: &Validated,
        now_ms: i64,
    ) -> Result<Placement, Refusal> {
        if batch.keyed == 0 {
            return Ok(Placement::Unkeyed);
        }
        check_declared(topic, data.index, batch.records)?;
        match data.unknown_tagged_fields.get(&PLACED_UNDER_TAG).and_then(|count| (&count[..]).try_get_i32().ok()) {
            Some(0) => return Ok(Placement::Unkeyed),
            Some(partitions) => return Ok(Placement::Under { partitions }),
            None => {}
        }
        let is_current = |to: i32| to as usize == topic.partitions.len();
        let watched = topic.growths.last().filter(|growth| is_current(growth.to) && growth.is_watched(now_ms));
        let stragglers =
            watched.map_or(0, |growth| self.suspects.count_stragglers(topic, batch.records, data.index, growth));
        *self.in_topic.get_or_insert_default() |= stragglers > 0;
        Ok(Placement::Checked { growth: topic.last_growth(), stragglers })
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
