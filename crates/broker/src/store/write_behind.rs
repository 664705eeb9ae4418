//! Moves records from memory to segment files, within one budget for the whole node.

use std::collections::BTreeSet;

use ordlog_storage::{IoContext, StorageError};

use super::Store;

/// Producers wait while more than this is unwritten.
pub const UNWRITTEN_BUDGET: usize = 48 << 20;

impl Store {
    pub fn unwritten_bytes(&self) -> usize {
        self.site.volume.unwritten_bytes()
    }

    fn is_crowded(&self) -> bool {
        self.unwritten_bytes() > UNWRITTEN_BUDGET / 2
    }

    pub fn wants_write_behind(&self) -> bool {
        self.is_crowded() || !self.site.awaiting_io.lock().is_empty()
    }

    /// Writes long tails, removes expired files, and measures the free space.
    pub fn write_behind(&self) -> Result<(), StorageError> {
        let outcome = self.serve_awaiting().and_then(|()| self.relieve_memory());
        self.health.report_write(&outcome);
        if let Ok(space) = self.site.volume.disk().space(&self.folder) {
            self.health
                .report_space(space.free, self.sizes.reserve_bytes.saturating_add(self.unwritten_bytes() as u64));
        }
        outcome
    }

    fn serve_awaiting(&self) -> Result<(), StorageError> {
        let awaiting = std::mem::take(&mut *self.site.awaiting_io.lock());
        let (mut outcome, mut deleted_from, mut failed) = (Ok(()), BTreeSet::new(), BTreeSet::new());
        for partition in awaiting {
            // Removing comes first, as it may free the space that writing needs.
            if let Err(error) = partition.log.remove_expired().and(partition.log.write_behind()) {
                outcome = Err(error);
                if failed.insert((partition.key.topic, partition.key.index)) {
                    self.site.awaiting_io.lock().push(partition);
                }
            } else if partition.log.is_closed() {
                deleted_from.insert(partition.log.folder().clone());
            }
        }
        let disk = self.site.volume.disk();
        for folder in deleted_from {
            if disk.list(&folder).is_ok_and(|files| files.is_empty()) {
                disk.remove(&folder).during("remove", &folder)?;
            }
        }
        outcome
    }

    /// With many partitions no tail gets long, so the longer half is written.
    fn relieve_memory(&self) -> Result<(), StorageError> {
        if !self.is_crowded() {
            return Ok(());
        }
        let sized = self.partitions().into_iter().map(|partition| (partition.log.unwritten_bytes(), partition));
        let mut tails: Vec<_> = sized.filter(|&(size, _)| size > 0).collect();
        tails.sort_unstable_by_key(|&(size, _)| std::cmp::Reverse(size));
        tails[..tails.len().div_ceil(2)].iter().try_for_each(|(_, partition)| partition.log.write_behind())
    }
}
