//! Work that no request waits for. What touches the disk has a thread of its own; the rest only proposes commands.

mod bell;
mod compaction;
mod durability;
pub mod expiry;
pub mod retention;
mod scrub;

use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::sync::Notify;

use bell::Bell;

use crate::cluster::Cluster;

#[derive(Default)]
pub struct Bells {
    pub write_behind: Bell,
    pub checkpoint: Bell,
    pub journal_spare: Bell,
    /// Never rung: it paces compaction and the scrub.
    upkeep: Bell,
    /// Tells producers that memory may have been freed.
    pub written_behind: Notify,
}

impl Bells {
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
