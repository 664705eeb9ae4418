//! What the application, the fetcher and the group member share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

use super::commit::Committer;
use super::fetched::{Collector, Fetched};
use super::progress::{Cursor, Tenure};
use super::{Event, Rebalance, Records, Subscription};
use crate::{Client, Error, Offset, Result, TopicPartition};

/// An error that the application ignores comes back this often.
const ERROR_PAUSE: Duration = Duration::from_secs(1);
/// What a piece counts for besides its records.
const PIECE_OVERHEAD: usize = 256;

pub(super) struct Shared {
    pub client: Client,
    pub state: Mutex<State>,
    /// Present if the consumer has a group.
    pub committer: Option<Committer>,
    /// Wakes the application when there may be something to hand out.
    pub ready: Notify,
    pub wake_fetcher: Notify,
    /// Tells of changes to the subscription, metadata, positions or membership.
    pub changed: Notify,
}

impl Shared {
    /// Waits until `test` gives something.
    pub async fn until<T>(&self, mut test: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = test(&mut self.state.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// Changes the state, and has everyone look at it again.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.ready.notify_one();
        self.wake_fetcher.notify_one();
        self.changed.notify_waiters();
        result
    }
}

#[derive(Default)]
pub(super) struct State {
    /// `None` if partitions are assigned by hand.
    pub subscription: Option<Subscription>,
    /// The subscription's topics, once they are known.
    pub topics: Option<BTreeSet<Arc<str>>>,
    /// The topics that this member has assigned as the group's leader, with their partition counts then.
    pub led: BTreeMap<Arc<str>, usize>,
    pub wants_metadata: bool,
    /// Metadata that is on its way was asked for under another subscription.
    pub resubscribed: bool,

    pub partitions: BTreeMap<TopicPartition, Partition>,
    pub pieces: VecDeque<Piece>,
    pub buffered_bytes: usize,
    pub rebalances: VecDeque<Rebalance>,
    /// Is reported once.
    pub problem: Option<Error>,
    /// Is reported from now on.
    pub fatal: Option<Error>,

    /// Past this the group may have given the partitions to others, so nothing is handed out.
    pub lease: Option<Instant>,
    /// When the application last left `poll`, unless it is waiting there now.
    pub away_since: Option<Instant>,
    /// How often partitions have been lost.
    pub losses: u64,
}

pub(super) struct Partition {
    pub tenure: Arc<Tenure>,
    pub next: Next,
    pub paused: bool,
    pub revoking: bool,
    /// An error is waiting to be handed out.
    pub halted: bool,
    pub retry_at: Option<Instant>,
    pub failures: usize,
    pub topic_id: Uuid,
    /// Nothing has been fetched since it was placed at the log's start, so retention may overtake it unnoticed.
    pub at_start: bool,
    /// The broker has answered a fetch since it was placed.
    pub answered: bool,
    /// The number of the last fetch that brought it records.
    pub served: u64,
}

/// What the fetcher does next for a partition.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Next {
    /// Start from the group's commit, or by `auto.offset.reset`.
    Resume,
    Find(Offset),
    /// Find out on which side of the log this offset lies.
    Explain(i64),
    Fetch(Cursor),
}

pub(super) struct Piece {
    tenure: Arc<Tenure>,
    cost: usize,
    content: Content,
}

pub(super) enum Content {
    Records(Fetched),
    /// The position moves over records that no longer exist.
    Jump(Cursor),
    AtEnd,
    Failure(Error),
}

impl Partition {
    pub fn new(id: TopicPartition, next: Next) -> Self {
        Self {
            tenure: Arc::new(Tenure { id, progress: Mutex::default() }),
            next,
            paused: false,
            revoking: false,
            halted: false,
            retry_at: None,
            failures: 0,
            topic_id: Uuid::nil(),
            at_start: false,
            answered: false,
            served: 0,
        }
    }

    pub fn is_active(&self, now: Instant) -> bool {
        !self.revoking && !self.halted && self.retry_at.is_none_or(|time| time <= now)
    }

    pub fn place(&mut self, cursor: Cursor) {
        self.next = Next::Fetch(cursor);
        self.tenure.progress.lock().position.get_or_insert(cursor);
    }
}

impl State {
    pub fn partition(&mut self, id: &TopicPartition) -> Result<&mut Partition> {
        self.partitions.get_mut(id).ok_or_else(|| Error::NotAssigned(id.clone()))
    }

    /// The partition, if nothing has moved it since the fetcher set out to do `next` for it.
    pub fn unmoved(&mut self, tenure: &Arc<Tenure>, next: Next) -> Option<&mut Partition> {
        let partition = self.partitions.get_mut(&tenure.id)?;
        (Arc::ptr_eq(&partition.tenure, tenure) && partition.next == next && !partition.revoking && !partition.halted)
            .then_some(partition)
    }

    /// Starts on those that are not held yet, and gives them.
    pub fn add(&mut self, ids: impl IntoIterator<Item = TopicPartition>) -> Vec<TopicPartition> {
        let added: Vec<_> = ids.into_iter().filter(|id| !self.partitions.contains_key(id)).collect();
        self.partitions.extend(added.iter().map(|id| (id.clone(), Partition::new(id.clone(), Next::Resume))));
        self.wants_metadata |= !added.is_empty();
        added
    }

