//! One partition's memory of its idempotent producers: what makes a retry harmless and a gap an error.

use foldhash::{HashMap, HashSet};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::{Header, following_sequence};
use serde::{Deserialize, Serialize};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Producers(HashMap<i64, Producer>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    last_write_ms: i64,
    /// The serial number of its last transaction that has ended here.
    ended: u64,
    /// Newest first. A producer's first batch fills every place.
    batches: [Written; REMEMBERED_BATCHES],
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Written {
    base_sequence: i32,
    last_offset_delta: i32,
    base_offset: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    New,
    Duplicate { base_offset: i64 },
}

impl Producers {
    /// Decides on a batch that would be stored at `end_offset`, and remembers it if it is new.
    ///
    /// An unknown producer may start at any sequence, as its state may have expired. The exceptions are an empty
    /// partition and the time `after_refusal`, where it is likelier that its first batch has yet to be retried.
    pub fn admit(
        &mut self,
        batch: &Header,
        end_offset: i64,
        now_ms: i64,
        after_refusal: bool,
    ) -> Result<Admission, ErrorCode> {
        if batch.producer_id < 0 {
            return Ok(Admission::New);
        }
        let Header { producer_epoch: epoch, base_sequence, last_offset_delta, .. } = *batch;
        let written = Written { base_sequence, last_offset_delta, base_offset: end_offset };
        let ended = match self.0.get_mut(&batch.producer_id) {
            Some(known) if epoch == known.epoch => return known.continue_with(written, now_ms),
            Some(known) if epoch < known.epoch => return Err(ErrorCode::InvalidProducerEpoch),
            Some(_) if base_sequence != 0 => return Err(ErrorCode::OutOfOrderSequenceNumber),
            None if base_sequence != 0 && (end_offset == 0 || after_refusal) => {
                return Err(ErrorCode::OutOfOrderSequenceNumber);
            }
            known => known.map_or(0, |known| known.ended),
        };
        let fresh = Producer { epoch, last_write_ms: now_ms, ended, batches: [written; REMEMBERED_BATCHES] };
        self.0.insert(batch.producer_id, fresh);
        Ok(Admission::New)
    }

    /// Where a batch was stored, if this is a retry.
    pub fn original_offset(&self, batch: &Header) -> Option<i64> {
        let known = self.0.get(&batch.producer_id).filter(|known| known.epoch == batch.producer_epoch)?;
        known.original_offset(batch.base_sequence, batch.last_offset_delta)
    }

    /// Its epoch, and the serial number of its last transaction that has ended here.
    pub fn standing(&self, id: i64) -> Option<(i16, u64)> {
        self.0.get(&id).map(|known| (known.epoch, known.ended))
    }

    /// Hears of a marker. One with a newer epoch fences the older, and the producer's sequences start again.
    pub fn end_transaction(&mut self, id: i64, epoch: i16, serial: u64, marker_offset: i64, now_ms: i64) {
        let none =
            [Written { base_sequence: -1, last_offset_delta: 0, base_offset: marker_offset }; REMEMBERED_BATCHES];
        let known = self.0.entry(id).or_insert(Producer { epoch, last_write_ms: now_ms, ended: serial, batches: none });
        if epoch > known.epoch {
            (known.epoch, known.batches) = (epoch, none);
        }
        (known.ended, known.last_write_ms) = (serial, now_ms);
    }

    /// Each producer's id, epoch, last sequence and last write.
    pub fn describe(&self) -> impl Iterator<Item = (i64, i16, i32, i64)> {
        self.0.iter().map(|(&id, Producer { epoch, last_write_ms, batches: [last, ..], .. })| {
            let sequence = if last.base_sequence < 0 {
                -1
            } else {
                following_sequence(last.base_sequence, last.last_offset_delta)
            };
            (id, *epoch, sequence, *last_write_ms)
        })
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn any_idle_since(&self, cutoff_ms: i64) -> bool {
        self.0.values().any(|producer| producer.last_write_ms <= cutoff_ms)
    }

    pub fn expire(&mut self, cutoff_ms: i64, is_in_transaction: impl Fn(i64) -> bool) {
        self.0.retain(|&id, producer| producer.last_write_ms > cutoff_ms || is_in_transaction(id));
        self.0.shrink_to_fit();
    }

    /// The base offset of each producer's last batch.
    pub fn last_batches(&self) -> HashSet<i64> {
        self.0.values().map(|producer| producer.batches[0].base_offset).collect()
    }
}

impl Producer {
    fn original_offset(&self, base_sequence: i32, last_offset_delta: i32) -> Option<i64> {
        let is_same = |earlier: &&Written| {
            (earlier.base_sequence, earlier.last_offset_delta) == (base_sequence, last_offset_delta)
        };
        self.batches.iter().find(is_same).map(|original| original.base_offset)
    }

    fn continue_with(&mut self, batch: Written, now_ms: i64) -> Result<Admission, ErrorCode> {
        if let Some(base_offset) = self.original_offset(batch.base_sequence, batch.last_offset_delta) {
            return Ok(Admission::Duplicate { base_offset });
        }
        let last = self.batches[0];
        if batch.base_sequence != following_sequence(last.base_sequence, last.last_offset_delta.wrapping_add(1)) {
            return Err(ErrorCode::OutOfOrderSequenceNumber);
        }
        self.batches.copy_within(..REMEMBERED_BATCHES - 1, 1);
        (self.batches[0], self.last_write_ms) = (batch, now_ms);
        Ok(Admission::New)
    }
}
