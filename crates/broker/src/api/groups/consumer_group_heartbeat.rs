//! The one request of a member under `group.protocol=consumer`.

use ordlog_coordinator::Pace;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use tokio::time::Instant;

use super::host_with_room;
use super::membership::{INTERRUPTED, has_seat, renew_seat, wait};
use crate::api::Client;

pub async fn handle(client: &mut Client<'_>, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    let refusal = |error: ErrorCode| ConsumerGroupHeartbeatResponse::default().with_error_code(error.code());
    let (group, began) = (request.group_id.as_str(), Instant::now());
    let pace = if client.is_ordlog == Some(true) { Pace::Prompt } else { Pace::Ordinary };
    let parked = host_with_room(client, group, request.member_epoch == 0).and_then(|host| {
        host.run(|coordinator, now| {
            let begin = |waiter| coordinator.consumer_heartbeat(now, &client.caller(), &request, waiter, pace, client);
            host.heartbeats.park(begin)
        })
    });
    let response = wait(client, parked).await.unwrap_or_else(refusal);

    if request.member_epoch < 0 {
        client.seats.retain(|seat| seat.member.group != *group);
        client.node.warden.seats.release_kept(&request.member_id);
    } else if let Some(member_id) = &response.member_id {
        // A new assignment may be for new topics. After a restart or a broken connection, a member goes on without one.
        if response.assignment.is_some() || !has_seat(client, group) {
            renew_seat(client, group, member_id, (request.member_epoch == 0).then_some(began));
        }
        // The member fetches as soon as it has its partitions, so the gates must know it by then.
        if response.assignment.is_some() && client.node.warden.refresh_for(client.node, group).await.is_err() {
            return refusal(INTERRUPTED);
        }
    }
    response
}
