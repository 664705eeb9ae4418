//! Takes a member towards its target. It first gives up what it must, at its old epoch, and only then moves to the new
//! epoch and gets what nobody else holds.

use foldhash::{HashMap, HashSet};
use ordlog_protocol::StrBytes;

use super::ConsumerGroup;
use super::state::{Held, Member, PartitionId, Partitions};
use crate::Now;

/// The partitions that some member may be working on, and how long the others have waited for one.
#[derive(Default)]
pub struct Holdings {
    held: HashSet<PartitionId>,
    released_at: HashMap<PartitionId, i64>,
    longest_gap_ms: Option<i64>,
}

impl Holdings {
    pub fn restore<'a>(&mut self, partitions: impl Iterator<Item = &'a PartitionId>) {
        self.held.extend(partitions);
    }

    pub fn is_free(&self, partition: &PartitionId) -> bool {
        !self.held.contains(partition)
    }

    /// Fails if it is held.
    fn take(&mut self, now: Now, partition: PartitionId) -> bool {
        let gap_ms = self.released_at.remove(&partition).map(|then| now.monotonic_ms - then);
        self.longest_gap_ms = self.longest_gap_ms.max(gap_ms);
        self.held.insert(partition)
    }

    pub fn release<'a>(&mut self, at: i64, partitions: impl Iterator<Item = &'a PartitionId>) {
        for partition in partitions {
            self.held.remove(partition);
            self.released_at.insert(*partition, at);
        }
    }

    /// Ends a rebalance.
    pub fn take_longest_gap_ms(&mut self) -> Option<i64> {
        self.released_at.clear();
        self.longest_gap_ms.take()
    }
}

impl ConsumerGroup {
    /// `owned` is what the member says that it has, if it says. Tells whether its assignment has changed.
    pub(super) fn reconcile(&mut self, now: Now, id: &StrBytes, its_epoch: i32, owned: Option<&Partitions>) -> bool {
        let epoch = self.state.assignment_epoch;
        let Some(member) = self.state.members.get_mut(id) else { return false };
        if member.progress.epoch == epoch && !self.unsettled.contains(id) {
            return false;
        }
        let may_own = |held: &Held| held.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)));
        if may_own(&member.progress.revoking) {
            return false;
        }
        let before = member.progress.clone();
        self.holdings.release(now.monotonic_ms, std::mem::take(&mut member.progress.revoking).keys());
        self.duties.cancel(id);

        let surplus = take_surplus(member);
        let Member { profile, target, progress } = member;
        progress.awaits_release = false;
        if may_own(&surplus) {
            progress.revoking = surplus;
            self.duties.set(id, now.after(profile.rebalance_timeout_ms));
        } else {
            self.holdings.release(now.monotonic_ms, surplus.keys());
            for &partition in target.iter().filter(|partition| !before.assigned.contains_key(partition)) {
                if self.holdings.take(now, partition) {
                    progress.assigned.insert(partition, epoch);
                } else {
                    progress.awaits_release = true;
                }
            }
            if progress.epoch != epoch {
                (progress.previous_epoch, progress.epoch) = (its_epoch, epoch);
            }
        }
        let has_other_assignment = progress.assigned != before.assigned;
        if *progress != before {
            self.saving.mark_member(id);
        }
        self.review(id);
        has_other_assignment
    }

    /// For a member that is not working, so that nobody need wait for it.
    pub(super) fn release_surplus(&mut self, now: Now, id: &StrBytes) {
        let Some(member) = self.state.members.get_mut(id) else { return };
        let (surplus, revoking) = (take_surplus(member), std::mem::take(&mut member.progress.revoking));
        self.holdings.release(now.monotonic_ms, surplus.keys().chain(revoking.keys()));
        self.duties.cancel(id);
        self.saving.mark_member(id);
    }

    /// Notes whether the member has reached its target.
    pub(super) fn review(&mut self, id: &StrBytes) {
        if self.member(id).is_none_or(|member| member.is_settled(self.state.assignment_epoch)) {
            self.unsettled.remove(id);
        } else {
            self.unsettled.insert(id.clone());
        }
    }
}

fn take_surplus(Member { target, progress, .. }: &mut Member) -> Held {
    progress.assigned.extract_if(.., |partition, _| !target.contains(partition)).collect()
}
