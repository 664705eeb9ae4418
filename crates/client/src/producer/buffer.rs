//! What senders of records and the background task share: batches that have not left yet, and the keys that may not.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ordlog_protocol::batch::{BatchBuilder, HEADER_BYTES};
use tokio::time::Instant;
use uuid::Uuid;

use super::batch::{Batch, Body};
use super::placement::Rotation;
use super::runaway::{Limiter, Salt};
use super::transaction::Open;
use super::turns::Turns;
use super::{Delivery, Options, Position};
use crate::net::Pool;
use crate::{Config, Error, Outcome, SendError, TopicInfo, TopicPartition};

pub(super) const BATCH_OVERHEAD: usize = HEADER_BYTES;
/// What a batch takes in memory besides its records.
const BOOKKEEPING: usize = 256;
/// A record's lengths and deltas, in all but extreme cases.
const RECORD_OVERHEAD: usize = 12;
/// Beyond this much memory for failed keys, all keys are stopped.
const MAX_STOPPED_BYTES: usize = 16 << 20;

pub(super) struct Outgoing<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp: i64,
    pub options: &'a Options<'a>,
    pub is_salted: bool,
}

impl Outgoing<'_> {
    #[inline]
    fn size(&self) -> usize {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers = self.options.headers.iter().map(|(name, value)| name.len() + length(*value) + 4);
        RECORD_OVERHEAD + length(self.key) + length(self.value) + headers.sum::<usize>()
    }
}

pub(super) enum Refusal {
    /// The background task has not had a turn since a batch filled up, or an earlier record of the key is waiting.
    Yield,
    /// The key has used up its rate until then.
    Throttle(Instant),
    /// Waiting may help.
    Wait(Box<Error>),
    /// Fresh metadata may help.
    Stale(Box<Error>),
    Fail(Box<Error>),
}

#[derive(Default)]
pub(super) struct Buffer {
    pub topics: Vec<TopicBuffer>,
    pub bytes: usize,
    next_id: u64,
    /// The batches that have no result yet, each with the number of further parts that it was divided into.
    unsettled: BTreeMap<u64, u32>,
    /// Batches below this id do not linger.
    pub flush_below: u64,
    /// The first failure that no flush has reported.
    pub failure: Option<SendError>,
    /// No record is accepted any more.
    pub closed: bool,
    /// The background task has something new to look at.
    pub changed: bool,
    pub wants_metadata: bool,
    pub refreshes: u64,
    pub turns: Turns,
    /// Present in a transactional producer.
    pub transaction: Option<Open>,
    yield_due: bool,
}

#[derive(Default)]
pub(super) struct TopicBuffer {
    pub name: Arc<str>,
    pub queues: Vec<Queue>,
    /// The partition count, which is 0 until it is known. Queues beyond it are left from a deleted topic.
    count: usize,
    pub layout: u32,
    /// The highest count that the broker has called stale, or 0.
    pub refused_count: i32,
    id: Uuid,
    /// Why the latest metadata did not describe the topic.
    pub problem: Option<Error>,
    rotation: Rotation,
    salt: Salt,
    limiter: Limiter,
    /// A batch that fails stops every record of the topic, and not only its own keys.
    pub stops_whole: bool,
    stopped: Stopped,
    /// The keys that have just failed, and whose queued records have not followed yet.
    unswept: Stopped,
}

#[derive(Default)]
pub(super) struct Queue {
    pub leader: Option<i32>,
    pub batches: VecDeque<Batch>,
    /// The size of the last batch that left, which the next one probably reaches too.
    pub usual_size: usize,
}

#[derive(Default)]
struct Stopped {
    keys: foldhash::HashSet<Box<[u8]>>,
    bytes: usize,
    /// Records without a key too.
    is_whole: bool,
}

impl Stopped {
    fn cost(key: &[u8]) -> usize {
        key.len() + 48
    }

    #[inline]
    fn holds(&self, key: Option<&[u8]>) -> bool {
        self.bytes > 0 && key.map_or(self.is_whole, |key| self.bytes > MAX_STOPPED_BYTES || self.keys.contains(key))
    }

    fn add(&mut self, key: Option<&[u8]>) {
        if let Some(key) = key.filter(|_| !self.holds(key)) {
            self.keys.insert(key.into());
            self.bytes += Self::cost(key);
        }
    }
}

impl TopicBuffer {
    pub fn update(&mut self, info: &TopicInfo) {
        if std::mem::replace(&mut self.id, info.id) != info.id {
            self.refused_count = 0;
        }
        if self.count != info.partitions.len() {
            self.count = info.partitions.len();
            self.layout += 1;
            self.queues.resize_with(self.count.max(self.queues.len()), Queue::default);
        }
        for (index, queue) in self.queues.iter_mut().enumerate() {
            queue.leader = info.partitions.get(index).and_then(|partition| partition.leader);
        }
        self.problem = None;
    }

