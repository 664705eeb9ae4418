//! With one broker nothing ever moves, but `kafka-topics --describe` asks.

use ordlog_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use crate::api::Client;

pub async fn handle(_: &Client<'_>, _: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
