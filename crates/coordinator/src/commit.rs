//! OffsetCommit, versions 2 to 9, and TxnOffsetCommit, versions 0 to 6. Topics go by their names.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::{BatchBuilder, HEADER_BYTES, Producer};
use ordlog_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use ordlog_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use ordlog_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use crate::record::{self, Key, OffsetValue, fits};
use crate::{Caller, Coordinator, Now, code};

/// Every record repeats the group's name, so without a bound a small request could ask for gigabytes.
const MAX_BATCH_BYTES: usize = 16 << 20;

/// No less than a record takes besides its group, topic and metadata.
const RECORD_OVERHEAD_BYTES: usize = 56;

/// Whom a commit claims to come from.
pub struct Committer<'a> {
    pub group: &'a str,
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// Or its member epoch.
    pub generation: i32,
    pub version: i16,
    pub is_transactional: bool,
}

impl Committer<'_> {
    /// Older producers cannot name a member. Only their producer epoch fences them.
    pub fn is_anonymous_transaction(&self) -> bool {
        self.is_transactional && self.generation < 0 && self.member_id.is_empty() && self.instance_id.is_none()
    }

    /// Whether the client knows GROUP_ID_NOT_FOUND and STALE_MEMBER_EPOCH as answers to this request.
    fn knows_newer_errors(&self) -> bool {
        self.version >= if self.is_transactional { 6 } else { 9 }
    }
}

/// One partition of a request.
struct Wish<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    leader_epoch: i32,
    metadata: &'a str,
}

/// Both requests have these fields, in types of their own.
macro_rules! wish {
    ($topic:expr, $commit:expr) => {
        Wish {
            topic: &$topic.name,
            partition: $commit.partition_index,
            offset: $commit.committed_offset,
            leader_epoch: $commit.committed_leader_epoch,
            metadata: $commit.committed_metadata.as_deref().unwrap_or_default(),
        }
    };
}

/// The batch of one request.
struct Draft<'a, E> {
    group: &'a str,
    admitted: Result<(), ErrorCode>,
    exists: E,
    max_metadata_bytes: usize,
    unix_ms: i64,
    expires_at_ms: Option<i64>,
    scratch: &'a mut (Vec<u8>, Vec<u8>),
    batch: BatchBuilder,
}

impl<E: Fn(&str, i32) -> bool> Draft<'_, E> {
    /// Gives the partition's error code.
    fn add(&mut self, Wish { topic, partition, offset, leader_epoch, metadata }: Wish<'_>) -> i16 {
        let outcome = if !fits(topic) || !(self.exists)(topic, partition) {
            Err(ErrorCode::UnknownTopicOrPartition)
        } else if metadata.len() > self.max_metadata_bytes || !fits(metadata) {
            self.admitted.and(Err(ErrorCode::OffsetMetadataTooLarge))
        } else {
            self.admitted
        };
        if outcome.is_ok() {
            let ((key, value), committed_at_ms, expires_at_ms) = (&mut *self.scratch, self.unix_ms, self.expires_at_ms);
            Key::Offset { group: self.group, topic, partition }.write(key);
            OffsetValue { offset, leader_epoch, metadata, committed_at_ms, expires_at_ms }.write(value);
            self.batch.push(self.unix_ms, Some(key), Some(value));
        }
        code(outcome)
    }

    fn finish(self, producer: Producer) -> Option<Vec<u8>> {
        (self.batch.record_count() > 0).then(|| record::finish_as(self.batch, producer))
    }
}

