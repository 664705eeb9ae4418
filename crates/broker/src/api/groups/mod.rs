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

use ordlog_protocol::ErrorCode;

/// For a change that the journal did not take. Clients retry it.
pub(super) fn not_stored(cause: ErrorCode) -> ErrorCode {
    match cause {
        ErrorCode::NotLeaderOrFollower => ErrorCode::NotCoordinator,
        _ => ErrorCode::CoordinatorNotAvailable,
    }
}
