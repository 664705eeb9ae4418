//! The work in hand: it starts what the scheduler allows, and takes in what became of it.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::held::Held;
use crate::net::later;
use crate::processor::job::Stored;
use crate::processor::parking::{Claim, Key, Standing};
use crate::processor::policy::Policy;
use crate::processor::runner::Start;
use crate::processor::scheduler::{LaneId, Scheduler, Tenure, Weighed};
use crate::processor::{Job, Order, ProcessError};

pub enum Work {
    Record(Arc<Stored>),
    /// Puts the key's parked records ahead of itself until none is left, and so holds back the key's new ones.
    Replay(Arc<Key>),
}

impl Weighed for Work {
    fn offset(&self) -> Option<i64> {
        self.record().filter(|record| !record.replayed).map(|record| record.offset)
    }

    fn bytes(&self) -> usize {
        self.record().map_or(0, |record| record.size())
    }
}

impl Work {
    fn record(&self) -> Option<&Arc<Stored>> {
        match self {
            Self::Record(record) => Some(record),
            Self::Replay(_) => None,
        }
    }
}

/// What became of the front of a lane.
pub enum Outcome {
    /// The handler has accepted this many.
    Handled(usize),
    Failed(String),
    /// This many need nothing more.
    Finished(usize),
    /// It is still to do, after these parked records.
    After(Vec<Stored>),
    /// Another member has claimed the partition.
    Fenced,
    /// It is still to do, and the processor cannot go on.
    Broken(Box<ProcessError>),
}

pub enum Done<R> {
    Lane(LaneId, Outcome),
    Claimed(Tenure, Box<(Start, Option<Claim>)>),
    Runner(R),
    Fatal(Box<ProcessError>),
    Cancelled,
}

pub struct Desk<R> {
    pub policy: Policy,
    pub scheduler: Scheduler<Work>,
    pub held: HashMap<Tenure, Held>,
    pub tasks: JoinSet<Done<R>>,
    /// How many of them run handlers. The concurrency limits the others too.
    pub workers: usize,
    /// Has the driver ask the runner to catch up.
    pub bell: Arc<Notify>,
    /// Partitions whose stored progress may differ from what is known here.
    pub doubted: BTreeSet<Tenure>,
    /// The first reason to stop.
    pub failure: Option<ProcessError>,
    hasher: foldhash::quality::RandomState,
}

