use foldhash::HashSet;
use ordlog_protocol::StrBytes;
use ordlog_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use crate::api::Client;

pub async fn handle(client: &Client<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let (has_state, has_type) = (filter(&request.states_filter), filter(&request.types_filter));
    let mut groups = Vec::new();
    client.node.groups.run_each(client.cluster, |coordinator, _| {
        groups.extend(coordinator.list().filter(|group| has_state(&group.group_state) && has_type(&group.group_type)))
    });
    ListGroupsResponse::default().with_groups(groups)
}

/// An empty filter lets everything through.
fn filter(wanted: &[StrBytes]) -> impl Fn(&str) -> bool + use<> {
    let wanted: HashSet<_> = wanted.iter().map(|each| each.trim().to_ascii_lowercase()).collect();
    move |value| wanted.is_empty() || wanted.contains(&value.to_ascii_lowercase())
}
