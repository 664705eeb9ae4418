//! Gets a log onto the disk: writing behind, syncing for a checkpoint, and removing the files that are left over.

use std::io::IoSlice;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use super::scan::{LONG_READ, Scanner};
use super::segment::Segment;
use super::{Log, Manifest};
use crate::{IoContext, StorageError};

/// A log at one moment, on its way into a checkpoint.
pub struct Snapshot {
    pub manifest: Manifest,
    /// How many replaced segments this manifest no longer names.
    pub replaced: usize,
}

impl Log {
    /// Writes the tail to the segments' files. What fails stays in memory, where it can still be read.
    pub fn write_behind(&self) -> Result<(), StorageError> {
        let _alone = self.writing.lock();
        let pieces = self.state.lock().tail.pieces();
        for run in pieces.chunk_by(|one, next| one.at.segment == next.at.segment) {
            let at = run[0].at;
            let files = {
                let manifest = &self.state.lock().manifest;
                let segment = manifest.segments.get(manifest.segment_index(at.offset));
                segment.filter(|segment| segment.base_offset == at.segment).map(|segment| segment.files.clone())
            };
            // Retention may have taken the segment before it was ever written.
            if let Some(path) = files.as_ref().map(|files| &files.records) {
                let file = if at.position == 0 { self.volume.create(path)? } else { self.volume.open(path)? };
                let mut parts: Vec<_> = run.iter().map(|piece| IoSlice::new(&piece.bytes)).collect();
                file.write_at(at.position, &mut parts).during("write", path)?;
            }
            let mut state = self.state.lock();
            let released = state.tail.release(run.len());
            self.volume.unwritten_bytes.fetch_sub(released, Relaxed);
            if let Some(segment) = files.and_then(|files| state.manifest.segment_mut(&files)) {
                segment.written = at.position + released as u64;
            }
        }
        Ok(())
    }

    /// Moves long runs of index entries out of the manifest. A checkpoint does this first.
    pub fn store_indexes(&self) -> Result<(), StorageError> {
        let is_due = |segment: &&Segment| segment.index.is_worth_storing(segment.sealed);
        let due: Vec<_> = self.state.lock().manifest.segments.iter().filter(is_due).cloned().collect();
        for segment in due {
            let stored = segment.index.store(&self.volume, &segment.files)?;
            let mut state = self.state.lock();
            match state.manifest.segment_mut(&segment.files) {
                Some(live) => live.index.mark_stored(stored),
                None => state.replaced.push(segment.files),
            }
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        Snapshot { manifest: state.manifest.clone(), replaced: state.replaced.len() }
    }

    /// Makes everything that `manifest` names durable, except the files' names. Call [`Self::write_behind`] first.
    /// It returns the number of files synced.
    pub fn sync(&self, manifest: &Manifest) -> Result<usize, StorageError> {
        let unsynced = manifest.segments.iter().filter(|segment| segment.synced < segment.size);
        for segment in unsynced.clone() {
            let synced = self.sync_segment(segment);
            let mut state = self.state.lock();
            if state.closed || segment.next_offset <= state.manifest.start_offset {
                continue;
            }
            if let Some(live) = state.manifest.segment_mut(&segment.files) {
                live.sync_failed = synced.is_err();
                live.synced = if synced.is_ok() { segment.size } else { live.synced };
            }
            synced?;
        }
        Ok(unsynced.count())
    }

    fn sync_segment(&self, segment: &Segment) -> Result<(), StorageError> {
        let path = &segment.files.records;
        if segment.sync_failed {
            self.write_again(segment)?;
        }
        self.volume.open(path)?.sync().during("sync", path)
    }

    /// A failed sync leaves its pages marked clean, so the next one would succeed without writing them. They are
    /// written anew if the page cache still has them whole.
    fn write_again(&self, segment: &Segment) -> Result<(), StorageError> {
        let _alone = self.writing.lock();
        let live = self.state.lock().manifest.segment_mut(&segment.files).cloned();
        let segment = live.unwrap_or_else(|| Segment { written: segment.size, ..segment.clone() });
        let mut scanner = Scanner::new(&self.volume, &segment, LONG_READ)?;
        let file = scanner.file.clone();
        let rewritten = scanner.verify_from(segment.synced, |position, batch| {
            file.write(position, batch.bytes()).during("write", &segment.files.records).map(ControlFlow::Continue)
        });
        match rewritten {
            Err(dropped @ StorageError::Damaged(_)) => Err(self.volume.lose_sync(dropped)),
            outcome => outcome.map(drop),
        }
    }

    /// Removes the files that compaction had replaced by the time of a snapshot, once that is durable.
    pub fn remove_replaced(&self, replaced: usize) -> Result<(), StorageError> {
        {
            let state = &mut *self.state.lock();
            state.expired.extend(state.replaced.drain(..replaced.min(state.replaced.len())));
        }
        self.remove_expired()
    }

    /// Removes the files below the start offset.
    pub fn remove_expired(&self) -> Result<(), StorageError> {
        let _alone = self.writing.lock();
        let expired = std::mem::take(&mut self.state.lock().expired);
        expired.iter().map(|files| files.remove(&self.volume)).fold(Ok(()), Result::and)
    }

    /// Ends a deleted log. Its files go with [`Self::remove_expired`], and its tail with [`Self::write_behind`].
    pub fn close(&self) {
        let state = &mut *self.state.lock();
        state.closed = true;
        state.manifest.start_offset = state.manifest.end_offset;
        state.expired.extend(state.manifest.segments.drain(..).map(|segment| segment.files));
        state.expired.append(&mut state.replaced);
    }
}
