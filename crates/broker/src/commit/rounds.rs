//! Sets the pace of the shards that a node leads. An entry costs far more than a command in it, so the shards go in
//! rounds, which share their messages and syncs, and under load a round waits a moment for its crowd.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::Proposals;
use crate::shard::ShardId;

/// With fewer requests under way than this, none waits for another.
const BUSY: u64 = 4;
const LONGEST_GATHERING: Duration = Duration::from_millis(1);
/// After a crowd has failed to come, this many rounds do not wait.
const ROUNDS_WITHOUT_GATHERING: u32 = 4;
/// A slow shard holds the others up for no longer.
const LONGEST_ROUND: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Rounds {
    /// Requests so far, and the count that the next round waits for.
    arrivals: AtomicU64,
    awaited: AtomicU64,
    arrived: Notify,
    /// A bit for each shard that has yet to finish the round.
    busy: AtomicU64,
    finished: Notify,
}

impl Rounds {
    pub fn note_arrival(&self) {
        if self.arrivals.fetch_add(1, SeqCst) + 1 == self.awaited.load(SeqCst) {
            self.arrived.notify_one();
        }
    }

    async fn await_arrivals(&self, count: u64) {
        self.awaited.store(count, SeqCst);
        while self.arrivals.load(SeqCst) < count {
            self.arrived.notified().await;
        }
    }

    async fn await_finish(&self) {
        while self.busy.load(SeqCst) != 0 {
            self.finished.notified().await;
        }
    }
}

fn bit(shard: ShardId) -> u64 {
    1 << (shard % 64)
}

impl Proposals {
    pub async fn keep_pace(&self) {
        let (rounds, mut taken, mut crowd, mut wary) = (&self.rounds, 0, 0, 0u32);
        loop {
            rounds.await_arrivals(taken + 1).await;
            wary = wary.saturating_sub(1);
            // Those who were answered in the last round are about to come back.
            if crowd >= BUSY
                && wary == 0
                && timeout(LONGEST_GATHERING, rounds.await_arrivals(taken + crowd - crowd / 5)).await.is_err()
            {
                wary = ROUNDS_WITHOUT_GATHERING;
            }
            // Requests that are ready to be read can share this round.
            yield_now().await;
            let before = std::mem::replace(&mut taken, rounds.arrivals.load(SeqCst));
            rounds.busy.store(0, SeqCst);
            for (shard, (_, called)) in (0..).zip(&self.queues).filter(|&(shard, _)| self.is_waiting(shard)) {
                rounds.busy.fetch_or(bit(shard), SeqCst);
                called.notify_one();
            }
            let _ = timeout(LONGEST_ROUND, rounds.await_finish()).await;
            crowd = rounds.arrivals.load(SeqCst) - before;
        }
    }

    /// Waits until the shard's proposals are due.
    pub async fn called(&self, shard: ShardId) {
        self.queues[usize::from(shard)].1.notified().await;
    }

    pub fn finish_round(&self, shard: ShardId) {
        if self.rounds.busy.fetch_and(!bit(shard), SeqCst) == bit(shard) {
            self.rounds.finished.notify_one();
        }
    }
}
