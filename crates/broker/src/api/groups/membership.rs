//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::sync::Arc;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::*;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::host_with_room;
use crate::api::Client;
use crate::growth::Seat;

/// For a wait that was cut short, as when the broker stops.
pub(super) const INTERRUPTED: ErrorCode = ErrorCode::NotCoordinator;

const MOST_SEATS: usize = 1000;

pub async fn join(client: &mut Client<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let (group, began, member_id) = (request.group_id.to_string(), Instant::now(), request.member_id.to_string());
    let parked = host_with_room(client, &group, member_id.is_empty()).and_then(|host| {
        host.run(|coordinator, now| {
            host.joins.park(|waiter| coordinator.join(now, &client.caller(), request, waiter, client))
        })
    });
    let response = wait(client, parked).await.unwrap_or_else(|error| {
        let protocol_name = (client.version < 7).then(Default::default);
        JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_member_id(member_id.into())
            .with_protocol_name(protocol_name)
    });
    if response.error_code == 0 {
        renew_seat(client, &group, &response.member_id, Some(began));
    }
    response
}

pub(super) fn has_seat(client: &Client<'_>, group: &str) -> bool {
    client.seats.iter().any(|seat| seat.member.group == *group)
}

/// `joined` counts only if the connection has no seat in the group yet.
pub(super) fn renew_seat(client: &mut Client<'_>, group: &str, member_id: &str, joined: Option<Instant>) {
    let earlier = client.seats.extract_if(.., |seat| seat.member.group == *group).next();
    take_seat(client, group, member_id, earlier.as_ref().map_or(joined, |earlier| earlier.joined));
}

fn take_seat(client: &mut Client<'_>, group: &str, member_id: &str, joined: Option<Instant>) {
    let member =
        client.node.groups.run(group, |coordinator, _| coordinator.membership(group, member_id)).ok().flatten();
    if let Some(member) = member.filter(|_| client.seats.len() < MOST_SEATS) {
        let seats = &client.node.warden.seats;
        seats.take(client.seats.push_mut(Arc::new(Seat { member, joined })));
        seats.release_kept(member_id);
    }
}

pub async fn sync(client: &Client<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let (node, group) = (client.node, request.group_id.to_string());
    let parked = node.groups.host(&group).and_then(|host| {
        host.run(|coordinator, now| host.syncs.park(|waiter| coordinator.sync(now, &client.caller(), request, waiter)))
    });
    match wait(client, parked).await {
        // The member fetches as soon as it has its partitions, so the gates must know it by then.
        Ok(response) if response.error_code != 0 || node.warden.refresh_for(node, &group).await.is_ok() => response,
        failed => SyncGroupResponse::default().with_error_code(failed.err().unwrap_or(INTERRUPTED).code()),
    }
}

pub async fn heartbeat(client: &mut Client<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    // After a restart or a broken connection, a member goes on without joining.
    if !has_seat(client, &request.group_id) {
        take_seat(client, &request.group_id, &request.member_id, None);
    }
    let response = client.node.groups.run(&request.group_id, |coordinator, now| coordinator.heartbeat(now, &request));
    response.unwrap_or_else(|error| HeartbeatResponse::default().with_error_code(error.code()))
}

pub async fn leave(client: &mut Client<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    client.seats.retain(|seat| seat.member.group != request.group_id.0);
    let leavers = request.members.iter().map(|member| &member.member_id).chain([&request.member_id]);
    leavers.for_each(|member_id| client.node.warden.seats.release_kept(member_id));
    let response = client.node.groups.run(&request.group_id, |it, now| it.leave(now, &client.caller(), &request));
    response.unwrap_or_else(|error| LeaveGroupResponse::default().with_error_code(error.code()))
}

pub(super) async fn wait<R>(
    client: &Client<'_>,
    parked: Result<oneshot::Receiver<R>, ErrorCode>,
) -> Result<R, ErrorCode> {
    tokio::select! {
        biased;
        response = parked? => response.map_err(|_| INTERRUPTED),
        () = client.gone() => Err(INTERRUPTED),
    }
}
