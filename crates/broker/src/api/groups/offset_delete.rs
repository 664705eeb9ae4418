use ordlog_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::not_stored;
use crate::api::Client;

pub async fn handle(client: &Client<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let delete = async {
        let host = client.node.groups.host(&request.group_id)?;
        let (response, receipt) = host.run(|coordinator, _| {
            let (response, forget) =
                coordinator.delete_offsets(&request, |topic, index| client.cluster.has_partition(topic, index));
            (response, host.forget(forget.into_iter().collect()))
        })?;
        receipt.outcome().await.map(|_| response).map_err(not_stored)
    };
    delete.await.unwrap_or_else(|error| OffsetDeleteResponse::default().with_error_code(error.code()))
}
