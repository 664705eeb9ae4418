use ordlog_protocol::messages::delete_groups_response::DeletableGroupResult;
use ordlog_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::NOT_STORED;
use crate::api::{Client, code_of, distinct};

pub async fn handle(client: &Client<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut begun = Vec::new();
    for group in distinct(request.groups_names, Clone::clone) {
        let host = client.node.groups.host(&group);
        begun.push((
            host.run(|coordinator, _| coordinator.delete_group(&group).map(|forget| host.forget(vec![forget]))),
            group,
        ));
    }
    let mut results = Vec::new();
    for (receipt, group) in begun {
        let outcome = async { receipt?.outcome().await.map_err(|_| NOT_STORED) }.await;
        results.push(DeletableGroupResult::default().with_group_id(group).with_error_code(code_of(&outcome)));
    }
    DeleteGroupsResponse::default().with_results(results)
}
