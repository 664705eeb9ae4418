//! From version 4, one request can ask for many keys.

use ordlog_protocol::messages::find_coordinator_response::Coordinator;
use ordlog_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::api::Client;

const GROUP: i8 = 0;

pub async fn handle(client: &Client<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let found = if request.key_type == GROUP {
        Coordinator::default()
            .with_node_id(client.broker_id())
            .with_host(client.endpoint.host.clone())
            .with_port(client.endpoint.port)
            .with_error_message(None)
    } else {
        Coordinator::default()
            .with_node_id((-1).into())
            .with_port(-1)
            .with_error_code(ErrorCode::InvalidRequest.code())
            .with_error_message(Some(StrBytes::from_static_str(
                "this broker supports neither transactions nor share groups",
            )))
    };
    if client.version >= 4 {
        let coordinators = request.coordinator_keys.into_iter().map(|key| found.clone().with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    FindCoordinatorResponse::default()
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
}
