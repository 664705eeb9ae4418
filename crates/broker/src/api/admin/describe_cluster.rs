//! From version 1, a client says whether it thinks that it has reached a broker or a controller.

use ordlog_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use ordlog_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::access::Resource;
use crate::api::Client;
use crate::cluster::BrokerView;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(client: &Client<'_>, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let is_known = request.endpoint_type == CONTROLLERS;
        let error = if is_known { ErrorCode::MismatchedEndpointType } else { ErrorCode::UnsupportedEndpointType };
        let message = StrBytes::from_static_str("This is a broker: give its address as a bootstrap server.");
        return response.with_error_code(error.code()).with_error_message(Some(message));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = client.rights().operations(Resource::Cluster);
    }
    let topology = client.topology().await;
    let broker = |broker: &BrokerView| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.id.into())
            .with_host(broker.endpoint.host.clone())
            .with_port(broker.endpoint.port)
            .with_rack(broker.rack.clone().map(Into::into))
    };
    response
        .with_cluster_id(client.cluster.store.cluster_id().to_owned().into())
        .with_controller_id(topology.controller().into())
        .with_brokers(topology.brokers.iter().map(broker).collect())
}