    pub fn count(&self) -> i32 {
        self.count as i32
    }

    pub fn is_known(&self) -> bool {
        self.count > 0
    }

    pub fn resume(&mut self, key: Option<&[u8]>) {
        match key {
            // Once the list has overflowed, it no longer tells which keys are safe.
            Some(key) if self.stopped.bytes <= MAX_STOPPED_BYTES && self.stopped.keys.remove(key) => {
                self.stopped.bytes -= Stopped::cost(key);
            }
            Some(_) => {}
            None => self.stopped = Stopped::default(),
        }
    }

    #[cold]
    fn not_described(&self) -> Refusal {
        let leaderless =
            || Error::refused(format!("topic {}", self.name), ordlog_protocol::ErrorCode::LeaderNotAvailable);
        let problem = Box::new(self.problem.clone().unwrap_or_else(leaderless));
        if problem.is_retriable() { Refusal::Wait(problem) } else { Refusal::Stale(problem) }
    }
}

impl Buffer {
    pub fn register(&mut self, name: &Arc<str>) -> usize {
        self.topics.iter().position(|topic| topic.name == *name).unwrap_or_else(|| {
            self.topics.push(TopicBuffer { name: name.clone(), ..TopicBuffer::default() });
            self.wants_metadata = true;
            self.topics.len() - 1
        })
    }

    #[inline]
    pub fn append(
        &mut self,
        config: &Config,
        pool: &Pool,
        topic: usize,
        record: &Outgoing,
        now: impl Fn() -> Instant,
    ) -> Result<Delivery, Refusal> {
        let (topic, size) = (&mut self.topics[topic], record.size());
        if self.closed || topic.stopped.holds(record.key) {
            return Err(Refusal::Fail(Box::new(if self.closed { Error::Closed } else { Error::KeyStopped })));
        }
        if size + BATCH_OVERHEAD > config.max_request_size {
            let (size, limit) = (size + BATCH_OVERHEAD, config.max_request_size);
            return Err(Refusal::Fail(Box::new(Error::RecordTooLarge { size, limit })));
        }
        if std::mem::take(&mut self.yield_due) {
            return Err(Refusal::Yield);
        }
        if self.bytes > config.buffer_memory {
            self.flush();
            return Err(Refusal::Wait(Box::new(Error::BufferFull)));
        }
        if !topic.is_known() {
            return Err(topic.not_described());
        }
        if let Some(key) = record.key.filter(|_| config.key_rate_limit > 0) {
            topic.limiter.admit(key, config.key_rate_limit, now()).map_err(Refusal::Throttle)?;
        }
        let count = topic.count();
        let partition = match (record.options.partition, record.key) {
            (Some(partition), _) => partition,
            (None, Some(key)) if record.is_salted => topic.salt.next(config, key, count),
            (None, Some(key)) => config.partitioner.partition(key, count),
            (None, None) => topic.rotation.next(config, &topic.queues[..topic.count], size),
        };
        if !(0..count).contains(&partition) {
            let partition = TopicPartition::new(topic.name.clone(), partition);
            return Err(Refusal::Stale(Box::new(Error::NoSuchPartition { partition, count })));
        }

        let queue = &mut topic.queues[partition as usize];
        let limit = config.batch_size.min(config.max_request_size);
        loop {
            if let Some(batch) =
                queue.batches.back_mut().filter(|batch| batch.layout == topic.layout && batch.members.is_none())
                && let Body::Plain(builder) = &mut batch.body
                && (batch.count == 0 || builder.size() + size <= limit)
            {
                let before = builder.size();
                let headers = record.options.headers.iter().map(|(name, value)| (name.as_bytes(), *value));
                builder.push_with_headers(record.timestamp, record.key, record.value, headers);
                let added = builder.size() - before;
                builder.prefetch(added);
                if record.key.is_some() {
                    batch.note_key((record.options.partition.is_none() && !record.is_salted).then_some(count));
                }
                batch.cost += added;
                batch.count += 1;
                self.bytes += added;
                return Ok(Delivery::new(&batch.receipt, batch.count - 1));
            }
            self.yield_due = !queue.batches.is_empty();
            let expected = if self.yield_due { limit } else { queue.usual_size.min(limit) };
            queue.batches.push_back(Batch {
                id: self.next_id,
                layout: topic.layout,
                placed_under: 0,
                pinned: Vec::new(),
                created: now(),
                cost: BOOKKEEPING,
                count: 0,
                receipt: Arc::default(),
                members: None,
                body: Body::Plain(BatchBuilder::reusing(pool.take(expected.max(size + BATCH_OVERHEAD)))),
            });
            self.unsettled.insert(self.next_id, 0);
            self.next_id += 1;
            self.bytes += BOOKKEEPING;
            self.changed = true;
        }
    }

