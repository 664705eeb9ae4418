//! What the broker has assigned to a member, beside what the member reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use crate::TopicPartition;

/// Partitions by the id of their topic.
pub(super) type Share = BTreeMap<Uuid, BTreeSet<i32>>;

#[derive(Default)]
pub(super) struct Holdings {
    /// The last assignment. It is not sent again, so topics that have no name yet stay in it.
    pub assigned: Share,
    held: BTreeMap<TopicPartition, Uuid>,
}

impl Holdings {
    /// What a heartbeat reports as owned. It covers what is assigned and not read yet, or the broker could hand that on
    /// just as this member starts on it.
    pub fn claim(&self) -> Share {
        let mut claim = self.assigned.clone();
        self.held.iter().for_each(|(id, topic_id)| _ = claim.entry(*topic_id).or_default().insert(id.partition));
        claim
    }

    /// What is held, and no longer assigned or subscribed to.
    pub fn surplus(&self, topics: &BTreeSet<Arc<str>>) -> BTreeSet<TopicPartition> {
        let is_wanted = |id: &TopicPartition, topic_id| {
            topics.contains(&id.topic) && self.assigned.get(topic_id).is_some_and(|it| it.contains(&id.partition))
        };
        self.held.iter().filter(|(id, topic_id)| !is_wanted(id, *topic_id)).map(|(id, _)| id.clone()).collect()
    }

    /// The topics of which something is held and nothing is assigned, as when they have been deleted.
    pub fn vanished(&self) -> Vec<Arc<str>> {
        let gone = self.held.iter().filter(|(_, topic_id)| !self.assigned.contains_key(*topic_id));
        Vec::from_iter(gone.map(|(id, _)| id.topic.clone()).collect::<BTreeSet<_>>())
    }

    pub fn release(&mut self, partitions: &BTreeSet<TopicPartition>) {
        self.held.retain(|id, _| !partitions.contains(id));
    }

    /// Holds what is assigned of the topics in `names`, and gives what is new.
    pub fn take_up(&mut self, names: &BTreeMap<Uuid, Arc<str>>) -> Vec<TopicPartition> {
        let mut added = Vec::new();
        for (topic_id, partitions) in &self.assigned {
            let Some(name) = names.get(topic_id) else { continue };
            for id in partitions.iter().map(|&partition| TopicPartition::new(name.clone(), partition)) {
                if self.held.insert(id.clone(), *topic_id).is_none() {
                    added.push(id);
                }
            }
        }
        added
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: Uuid = Uuid::from_u128(1);
    const UNNAMED: Uuid = Uuid::from_u128(2);

    #[test]
    fn a_partition_is_claimed_from_its_assignment_until_its_release() {
        let (topics, names) = (BTreeSet::from(["a".into()]), BTreeMap::from([(KNOWN, "a".into())]));
        let assigned = Share::from([(KNOWN, [0, 1].into()), (UNNAMED, [7].into())]);
        let mut holdings = Holdings { assigned: assigned.clone(), ..Holdings::default() };
        assert_eq!(holdings.take_up(&names), [0, 1].map(|index| TopicPartition::new("a", index)));
        assert!(holdings.claim() == assigned && holdings.take_up(&names).is_empty());

        holdings.assigned = [(KNOWN, [0].into())].into();
        let surplus = holdings.surplus(&topics);
        assert_eq!(surplus, [TopicPartition::new("a", 1)].into());
        assert_eq!(holdings.claim(), [(KNOWN, [0, 1].into())].into());
        holdings.release(&surplus);
        assert!(holdings.claim() == holdings.assigned && holdings.vanished().is_empty());

        holdings.assigned.clear();
        assert_eq!(holdings.vanished(), ["a".into()]);
    }
}
