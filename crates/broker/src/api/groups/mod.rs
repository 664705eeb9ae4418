//! Requests about groups and their offsets. The rules are the coordinator's; these find it and wait for it.

pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod delete_groups;
pub mod describe_groups;
pub mod find_coordinator;
pub mod list_groups;
pub mod membership;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;

use std::sync::Arc;

use ordlog_protocol::ErrorCode;

use super::Client;
use crate::census::Counted;
use crate::groups::Host;

/// The host of a group that a request may create, and to which it may add a member.
pub(super) fn host_with_room<'a>(
    client: &Client<'a>,
    group: &str,
    adds_member: bool,
) -> Result<&'a Arc<Host>, ErrorCode> {
    let (host, census) = (client.node.groups.host(group)?, &client.cluster.census);
    let is_known = || host.run(|coordinator, _| coordinator.knows(group)).unwrap_or(true);
    census.admit(Counted::Groups, is_known).map_err(|refusal| refusal.code)?;
    census
        .admit(Counted::Members, || !adds_member || !host.is_serving())
        .map_err(|_| ErrorCode::GroupMaxSizeReached)?;
    Ok(host)
}

/// For a change that the journal did not take. Clients retry it.
pub(super) fn not_stored(cause: ErrorCode) -> ErrorCode {
    match cause {
        ErrorCode::NotLeaderOrFollower => ErrorCode::NotCoordinator,
        _ => ErrorCode::CoordinatorNotAvailable,
    }
}
