//! Chooses a record's partition.

use ordlog_protocol::keys::KeyHash;

use super::buffer::Queue;
use crate::{Config, Keyless, Partitioner};

impl Partitioner {
    /// Where this key goes among `count` partitions.
    #[inline]
    pub fn partition(&self, key: &[u8], count: i32) -> i32 {
        match self {
            Self::Murmur2 => KeyHash::Murmur2.partition(key, count),
            Self::Crc32 => KeyHash::Crc32.partition(key, count),
            Self::Fnv1a => KeyHash::Fnv1a.partition(key, count),
            Self::Custom(place) => place(key, count),
        }
    }
}

/// Where a topic's keyless records are going.
#[derive(Default)]
pub(super) struct Rotation {
    current: usize,
    bytes_left: usize,
}

impl Rotation {
    /// `queues` is not empty. Partitions without a leader are passed over, unless all are.
    #[inline]
    pub fn next(&mut self, config: &Config, queues: &[Queue], size: usize) -> i32 {
        if config.keyless == Keyless::RoundRobin {
            let mut following = (1..=queues.len()).map(|step| (self.current + step) % queues.len());
            self.current = following.find(|&index| queues[index].leader.is_some()).unwrap_or(0);
        } else if size <= self.bytes_left && queues.get(self.current).is_some_and(|queue| queue.leader.is_some()) {
            self.bytes_left -= size;
        } else {
            self.current = favouring_short(queues);
            self.bytes_left = config.batch_size.saturating_sub(size + super::buffer::BATCH_OVERHEAD);
        }
        self.current as i32
    }
}

fn favouring_short(queues: &[Queue]) -> usize {
    let longest = queues.iter().map(|queue| queue.batches.len()).max().unwrap_or(0);
    let weight = |queue: &Queue| if queue.leader.is_some() { longest + 1 - queue.batches.len() } else { 0 };
    let mut draw = fastrand::usize(..queues.iter().map(weight).sum::<usize>().max(1));
    let drawn = queues.iter().position(|queue| draw.checked_sub(weight(queue)).map(|rest| draw = rest).is_none());
    drawn.unwrap_or_else(|| fastrand::usize(..queues.len()))
}
