//! A classic group is not found, upon which clients turn to DescribeGroups.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::consumer_group_describe_response::DescribedGroup;
use ordlog_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId};

use crate::access::Resource;
use crate::api::{Client, distinct};

pub async fn handle(client: &Client<'_>, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let describe = |group: GroupId| {
        if group.is_empty() {
            return DescribedGroup::default().with_error_code(ErrorCode::InvalidGroupId.code());
        }
        let known = client
            .node
            .groups
            .run(&group, |coordinator, _| coordinator.describe_consumer_group(&group))
            .unwrap_or_else(|error| {
                Some(DescribedGroup::default().with_group_id(group.clone()).with_error_code(error.code()))
            });
        known.unwrap_or_else(|| {
            DescribedGroup::default()
                .with_error_code(ErrorCode::GroupIdNotFound.code())
                .with_error_message(Some(format!("There is no consumer group {:.256}.", group.as_str()).into()))
                .with_group_id(group)
        })
    };
    let mut groups: Vec<_> = distinct(request.group_ids, Clone::clone).into_iter().map(describe).collect();
    for group in groups.iter_mut().filter(|group| request.include_authorized_operations && group.error_code == 0) {
        group.authorized_operations = client.rights().operations(Resource::Group(&group.group_id));
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}