impl Coordinator {
    /// Gives the batch to journal, if anything was accepted, and the reply to send once that is stored.
    pub fn commit(
        &mut self,
        now: Now,
        caller: &Caller<'_>,
        request: &OffsetCommitRequest,
        exists: impl Fn(&str, i32) -> bool,
    ) -> (OffsetCommitResponse, Option<Vec<u8>>) {
        let committer = Committer {
            group: &request.group_id,
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id_or_member_epoch,
            version: caller.version,
            is_transactional: false,
        };
        let wishes = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| wish!(topic, it)));
        let mut draft = self.draft(now, &committer, wishes, exists);
        draft.expires_at_ms =
            (request.retention_time_ms != -1).then(|| now.unix_ms.saturating_add(request.retention_time_ms));
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|commit| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(commit.partition_index)
                    .with_error_code(draft.add(wish!(topic, commit)))
            });
            OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        (OffsetCommitResponse::default().with_topics(topics.collect()), draft.finish(Producer::ANONYMOUS))
    }

    /// As [`commit`](Self::commit), but the batch is transactional, and its records go to
    /// [`replay_pending`](Self::replay_pending). Whether the producer and its transaction are current is not checked.
    pub fn commit_in_transaction(
        &mut self,
        now: Now,
        caller: &Caller<'_>,
        request: &TxnOffsetCommitRequest,
        exists: impl Fn(&str, i32) -> bool,
    ) -> (TxnOffsetCommitResponse, Option<Vec<u8>>) {
        let committer = Committer {
            group: &request.group_id,
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id_or_member_epoch,
            version: caller.version,
            is_transactional: true,
        };
        let wishes = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| wish!(topic, it)));
        let mut draft = self.draft(now, &committer, wishes, exists);
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|commit| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(commit.partition_index)
                    .with_error_code(draft.add(wish!(topic, commit)))
            });
            let answer = TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone());
            answer.with_topic_id(topic.topic_id).with_partitions(partitions.collect())
        });
        let (id, epoch) = (request.producer_id.0, request.producer_epoch);
        let producer = Producer { id, epoch, base_sequence: -1, transactional: true };
        (TxnOffsetCommitResponse::default().with_topics(topics.collect()), draft.finish(producer))
    }

    fn draft<'a, E: Fn(&str, i32) -> bool>(
        &'a mut self,
        now: Now,
        committer: &Committer<'a>,
        wishes: impl Iterator<Item = Wish<'a>> + Clone,
        exists: E,
    ) -> Draft<'a, E> {
        let group = committer.group;
        let sizes = wishes.clone().map(|it| RECORD_OVERHEAD_BYTES + group.len() + it.topic.len() + it.metadata.len());
        let size = sizes.fold(HEADER_BYTES, usize::saturating_add);
        let partitions = wishes.map(|it| (it.topic, it.partition)).filter(|&(topic, index)| exists(topic, index));
        let admitted = self.admit_commit(now, committer, partitions).and(match size {
            ..=MAX_BATCH_BYTES => Ok(()),
            _ => Err(ErrorCode::InvalidCommitOffsetSize),
        });
        Draft {
            group,
            admitted,
            exists,
            max_metadata_bytes: self.limits.max_metadata_bytes,
            unix_ms: now.unix_ms,
            expires_at_ms: None,
            scratch: &mut self.scratch,
            batch: BatchBuilder::with_capacity(if admitted.is_ok() { size } else { 0 }),
        }
    }

    fn admit_commit<'a>(
        &mut self,
        now: Now,
        committer: &Committer<'_>,
        partitions: impl Iterator<Item = (&'a str, i32)>,
    ) -> Result<(), ErrorCode> {
        let name = committer.group;
        // A commit only ever puts a deadline off, so the group's wakeup stays good.
        if let Some(group) = self.live.get_mut(name.as_bytes()) {
            group.admit_commit(now, committer)
        } else if let Some(group) = self.consumer_groups.get(name.as_bytes()) {
            match group.admit_commit(committer, partitions) {
                Err(ErrorCode::StaleMemberEpoch) if !committer.knows_newer_errors() => {
                    Err(ErrorCode::IllegalGeneration)
                }
                outcome => outcome,
            }
        } else if !fits(name) || name.is_empty() && committer.is_transactional {
            Err(ErrorCode::InvalidGroupId)
        } else if committer.generation < 0 {
            Ok(())
        } else if self.knows(name) {
            Err(ErrorCode::UnknownMemberId)
        } else if committer.knows_newer_errors() {
            Err(ErrorCode::GroupIdNotFound)
        } else {
            Err(ErrorCode::IllegalGeneration)
        }
    }
}
