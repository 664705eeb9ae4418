//! What a broker checks before it stores a producer's batch.

use super::{Batch, BatchError, Header};
use crate::compression::Inflater;

/// What a topic asks of its records.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub require_keys: bool,
    pub earliest_timestamp: i64,
    pub latest_timestamp: i64,
    pub max_inflated_bytes: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Validated<'a> {
    pub header: Header,
    /// Taken from the records, as some producers leave the header's unset.
    pub max_timestamp: i64,
    /// How many of the records have a key.
    pub keyed: i32,
    /// The records, uncompressed.
    pub records: &'a [u8],
}

const NO_TIMESTAMP: i64 = -1;

/// Checks that `bytes` are exactly one sound batch of data.
pub fn validate<'a>(bytes: &'a [u8], rules: &Rules, inflater: &'a mut Inflater) -> Result<Validated<'a>, BatchError> {
    let batch = Batch::parse(bytes)?;
    let header = batch.header;
    require(header.size == bytes.len(), "a partition takes exactly one batch in each request")?;
    batch.verify()?;
    require(!header.is_control(), "clients may not write control batches")?;
    require(header.record_count > 0, "the batch has no records")?;
    require(header.last_offset_delta == header.record_count - 1, "the batch's count disagrees with its offset range")?;
    require(header.producer_id < 0 || header.base_sequence >= 0, "the batch has a producer id but no sequence")?;
    require(
        header.producer_id >= 0 || !header.is_transactional(),
        "the batch is transactional but has no producer id",
    )?;

    let walk = batch.records(inflater, rules.max_inflated_bytes)?;
    let records = walk.rest();
    let (mut index, mut max_timestamp, mut keyed) = (0, NO_TIMESTAMP, 0);
    for record in walk {
        let record = record?;
        require(record.offset_delta == index, "the batch's records are not numbered 0, 1, 2 and so on")?;
        if rules.require_keys && record.key.is_none() {
            return Err(BatchError::Keyless { index });
        }
        let timestamp = header.base_timestamp.wrapping_add(record.timestamp_delta);
        let (earliest, latest) = (rules.earliest_timestamp, rules.latest_timestamp);
        if !(earliest..=latest).contains(&timestamp) && timestamp != NO_TIMESTAMP {
            return Err(BatchError::Timestamp { index, timestamp, earliest, latest });
        }
        max_timestamp = max_timestamp.max(timestamp);
        keyed += i32::from(record.key.is_some());
        index += 1;
    }
    require(index == header.record_count, "the batch's count disagrees with its records")?;
    Ok(Validated { header, max_timestamp, keyed, records })
}

#[inline(always)]
fn require(holds: bool, otherwise: &'static str) -> Result<(), BatchError> {
    if holds { Ok(()) } else { Err(BatchError::Invalid(otherwise)) }
}
