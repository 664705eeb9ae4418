//! Turns proposals into journal blocks, one sync for everything that is waiting, and applies what is durable.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ordlog_protocol::ErrorCode;
use ordlog_storage::journal::{Block, JournalWriter};
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio_util::sync::CancellationToken;

use super::journal_thread::{JournalThread, Written};
use super::{Proposals, Ticket};
use crate::chores::Bells;
use crate::clock;
use crate::shard::{Command, Entry, LEADER_EPOCH, ShardId};
use crate::store::Store;

const LARGE_BLOCK_BYTES: usize = 128 << 10;

pub struct Committer {
    store: Arc<Store>,
    proposals: Arc<Proposals>,
    bells: Arc<Bells>,
    journal: JournalThread,
    fsync: bool,
    /// Each shard's newest durable entry.
    last_indexes: Vec<u64>,
}

/// An entry for each shard. Most rounds leave some empty.
struct Round(Vec<(Entry, Vec<Ticket>)>);

impl Round {
    fn new(shards: usize) -> Self {
        let empty = |shard| (Entry { shard, term: LEADER_EPOCH, ..Entry::default() }, Vec::new());
        Self((0..=ShardId::MAX).take(shards).map(empty).collect())
    }

    fn filled(&mut self) -> impl Iterator<Item = &mut (Entry, Vec<Ticket>)> {
        self.0.iter_mut().filter(|(_, tickets)| !tickets.is_empty())
    }
}

impl Committer {
    pub fn new(
        store: Arc<Store>,
        writer: JournalWriter,
        proposals: Arc<Proposals>,
        bells: Arc<Bells>,
        fsync: bool,
    ) -> std::io::Result<Self> {
        let last_indexes = store.shards.iter().map(|shard| shard.applied()).collect();
        Ok(Self { store, proposals, bells, journal: JournalThread::start(writer)?, fsync, last_indexes })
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
                    () = self.proposals.arrived.notified() => {}
                    () = &mut stopped => return,
                }
                // Requests that are ready to be read can share this sync.
                yield_now().await;
                continue;
            };
            let Ok(Written { block, bytes, next, took }) = write.await else { return };
            memory = block;
            self.store.health.report_journal(bytes.as_ref().err());
            let Ok(bytes) = bytes else {
                fail(&mut round);
                continue;
            };
            let counters = &self.store.counters;
            counters.journal_writes.fetch_add(1, Relaxed);
            counters.journal_bytes.fetch_add(bytes as u64, Relaxed);
            counters.journal_micros.fetch_add(took.as_micros() as u64, Relaxed);
            round.filled().for_each(|(entry, _)| self.last_indexes[usize::from(entry.shard)] = entry.index);
            // After a large block the disk should go straight on. After a small one the sync itself is the cost, so
            // the next round first lets these replies go out and more requests come in.
            if bytes >= LARGE_BLOCK_BYTES {
                under_way = self.start(&mut following, &mut memory);
            }
            self.apply(&mut round);
            self.ring_for_chores(self.store.mark_applied(next, bytes));
            std::mem::swap(&mut round, &mut following);
            if under_way.is_none() {
                yield_now().await;
                yield_now().await;
            }
        }
    }

    /// Moves everything that is waiting into `round`, and starts writing it.
    fn start(&self, round: &mut Round, block: &mut Block) -> Option<oneshot::Receiver<Written>> {
        if !self.proposals.any.swap(false, SeqCst) {
            return None;
        }
        for ((entry, tickets), queue) in round.0.iter_mut().zip(&self.proposals.queues) {
            let mut queue = queue.lock();
            std::mem::swap(&mut entry.commands, &mut queue.commands);
            std::mem::swap(tickets, &mut queue.tickets);
        }
        round.filled().next()?;
        let time_ms = clock::unix_ms();
        let (after_refusal, mut sync) = (self.store.health.refused_lately(time_ms), self.fsync);
        block.clear();
        for (entry, _) in round.filled() {
            entry.index = self.last_indexes[usize::from(entry.shard)] + 1;
            (entry.time_ms, entry.after_refusal) = (time_ms, after_refusal);
            sync = sync || entry.commands.iter().any(Command::needs_sync);
            block.push(entry);
        }
        Some(self.journal.write(std::mem::take(block), sync))
    }

    fn apply(&self, round: &mut Round) {
        for (entry, tickets) in round.filled() {
            let mut tickets = tickets.drain(..);
            self.store.apply(entry, |outcome| {
                if let Some(ticket) = tickets.next() {
                    ticket.redeem(outcome);
                }
            });
        }
    }

    fn ring_for_chores(&self, checkpoint_due: bool) {
        if checkpoint_due {
            self.bells.checkpoint.ring();
        }
        if self.store.wants_write_behind() {
            self.bells.write_behind.ring();
        }
        if !self.store.journal_files.has_spare() {
            self.bells.journal_spare.ring();
        }
    }
}

fn fail(round: &mut Round) {
    for (entry, tickets) in round.filled() {
        entry.commands.clear();
        tickets.drain(..).for_each(|ticket| ticket.redeem(Err(ErrorCode::KafkaStorageError)));
    }
}
