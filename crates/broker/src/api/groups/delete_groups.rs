use std::sync::Arc;

use ordlog_protocol::messages::delete_groups_response::DeletableGroupResult;
use ordlog_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::not_stored;
use crate::api::{Client, code_of, distinct};
use crate::groups::Host;

pub async fn handle(client: &Client<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut begun = Vec::new();
    for group in distinct(request.groups_names, Clone::clone) {
        let delete =
            |host: &Arc<Host>| host.run(|it, _| it.delete_group(&group).map(|forget| host.forget(vec![forget])))?;
        begun.push((client.node.groups.host(&group).and_then(delete), group));
    }
    let mut results = Vec::new();
    for (receipt, group) in begun {
        let outcome = async { receipt?.outcome().await.map_err(not_stored) }.await;
        results.push(DeletableGroupResult::default().with_group_id(group).with_error_code(code_of(&outcome)));
    }
    DeleteGroupsResponse::default().with_results(results)
}
