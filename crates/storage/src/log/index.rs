//! A segment's sparse index, by offset, position and time at once. The newest entries live in the manifest and the
//! rest in a file, so memory does not grow with what is stored.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::segment::SegmentFiles;
use crate::{IoContext, StorageError, Volume};

const INTERVAL_BYTES: u64 = 16 << 10;
const ENTRY_BYTES: usize = 28;
const CHECKED_BYTES: usize = 24;

/// A batch's start. All three fields rise along the index.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct IndexEntry {
    pub offset: i64,
    pub position: u64,
    pub earlier_max_timestamp: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Index {
    in_file: u64,
    recent: Arc<Vec<IndexEntry>>,
    last_position: u64,
}

impl Index {
    pub fn offer(&mut self, entry: IndexEntry) {
        if entry.position >= self.last_position + INTERVAL_BYTES {
            self.last_position = entry.position;
            Arc::make_mut(&mut self.recent).push(entry);
        }
    }

    /// A few entries are cheaper to keep than a file is to sync.
    pub fn is_worth_storing(&self, sealed: bool) -> bool {
        self.recent.len() >= if sealed { 16 } else { 256 }
    }

    /// Makes the recent entries durable in the file, and says how many they were.
    pub fn store(&self, volume: &Volume, files: &SegmentFiles) -> Result<usize, StorageError> {
        let mut bytes = Vec::with_capacity(self.recent.len() * ENTRY_BYTES);
        for entry in self.recent.iter() {
            bytes.put_i64_le(entry.offset);
            bytes.put_u64_le(entry.position);
            bytes.put_i64_le(entry.earlier_max_timestamp);
            bytes.put_u32_le(crc_fast::crc32_iscsi(&bytes[bytes.len() - CHECKED_BYTES..]));
        }
        let path = files.index();
        let file = volume.create(&path)?;
        file.write(self.in_file * ENTRY_BYTES as u64, &bytes).and_then(|()| file.sync()).during("write", &path)?;
        Ok(self.recent.len())
    }

    pub fn mark_stored(&mut self, entries: usize) {
        self.in_file += entries as u64;
        self.recent = Arc::new(self.recent[entries..].to_vec());
    }

    /// The last entry of those that are `early`. An unreadable index only gives an earlier one, and a longer walk.
    pub fn floor(
        &self,
        volume: &Volume,
        files: &SegmentFiles,
        early: impl Fn(&IndexEntry) -> bool,
    ) -> Option<IndexEntry> {
        match self.recent.partition_point(&early).checked_sub(1) {
            Some(last) => Some(self.recent[last]),
            None if self.in_file == 0 => None,
            None => self.floor_in_file(volume, files, early),
        }
    }

    fn floor_in_file(
        &self,
        volume: &Volume,
        files: &SegmentFiles,
        early: impl Fn(&IndexEntry) -> bool,
    ) -> Option<IndexEntry> {
        const PAGE_ENTRIES: u64 = 128;
        let file = volume.open(&files.index()).ok()?;
        let mut page = [0; PAGE_ENTRIES as usize * ENTRY_BYTES];
        let is_early = |bytes: &[u8; ENTRY_BYTES]| decode(bytes).is_some_and(|entry| early(&entry));
        let (mut low, mut high) = (0, self.in_file);
        while high - low > PAGE_ENTRIES {
            let (middle, mut probe) = (low.midpoint(high), [0; ENTRY_BYTES]);
            if file.read_at(middle * ENTRY_BYTES as u64, &mut probe).is_ok() && is_early(&probe) {
                low = middle;
            } else {
                high = middle;
            }
        }
        let page = &mut page[..(high - low) as usize * ENTRY_BYTES];
        file.read_at(low * ENTRY_BYTES as u64, page).ok()?;
        let (entries, _) = page.as_chunks();
        decode(&entries[entries.partition_point(is_early).checked_sub(1)?]).filter(&early)
    }
}

fn decode(bytes: &[u8; ENTRY_BYTES]) -> Option<IndexEntry> {
    let mut fields = bytes.as_slice();
    let (offset, position, earlier_max_timestamp) = (fields.get_i64_le(), fields.get_u64_le(), fields.get_i64_le());
    let sound = fields.get_u32_le() == crc_fast::crc32_iscsi(&bytes[..CHECKED_BYTES]);
    sound.then_some(IndexEntry { offset, position, earlier_max_timestamp })
}
