//! The transaction coordinator, as a state machine that every replica runs on the same [`Step`]s.
//!
//! A step's answer is worked out when it is applied, so nothing is promised that is not stored. The owner writes the
//! markers of each [`Ending`], and then applies [`Action::Ended`].
//!
//! Each transaction has a **serial** number, which rises for each producer. Batches and markers carry it, so that a
//! partition can turn away a late one even where the older protocol uses one epoch for many transactions.

use std::collections::{BTreeMap, BTreeSet};

use ordlog_protocol::ErrorCode::{self, *};
use serde::{Deserialize, Serialize};

/// The last epoch is kept for a marker.
const LAST_EPOCH: i16 = i16::MAX - 1;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// `P` names a partition.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step<P> {
    pub id: Box<str>,
    pub action: Action<P>,
}

/// A stored format: variants keep their places. `spare_id` is an unused producer id, for when epochs run out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Action<P> {
    Init {
        timeout_ms: i32,
        claimed: Option<Producer>,
        spare_id: i64,
    },
    Add {
        producer: Producer,
        partitions: Vec<P>,
    },
    /// Only checks that they have been added.
    Verify {
        producer: Producer,
        partitions: Vec<P>,
    },
    /// With `renews_epoch`, as under KIP-890, each transaction has an epoch of its own.
    End {
        producer: Producer,
        commits: bool,
        renews_epoch: bool,
        spare_id: i64,
    },
    TimeOut {
        serial: u64,
    },
    Ended {
        serial: u64,
    },
    /// Forgets the id, unless it has been used since.
    Expire {
        idle_since_ms: i64,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Answer {
    pub producer: Producer,
    pub serial: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Empty,
    Ongoing,
    Ending(Ending),
    Ended { has_committed: bool },
}

/// The marker that each of a transaction's partitions gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub producer: Producer,
    pub serial: u64,
    pub commits: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transaction<P: Ord> {
    pub producer: Producer,
    /// Whom the last change of epoch replaced, if it may ask again.
    previous: Option<Producer>,
    pub serial: u64,
    pub phase: Phase,
    pub partitions: BTreeSet<P>,
    pub timeout_ms: i32,
    pub began_ms: i64,
    pub changed_ms: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transactions<P: Ord> {
    all: BTreeMap<Box<str>, Transaction<P>>,
    /// Those that are ongoing or ending.
    unfinished: BTreeSet<Box<str>>,
}

impl<P: Ord> Default for Transactions<P> {
    fn default() -> Self {
        Self { all: BTreeMap::new(), unfinished: BTreeSet::new() }
    }
}

impl Phase {
    pub const NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareCommit",
        "PrepareAbort",
        "CompleteCommit",
        "CompleteAbort",
        "Dead",
        "PrepareEpochFence",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[match self {
            Self::Empty => 0,
            Self::Ongoing => 1,
            Self::Ending(ending) => 3 - usize::from(ending.commits),
            Self::Ended { has_committed } => 5 - usize::from(has_committed),
        }]
    }

    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Ongoing | Self::Ending(_))
    }
}

