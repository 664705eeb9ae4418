//! Appends blocks to the journal.

use std::ops::RangeBounds;
use std::sync::Arc;

use super::{Block, Chain, JournalFiles, Position};
use crate::disk::{File, Open};
use crate::{IoContext, StorageError};

pub struct JournalWriter {
    files: Arc<JournalFiles>,
    how: Open,
    next: Position,
    /// `None` after a failure: the file's state is unknown then, so it is never written or synced again.
    current: Option<Current>,
    /// The first file that may hold unsynced blocks.
    unsynced_from: Option<u64>,
    synced_below: u64,
}

struct Current {
    file: Arc<dyn File>,
    capacity: u64,
}

impl JournalWriter {
    /// Goes on after a recovered chain. `always_synced` says that every block will be synced.
    pub fn resume(files: Arc<JournalFiles>, chain: &Chain, always_synced: bool) -> Result<Self, StorageError> {
        let (next, how) = (chain.end, if always_synced { Open::Direct } else { Open::Existing });
        let mut writer = Self { files, how, next, current: None, unsynced_from: None, synced_below: next.number };
        // Later files hold nothing that was acknowledged, but a stray block in one could outrank its replacement.
        let mut later = writer.files.numbers_from(next.file).into_iter().filter(|&number| number > next.file);
        later.try_for_each(|number| writer.files.remove(number))?;
        if writer.files.numbers_from(next.file).is_empty() {
            return Ok(writer);
        }
        // A killed process may have left replayed blocks unsynced. If the last one's sync failed, only writing it again
        // makes the next sync count.
        if let Some(last) = chain.blocks.last() {
            let file = writer.files.open_file(last.at.file, Open::Existing)?;
            let rewritten = file.read(last.at.offset, last.size()).and_then(|block| file.write(last.at.offset, &block));
            rewritten.during("write", &writer.files.path(last.at.file))?;
        }
        writer.files.sync_names()?;
        writer.sync_files(chain.start.file..=next.file)?;
        if chain.damage.is_none() {
            writer.switch_to(next)?;
        }
        Ok(writer)
    }

    pub fn position(&self) -> Position {
        self.next
    }

    /// Returns the bytes written. After an error the block may or may not be replayed, unless a later one succeeds.
    pub fn append(&mut self, block: &mut Block, sync: bool) -> Result<usize, StorageError> {
        let outcome = self.try_append(block, sync);
        // A file that holds nothing else is removed, or a failing disk would fill up with them.
        if outcome.is_err() && self.current.take().is_some() && self.next.offset == 0 {
            let _ = self.files.remove(self.next.file);
        }
        outcome
    }

    fn try_append(&mut self, block: &mut Block, sync: bool) -> Result<usize, StorageError> {
        // With no spare at hand the current file grows, rather than make producers wait.
        let file = match &self.current {
            None => self.switch_to(self.next.at_start_of(self.files.take_any()?))?,
            Some(current) => match (self.next.offset >= current.capacity).then(|| self.files.take_spare()).flatten() {
                Some(spare) => self.switch_to(self.next.at_start_of(spare))?,
                None => current.file.clone(),
            },
        };
        let (header, bytes) = block.seal(self.files.id, self.next, self.synced_below);
        let number = self.next.file;
        let failed = |action, cause| StorageError::Io { action, path: self.files.path(number), cause };
        file.write(self.next.offset, bytes).map_err(|cause| failed("write", cause))?;
        if sync {
            file.sync().map_err(|cause| failed("sync", cause))?;
            if let Some(first) = self.unsynced_from.take() {
                self.sync_files(first..number)?;
            }
            self.synced_below = header.next().number;
        } else {
            self.unsynced_from.get_or_insert(number);
        }
        self.next = header.next();
        Ok(bytes.len())
    }

    fn switch_to(&mut self, next: Position) -> Result<Arc<dyn File>, StorageError> {
        let file = self.files.open_file(next.file, self.how)?;
        let capacity = file.size().during("measure", &self.files.path(next.file))?;
        (self.next, self.current) = (next, Some(Current { file: file.clone(), capacity }));
        Ok(file)
    }

    fn sync_files(&self, numbers: impl RangeBounds<u64>) -> Result<(), StorageError> {
        for number in self.files.numbers_from(0).into_iter().filter(|number| numbers.contains(number)) {
            match self.files.open_file(number, Open::Existing) {
                Err(retired) if retired.is_not_found() => {}
                file => file?.sync().during("sync", &self.files.path(number))?,
            }
        }
        Ok(())
    }
}
