//! From version 1, a client says whether it thinks that it has reached a broker or a controller.

use ordlog_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use ordlog_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::api::Client;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

/// The bits of create, alter, describe, cluster action, describe configs, alter configs and idempotent write.
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub async fn handle(client: &Client<'_>, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let is_known = request.endpoint_type == CONTROLLERS;
        let error = if is_known { ErrorCode::MismatchedEndpointType } else { ErrorCode::UnsupportedEndpointType };
        let message = StrBytes::from_static_str("This is a broker: give its address as a bootstrap server.");
        return response.with_error_code(error.code()).with_error_message(Some(message));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    let broker = DescribeClusterBroker::default()
        .with_broker_id(client.broker_id())
        .with_host(client.endpoint.host.clone())
        .with_port(client.endpoint.port)
        .with_rack(client.cluster.settings.rack.clone().map(Into::into));
    response
        .with_cluster_id(client.cluster.store.cluster_id().to_owned().into())
        .with_controller_id(client.broker_id())
        .with_brokers(vec![broker])
}