    /// Ends the lingering of every batch so far, and gives the id of the next one.
    pub fn flush(&mut self) -> u64 {
        self.changed |= self.flush_below != self.next_id;
        self.flush_below = self.next_id;
        self.next_id
    }

    pub fn is_settled_below(&self, id: u64) -> bool {
        self.unsettled.range(..id).next().is_none()
    }

    /// Fails a record that was never queued, which leaves its key's earlier records alone.
    pub fn reject(&mut self, topic: usize, key: Option<&[u8]>, cause: Error) -> SendError {
        let topic = &mut self.topics[topic];
        topic.stopped.add(key);
        let error = SendError::new(&topic.name, None, Outcome::NotWritten, cause);
        self.doom(error.clone().into());
        error
    }

    /// Keeps the open transaction, if there is one, from committing.
    pub fn doom(&mut self, cause: Error) {
        if let Some(open) = &mut self.transaction {
            open.doom.get_or_insert(cause);
        }
    }

    pub fn settle(&mut self, batch: Batch, result: Result<Position, SendError>) {
        self.bytes -= batch.cost;
        if let Some(parts) = self.unsettled.get_mut(&batch.id).filter(|parts| **parts > 0) {
            *parts -= 1;
        } else {
            self.unsettled.remove(&batch.id);
        }
        if let Err(error) = &result {
            self.failure.get_or_insert_with(|| error.clone());
            self.doom(error.clone().into());
        }
        batch.receipt.settle(batch.members, result);
    }

    /// Fails a batch and stops its keys. [`Self::sweep`] must follow before the lock is released.
    pub fn fail(&mut self, (topic, partition): (usize, usize), batch: Batch, outcome: Outcome, cause: Error) {
        let TopicBuffer { name, stops_whole, stopped, unswept, .. } = &mut self.topics[topic];
        for keys in [stopped, unswept] {
            keys.is_whole = *stops_whole;
            if keys.is_whole || batch.visit(|record, _| keys.add(record.key)).is_err() {
                keys.bytes = usize::MAX;
            }
        }
        let error = SendError::new(name, Some(partition as i32), outcome, cause);
        self.settle(batch, Err(error));
    }

    /// Puts a batch back at the head of its queue, unsealed, and in two halves if it was too large.
    pub fn requeue(&mut self, lane: (usize, usize), batch: Batch, halve: bool) {
        let half = batch.count as i32 / 2;
        for part in self.divide(lane, batch, |record, _| halve && record.offset_delta >= half).into_values().rev() {
            self.topics[lane.0].queues[lane.1].batches.push_front(part);
        }
    }

    pub fn divide<L: Ord>(
        &mut self,
        lane: (usize, usize),
        batch: Batch,
        label: impl FnMut(&ordlog_protocol::batch::Record, bool) -> L,
    ) -> BTreeMap<L, Batch> {
        match batch.divide(label) {
            Ok(parts) => {
                *self.unsettled.entry(batch.id).or_default() += parts.len().saturating_sub(1) as u32;
                parts
            }
            Err(cause) => {
                self.fail(lane, batch, Outcome::NotWritten, Error::Encode(cause.to_string()));
                BTreeMap::new()
            }
        }
    }

    /// Fails the queued records of keys that have just been stopped, so that none overtakes the failed one.
    pub fn sweep(&mut self) {
        for topic in 0..self.topics.len() {
            if self.topics[topic].unswept.bytes == 0 {
                continue;
            }
            let stopped = std::mem::take(&mut self.topics[topic].unswept);
            for partition in 0..self.topics[topic].queues.len() {
                for batch in std::mem::take(&mut self.topics[topic].queues[partition].batches) {
                    let mut touched = false;
                    let intact = batch.visit(|record, _| touched |= stopped.holds(record.key)).is_ok() && !touched;
                    let [kept, failed] = match intact {
                        true => [Some(batch), None],
                        false => {
                            let mut parts =
                                self.divide((topic, partition), batch, |record, _| stopped.holds(record.key));
                            [false, true].map(|is_stopped| parts.remove(&is_stopped))
                        }
                    };
                    let TopicBuffer { name, queues, .. } = &mut self.topics[topic];
                    queues[partition].batches.extend(kept);
                    if let Some(failed) = failed {
                        let error =
                            SendError::new(name, Some(partition as i32), Outcome::NotWritten, Error::KeyStopped);
                        self.settle(failed, Err(error));
                    }
                }
            }
        }
    }
}