    /// As [`Self::add`], and tells the application.
    pub fn grant(&mut self, ids: impl IntoIterator<Item = TopicPartition>) {
        let added = self.add(ids);
        self.rebalances.extend((!added.is_empty()).then_some(Rebalance::Assigned(added)));
    }

    pub fn remove(&mut self, unwanted: impl Fn(&TopicPartition) -> bool) -> Vec<TopicPartition> {
        self.discard(&unwanted);
        self.partitions.extract_if(.., |id, _| unwanted(id)).map(|(id, _)| id).collect()
    }

    /// Gives partitions up without a commit, and tells the application.
    pub fn lose(&mut self, unwanted: impl Fn(&TopicPartition) -> bool) {
        let lost = self.remove(unwanted);
        if !lost.is_empty() {
            self.losses += 1;
            self.rebalances.push_back(Rebalance::Lost(lost));
        }
    }

    pub fn seek(&mut self, id: &TopicPartition, offset: Offset) -> Result<()> {
        let partition = self.partition(id)?;
        let Partition { paused, revoking, topic_id, .. } = *partition;
        *partition = Partition { paused, revoking, topic_id, ..Partition::new(id.clone(), Next::Find(offset)) };
        if let Offset::At(offset) = offset {
            partition.place(Cursor { offset, epoch: -1 });
        }
        self.discard(|other| other == id);
        Ok(())
    }

    /// Drops what was fetched for these partitions and not handed out, so that it is fetched again when needed.
    pub fn discard(&mut self, unwanted: impl Fn(&TopicPartition) -> bool) {
        for piece in self.pieces.iter().filter(|piece| unwanted(&piece.tenure.id)) {
            self.buffered_bytes -= piece.cost;
            if let Some(partition) = self.partitions.get_mut(&piece.tenure.id) {
                let position = partition.tenure.progress.lock().position;
                (partition.next, partition.halted, partition.answered) =
                    (position.map_or(partition.next, Next::Fetch), false, false);
            }
        }
        self.pieces.retain(|piece| !unwanted(&piece.tenure.id));
    }

    pub fn push(&mut self, tenure: &Arc<Tenure>, content: Content) {
        let cost = PIECE_OVERHEAD + if let Content::Records(fetched) = &content { fetched.size() } else { 0 };
        if let (Content::Failure(_), Some(partition)) = (&content, self.partitions.get_mut(&tenure.id)) {
            partition.halted = true;
        }
        self.buffered_bytes += cost;
        self.pieces.push_back(Piece { tenure: tenure.clone(), cost, content });
    }

    /// The next thing for the application, if there is any.
    pub fn hand_out<K, V>(&mut self, mut out: Collector, now: Instant) -> Option<Result<Event<K, V>>> {
        if let Some(rebalance) = self.rebalances.pop_front() {
            return Some(Ok(Event::Rebalance(rebalance)));
        }
        if let Some(error) = self.problem.take().or_else(|| self.fatal.clone()) {
            return Some(Err(error));
        }
        if self.lease.is_some_and(|end| now >= end) {
            return None;
        }
        // Ends wait behind this poll's records, which would otherwise stop at the first partition to reach one.
        let mut ends = Vec::new();
        while let Some(Piece { tenure, content, .. }) = self.pieces.front_mut().filter(|_| !out.is_full()) {
            let alone = out.index.entries.is_empty();
            match content {
                Content::Records(fetched) => match drain(fetched, tenure, &mut out) {
                    Ok(()) if fetched.is_drained() => drop(self.pop()),
                    Ok(()) => {}
                    Err(error) => *content = Content::Failure(error),
                },
                Content::Jump(cursor) => {
                    tenure.progress.lock().position = Some(*cursor);
                    self.pop();
                }
                Content::AtEnd if alone => return self.pop().map(|id| Ok(Event::AtEnd(id))),
                Content::AtEnd => ends.extend(self.pieces.pop_front()),
                Content::Failure(error) if alone => {
                    let (error, id) = (error.clone(), tenure.id.clone());
                    self.discard(|other| *other == id);
                    self.partitions.entry(id).and_modify(|partition| partition.retry_at = Some(now + ERROR_PAUSE));
                    return Some(Err(error));
                }
                Content::Failure(_) => break,
            }
        }
        ends.into_iter().rev().for_each(|end| self.pieces.push_front(end));
        (!out.index.entries.is_empty()).then(|| Ok(Event::Records(Records::new(out.index))))
    }

    fn pop(&mut self) -> Option<TopicPartition> {
        let piece = self.pieces.pop_front()?;
        self.buffered_bytes -= piece.cost;
        Some(piece.tenure.id.clone())
    }
}

pub(super) fn drain(fetched: &mut Fetched, tenure: &Arc<Tenure>, out: &mut Collector) -> Result<()> {
    let mut progress = tenure.progress.lock();
    let offset = |cursor: Option<Cursor>| cursor.map_or(-1, |cursor| cursor.offset);
    if progress.is_overgrown() {
        return Err(Error::Unfinished { partition: tenure.id.clone(), offset: offset(progress.safe_point()) });
    }
    let drained = fetched.drain(tenure, &mut progress, out);
    drained.map_err(|cause| Error::Corrupt {
        partition: tenure.id.clone(),
        offset: offset(progress.position),
        cause: cause.to_string(),
    })
}
