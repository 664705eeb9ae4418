//! Decides what may run. It has no clock and does no I/O.
//!
//! Work that must stay in order shares a lane. Lanes take turns, and only the front of a lane ever runs.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use tokio::time::Instant;

use super::checkpoint::Checkpoint;
use super::ledger::{Admission, Ledger};

/// One unbroken ownership of a partition. Whatever is said about one that has ended is ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Tenure(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneId {
    pub tenure: Tenure,
    pub hash: u64,
}

pub(super) trait Weighed {
    /// The offset to commit past, unless the work comes from somewhere else than the partition.
    fn offset(&self) -> Option<i64>;
    fn bytes(&self) -> usize;
}

/// Exists while it has work, and is then either ready, taken or waiting for a retry.
struct Lane<T> {
    queue: VecDeque<T>,
    failures: u32,
}

struct Partition<T> {
    ledger: Ledger,
    lanes: HashMap<u64, Lane<T>>,
    /// Records that the ledger has no room for yet, with their lanes.
    waiting: VecDeque<(u64, T)>,
    bytes: usize,
    taken: usize,
    draining: bool,
}

pub(super) struct Scheduler<T> {
    partitions: HashMap<Tenure, Partition<T>>,
    ready: VecDeque<LaneId>,
    retries: BTreeSet<(Instant, LaneId)>,
    tenures: u64,
}

impl<T: Weighed> Scheduler<T> {
    pub fn new() -> Self {
        Self { partitions: HashMap::default(), ready: VecDeque::new(), retries: BTreeSet::new(), tenures: 0 }
    }

    pub fn open(&mut self) -> Tenure {
        self.tenures += 1;
        let (ledger, lanes, waiting) = Default::default();
        let partition = Partition { ledger, lanes, waiting, bytes: 0, taken: 0, draining: false };
        self.partitions.insert(Tenure(self.tenures), partition);
        Tenure(self.tenures)
    }

    /// Comes before the first record.
    pub fn resume(&mut self, tenure: Tenure, checkpoint: Checkpoint) {
        self.partitions.entry(tenure).and_modify(|partition| partition.ledger = Ledger::resume(checkpoint));
    }

    /// Starts no more of this partition's work.
    pub fn drain(&mut self, tenure: Tenure) {
        self.partitions.entry(tenure).and_modify(|partition| partition.draining = true);
    }

    pub fn close(&mut self, tenure: Tenure) {
        self.partitions.remove(&tenure);
    }

    /// Adds work at the back of its lane. Offsets must rise.
    pub fn push(&mut self, id: LaneId, work: T) {
        let Some(partition) = self.partitions.get_mut(&id.tenure) else { return };
        partition.bytes += work.bytes();
        if work.offset().is_some() {
            partition.waiting.push_back((id.hash, work));
            partition.admit(id.tenure, &mut self.ready);
        } else {
            partition.enqueue(id, work, &mut self.ready);
        }
    }

    /// Every record before `position` has been pushed.
    pub fn reach(&mut self, tenure: Tenure, position: i64) {
        if let Some(partition) = self.partitions.get_mut(&tenure).filter(|partition| partition.waiting.is_empty()) {
            partition.ledger.reach(position);
        }
    }

    /// The lane whose turn it is. It is the caller's until `finish`, `put_back` or `retry`.
    pub fn take(&mut self) -> Option<LaneId> {
        loop {
            let id = self.ready.pop_front()?;
            if let Some(partition) = self.partitions.get_mut(&id.tenure).filter(|partition| !partition.draining) {
                partition.taken += 1;
                return Some(id);
            }
        }
    }

    pub fn queue(&self, id: LaneId) -> impl Iterator<Item = &T> {
        self.lane(id).into_iter().flat_map(|lane| &lane.queue)
    }

    /// How often the front of the lane has failed.
    pub fn failures(&self, id: LaneId) -> u32 {
        self.lane(id).map_or(0, |lane| lane.failures)
    }

