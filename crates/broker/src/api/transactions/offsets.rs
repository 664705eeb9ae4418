//! TxnOffsetCommit. From version 3 it names the member, and from 5 it adds the group to the transaction by itself.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::TxnOffsetCommitRequest;
use ordlog_protocol::messages::txn_offset_commit_response::*;

use super::producer;
use crate::api::Client;
use crate::api::groups::{host_with_room, not_stored};
use crate::api::rules::Refusable;
use crate::store::UNWRITTEN_BUDGET;
use crate::transactions::Enlistment;

pub async fn handle(client: &Client<'_>, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    commit(client, &request).await.unwrap_or_else(|error| {
        let error = match error {
            ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
            ErrorCode::InvalidTxnState if client.version >= 4 => ErrorCode::TransactionAbortable,
            ErrorCode::ConcurrentTransactions => ErrorCode::CoordinatorLoadInProgress,
            other => other,
        };
        TxnOffsetCommitResponse::default()
            .with_topics(request.topics.iter().map(|topic| topic.refused(error)).collect())
    })
}

async fn commit(client: &Client<'_>, request: &TxnOffsetCommitRequest) -> Result<TxnOffsetCommitResponse, ErrorCode> {
    let (cluster, host) = (&client.node.cluster, host_with_room(client, &request.group_id, false)?);
    if !host.is_serving() {
        return Err(ErrorCode::NotCoordinator);
    }
    if cluster.store.unwritten_bytes() >= 4 * UNWRITTEN_BUDGET {
        return Err(ErrorCode::CoordinatorNotAvailable);
    }
    let enlistment = Enlistment {
        id: request.transactional_id.to_string(),
        producer: producer(request.producer_id, request.producer_epoch),
        partitions: vec![host.target()],
        adds: client.version >= 5,
    };
    // The client would look for another coordinator of the group, where it is the transaction's that is away.
    let away = |error| if error == ErrorCode::NotCoordinator { ErrorCode::CoordinatorLoadInProgress } else { error };
    let serial = cluster.enlist(enlistment).await.map_err(away)?;
    let (response, receipt) = host.run(|coordinator, now| {
        let exists = |topic: &str, index| cluster.has_partition(topic, index);
        let (response, batch) = coordinator.commit_in_transaction(now, &client.caller(), request, exists);
        (response, batch.map(|batch| host.append_in_transaction(batch, serial)))
    })?;
    let Some(receipt) = receipt else { return Ok(response) };
    receipt.outcome().await.map(|_| response).map_err(|error| match error {
        ErrorCode::InvalidProducerEpoch | ErrorCode::InvalidTxnState => error,
        other => not_stored(other),
    })
}
