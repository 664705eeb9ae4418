//! Commits that were made in transactions, and count only once their marker says so.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::Commit;

/// The open commits to one partition with their producer ids, in the order of the log.
type Queue = Vec<(i64, Commit)>;
type QueuesByTopic = BTreeMap<Box<str>, BTreeMap<i32, Queue>>;
type Place = (Box<str>, Box<str>, i32);

/// Of two commits to a partition the later one in the log wins, whenever their markers come. So a commit that takes
/// effect also becomes the value of the open ones before it, and no positions need be kept.
///
/// It is sorted throughout, so that a coordinator that was rebuilt from a snapshot goes on as its source does.
#[derive(Default)]
pub struct Pending {
    groups: BTreeMap<Box<str>, QueuesByTopic>,
    /// Each producer's groups, topics and partitions. Some may have been deleted since.
    places: HashMap<i64, BTreeSet<Place>>,
}

impl Pending {
    pub fn add(&mut self, producer_id: i64, group: &str, topic: &str, partition: i32, commit: Commit) {
        let topics = self.groups.entry(group.into()).or_default();
        let queue = topics.entry(topic.into()).or_default().entry(partition).or_default();
        queue.retain(|(producer, _)| *producer != producer_id);
        queue.push((producer_id, commit));
        self.places.entry(producer_id).or_default().insert((group.into(), topic.into(), partition));
    }

    /// A plain commit has been logged.
    pub fn overrule(&mut self, group: &str, topic: &str, partition: i32, commit: &Commit) {
        self.queue(group, topic, partition).into_iter().flatten().for_each(|(_, open)| open.clone_from(commit));
    }

    pub fn remove(&mut self, group: &str, topic: &str, partition: i32) {
        let Some(topics) = self.groups.get_mut(group) else { return };
        let Some(partitions) = topics.get_mut(topic) else { return };
        partitions.remove(&partition);
        if partitions.is_empty() {
            topics.remove(topic);
        }
        if topics.is_empty() {
            self.groups.remove(group);
        }
    }

    /// Ends a producer's transaction, and gives the commits that take effect.
    pub fn end(&mut self, producer_id: i64, committed: bool, mut each: impl FnMut(&str, &str, i32, Commit)) {
        for (group, topic, partition) in self.places.remove(&producer_id).unwrap_or_default() {
            let Some(queue) = self.queue(&group, &topic, partition) else { continue };
            let Some(position) = queue.iter().position(|(producer, _)| *producer == producer_id) else { continue };
            let (_, commit) = queue.remove(position);
            if committed {
                queue[..position].iter_mut().for_each(|(_, earlier)| earlier.clone_from(&commit));
                each(&group, &topic, partition, commit);
            }
            if queue.is_empty() {
                self.remove(&group, &topic, partition);
            }
        }
    }

    fn queue(&mut self, group: &str, topic: &str, partition: i32) -> Option<&mut Queue> {
        self.groups.get_mut(group)?.get_mut(topic)?.get_mut(&partition)
    }

    pub fn contains(&self, group: &str, topic: &str, partition: i32) -> bool {
        self.groups.get(group).and_then(|topics| topics.get(topic)).is_some_and(|it| it.contains_key(&partition))
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(|group| &**group)
    }

    pub fn partitions_of<'a>(&'a self, group: &str) -> impl Iterator<Item = (&'a str, i32)> + use<'a> {
        let topics = self.groups.get(group).into_iter().flatten();
        topics.flat_map(|(topic, partitions)| partitions.keys().map(|partition| (&**topic, *partition)))
    }

    /// Each group with a partition of the topic.
    pub fn readers_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = (&'a str, i32)> {
        let groups = self.groups.iter().filter_map(move |(group, topics)| Some((&**group, topics.get(topic)?)));
        groups.flat_map(|(group, partitions)| partitions.keys().map(move |partition| (group, *partition)))
    }

    pub fn for_each(&self, mut each: impl FnMut(i64, &str, &str, i32, &Commit)) {
        for (group, topics) in &self.groups {
            for (topic, partitions) in topics {
                for (partition, queue) in partitions {
                    queue.iter().for_each(|(producer_id, commit)| each(*producer_id, group, topic, *partition, commit));
                }
            }
        }
    }
}