impl<P: Ord> Transactions<P> {
    pub fn get(&self, id: &str) -> Option<&Transaction<P>> {
        self.all.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Transaction<P>)> {
        self.all.iter().map(|(id, transaction)| (&**id, transaction))
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (&str, &Transaction<P>)> {
        self.unfinished.iter().filter_map(|id| Some((&**id, self.all.get(id)?)))
    }

    /// After steps have been lost, partitions may know later epochs than these. Each id's next producer gets a new id.
    pub fn retire_producers(&mut self) {
        for Transaction { producer, previous, .. } in self.all.values_mut() {
            (producer.epoch, *previous) = (producer.epoch.max(LAST_EPOCH), None);
        }
    }

    pub fn apply(&mut self, Step { id, action }: Step<P>, now_ms: i64) -> Result<Answer, ErrorCode> {
        let Some(transaction) = self.all.get_mut(&id) else {
            let Action::Init { timeout_ms, spare_id, .. } = action else { return Err(InvalidProducerIdMapping) };
            let transaction = Transaction::new(spare_id, timeout_ms, now_ms);
            return Ok(self.all.entry(id).or_insert(transaction).answer());
        };
        let was_unfinished = transaction.phase.is_unfinished();
        let outcome = match action {
            Action::Init { timeout_ms, claimed, spare_id } => transaction.init(timeout_ms, claimed, spare_id, now_ms),
            Action::Add { producer, partitions } => transaction.add(producer, partitions, now_ms),
            Action::Verify { producer, partitions } => transaction.verify(producer, &partitions).map(drop),
            Action::End { producer, commits, renews_epoch: false, .. } => transaction.end(producer, commits, now_ms),
            Action::End { producer, commits, spare_id, .. } => {
                transaction.end_epoch(producer, commits, spare_id, now_ms)
            }
            Action::TimeOut { serial } => {
                if (transaction.phase, transaction.serial) == (Phase::Ongoing, serial) {
                    transaction.fence(Some(transaction.producer), now_ms);
                }
                Ok(())
            }
            Action::Ended { serial } => {
                transaction.finish(serial, now_ms);
                Ok(())
            }
            Action::Expire { idle_since_ms } if !was_unfinished && transaction.changed_ms <= idle_since_ms => {
                return Ok(self.all.remove(&id).map(|gone| gone.answer()).unwrap_or_default());
            }
            Action::Expire { .. } => Ok(()),
        };
        let outcome = outcome.map(|()| transaction.answer());
        match (was_unfinished, transaction.phase.is_unfinished()) {
            (false, true) => self.unfinished.insert(id),
            (true, false) => self.unfinished.remove(&id),
            _ => false,
        };
        outcome
    }
}

impl<P: Ord> Transaction<P> {
    fn new(id: i64, timeout_ms: i32, changed_ms: i64) -> Self {
        let (producer, partitions) = (Producer { id, epoch: 0 }, BTreeSet::new());
        Self {
            producer,
            previous: None,
            serial: 0,
            phase: Phase::Empty,
            partitions,
            timeout_ms,
            began_ms: -1,
            changed_ms,
        }
    }

    fn answer(&self) -> Answer {
        Answer { producer: self.producer, serial: self.serial }
    }

    pub fn is_overdue(&self, now_ms: i64) -> bool {
        self.phase == Phase::Ongoing && now_ms.saturating_sub(self.began_ms) > self.timeout_ms.into()
    }

    /// The serial number, if the partitions are in the producer's open transaction.
    pub fn verify(&self, producer: Producer, partitions: &[P]) -> Result<u64, ErrorCode> {
        self.admit(producer)?;
        let has_all = self.phase == Phase::Ongoing && partitions.iter().all(|it| self.partitions.contains(it));
        has_all.then_some(self.serial).ok_or(InvalidTxnState)
    }

    fn identify(&self, producer: Producer) -> Result<(), ErrorCode> {
        let is_known = producer.id == self.producer.id || self.previous.is_some_and(|it| it.id == producer.id);
        match producer == self.producer && producer.epoch <= LAST_EPOCH {
            true => Ok(()),
            false => Err(if is_known { ProducerFenced } else { InvalidProducerIdMapping }),
        }
    }

    fn admit(&self, producer: Producer) -> Result<(), ErrorCode> {
        self.identify(producer)?;
        if matches!(self.phase, Phase::Ending(_)) { Err(ConcurrentTransactions) } else { Ok(()) }
    }

    fn init(
        &mut self,
        timeout_ms: i32,
        claimed: Option<Producer>,
        spare_id: i64,
        now_ms: i64,
    ) -> Result<(), ErrorCode> {
        let is_retry = claimed.is_some() && claimed == self.previous;
        if claimed.is_some_and(|claimed| claimed != self.producer) && (!is_retry || self.phase == Phase::Ongoing) {
            return Err(ProducerFenced);
        }
        match self.phase {
            Phase::Ending(_) => return Err(ConcurrentTransactions),
            Phase::Ongoing => {
                self.fence(claimed, now_ms);
                return Err(ConcurrentTransactions);
            }
            Phase::Empty | Phase::Ended { .. } => {}
        }
        // The epoch that a retry is owed has been made already, and nobody else has been given it.
        if !is_retry || self.producer.epoch > LAST_EPOCH {
            self.producer = successor(self.producer, spare_id);
        }
        (self.previous, self.phase, self.timeout_ms) = (claimed, Phase::Empty, timeout_ms);
        (self.began_ms, self.changed_ms) = (-1, now_ms);
        Ok(())
    }

