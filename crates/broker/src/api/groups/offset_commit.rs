use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{host_with_room, not_stored};
use crate::api::Client;
use crate::api::rules::Refusable;
use crate::commit::{Outcomes, Receipt};
use crate::store::UNWRITTEN_BUDGET;

pub fn begin(client: &Client, request: &OffsetCommitRequest) -> (Receipt, OffsetCommitResponse) {
    let cluster = client.cluster;
    let nothing = || cluster.proposals.propose_all(std::iter::empty());
    let begun = host_with_room(client, &request.group_id, false).and_then(|host| {
        host.run(|coordinator, now| {
            let exists = |topic: &str, index| cluster.has_partition(topic, index);
            let (draft, batch) = coordinator.commit(now, &client.caller(), request, exists);
            match batch {
                // Commits pass while the disk is full, but not for ever: they stay in memory until they can be written.
                Some(batch) if cluster.store.unwritten_bytes() < 4 * UNWRITTEN_BUDGET => (host.append(batch), draft),
                _ => (nothing(), draft),
            }
        })
    });
    begun.unwrap_or_else(|error| (nothing(), refusal(request, error)))
}

fn refusal(request: &OffsetCommitRequest, error: ErrorCode) -> OffsetCommitResponse {
    OffsetCommitResponse::default().with_topics(request.topics.iter().map(|topic| topic.refused(error)).collect())
}

/// The draft's successes stand only if their batch was stored.
pub fn finish(mut draft: OffsetCommitResponse, outcomes: &Outcomes) -> OffsetCommitResponse {
    if let Err(cause) = outcomes.first().copied().unwrap_or(Err(ErrorCode::KafkaStorageError)) {
        let partitions = draft.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions
            .filter(|partition| partition.error_code == 0)
            .for_each(|partition| partition.error_code = not_stored(cause).code());
    }
    draft
}
