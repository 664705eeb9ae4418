//! Work that no request waits for. What touches the disk has a thread of its own; the rest only proposes commands.

mod bell;
mod compaction;
mod durability;
pub mod expiry;
pub mod retention;
mod scrub;

use std::sync::Arc;
use std::thread::JoinHandle;

use ordlog_storage::journal::Position;
use tokio::sync::Notify;

use bell::Bell;

use crate::cluster::Cluster;
use crate::store::Store;

#[derive(Default)]
pub struct Bells {
    pub write_behind: Bell,
    pub checkpoint: Bell,
    pub journal_spare: Bell,
    /// Never rung: it paces compaction and the scrub.
    upkeep: Bell,
    /// Tells producers that memory may have been freed.
    written_behind: Notify,
}

impl Bells {
    /// Hears that a block of the journal has been taken in.
    pub fn ring_after_block(&self, store: &Store, next: Position, bytes: usize) {
        if store.mark_applied(next, bytes) {
            self.checkpoint.ring();
        }
        self.ring_after_apply(store);
        if !store.journal_files.has_spare() {
            self.journal_spare.ring();
        }
    }

    pub fn ring_after_apply(&self, store: &Store) {
        if store.wants_write_behind() {
            self.write_behind.ring();
        }
    }

    /// Waits while more than `bytes` are unwritten, unless the disk is unwell.
    pub async fn await_memory(&self, store: &Store, bytes: usize) {
        let is_short = || store.unwritten_bytes() > bytes && store.health.is_well();
        while is_short() {
            let written = self.written_behind.notified();
            if is_short() {
                written.await;
            }
        }
    }

    pub fn stop(&self) {
        [&self.write_behind, &self.checkpoint, &self.journal_spare, &self.upkeep].into_iter().for_each(Bell::stop);
    }
}

/// Starts the threads, which run until [`Bells::stop`].
pub fn start(cluster: &Arc<Cluster>) -> std::io::Result<Vec<JoinHandle<()>>> {
    let start = |name: &str, chore: fn(&Cluster)| {
        let cluster = cluster.clone();
        std::thread::Builder::new().name(name.into()).spawn(move || chore(&cluster))
    };
    Ok(vec![
        start("write-behind", durability::write_behind)?,
        start("checkpoint", durability::checkpoint)?,
        start("journal-spare", durability::journal_spare)?,
        start("compaction", compaction::run)?,
        start("scrub", scrub::run)?,
    ])
}
