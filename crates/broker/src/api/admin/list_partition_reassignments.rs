//! Replicas move only by whole shards, which `ordlog cluster status` shows, but `kafka-topics --describe` asks.

use ordlog_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use crate::api::Client;

pub async fn handle(_: &Client<'_>, _: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