    fn add(&mut self, producer: Producer, partitions: Vec<P>, now_ms: i64) -> Result<(), ErrorCode> {
        self.admit(producer)?;
        if self.phase != Phase::Ongoing {
            self.begin(now_ms);
        }
        self.partitions.extend(partitions);
        self.changed_ms = now_ms;
        Ok(())
    }

    fn begin(&mut self, now_ms: i64) {
        // The clock keeps serials rising even if a recovery has lost the last ones.
        self.serial = (self.serial + 1).max(now_ms.unsigned_abs().saturating_mul(1000));
        (self.phase, self.began_ms) = (Phase::Ongoing, now_ms);
    }

    fn decide(&mut self, producer: Producer, commits: bool, now_ms: i64) {
        (self.phase, self.changed_ms) = (Phase::Ending(Ending { producer, serial: self.serial, commits }), now_ms);
    }

    /// Aborts under an epoch that the producer does not have. `heir` may ask for that epoch.
    fn fence(&mut self, heir: Option<Producer>, now_ms: i64) {
        self.producer.epoch += 1;
        self.previous = heir;
        self.decide(self.producer, false, now_ms);
    }

    /// The answer to a request that repeats the last decision, or goes against it.
    fn repeat(&self, commits: bool) -> Result<(), ErrorCode> {
        match self.phase {
            Phase::Ending(ending) if ending.commits == commits => Err(ConcurrentTransactions),
            Phase::Ended { has_committed } if has_committed == commits => Ok(()),
            _ => Err(InvalidTxnState),
        }
    }

    fn end(&mut self, producer: Producer, commits: bool, now_ms: i64) -> Result<(), ErrorCode> {
        self.identify(producer)?;
        if self.phase != Phase::Ongoing {
            return self.repeat(commits);
        }
        self.decide(producer, commits, now_ms);
        Ok(())
    }

    fn end_epoch(&mut self, producer: Producer, commits: bool, spare_id: i64, now_ms: i64) -> Result<(), ErrorCode> {
        let is_over = matches!(self.phase, Phase::Ending(_) | Phase::Ended { .. });
        if is_over && Some(producer) == self.previous && self.producer.epoch <= LAST_EPOCH {
            // A commit that comes after its time-out: Kafka Streams survives being fenced, but not INVALID_TXN_STATE.
            let fenced = |error| if commits && error == InvalidTxnState { ProducerFenced } else { error };
            return self.repeat(commits).map_err(fenced);
        }
        self.admit(producer)?;
        match self.phase {
            Phase::Ongoing => {}
            _ if commits => return Err(InvalidTxnState),
            // A batch may still be on its way, so even an abort of nothing ends the epoch.
            _ => self.begin(now_ms),
        }
        self.decide(Producer { epoch: producer.epoch + 1, ..producer }, commits, now_ms);
        (self.previous, self.producer) = (Some(producer), successor(producer, spare_id));
        Ok(())
    }

    fn finish(&mut self, serial: u64, now_ms: i64) {
        if let Phase::Ending(ending) = self.phase
            && ending.serial == serial
        {
            (self.phase, self.changed_ms) = (Phase::Ended { has_committed: ending.commits }, now_ms);
            self.partitions.clear();
        }
    }
}

/// Whether ending this epoch takes a new producer id.
pub fn is_last_epoch(epoch: i16) -> bool {
    epoch >= LAST_EPOCH
}

fn successor(producer: Producer, spare_id: i64) -> Producer {
    if is_last_epoch(producer.epoch) {
        Producer { id: spare_id, epoch: 0 }
    } else {
        Producer { epoch: producer.epoch + 1, ..producer }
    }
}
