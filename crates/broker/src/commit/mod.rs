//! The seam between requests and shards. A request proposes commands and awaits a receipt; between the two, the
//! commands become durable and are applied. On one machine, durable means synced to the journal (`committer`). In a
//! cluster it means synced on a majority (`quorum::leading`, over `scribe`).

mod committer;
mod journal_thread;
mod receipt;
mod rounds;
mod scribe;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use ordlog_protocol::ErrorCode;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use committer::Committer;
pub use receipt::{Outcomes, Receipt, Ticket};
use rounds::Rounds;
pub use scribe::Scribe;

use crate::shard::{Command, NEWEST_LEVEL, ShardId};

/// What is waiting for each shard. It is bounded by what connections may read ahead.
pub struct Proposals {
    queues: Vec<(Mutex<Queue>, Notify)>,
    /// Each shard's leader then takes its own queue, in [`Rounds`]. Otherwise one committer takes them all.
    is_replicated: bool,
    /// Set by the first proposal after the committer has emptied the queues.
    any: AtomicBool,
    arrived: Notify,
    rounds: Rounds,
    /// The newest kinds of command that every node can apply.
    level: AtomicU32,
}

#[derive(Default)]
struct Queue {
    commands: Vec<Command>,
    tickets: Vec<Ticket>,
    is_closed: bool,
    /// The backup for which its commands wait.
    paused_for: Option<u64>,
}

impl Proposals {
    pub fn new(shards: usize, is_replicated: bool) -> Self {
        let queue = || (Mutex::new(Queue { is_closed: is_replicated, ..Queue::default() }), Notify::new());
        Self {
            queues: std::iter::repeat_with(queue).take(shards).collect(),
            is_replicated,
            any: AtomicBool::new(false),
            arrived: Notify::new(),
            rounds: Rounds::default(),
            level: AtomicU32::new(if is_replicated { 1 } else { NEWEST_LEVEL }),
        }
    }

    /// Each shard applies commands in the order in which they were proposed, whether or not the receipt is awaited.
    pub fn propose_all(&self, commands: impl ExactSizeIterator<Item = (ShardId, Command)>) -> Receipt {
        self.propose_on(Receipt::new(commands.len(), false), commands)
    }

    /// Like [`Self::propose_all`], but a majority is not enough.
    pub fn propose_to_every_replica(&self, commands: impl ExactSizeIterator<Item = (ShardId, Command)>) -> Receipt {
        self.propose_on(Receipt::new(commands.len(), true), commands)
    }

    fn propose_on(&self, receipt: Receipt, commands: impl Iterator<Item = (ShardId, Command)>) -> Receipt {
        for (place, (shard, command)) in commands.enumerate() {
            let (ticket, mut queue) = (receipt.ticket(place), self.queues[usize::from(shard)].0.lock());
            if queue.is_closed {
                ticket.redeem(Err(ErrorCode::NotLeaderOrFollower));
            } else if command.level() > self.level() {
                ticket.redeem(Err(ErrorCode::UnsupportedVersion));
            } else {
                queue.commands.push(command);
                queue.tickets.push(ticket);
            }
        }
        self.note_arrival();
        receipt
    }

    fn note_arrival(&self) {
        if self.is_replicated {
            self.rounds.note_arrival();
        } else if !self.any.load(SeqCst) && !self.any.swap(true, SeqCst) {
            self.arrived.notify_one();
        }
    }

    /// Keeps back the commands of the shards that are open, until they are resumed, closed, or paused for another.
    pub fn pause(&self, backup: u64) {
        for mut queue in self.queues.iter().map(|(queue, _)| queue.lock()).filter(|queue| !queue.is_closed) {
            queue.paused_for = Some(backup);
        }
    }

    /// Gives the shards that have been paused all along.
    pub fn resume(&self, backup: u64) -> Vec<ShardId> {
        let was_paused = |queue: &Mutex<Queue>| queue.lock().paused_for.take_if(|it| *it == backup).is_some();
        let shards =
            (0..).zip(&self.queues).filter(|(_, (queue, _))| was_paused(queue)).map(|(shard, _)| shard).collect();
        self.note_arrival();
        shards
    }

    pub fn propose(&self, shard: ShardId, command: Command) -> Receipt {
        self.propose_all(std::iter::once((shard, command)))
    }

    pub fn level(&self) -> u32 {
        self.level.load(Relaxed)
    }

    pub fn raise_level(&self, level: u32) {
        self.level.fetch_max(level, Relaxed);
    }

    pub fn set_open(&self, shard: ShardId, is_open: bool) {
        let mut queue = self.queues[usize::from(shard)].0.lock();
        (queue.is_closed, queue.paused_for) = (!is_open, None);
    }

    pub fn is_waiting(&self, shard: ShardId) -> bool {
        let queue = self.queues[usize::from(shard)].0.lock();
        !queue.tickets.is_empty() && queue.paused_for.is_none()
    }

    /// Moves a shard's oldest proposals over, until they pass `most_bytes`. False if more are ready.
    pub fn take(
        &self,
        shard: ShardId,
        most_bytes: usize,
        commands: &mut Vec<Command>,
        tickets: &mut Vec<Ticket>,
    ) -> bool {
        let (mut queue, mut bytes) = (self.queues[usize::from(shard)].0.lock(), 0);
        if queue.paused_for.is_some() {
            return true;
        }
        let fits = |command: &&Command| {
            let before = bytes;
            bytes += command.size();
            before < most_bytes
        };
        let count = queue.commands.iter().take_while(fits).count();
        commands.extend(queue.commands.drain(..count));
        tickets.extend(queue.tickets.drain(..count));
        if !queue.tickets.is_empty() {
            self.queues[usize::from(shard)].1.notify_one();
        }
        queue.tickets.is_empty()
    }
}
