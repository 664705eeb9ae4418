//! A transactional producer that does only what it is told, and a reader of committed records.

use std::collections::{BTreeMap, BTreeSet};

use ordlog_protocol::ErrorCode::{self, *};
use ordlog_protocol::batch::{self, Producer};
use ordlog_protocol::compression::{Codec, Inflater};
use ordlog_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use ordlog_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use ordlog_protocol::messages::*;

use crate::group::Group;
use crate::records::keyed;
use crate::topic::{FETCH, Topic, fetched, produced};
use crate::wire::{Wire, eventually, outcome, text};

#[derive(Clone)]
pub struct Transactor {
    pub name: String,
    pub id: i64,
    pub epoch: i16,
    /// KIP-890's protocol.
    pub is_new: bool,
    sequences: BTreeMap<(String, i32), i32>,
}

/// Kafka turns requests away while it loads, and while it writes markers.
#[track_caller]
fn patiently<T>(mut attempt: impl FnMut() -> Result<T, ErrorCode>) -> Result<T, ErrorCode> {
    let mut last = None;
    let is_passing = |error: &ErrorCode| {
        matches!(error, ConcurrentTransactions | CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator)
    };
    eventually("the coordinator is free", || !last.insert(attempt()).as_ref().is_err_and(is_passing));
    last.unwrap()
}

impl Transactor {
    pub fn init(wire: &mut Wire, name: &str, is_new: bool, timeout_ms: i32) -> Result<Self, ErrorCode> {
        wire.call(3, &FindCoordinatorRequest::default().with_key(text(name)).with_key_type(1));
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(name)))
            .with_transaction_timeout_ms(timeout_ms);
        let reply = patiently(|| {
            let reply = wire.call(5, &request);
            outcome(reply.error_code).map(|()| reply)
        })?;
        Ok(Self {
            name: name.into(),
            id: *reply.producer_id,
            epoch: reply.producer_epoch,
            is_new,
            sequences: BTreeMap::new(),
        })
    }

    pub fn add(&self, wire: &mut Wire, topic: &Topic, partition: i32) -> Result<(), ErrorCode> {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.name))
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic]);
        patiently(|| {
            outcome(
                wire.call(3, &request).results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code,
            )
        })
    }

    /// Adds the partition first, where the protocol needs that.
    pub fn send(
        &mut self,
        wire: &mut Wire,
        topic: &Topic,
        partition: i32,
        key: &str,
        value: &str,
    ) -> Result<i64, ErrorCode> {
        if !self.is_new {
            self.add(wire, topic, partition)?;
        }
        self.send_only(wire, topic, partition, key, value)
    }

    pub fn send_only(
        &mut self,
        wire: &mut Wire,
        topic: &Topic,
        partition: i32,
        key: &str,
        value: &str,
    ) -> Result<i64, ErrorCode> {
        let sequence = self.sequences.entry((topic.name.clone(), partition)).or_default();
        let producer = Producer { id: self.id, epoch: self.epoch, base_sequence: *sequence, transactional: true };
        let request = topic.produce_request(&[(partition, &keyed(Codec::None, producer, &[(key, Some(value))]))]);
        let (request, version) =
            (request.with_transactional_id(Some(text(&self.name))), if self.is_new { 12 } else { 9 });
        patiently(|| produced(&wire.call(version, &request))[0]).inspect(|_| *sequence += 1)
    }

    pub fn commit_offset(&self, wire: &mut Wire, group: &Group, topic: &Topic, offset: i64) -> Result<(), ErrorCode> {
        let add = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&self.name))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.id.clone());
        if !self.is_new {
            patiently(|| outcome(wire.call(3, &add).error_code))?;
        }
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.name))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.id.clone())
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]),
            ]);
        patiently(|| outcome(wire.call(if self.is_new { 5 } else { 3 }, &request).topics[0].partitions[0].error_code))
    }

    pub fn end(&mut self, wire: &mut Wire, commits: bool) -> Result<(), ErrorCode> {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(&self.name))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commits);
        patiently(|| {
            let reply = wire.call(if self.is_new { 5 } else { 3 }, &request);
            if reply.error_code == 0 && self.is_new {
                (self.id, self.epoch, self.sequences) = (*reply.producer_id, reply.producer_epoch, BTreeMap::new());
            }
            outcome(reply.error_code)
        })
    }
}

/// The values that a `read_committed` consumer gets from an offset on, with at most `step_bytes` in each fetch.
pub fn read_committed(wire: &mut Wire, topic: &Topic, partition: i32, mut offset: i64, step_bytes: i32) -> Vec<String> {
    let (mut values, mut inflater) = (Vec::new(), Inflater::default());
    loop {
        let mut request = topic.fetch_request(&[(partition, offset)]).with_isolation_level(1);
        request.topics[0].partitions[0].partition_max_bytes = step_bytes;
        let reply = fetched(wire.call(FETCH, &request)).remove(0);
        assert_eq!(outcome(reply.error_code), Ok(()));
        if offset >= reply.last_stable_offset {
            assert!(reply.records.unwrap().is_empty());
            return values;
        }
        let (mut listed, mut hidden, from) = (reply.aborted_transactions.unwrap(), BTreeSet::new(), offset);
        for batch in batch::batches(reply.records.as_ref().unwrap()).map_while(Result::ok) {
            let header = batch.header;
            hidden.extend(listed.extract_if(.., |it| it.first_offset < header.next_offset()).map(|it| *it.producer_id));
            for record in batch.records(&mut inflater, 1 << 20).unwrap().map(Result::unwrap) {
                if header.is_control() && record.key == Some(&[0; 4]) {
                    hidden.remove(&header.producer_id);
                } else if !(header.is_control() || header.is_transactional() && hidden.contains(&header.producer_id)) {
                    values.push(String::from_utf8(record.value.unwrap().to_vec()).unwrap());
                }
            }
            offset = header.next_offset();
        }
        assert!(
            offset > from && offset <= reply.last_stable_offset,
            "a reader is stuck at {from}, or has gone too far"
        );
    }
}
