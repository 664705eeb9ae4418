//! OffsetCommit, versions 2 to 9.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::{BatchBuilder, HEADER_BYTES};
use ordlog_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use ordlog_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use crate::record::{self, Key, OffsetValue, fits};
use crate::{Caller, Coordinator, Now, code};

/// Every record repeats the group's name, so without a bound a small request could ask for gigabytes.
const MAX_BATCH_BYTES: usize = 16 << 20;

/// No less than a record takes besides its group, topic and metadata.
const RECORD_OVERHEAD_BYTES: usize = 56;

impl Coordinator {
    /// Gives the batch to journal, if anything was accepted, and the reply to send once that is stored.
    pub fn commit(
        &mut self,
        now: Now,
        caller: &Caller<'_>,
        request: &OffsetCommitRequest,
        exists: impl Fn(&str, i32) -> bool,
    ) -> (OffsetCommitResponse, Option<Vec<u8>>) {
        let size = batch_size(request);
        let admitted = self.admit_commit(now, caller, request).and(match size {
            ..=MAX_BATCH_BYTES => Ok(()),
            _ => Err(ErrorCode::InvalidCommitOffsetSize),
        });
        let mut batch = BatchBuilder::with_capacity(if admitted.is_ok() { size } else { 0 });
        let max_metadata_bytes = self.limits.max_metadata_bytes;
        let expires_at_ms =
            (request.retention_time_ms != -1).then(|| now.unix_ms.saturating_add(request.retention_time_ms));
        let (key, value) = &mut self.scratch;

        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|commit| {
                let partition = commit.partition_index;
                let metadata = commit.committed_metadata.as_deref().unwrap_or_default();
                let outcome = if !fits(&topic.name) || !exists(&topic.name, partition) {
                    Err(ErrorCode::UnknownTopicOrPartition)
                } else if metadata.len() > max_metadata_bytes || !fits(metadata) {
                    admitted.and(Err(ErrorCode::OffsetMetadataTooLarge))
                } else {
                    admitted
                };
                if outcome.is_ok() {
                    let (offset, leader_epoch) = (commit.committed_offset, commit.committed_leader_epoch);
                    Key::Offset { group: &request.group_id, topic: &topic.name, partition }.write(key);
                    OffsetValue { offset, leader_epoch, metadata, committed_at_ms: now.unix_ms, expires_at_ms }
                        .write(value);
                    batch.push(now.unix_ms, Some(key), Some(value));
                }
                OffsetCommitResponsePartition::default().with_partition_index(partition).with_error_code(code(outcome))
            });
            OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        let response = OffsetCommitResponse::default().with_topics(topics.collect());
        (response, (batch.record_count() > 0).then(|| record::finish(batch)))
    }

    fn admit_commit(&mut self, now: Now, caller: &Caller<'_>, request: &OffsetCommitRequest) -> Result<(), ErrorCode> {
        let name = request.group_id.as_str();
        // A commit only ever puts a deadline off, so the group's wakeup stays good.
        if let Some(group) = self.live.get_mut(name.as_bytes()) {
            group.admit_commit(now, request)
        } else if !fits(name) {
            Err(ErrorCode::InvalidGroupId)
        } else if request.generation_id_or_member_epoch < 0 {
            Ok(())
        } else if self.knows(name) {
            Err(ErrorCode::UnknownMemberId)
        } else if caller.version >= 9 {
            Err(ErrorCode::GroupIdNotFound)
        } else {
            Err(ErrorCode::IllegalGeneration)
        }
    }
}

fn batch_size(request: &OffsetCommitRequest) -> usize {
    let records = request.topics.iter().flat_map(|topic| {
        let fixed = RECORD_OVERHEAD_BYTES + request.group_id.len() + topic.name.len();
        topic.partitions.iter().map(move |commit| fixed + commit.committed_metadata.as_deref().map_or(0, str::len))
    });
    records.fold(HEADER_BYTES, usize::saturating_add)
}
