//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::*;
use tokio::sync::oneshot;

use crate::api::Client;
use crate::growth::Seat;

/// For a wait that was cut short, as when the broker stops.
const INTERRUPTED: ErrorCode = ErrorCode::NotCoordinator;

const MOST_SEATS: usize = 1000;

pub async fn join(client: &mut Client<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let (host, seat) = (client.node.groups.host(&request.group_id), Seat::new(&client.id, &request));
    let (waiter, response) = host.joins.park();
    host.run(|coordinator, now| coordinator.join(now, &client.caller(), request, waiter));
    let response = wait(client, response)
        .await
        .unwrap_or_else(|| JoinGroupResponse::default().with_error_code(INTERRUPTED.code()));
    if response.error_code == 0 {
        client.seats.retain(|earlier| earlier.group != seat.group);
        if client.seats.len() < MOST_SEATS {
            client.node.warden.seats.take(&seat);
            client.seats.push(seat);
        }
    }
    response
}

pub async fn sync(client: &Client<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let host = client.node.groups.host(&request.group_id);
    let (waiter, response) = host.syncs.park();
    host.run(|coordinator, now| coordinator.sync(now, &client.caller(), request, waiter));
    match wait(client, response).await {
        // The member fetches as soon as it has its partitions, so the gates must know it by then.
        Some(response) if response.error_code != 0 || client.node.warden.refresh(client.node).await.is_ok() => response,
        _ => SyncGroupResponse::default().with_error_code(INTERRUPTED.code()),
    }
}

pub async fn heartbeat(client: &Client<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    client.node.groups.host(&request.group_id).run(|coordinator, now| coordinator.heartbeat(now, &request))
}

pub async fn leave(client: &mut Client<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    client.seats.retain(|seat| seat.group != request.group_id.0);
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