impl<R: Send + 'static> Desk<R> {
    pub fn new(policy: Policy) -> Self {
        let (held, tasks, workers, bell, doubted, failure, hasher) = Default::default();
        Self { policy, scheduler: Scheduler::new(), held, tasks, workers, bell, doubted, failure, hasher }
    }

    /// Keys with the same hash share a lane, which costs only parallelism.
    fn lane(&self, tenure: Tenure, key: Option<&[u8]>, offset: i64) -> LaneId {
        let hash = match self.policy.order {
            Order::Key => self.hasher.hash_one(key),
            Order::Partition => 0,
            Order::None => offset as u64,
        };
        LaneId { tenure, hash }
    }

    pub fn push(&mut self, tenure: Tenure, record: Stored) {
        self.scheduler.push(self.lane(tenure, record.key(), record.offset), Work::Record(Arc::new(record)));
    }

    /// Queues the replays that have been asked for. After a rewind, each waits for its key's earlier records.
    pub fn notice_replays(&mut self) {
        let mut wanted = Vec::new();
        for (&tenure, held) in &mut self.held {
            let Some(claim) = &held.claim else { continue };
            held.to_replay.extend(claim.new_replays());
            let position = self.scheduler.position(tenure);
            while held.to_replay.first().is_some_and(|(offset, _)| Some(*offset) <= position)
                && let Some((_, key)) = held.to_replay.pop_first()
            {
                wanted.extend(held.replaying.insert(key.clone()).then_some((tenure, key)));
            }
        }
        for (tenure, key) in wanted {
            self.scheduler.push(self.lane(tenure, key.as_deref(), 0), Work::Replay(Arc::new(key)));
        }
    }

    /// The task is cancelled when the tenure ends.
    pub fn spawn(&mut self, tenure: Tenure, task: impl Future<Output = Done<R>> + Send + 'static) {
        let Some(ended) = self.held.get(&tenure).map(|held| held.ended.clone()) else { return };
        self.tasks.spawn(async move { ended.run_until_cancelled(task).await.unwrap_or(Done::Cancelled) });
    }

    fn spawn_chore(
        &mut self,
        lane: LaneId,
        chore: impl Future<Output = Result<Outcome, ProcessError>> + Send + 'static,
    ) {
        self.spawn(lane.tenure, async move {
            Done::Lane(lane, chore.await.unwrap_or_else(|error| Outcome::Broken(error.into())))
        });
    }

    fn claim(&self, lane: LaneId) -> Option<&Claim> {
        self.held.get(&lane.tenure)?.claim.as_ref()
    }

    /// Takes the next lane whose front is for the handler, and sees to those on the way that are not.
    pub fn next_job(&mut self) -> Option<(LaneId, Job)> {
        while self.tasks.len().saturating_sub(self.workers) < self.policy.concurrency {
            let lane = self.scheduler.take()?;
            let (work, claim) = (self.scheduler.queue(lane).next()?, self.claim(lane));
            match (work, claim) {
                (Work::Replay(key), _) => self.replay(lane, key.clone()),
                (Work::Record(record), Some(claim))
                    if let standing = claim.standing(record)
                        && standing != Standing::Free =>
                {
                    match standing {
                        Standing::Parked => self.spawn_chore(lane, claim.clone().park(record.clone(), None)),
                        Standing::Unknown => self.spawn_chore(lane, claim.clone().learn_of_era(record.era)),
                        _ => self.scheduler.finish(lane, 1),
                    }
                }
                (Work::Record(record), _) => {
                    return Some((lane, Job::new(record.clone(), self.scheduler.failures(lane).saturating_add(1))));
                }
            }
        }
        None
    }

    /// The records after a taken lane's front that may run in one go with it.
    pub fn followers(&self, lane: LaneId) -> impl Iterator<Item = Job> {
        let claim = self.claim(lane);
        let is_plain = move |record: &&Arc<Stored>| {
            !record.replayed && claim.is_none_or(|claim| claim.standing(record) == Standing::Free)
        };
        let plain = self.scheduler.queue(lane).map_while(move |work| work.record().filter(is_plain));
        plain.skip(1).map(|record| Job::new(record.clone(), 1))
    }

    /// Whether the record has been in the dead-letter topic, and so may have had its effect by a replay.
    pub fn was_parked(&self, lane: LaneId, record: &Stored) -> bool {
        record.replayed || self.claim(lane).is_some_and(|claim| claim.has_released(record))
    }

    fn replay(&mut self, lane: LaneId, key: Arc<Key>) {
        match self.claim(lane).and_then(|claim| claim.next_to_replay(&key)) {
            Some(reading) => self.spawn_chore(lane, reading),
            None => {
                if let Some(held) = self.held.get_mut(&lane.tenure) {
                    held.replaying.remove(&key);
                }
                self.scheduler.finish(lane, 1);
            }
        }
    }

    pub fn settle(&mut self, lane: LaneId, outcome: Outcome) {
        match outcome {
            Outcome::Handled(count) => match self.claim(lane).and_then(|claim| Some((claim, self.front(lane)?))) {
                Some((claim, record)) if record.replayed => {
                    self.spawn_chore(lane, claim.clone().release(record.clone()));
                }
                _ => self.scheduler.finish(lane, count),
            },
            Outcome::Failed(cause) => self.fail(lane, cause),
            Outcome::Finished(count) => self.scheduler.finish(lane, count),
            Outcome::After(records) => {
                self.scheduler.put_back(lane, records.into_iter().map(|record| Work::Record(record.into())).collect());
            }
            Outcome::Broken(error) => {
                self.failure.get_or_insert(*error);
                self.scheduler.put_back(lane, Vec::new());
            }
            Outcome::Fenced => drop(self.doubted.insert(lane.tenure)),
        }
    }

    fn front(&self, lane: LaneId) -> Option<&Arc<Stored>> {
        self.scheduler.queue(lane).next()?.record()
    }

    fn fail(&mut self, lane: LaneId, cause: String) {
        let Some(record) = self.front(lane).cloned() else { return };
        let (partition, offset) = (record.source.clone(), record.offset);
        let attempts = self.scheduler.failures(lane).saturating_add(1);
        if attempts < self.policy.backoff.attempts {
            tracing::warn!("{partition}, offset {offset}: attempt {attempts} failed: {cause}");
            return self.scheduler.retry(lane, later(Instant::now(), self.policy.backoff.pause(attempts)));
        }
        let Some(claim) = self.claim(lane).cloned() else {
            let error = ProcessError::Exhausted { partition, offset, attempts, cause };
            return self.settle(lane, Outcome::Broken(error.into()));
        };
        tracing::warn!("{partition}, offset {offset}: parking its key after {attempts} attempt(s): {cause}");
        if record.replayed {
            let rest = self.scheduler.queue(lane).map_while(Work::record).count();
            self.spawn_chore(lane, claim.halt(record, cause, rest));
        } else {
            self.spawn_chore(lane, claim.park(record, Some(cause)));
        }
    }
}
