//! From version 4, one request can ask for many keys.

use ordlog_protocol::messages::find_coordinator_response::Coordinator;
use ordlog_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::api::Client;
use crate::cluster::Topology;
use crate::error::Refusal;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn handle(client: &Client<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let topology = client.topology().await;
    let find = |key: StrBytes| {
        let none = || Coordinator::default().with_node_id((-1).into()).with_port(-1);
        let refused = |refusal: Refusal| none().with_error_code(refusal.code.code()).with_error_message(refusal.text());
        locate(client, &topology, request.key_type, &key).unwrap_or_else(refused).with_key(key)
    };
    if client.version >= 4 {
        let coordinators = request.coordinator_keys.iter().cloned().map(find);
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    let found = find(request.key.clone());
    FindCoordinatorResponse::default()
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
}

fn locate(client: &Client, topology: &Topology, key_type: i8, key: &str) -> Result<Coordinator, Refusal> {
    let shard = match key_type {
        GROUP => client.node.groups.host(key)?.shard(),
        TRANSACTION => client.cluster.transaction_shard(key),
        _ => {
            return Err(Refusal::new(ErrorCode::InvalidRequest, "this broker has no share groups"));
        }
    };
    let broker = topology.leader(shard).ok_or(ErrorCode::CoordinatorNotAvailable)?;
    Ok(Coordinator::default()
        .with_node_id(broker.id.into())
        .with_host(broker.endpoint.host.clone())
        .with_port(broker.endpoint.port)
        .with_error_message(None))
}
