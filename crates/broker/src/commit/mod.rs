//! The seam between requests and shards. A request proposes commands and awaits a receipt; between the two, the
//! commands become durable and are applied. On one machine, durable means synced to the journal.

mod committer;
mod journal_thread;
mod receipt;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use committer::Committer;
use receipt::Ticket;
pub use receipt::{Outcomes, Receipt};

use crate::shard::{Command, ShardId};

/// What is waiting for each shard. It is bounded by what connections may read ahead.
pub struct Proposals {
    queues: Vec<Mutex<Queue>>,
    /// Set by the first proposal after the committer has emptied the queues.
    any: AtomicBool,
    arrived: Notify,
}

#[derive(Default)]
struct Queue {
    commands: Vec<Command>,
    tickets: Vec<Ticket>,
}

impl Proposals {
    pub fn new(shards: usize) -> Self {
        Self {
            queues: (0..shards).map(|_| Mutex::default()).collect(),
            any: AtomicBool::new(false),
            arrived: Notify::new(),
        }
    }

    /// Each shard applies commands in the order in which they were proposed, whether or not the receipt is awaited.
    pub fn propose_all(&self, commands: impl ExactSizeIterator<Item = (ShardId, Command)>) -> Receipt {
        let receipt = Receipt::new(commands.len());
        for (place, (shard, command)) in commands.enumerate() {
            let mut queue = self.queues[usize::from(shard)].lock();
            queue.commands.push(command);
            queue.tickets.push(receipt.ticket(place));
        }
        if !self.any.load(SeqCst) && !self.any.swap(true, SeqCst) {
            self.arrived.notify_one();
        }
        receipt
    }

    pub fn propose(&self, shard: ShardId, command: Command) -> Receipt {
        self.propose_all(std::iter::once((shard, command)))
    }
}