    fn lane(&self, id: LaneId) -> Option<&Lane<T>> {
        self.partitions.get(&id.tenure)?.lanes.get(&id.hash)
    }

    /// The first `count` of the lane are done.
    pub fn finish(&mut self, id: LaneId, count: usize) {
        let Some(partition) = self.partitions.get_mut(&id.tenure) else { return };
        let Some(lane) = partition.lanes.get_mut(&id.hash) else { return };
        for work in std::iter::from_fn(|| lane.queue.pop_front()).take(count) {
            partition.bytes -= work.bytes();
            if let Some(offset) = work.offset() {
                partition.ledger.finish(offset);
            }
        }
        lane.failures = 0;
        partition.taken -= 1;
        if lane.queue.is_empty() {
            partition.lanes.remove(&id.hash);
        } else {
            self.ready.push_back(id);
        }
        partition.admit(id.tenure, &mut self.ready);
    }

    /// Makes the lane the next to be taken, with `ahead` before the work that it has.
    pub fn put_back(&mut self, id: LaneId, ahead: Vec<T>) {
        let Some(partition) = self.partitions.get_mut(&id.tenure) else { return };
        let Some(lane) = partition.lanes.get_mut(&id.hash) else { return };
        partition.bytes += ahead.iter().map(T::bytes).sum::<usize>();
        ahead.into_iter().rev().for_each(|work| lane.queue.push_front(work));
        partition.taken -= 1;
        self.ready.push_front(id);
    }

    /// The front of the lane has failed, and the whole lane waits until `time`.
    pub fn retry(&mut self, id: LaneId, time: Instant) {
        let Some(partition) = self.partitions.get_mut(&id.tenure) else { return };
        partition.lanes.entry(id.hash).and_modify(|lane| lane.failures = lane.failures.saturating_add(1));
        partition.taken -= 1;
        self.retries.insert((time, id));
    }

    /// Readies the retries that are due, and tells when the next one is.
    pub fn wake(&mut self, now: Instant) -> Option<Instant> {
        while self.retries.first()?.0 <= now {
            self.ready.extend(self.retries.pop_first().map(|(_, id)| id));
        }
        self.retries.first().map(|(time, _)| *time)
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn is_running(&self, tenure: Tenure) -> bool {
        self.partitions.get(&tenure).is_some_and(|partition| partition.taken > 0)
    }

    /// Every record before this is in its lane, or finished.
    pub fn position(&self, tenure: Tenure) -> Option<i64> {
        self.partitions.get(&tenure)?.ledger.position()
    }

    pub fn bytes(&self, tenure: Tenure) -> usize {
        self.partitions.get(&tenure).map_or(0, |partition| partition.bytes)
    }

    /// As it will be once the offsets in `finishing`, which rise, are finished too.
    pub fn checkpoint(&self, tenure: Tenure, finishing: &[i64]) -> Option<Checkpoint> {
        self.partitions.get(&tenure)?.ledger.checkpoint(finishing)
    }
}

impl<T: Weighed> Partition<T> {
    fn admit(&mut self, tenure: Tenure, ready: &mut VecDeque<LaneId>) {
        while let Some(offset) = self.waiting.front().and_then(|(_, work)| work.offset()) {
            let admission = self.ledger.admit(offset);
            match self.waiting.pop_front_if(|_| admission != Admission::Full) {
                Some((hash, work)) if admission == Admission::Admitted => {
                    self.enqueue(LaneId { tenure, hash }, work, ready);
                }
                Some((_, finished)) => self.bytes -= finished.bytes(),
                None => return,
            }
        }
    }

    fn enqueue(&mut self, id: LaneId, work: T, ready: &mut VecDeque<LaneId>) {
        let lane = self.lanes.entry(id.hash).or_insert_with(|| {
            ready.push_back(id);
            Lane { queue: VecDeque::new(), failures: 0 }
        });
        lane.queue.push_back(work);
    }
}

#[cfg(test)]
mod tests;
