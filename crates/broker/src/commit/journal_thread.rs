//! The thread that waits for the disk, so that no request has to.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ordlog_storage::StorageError;
use ordlog_storage::journal::{Block, JournalWriter, Position};
use tokio::sync::oneshot;

use crate::store::Store;

pub(super) struct JournalThread(mpsc::SyncSender<Job>);

struct Job {
    block: Block,
    sync: bool,
    done: oneshot::Sender<Written>,
}

pub(super) struct Written {
    /// Handed back for its memory.
    pub block: Block,
    bytes: Result<usize, StorageError>,
    pub next: Position,
    took: Duration,
}

impl Written {
    /// Tells the store's health and counters, and gives the size if the write succeeded.
    pub fn report(&self, store: &Store) -> Option<usize> {
        store.health.report_journal(self.bytes.as_ref().err());
        let (bytes, counters) = (*self.bytes.as_ref().ok()?, &store.counters);
        counters.journal_writes.fetch_add(1, Relaxed);
        counters.journal_bytes.fetch_add(bytes as u64, Relaxed);
        counters.journal_micros.fetch_add(self.took.as_micros() as u64, Relaxed);
        Some(bytes)
    }
}

impl JournalThread {
    /// The thread ends when this is dropped.
    pub fn start(mut writer: JournalWriter) -> std::io::Result<Self> {
        let (jobs, inbox) = mpsc::sync_channel(1);
        std::thread::Builder::new().name("journal".into()).spawn(move || {
            for Job { mut block, sync, done } in inbox {
                let began = Instant::now();
                let bytes = writer.append(&mut block, sync);
                let _ = done.send(Written { block, bytes, next: writer.position(), took: began.elapsed() });
            }
        })?;
        Ok(Self(jobs))
    }

    /// Starts a write. Only one may be under way.
    pub fn write(&self, block: Block, sync: bool) -> oneshot::Receiver<Written> {
        let (done, written) = oneshot::channel();
        let _ = self.0.send(Job { block, sync, done });
        written
    }
}
