use ordlog_protocol::messages::*;

use super::world::{World, show};
use crate::wire::text;

/// The transactional id, the producer id and the epoch, of which one may be wrong.
fn identity(world: &mut World) -> (TransactionalId, ProducerId, i16) {
    let (id, epoch) = (world.transactor.id, world.transactor.epoch);
    let (id, epoch) = world.mostly((id, epoch), &[(id, (epoch - 1).max(0)), (id, epoch + 1), (id + 100_000, epoch)]);
    (world.id(), id.into(), epoch)
}

pub fn init(world: &mut World, version: i16) -> String {
    let (name, id, epoch) = identity(world);
    let mut request = InitProducerIdRequest::default()
        .with_transactional_id(world.mostly(Some(name), &[None]))
        .with_transaction_timeout_ms(world.mostly(600_000, &[0, i32::MAX]));
    if version >= 3 && world.random.bool() {
        (request.producer_id, request.producer_epoch) = (id, world.mostly(epoch, &[-1]));
    }
    let reply = world.write_slowly(version, &request);
    if reply.error_code == 0 && request.transactional_id == Some(text(&world.name)) {
        (world.transactor.id, world.transactor.epoch) = (*reply.producer_id, reply.producer_epoch);
    }
    show(reply)
}

pub fn add(world: &mut World, version: i16) -> String {
    let (name, id, epoch) = identity(world);
    let topic = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default().with_name(world.topic().0);
    let request = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(name)
        .with_v3_and_below_producer_id(id)
        .with_v3_and_below_producer_epoch(epoch)
        .with_v3_and_below_topics(vec![topic.with_partitions(world.mostly(vec![0], &[vec![0, 1], vec![0, 9]]))]);
    let mut reply = world.write(version, &request);
    reply
        .results_by_topic_v3_and_below
        .iter_mut()
        .for_each(|it| it.results_by_partition.sort_by_key(|it| it.partition_index));
    show(reply)
}

pub fn add_offsets(world: &mut World, version: i16) -> String {
    let (name, id, epoch) = identity(world);
    let request =
        AddOffsetsToTxnRequest::default().with_transactional_id(name).with_producer_id(id).with_producer_epoch(epoch);
    show(world.write(version, &request.with_group_id(world.group.id.clone())))
}

pub fn commit_offsets(world: &mut World, version: i16) -> String {
    let (name, id, epoch) = identity(world);
    let partition = txn_offset_commit_request::TxnOffsetCommitRequestPartition::default()
        .with_partition_index(world.partition())
        .with_committed_offset(world.random.i64(10..20));
    let topic = txn_offset_commit_request::TxnOffsetCommitRequestTopic::default().with_name(world.topic().0);
    let mut request = TxnOffsetCommitRequest::default()
        .with_transactional_id(name)
        .with_producer_id(id)
        .with_producer_epoch(epoch)
        .with_group_id(world.group.id.clone())
        .with_topics(vec![topic.with_partitions(vec![partition])]);
    if version >= 3 && world.random.bool() {
        request.member_id = world.member.id.clone();
        request.generation_id_or_member_epoch = world.member.generation + world.mostly(0, &[1]);
    }
    show(world.write(version, &request))
}

pub fn end(world: &mut World, version: i16) -> String {
    let (name, id, epoch) = identity(world);
    let request = EndTxnRequest::default().with_transactional_id(name).with_producer_id(id).with_producer_epoch(epoch);
    let request = request.with_committed(world.random.bool());
    let reply = world.write_slowly(version, &request);
    if reply.error_code == 0 && version >= 5 {
        (world.transactor.id, world.transactor.epoch) = (*reply.producer_id, reply.producer_epoch);
    }
    show(reply)
}

pub fn describe(world: &mut World, version: i16) -> String {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![world.id()]);
    let mut reply = world.read(version, &request);
    reply.transaction_states[0].topics.sort_by_key(|topic| topic.topic.clone());
    reply.transaction_states[0].topics.iter_mut().for_each(|topic| topic.partitions.sort_unstable());
    show(reply)
}

pub fn list(world: &mut World, version: i16) -> String {
    let mut request = ListTransactionsRequest::default().with_producer_id_filters(vec![world.transactor.id.into()]);
    request
        .state_filters
        .extend(world.random.bool().then(|| text(world.any(&["Ongoing", "Empty", "CompleteCommit", "odd"]))));
    if version >= 1 {
        request.duration_filter = world.mostly(-1, &[1_000_000]);
    }
    if version >= 2 {
        request.transactional_id_pattern = world.any(&[None, Some("case.*"), Some("case"), Some("(")]).map(text);
    }
    show(world.read(version, &request))
}
