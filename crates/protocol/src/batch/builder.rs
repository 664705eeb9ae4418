//! Writes batches.

use super::header::{CODEC_BITS, CONTROL, TRANSACTIONAL};
use super::{BatchError, HEADER_BYTES, Header, Records};
use crate::compression::{self, Codec};
use crate::varint;

/// Who writes a batch, for deduplication.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
    pub transactional: bool,
}

impl Producer {
    /// A producer without idempotence.
    pub const ANONYMOUS: Self = Self { id: -1, epoch: -1, base_sequence: -1, transactional: false };
}

/// Collects records into one batch, which starts at offset 0.
#[derive(Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self::reusing(Vec::with_capacity(bytes.max(HEADER_BYTES)))
    }

    /// An empty batch in memory that the caller already has.
    pub fn reusing(mut bytes: Vec<u8>) -> Self {
        bytes.resize(HEADER_BYTES, 0);
        Self { bytes, count: 0, base_timestamp: -1, max_timestamp: -1 }
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    /// The batch's size before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp, key, value, std::iter::empty());
    }

    #[inline]
    pub fn push_with_headers<'a>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    ) {
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let (timestamp_delta, offset_delta) = (timestamp.wrapping_sub(self.base_timestamp), self.count.into());
        let header_count = headers.len() as i64;
        let length = 1
            + varint::size(timestamp_delta)
            + varint::size(offset_delta)
            + nullable_size(key)
            + nullable_size(value)
            + varint::size(header_count)
            + headers.clone().map(|(name, value)| nullable_size(Some(name)) + nullable_size(value)).sum::<usize>();

        let out = &mut self.bytes;
        out.reserve(length + varint::size(length as i64));
        varint::write(out, length as i64);
        out.push(0);
        varint::write(out, timestamp_delta);
        varint::write(out, offset_delta);
        write_nullable(out, key);
        write_nullable(out, value);
        varint::write(out, header_count);
        for (name, value) in headers {
            write_nullable(out, Some(name));
            write_nullable(out, value);
        }
        self.count += 1;
    }

    /// Starts loading the memory that the next `bytes` go to. A producer with a deep queue fills batches that have left
    /// the cache, and waits for each line when it next takes a lock. This saves it a quarter of its CPU at 1 KB.
    #[inline]
    #[allow(unsafe_code)]
    pub fn prefetch(&self, bytes: usize) {
        #[cfg(target_arch = "x86_64")]
        for ahead in (64..=bytes.min(2048) + 128).step_by(64) {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: every x86-64 processor has this instruction, and it cannot fault on any address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(self.bytes.as_ptr_range().end.wrapping_add(ahead).cast()) };
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = bytes;
    }

    pub fn finish(mut self, codec: Codec, producer: Producer) -> Result<Vec<u8>, BatchError> {
        self.take(codec, producer)
    }

    /// Finishes the batch, and gives back the memory that compression has freed.
    pub fn finish_and_recycle(mut self, codec: Codec, producer: Producer) -> Result<(Vec<u8>, Vec<u8>), BatchError> {
        Ok((self.take(codec, producer)?, self.bytes))
    }

    /// The records so far, and the timestamp that their deltas start from.
    pub fn records(&self) -> (Records<'_>, i64) {
        (Records::new(&self.bytes[HEADER_BYTES..]), self.base_timestamp)
    }

    fn take(&mut self, codec: Codec, producer: Producer) -> Result<Vec<u8>, BatchError> {
        let header = Header {
            base_offset: 0,
            size: 0,
            leader_epoch: -1,
            crc: 0,
            attributes: codec as u16 | if producer.transactional { TRANSACTIONAL } else { 0 },
            last_offset_delta: self.count - 1,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            base_sequence: producer.base_sequence,
            record_count: self.count,
        };
        if codec != Codec::None {
            return rewrite(header, codec, &self.bytes[HEADER_BYTES..]);
        }
        header.seal(&mut self.bytes);
        Ok(std::mem::take(&mut self.bytes))
    }
}

/// The control batch that ends a producer's transaction in one partition.
pub fn marker(
    id: i64,
    epoch: i16,
    commits: bool,
    coordinator_epoch: i32,
    timestamp: i64,
) -> Result<Vec<u8>, BatchError> {
    let (mut builder, mut value) = (BatchBuilder::with_capacity(0), [0; 6]);
    value[2..].copy_from_slice(&coordinator_epoch.to_be_bytes());
    // Each starts with its version, 0.
    builder.push(timestamp, Some(&[0, 0, 0, commits.into()]), Some(&value));
    let mut bytes = builder.finish(Codec::None, Producer { id, epoch, base_sequence: -1, transactional: true })?;
    let header = Header::parse(&bytes)?;
    Header { attributes: header.attributes | CONTROL, ..header }.seal(&mut bytes);
    Ok(bytes)
}

/// A batch with the offsets, timestamps, producer and count of `header`, around uncompressed `records`.
pub fn rewrite(mut header: Header, codec: Codec, records: &[u8]) -> Result<Vec<u8>, BatchError> {
    header.attributes = header.attributes & !CODEC_BITS | codec as u16;
    let mut batch = vec![0; HEADER_BYTES];
    compression::compress(codec, records, &mut batch)?;
    header.seal(&mut batch);
    Ok(batch)
}

#[inline(always)]
fn nullable_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
fn write_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::write(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
