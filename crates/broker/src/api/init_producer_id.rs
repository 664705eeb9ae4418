use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Client, code_of};

/// As in Kafka, a producer without a transactional id gets a new id even if it names its old one.
pub async fn handle(client: &Client<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        Some(_) => Err(ErrorCode::InvalidRequest),
        None => client.cluster.new_producer_id().await.map_err(|_| ErrorCode::CoordinatorLoadInProgress),
    };
    InitProducerIdResponse::default()
        .with_error_code(code_of(&id))
        .with_producer_id(id.unwrap_or(-1).into())
        .with_producer_epoch(if id.is_ok() { 0 } else { -1 })
}
