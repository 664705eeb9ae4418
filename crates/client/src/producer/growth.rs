//! Places records anew once the broker has refused the partition count under which they were placed.
//!
//! A batch keeps its layout, so it still leaves before anything newer. Within a layout a key's records are all in one
//! queue, and they move together.

use super::batch::Batch;
use super::buffer::{Buffer, TopicBuffer};
use super::dispatch::Lane;
use crate::{Error, Outcome, Partitioner, TopicPartition};

impl TopicBuffer {
    pub fn is_misplaced(&self, batch: &Batch) -> bool {
        (1..=self.refused_count).contains(&batch.placed_under)
    }

    /// The refusal can come a moment before the metadata that explains it.
    pub fn awaits_new_count(&self) -> bool {
        self.count() <= self.refused_count
    }

    fn insert(&mut self, partition: usize, batch: Batch) {
        let batches = &mut self.queues[partition].batches;
        batches.insert(batches.partition_point(|queued| queued.layout <= batch.layout), batch);
    }
}

impl Buffer {
    /// None of the lane's batches may be on its way. [`Self::sweep`] must follow before the lock is released.
    pub fn place_anew(&mut self, partitioner: &Partitioner, lane @ (topic, partition): Lane) {
        let buffered = &mut self.topics[topic];
        let is_blocked = buffered.queues[partition].batches.front().is_some_and(|next| buffered.is_misplaced(next));
        if !is_blocked || buffered.awaits_new_count() {
            return;
        }
        let count = buffered.count();
        for batch in std::mem::take(&mut buffered.queues[partition].batches) {
            if !self.topics[topic].is_misplaced(&batch) {
                self.topics[topic].insert(partition, batch);
                continue;
            }
            let parts = self.divide(lane, batch, |record, is_hashed| match record.key {
                Some(key) if is_hashed => partitioner.partition(key, count),
                _ => partition as i32,
            });
            for (target, mut part) in parts {
                if part.placed_under > 0 {
                    part.placed_under = count;
                }
                if (0..count).contains(&target) {
                    self.topics[topic].insert(target as usize, part);
                } else {
                    let partition = TopicPartition::new(self.topics[topic].name.clone(), target);
                    self.fail(lane, part, Outcome::NotWritten, Error::NoSuchPartition { partition, count });
                }
            }
        }
    }
}
