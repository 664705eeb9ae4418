//! Turns proposals into journal blocks, one sync for everything that is waiting, and applies what is durable.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ordlog_protocol::ErrorCode;
use ordlog_storage::journal::{Block, JournalWriter};
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio_util::sync::CancellationToken;

use super::Ticket;
use super::journal_thread::{JournalThread, Written};
use crate::clock;
use crate::cluster::Cluster;
use crate::shard::{Command, Entry, ShardId};
use crate::store::UNWRITTEN_BUDGET;

/// A very large request goes in several blocks, so that it is not in memory three times over.
const BLOCK_BYTES: usize = 8 << 20;
/// What each shard may add to a full block.
const LEAST_TURN: usize = 512 << 10;
const LARGE_BLOCK_BYTES: usize = 128 << 10;

pub struct Committer {
    cluster: Arc<Cluster>,
    journal: JournalThread,
    /// Each shard's newest durable entry.
    last_indexes: Vec<u64>,
}

/// An entry for each shard. Most rounds leave some empty.
struct Round(Vec<(Entry, Vec<Ticket>)>);

impl Round {
    fn new(shards: usize) -> Self {
        let empty = |shard| (Entry { shard, ..Entry::default() }, Vec::new());
        Self((0..=ShardId::MAX).take(shards).map(empty).collect())
    }

    fn filled(&mut self) -> impl Iterator<Item = &mut (Entry, Vec<Ticket>)> {
        self.0.iter_mut().filter(|(_, tickets)| !tickets.is_empty())
    }
}

impl Committer {
    pub fn new(cluster: Arc<Cluster>, writer: JournalWriter) -> std::io::Result<Self> {
        let last_indexes = cluster.store.shards.iter().map(|shard| shard.applied()).collect();
        Ok(Self { cluster, journal: JournalThread::start(writer)?, last_indexes })
    }

    /// Runs until `stop`, and until nothing is waiting.
    pub async fn run(mut self, stop: CancellationToken) {
        let shards = self.last_indexes.len();
        let (mut round, mut following, mut memory) = (Round::new(shards), Round::new(shards), Block::default());
        let mut stopped = std::pin::pin!(stop.cancelled());
        let mut under_way = None;
        loop {
            let Some(write) = under_way.take().or_else(|| self.start(&mut round, &mut memory)) else {
                tokio::select! {
                    biased;
                    () = self.cluster.proposals.arrived.notified() => {}
                    () = &mut stopped => return,
                }
                // Requests that are ready to be read can share this sync.
                yield_now().await;
                continue;
            };
            let Ok(written) = write.await else { return };
            let (bytes, next) = (written.report(&self.cluster.store), written.next);
            memory = written.block;
            let Some(bytes) = bytes else {
                fail(&mut round);
                continue;
            };
            round.filled().for_each(|(entry, _)| self.last_indexes[usize::from(entry.shard)] = entry.index);
            // After a large block the disk should go straight on. After a small one the sync itself is the cost, so
            // the next round first lets these replies go out and more requests come in.
            if bytes >= LARGE_BLOCK_BYTES {
                under_way = self.start(&mut following, &mut memory);
            }
            self.apply(&mut round);
            self.cluster.bells.ring_after_block(&self.cluster.store, next, bytes);
            std::mem::swap(&mut round, &mut following);
            // Requests wait for memory only before they are proposed, and one of them can be larger than the budget.
            if bytes >= BLOCK_BYTES {
                self.cluster.bells.await_memory(&self.cluster.store, UNWRITTEN_BUDGET * 5 / 8).await;
            }
            if under_way.is_none() {
                yield_now().await;
                yield_now().await;
            }
        }
    }

    /// Moves everything that is waiting into `round`, and starts writing it.
    fn start(&self, round: &mut Round, block: &mut Block) -> Option<oneshot::Receiver<Written>> {
        if !self.cluster.proposals.any.swap(false, SeqCst) {
            return None;
        }
        let (mut is_all, mut room) = (true, BLOCK_BYTES);
        for (entry, tickets) in &mut round.0 {
            is_all &= self.cluster.proposals.take(entry.shard, room.max(LEAST_TURN), &mut entry.commands, tickets);
            room = room.saturating_sub(entry.commands.iter().map(Command::size).sum());
        }
        self.cluster.proposals.any.fetch_or(!is_all, SeqCst);
        round.filled().next()?;
        let time_ms = clock::unix_ms();
        let (after_refusal, mut sync) =
            (self.cluster.store.health.refused_lately(time_ms), self.cluster.settings.fsync);
        block.clear();
        for (entry, _) in round.filled() {
            entry.index = self.last_indexes[usize::from(entry.shard)] + 1;
            (entry.term, entry.time_ms, entry.after_refusal) =
                (self.cluster.store.first_epoch(), time_ms, after_refusal);
            sync = sync || entry.commands.iter().any(Command::needs_sync);
            block.push(entry);
        }
        Some(self.journal.write(std::mem::take(block), sync))
    }

    fn apply(&self, round: &mut Round) {
        for (entry, tickets) in round.filled() {
            let mut tickets = tickets.drain(..);
            self.cluster.store.apply(entry, |outcome| {
                if let Some(ticket) = tickets.next() {
                    ticket.redeem(outcome);
                }
            });
        }
    }
}

fn fail(round: &mut Round) {
    for (entry, tickets) in round.filled() {
        entry.commands.clear();
        tickets.drain(..).for_each(|ticket| ticket.redeem(Err(ErrorCode::KafkaStorageError)));
    }
}
