//! One write to the journal. Blocks are padded to whole pages, so a torn write never harms an earlier block.

use bytes::{Buf, BufMut};
use serde::Serialize;

use super::Position;
use crate::disk::DIRECT_ALIGNMENT;

pub(super) const HEADER_BYTES: usize = 56;
pub(super) const VERSION: u8 = 1;
const MAGIC: &[u8] = b"OLJ";
const CRC_AT: usize = 4;
const CHECKED_FROM: usize = 8;
const KEPT_CAPACITY: usize = 16 << 20;

/// The entries of one block, in memory that suits a direct write.
#[derive(Default)]
pub struct Block {
    memory: Vec<u8>,
    start: usize,
    /// What sealing has added, so that a block whose write failed can be sealed again.
    padding: usize,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub version: u8,
    pub crc: u32,
    pub at: Position,
    /// Every block with a lower number was synced before this one was written.
    pub synced_below: u64,
    pub payload_bytes: u32,
}

impl Block {
    pub fn clear(&mut self) {
        self.memory.clear();
        self.padding = 0;
        self.memory.shrink_to(KEPT_CAPACITY);
    }

    pub fn size(&self) -> usize {
        self.memory.len()
    }

    pub fn push(&mut self, entry: &impl Serialize) {
        self.begin();
        self.memory = crate::encode_into(std::mem::take(&mut self.memory), entry);
    }

    fn begin(&mut self) {
        if self.memory.is_empty() {
            self.memory.reserve(2 * DIRECT_ALIGNMENT);
            self.start = self.memory.as_ptr().align_offset(DIRECT_ALIGNMENT);
            self.memory.resize(self.start + HEADER_BYTES, 0);
        }
    }

    /// Fills in the header, and returns it with the bytes to write.
    pub(super) fn seal(&mut self, journal_id: u64, at: Position, synced_below: u64) -> (Header, &[u8]) {
        self.begin();
        self.memory.truncate(self.memory.len() - self.padding);
        let length = self.memory.len() - self.start;
        let padded = length.next_multiple_of(DIRECT_ALIGNMENT);
        // Growing may have moved the memory off its alignment.
        self.memory.reserve((padded + DIRECT_ALIGNMENT).saturating_sub(self.memory.len()));
        let aligned = self.memory.as_ptr().align_offset(DIRECT_ALIGNMENT);
        if aligned != self.start {
            self.memory.resize(self.memory.len().max(aligned + length), 0);
            self.memory.copy_within(self.start..self.start + length, aligned);
            self.memory.truncate(aligned + length);
            self.start = aligned;
        }
        self.memory.resize(aligned + padded, 0);
        self.padding = padded - length;

        let block = &mut self.memory[aligned..];
        let payload_bytes = (length - HEADER_BYTES) as u32;
        let mut fields = &mut block[..HEADER_BYTES];
        fields.put_slice(MAGIC);
        fields.put_u8(VERSION);
        fields.put_u32_le(0);
        [journal_id, at.file, at.offset, at.number, synced_below].into_iter().for_each(|n| fields.put_u64_le(n));
        fields.put_u32_le(at.previous_crc);
        fields.put_u32_le(payload_bytes);
        let crc = checksum(&block[..length]);
        (&mut block[CRC_AT..]).put_u32_le(crc);
        (Header { version: VERSION, crc, at, synced_below, payload_bytes }, block)
    }
}

impl Header {
    /// `None` unless these bytes were written by this journal. Its random id keeps a record from posing as a block.
    pub fn parse(bytes: &[u8], journal_id: u64) -> Option<Self> {
        let mut fields = bytes.get(..HEADER_BYTES)?.strip_prefix(MAGIC)?;
        let (version, crc) = (fields.get_u8(), fields.get_u32_le());
        let [id, file, offset, number, synced_below] = std::array::from_fn(|_| fields.get_u64_le());
        let at = Position { file, offset, number, previous_crc: fields.get_u32_le() };
        (id == journal_id).then(|| Self { version, crc, at, synced_below, payload_bytes: fields.get_u32_le() })
    }

    pub fn size(&self) -> usize {
        HEADER_BYTES + self.payload_bytes as usize
    }

    /// Where the block after this one goes.
    pub fn next(&self) -> Position {
        let offset = self.at.offset + self.size().next_multiple_of(DIRECT_ALIGNMENT) as u64;
        Position { file: self.at.file, offset, number: self.at.number + 1, previous_crc: self.crc }
    }
}

pub(super) fn checksum(block: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&block[CHECKED_FROM..])
}
