//! An unknown group is "Dead", and from version 6 an error too.

use ordlog_protocol::messages::describe_groups_response::DescribedGroup;
use ordlog_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse, GroupId};
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::access::Resource;
use crate::api::{Client, distinct};

pub async fn handle(client: &Client<'_>, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let describe = |group: GroupId| {
        let known =
            client.node.groups.run(&group, |coordinator, _| coordinator.describe(&group)).unwrap_or_else(|error| {
                Some(DescribedGroup::default().with_group_id(group.clone()).with_error_code(error.code()))
            });
        known.unwrap_or_else(|| {
            let mut dead = DescribedGroup::default().with_group_state(StrBytes::from_static_str("Dead"));
            if client.version >= 6 {
                dead.error_code = ErrorCode::GroupIdNotFound.code();
                dead.error_message = Some(format!("Group {:.256} not found.", group.as_str()).into());
            }
            dead.with_group_id(group)
        })
    };
    let mut groups: Vec<_> = distinct(request.groups, Clone::clone).into_iter().map(describe).collect();
    for group in groups.iter_mut().filter(|group| request.include_authorized_operations && group.error_code == 0) {
        group.authorized_operations = client.rights().operations(Resource::Group(&group.group_id));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}
