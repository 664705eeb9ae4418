//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::*;
use tokio::sync::oneshot;

use crate::api::Client;

/// For a wait that was cut short, as when the broker stops.
const INTERRUPTED: ErrorCode = ErrorCode::NotCoordinator;

pub async fn join(client: &Client<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let host = client.node.groups.host(&request.group_id);
    let (waiter, response) = host.joins.park();
    host.run(|coordinator, now| coordinator.join(now, &client.caller(), request, waiter));
    wait(client, response).await.unwrap_or_else(|| JoinGroupResponse::default().with_error_code(INTERRUPTED.code()))
}

pub async fn sync(client: &Client<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let host = client.node.groups.host(&request.group_id);
    let (waiter, response) = host.syncs.park();
    host.run(|coordinator, now| coordinator.sync(now, &client.caller(), request, waiter));
    wait(client, response).await.unwrap_or_else(|| SyncGroupResponse::default().with_error_code(INTERRUPTED.code()))
}

pub async fn heartbeat(client: &Client<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    client.node.groups.host(&request.group_id).run(|coordinator, now| coordinator.heartbeat(now, &request))
}

pub async fn leave(client: &Client<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    client
        .node
        .groups
        .host(&request.group_id)
        .run(|coordinator, now| coordinator.leave(now, &client.caller(), &request))
}

async fn wait<R>(client: &Client<'_>, response: oneshot::Receiver<R>) -> Option<R> {
    tokio::select! {
        biased;
        response = response => response.ok(),
        () = client.gone() => None,
    }
}
