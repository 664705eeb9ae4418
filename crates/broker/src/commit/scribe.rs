//! Writes what all of a node's Raft groups have to store, with one sync for everything that is waiting.

use std::sync::Arc;
use std::time::Duration;

use ordlog_replication::Outbox;
use ordlog_storage::journal::{Block, JournalWriter};
use tokio::sync::oneshot::error::RecvError;
use tokio::task::yield_now;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::journal_thread::{JournalThread, Written};
use crate::chores::Bells;
use crate::store::Store;

const LONGEST_WRITE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Scribe {
    store: Arc<Store>,
    outbox: Arc<Outbox>,
    bells: Arc<Bells>,
    journal: JournalThread,
}

impl Scribe {
    pub fn new(
        store: Arc<Store>,
        writer: JournalWriter,
        outbox: Arc<Outbox>,
        bells: Arc<Bells>,
    ) -> std::io::Result<Self> {
        Ok(Self { store, outbox, bells, journal: JournalThread::start(writer)? })
    }

    /// A disk that hangs reports nothing, and a leader needs none to stay in office.
    async fn write(&self, block: Block) -> Result<Written, RecvError> {
        let mut write = self.journal.write(block, true);
        match timeout(LONGEST_WRITE, &mut write).await {
            Ok(written) => written,
            Err(_) => {
                self.store.health.report_journal(Some(format!("the disk has not answered for {LONGEST_WRITE:?}")));
                write.await
            }
        }
    }

    pub async fn run(self, stop: CancellationToken) {
        let mut block = Block::default();
        while stop.run_until_cancelled(self.outbox.filled()).await.is_some() {
            // Groups that are about to append can share this sync.
            yield_now().await;
            let flushes = self.outbox.take(&mut block);
            // Raft cannot take an entry back, so the block is written until that works.
            let (next, bytes) = loop {
                let Ok(written) = self.write(block).await else { return };
                let (bytes, next) = (written.report(&self.store), written.next);
                block = written.block;
                match bytes {
                    Some(bytes) => break (next, bytes),
                    None if stop.is_cancelled() => return,
                    None => tokio::time::sleep(RETRY_PAUSE).await,
                }
            };
            flushes.complete();
            self.bells.ring_after_block(&self.store, next, bytes);
        }
    }
}
