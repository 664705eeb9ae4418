//! What all of a node's groups are waiting to have synced.

use openraft::storage::IOFlushed;
use ordlog_storage::journal::Block;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::entry::{Entry, ShardId, Stamp, Types, Vote};

/// What the journal of a cluster's node stores. Variants keep their places.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub shard: ShardId,
    pub(crate) change: Change,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    /// `committed` lets recovery apply entries as it reads, so that it need not hold the journal in memory.
    Append {
        committed: Option<Stamp>,
        entries: Vec<Entry>,
    },
    Vote(Vote),
    Truncate {
        after: Option<Stamp>,
    },
}

#[derive(Default)]
pub struct Outbox {
    waiting: Mutex<Waiting>,
    arrived: Notify,
}

#[derive(Default)]
struct Waiting {
    block: Block,
    flushes: Flushes,
}

/// Those who wait for one block.
#[derive(Default)]
pub struct Flushes(Vec<IOFlushed<Types>>);

impl Flushes {
    pub fn complete(self) {
        self.0.into_iter().for_each(|flush| flush.io_completed(Ok(())));
    }
}

impl Outbox {
    pub(crate) fn push(&self, record: &Record, flush: IOFlushed<Types>) {
        let mut waiting = self.waiting.lock();
        waiting.block.push(record);
        waiting.flushes.0.push(flush);
        if waiting.flushes.0.len() == 1 {
            self.arrived.notify_one();
        }
    }

    /// Waits until there is something to take.
    pub async fn filled(&self) {
        while self.waiting.lock().flushes.0.is_empty() {
            self.arrived.notified().await;
        }
    }

    pub fn size(&self) -> usize {
        self.waiting.lock().block.size()
    }

    /// Puts everything that is waiting into `block`, whose memory it takes in exchange.
    pub fn take(&self, block: &mut Block) -> Flushes {
        block.clear();
        let mut waiting = self.waiting.lock();
        std::mem::swap(&mut waiting.block, block);
        std::mem::take(&mut waiting.flushes)
    }
}
