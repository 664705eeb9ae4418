use ordlog_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::NOT_STORED;
use crate::api::Client;

pub async fn handle(client: &Client<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let host = client.node.groups.host(&request.group_id);
    let (response, receipt) = host.run(|coordinator, _| {
        let (response, forget) =
            coordinator.delete_offsets(&request, |topic, index| client.cluster.has_partition(topic, index));
        (response, host.forget(forget.into_iter().collect()))
    });
    match receipt.outcome().await {
        Ok(_) => response,
        Err(_) => OffsetDeleteResponse::default().with_error_code(NOT_STORED.code()),
    }
}
