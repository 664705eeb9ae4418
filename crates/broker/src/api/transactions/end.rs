//! From version 5, each end gives the producer a new epoch. The reply comes once the markers are written, unless a
//! partition's leader keeps them waiting.

use ordlog_coordinator::transactions::{Action, is_last_epoch};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::{code, producer};
use crate::api::Client;

pub async fn handle(client: &Client<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let (cluster, renews_epoch) = (&client.node.cluster, client.version >= 5);
    let end = async {
        let spare_id = match renews_epoch && is_last_epoch(request.producer_epoch) {
            true => cluster.new_producer_id().await.map_err(|_| ErrorCode::CoordinatorNotAvailable)?,
            false => -1,
        };
        let producer = producer(request.producer_id, request.producer_epoch);
        cluster
            .step(
                &request.transactional_id,
                Action::End { producer, commits: request.committed, renews_epoch, spare_id },
            )
            .await
    };
    let outcome = end.await;
    let mut response = EndTxnResponse::default().with_error_code(code(&outcome, client.version >= 2));
    if let Some(next) = outcome.ok().filter(|_| renews_epoch) {
        (response.producer_id, response.producer_epoch) = (next.first.into(), next.epoch);
    }
    response
}
