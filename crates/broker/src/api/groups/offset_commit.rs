use ordlog_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::NOT_STORED;
use crate::api::Client;
use crate::commit::{Outcomes, Receipt};
use crate::store::UNWRITTEN_BUDGET;

pub fn begin(client: &Client, request: &OffsetCommitRequest) -> (Receipt, OffsetCommitResponse) {
    let (cluster, host) = (client.cluster, client.node.groups.host(&request.group_id));
    host.run(|coordinator, now| {
        let exists = |topic: &str, index| cluster.has_partition(topic, index);
        let (draft, batch) = coordinator.commit(now, &client.caller(), request, exists);
        match batch {
            // Commits pass while the disk is full, but not for ever: they stay in memory until they can be written.
            Some(batch) if cluster.store.unwritten_bytes() < 4 * UNWRITTEN_BUDGET => (host.append(batch), draft),
            _ => (cluster.proposals.propose_all(std::iter::empty()), draft),
        }
    })
}

/// The draft's successes stand only if their batch was stored.
pub fn finish(mut draft: OffsetCommitResponse, outcomes: &Outcomes) -> OffsetCommitResponse {
    if !matches!(outcomes[..], [Ok(_)]) {
        let partitions = draft.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions
            .filter(|partition| partition.error_code == 0)
            .for_each(|partition| partition.error_code = NOT_STORED.code());
    }
    draft
}
