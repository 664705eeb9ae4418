//! The count is the topic's new total. Assignments, if given, are for the added partitions only.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use ordlog_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use ordlog_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::{check_replicas, existing_topic, once_each, verdict};
use crate::api::Client;
use crate::error::Refusal;

pub async fn handle(client: &Client<'_>, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let mut results = Vec::new();
    for (wanted, mut outcome) in once_each(request.topics, |topic| topic.name.clone()) {
        if outcome.is_ok() {
            outcome = grow(client, &wanted, request.validate_only).await;
        }
        let mut result = CreatePartitionsTopicResult::default().with_name(wanted.name);
        (result.error_code, result.error_message) = verdict(&outcome);
        results.push(result);
    }
    // If this fails, the warden's own next turn tells the groups.
    let _ = client.node.warden.refresh(client.node).await;
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(client: &Client<'_>, wanted: &CreatePartitionsTopic, validate_only: bool) -> Result<(), Refusal> {
    let controller = client.cluster.controller().await?;
    let topic = existing_topic(client, &wanted.name)?;
    let (added, _) = controller.check_growth(&topic, wanted.count).await?;
    if let Some(assignments) = &wanted.assignments {
        if assignments.len() != added {
            let message = format!("Adding {added} partitions takes as many assignments, not {}.", assignments.len());
            return Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, message));
        }
        assignments.iter().try_for_each(|assignment| check_replicas(client, &assignment.broker_ids))?;
    }
    if validate_only { Ok(()) } else { controller.grow_topic(&topic, wanted.count).await }
}
