//! Who may commit and fetch a consumer group's offsets.

use ordlog_protocol::ErrorCode;

use super::ConsumerGroup;
use super::state::{GroupState, Member};
use crate::commit::Committer;

const FIRST_COMMIT_VERSION_WITH_MEMBER_EPOCH: i16 = 9;

impl ConsumerGroup {
    /// A commit may race the reply that raises its member's epoch. It stands if the member has held each of its
    /// partitions since the epoch that it names (KIP-1251).
    pub fn admit_commit<'a>(
        &self,
        committer: &Committer<'_>,
        mut partitions: impl Iterator<Item = (&'a str, i32)>,
    ) -> Result<(), ErrorCode> {
        if committer.generation < 0 && self.state.members.is_empty() || committer.is_anonymous_transaction() {
            return Ok(());
        }
        let member = self.member(committer.member_id).ok_or(ErrorCode::UnknownMemberId)?;
        let knows_epochs = committer.is_transactional || committer.version >= FIRST_COMMIT_VERSION_WITH_MEMBER_EPOCH;
        if !knows_epochs && !member.is_classic() {
            return Err(ErrorCode::UnsupportedVersion);
        }
        let was_held = |(topic, index): (&str, i32)| {
            let shape = self.state.topics.get(topic.as_bytes());
            let since = shape.and_then(|shape| member.progress.held_since(&(shape.id, index)));
            since.is_some_and(|since| since <= committer.generation)
        };
        let epoch = member.progress.epoch;
        let is_current = committer.generation == epoch && !member.is_away();
        if is_current || committer.generation < epoch && partitions.all(was_held) { Ok(()) } else { Err(stale(member)) }
    }
}

impl GroupState {
    pub fn admit_fetch(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_empty() && epoch < 0 {
            return Ok(());
        }
        let member = self.members.get(member_id.as_bytes()).ok_or(ErrorCode::UnknownMemberId)?;
        if epoch == member.progress.epoch { Ok(()) } else { Err(stale(member)) }
    }
}

fn stale(member: &Member) -> ErrorCode {
    if member.is_classic() { ErrorCode::IllegalGeneration } else { ErrorCode::StaleMemberEpoch }
}
