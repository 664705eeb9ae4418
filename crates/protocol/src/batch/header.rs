//! The fixed part of a batch.

use bytes::{Buf, BufMut};

use super::BatchError;
use crate::compression::Codec;

pub const HEADER_BYTES: usize = 61;

const LENGTH_FROM: usize = 12;
const EPOCH_AT: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const MAX_TIMESTAMP_AT: usize = 35;

pub(super) const CODEC_BITS: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
pub(super) const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub base_offset: i64,
    /// The size of the whole batch, header included.
    pub size: usize,
    pub leader_epoch: i32,
    pub crc: u32,
    pub attributes: u16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl Header {
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        if let Some(&magic) = bytes.get(MAGIC_AT).filter(|&&magic| magic != 2) {
            return Err(BatchError::Magic(magic));
        }
        let mut fields = bytes.first_chunk::<HEADER_BYTES>().ok_or(BatchError::Length)?.as_slice();
        let base_offset = fields.get_i64();
        let size = usize::try_from(fields.get_i32()).map_err(|_| BatchError::Length)? + LENGTH_FROM;
        let leader_epoch = fields.get_i32();
        fields.advance(1);
        if size < HEADER_BYTES {
            return Err(BatchError::Length);
        }
        Ok(Self {
            base_offset,
            size,
            leader_epoch,
            crc: fields.get_u32(),
            attributes: fields.get_u16(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer_id: fields.get_i64(),
            producer_epoch: fields.get_i16(),
            base_sequence: fields.get_i32(),
            record_count: fields.get_i32(),
        })
    }

    /// Writes the header over the front of `batch`, with the length and checksum that its records give it.
    pub(super) fn seal(&self, batch: &mut [u8]) {
        let length = (batch.len() - LENGTH_FROM) as i32;
        let mut fields = &mut batch[..HEADER_BYTES];
        fields.put_i64(self.base_offset);
        fields.put_i32(length);
        fields.put_i32(self.leader_epoch);
        fields.put_u8(2);
        fields.put_u32(0);
        fields.put_u16(self.attributes);
        fields.put_i32(self.last_offset_delta);
        fields.put_i64(self.base_timestamp);
        fields.put_i64(self.max_timestamp);
        fields.put_i64(self.producer_id);
        fields.put_i16(self.producer_epoch);
        fields.put_i32(self.base_sequence);
        fields.put_i32(self.record_count);
        renew_checksum(batch);
    }

    pub fn last_offset(&self) -> i64 {
        self.base_offset.saturating_add(self.last_offset_delta.into())
    }

    /// The offset after this batch, however many of its records compaction has left.
    pub fn next_offset(&self) -> i64 {
        self.last_offset().saturating_add(1)
    }

    pub fn last_sequence(&self) -> i32 {
        following_sequence(self.base_sequence, self.last_offset_delta)
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        Codec::from_id(self.attributes & CODEC_BITS).ok_or(BatchError::Invalid("the batch names an unknown codec"))
    }

    pub fn has_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// The timestamp of the record with this delta.
    #[inline]
    pub fn timestamp(&self, delta: i64) -> i64 {
        if self.has_log_append_time() { self.max_timestamp } else { self.base_timestamp.wrapping_add(delta) }
    }
}

/// Sequences wrap from `i32::MAX` to 0.
pub fn following_sequence(sequence: i32, records: i32) -> i32 {
    sequence.wrapping_add(records) & i32::MAX
}

/// Gives a whole batch its place in a partition. Both fields lie outside the checksum.
#[inline]
pub fn stamp(batch: &mut [u8], base_offset: i64, leader_epoch: i32) {
    (&mut batch[..]).put_i64(base_offset);
    (&mut batch[EPOCH_AT..]).put_i32(leader_epoch);
}

/// Replaces a whole batch's newest timestamp, which under `log_append_time` stands for every record.
pub fn set_max_timestamp(batch: &mut [u8], timestamp: i64, log_append_time: bool) {
    let attributes = (&batch[ATTRIBUTES_AT..]).get_u16() & !LOG_APPEND_TIME;
    (&mut batch[ATTRIBUTES_AT..]).put_u16(attributes | if log_append_time { LOG_APPEND_TIME } else { 0 });
    (&mut batch[MAX_TIMESTAMP_AT..]).put_i64(timestamp);
    renew_checksum(batch);
}

#[inline]
pub(super) fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES_AT..])
}

fn renew_checksum(batch: &mut [u8]) {
    let crc = checksum(batch);
    (&mut batch[CRC_AT..]).put_u32(crc);
}
