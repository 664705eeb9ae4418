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
        match self.0.get_mut(&batch.producer_id) {
            Some(known) if epoch == known.epoch => return known.continue_with(written, now_ms),
            Some(known) if epoch < known.epoch => return Err(ErrorCode::InvalidProducerEpoch),
            Some(_) if base_sequence != 0 => return Err(ErrorCode::OutOfOrderSequenceNumber),
            None if base_sequence != 0 && (end_offset == 0 || after_refusal) => {
                return Err(ErrorCode::OutOfOrderSequenceNumber);
            }
            _ => {}
        }
        let fresh = Producer { epoch, last_write_ms: now_ms, batches: [written; REMEMBERED_BATCHES] };
        self.0.insert(batch.producer_id, fresh);
        Ok(Admission::New)
    }

    /// Where a batch was stored, if this is a retry.
    pub fn original_offset(&self, batch: &Header) -> Option<i64> {
        let known = self.0.get(&batch.producer_id).filter(|known| known.epoch == batch.producer_epoch)?;
        known.original_offset(batch.base_sequence, batch.last_offset_delta)
    }

    pub fn any_idle_since(&self, cutoff_ms: i64) -> bool {
        self.0.values().any(|producer| producer.last_write_ms <= cutoff_ms)
    }

    pub fn expire(&mut self, cutoff_ms: i64) {
        self.0.retain(|_, producer| producer.last_write_ms > cutoff_ms);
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
