//! AddPartitionsToTxn and AddOffsetsToTxn, which only the older protocol needs. Later versions of the first are for
//! Kafka's brokers among themselves.

use ordlog_coordinator::transactions::Producer;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::add_partitions_to_txn_response::*;
use ordlog_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest};

use super::{code, producer};
use crate::api::Client;
use crate::shard::Target;
use crate::transactions::Enlistment;

pub async fn partitions(client: &Client<'_>, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let find = |topic: &str, index| client.cluster.partition(topic, index).map(|it| (it.shard, it.key));
    let topics = &request.v3_and_below_topics;
    let found = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| find(&topic.name, index)));
    // All are added, or none.
    let outcome = match found.collect() {
        Ok(partitions) => {
            let producer = producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
            add(client, &request.v3_and_below_transactional_id, producer, partitions).await
        }
        Err(_) => Err(ErrorCode::OperationNotAttempted),
    };
    let results = topics.iter().map(|topic| {
        let result = |&index: &i32| {
            let error_code = code(&find(&topic.name, index).and(outcome), client.version >= 2);
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(error_code)
        };
        let results = topic.partitions.iter().map(result).collect();
        AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone()).with_results_by_partition(results)
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
}

pub async fn offsets(client: &Client<'_>, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let producer = producer(request.producer_id, request.producer_epoch);
    let outcome = match client.node.groups.host(&request.group_id) {
        Ok(host) => add(client, &request.transactional_id, producer, vec![host.target()]).await,
        Err(error) => Err(error),
    };
    AddOffsetsToTxnResponse::default().with_error_code(code(&outcome, client.version >= 2))
}

async fn add(client: &Client<'_>, id: &str, producer: Producer, partitions: Vec<Target>) -> Result<u64, ErrorCode> {
    client.node.cluster.enlist_here(Enlistment { id: id.to_owned(), producer, partitions, adds: true }).await
}
