//! One file of batches, and what is known of it without reading it.

use std::path::Path;
use std::sync::Arc;

use ordlog_protocol::batch::Header;
use serde::{Deserialize, Serialize};

use super::RollPolicy;
use super::index::{Index, IndexEntry};
use crate::{Damage, StorageError, Volume};

/// A segment's paths, which also tell it from every other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct SegmentFiles {
    pub records: Arc<Path>,
}

impl SegmentFiles {
    pub fn new(folder: &Path, partition: i32, base_offset: i64, generation: u32) -> Self {
        Self { records: folder.join(format!("{partition}-{base_offset:020}-{generation}.log")).into() }
    }

    pub fn index(&self) -> Arc<Path> {
        self.records.with_extension("index").into()
    }

    pub fn remove(&self, volume: &Volume) -> Result<(), StorageError> {
        volume.remove(&self.records).and(volume.remove(&self.index()))
    }
}

impl Default for SegmentFiles {
    fn default() -> Self {
        Self { records: Path::new("").into() }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Segment {
    pub base_offset: i64,
    /// Rises each time that compaction rewrites it.
    pub generation: u32,
    pub next_offset: i64,
    pub size: u64,
    pub max_timestamp: i64,
    pub first_append_ms: i64,
    pub last_append_ms: i64,
    pub sealed: bool,
    pub index: Index,
    #[serde(skip)]
    pub files: SegmentFiles,
    #[serde(skip)]
    pub written: u64,
    #[serde(skip)]
    pub synced: u64,
    /// The bytes after `synced` must be written again before the next sync means anything.
    #[serde(skip)]
    pub sync_failed: bool,
    #[serde(skip)]
    pub damage: Vec<Damage>,
}

impl Segment {
    pub fn new(files: SegmentFiles, base_offset: i64, generation: u32, now_ms: i64) -> Self {
        let (next_offset, max_timestamp, first_append_ms) = (base_offset, -1, now_ms);
        Self { files, base_offset, generation, next_offset, max_timestamp, first_append_ms, ..Self::default() }
    }

    pub fn has_room(&self, bytes: usize, now_ms: i64, roll: RollPolicy) -> bool {
        !self.sealed && self.size + bytes as u64 <= roll.bytes && now_ms.saturating_sub(self.first_append_ms) <= roll.ms
    }

    /// Accounts for a batch at the segment's end.
    pub fn note(&mut self, batch: &Header, now_ms: i64) {
        self.index.offer(IndexEntry {
            offset: batch.base_offset,
            position: self.size,
            earlier_max_timestamp: self.max_timestamp,
        });
        self.size += batch.size as u64;
        self.next_offset = batch.next_offset();
        self.max_timestamp = self.max_timestamp.max(batch.max_timestamp);
        self.last_append_ms = self.last_append_ms.max(now_ms);
    }

    /// The last index entry of those that are `early` and point into this segment.
    pub fn floor(&self, volume: &Volume, early: impl Fn(&IndexEntry) -> bool) -> Option<IndexEntry> {
        let offsets = self.base_offset..self.next_offset;
        let is_inside = |entry: &IndexEntry| entry.position < self.size && offsets.contains(&entry.offset);
        self.index.floor(volume, &self.files, |entry| is_inside(entry) && early(entry))
    }

    /// The time from which its age counts.
    pub fn newest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 { self.max_timestamp } else { self.last_append_ms }
    }
}
