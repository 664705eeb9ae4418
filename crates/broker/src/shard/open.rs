//! The transactions that are open in one partition.

use std::collections::BTreeMap;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::Header;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct OpenTransactions {
    pub by_producer: BTreeMap<i64, Open>,
    /// From here on there are only markers, and records that are aborted or undecided.
    pub deliverable_end: i64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Open {
    pub serial: u64,
    pub epoch: i16,
    pub first_offset: i64,
    /// The offset after its last record.
    pub end_offset: i64,
    pub began_ms: i64,
}

impl OpenTransactions {
    /// `standing` is the producer's epoch and last ended serial here. A batch that has been overtaken by its own
    /// transaction's marker would stay open for ever.
    pub(super) fn admit(
        &self,
        batch: &Header,
        serial: Option<u64>,
        standing: Option<(i16, u64)>,
    ) -> Result<(), ErrorCode> {
        let open = self.by_producer.get(&batch.producer_id);
        match (serial, standing) {
            (Some(_), Some((epoch, _))) if batch.producer_epoch < epoch => Err(ErrorCode::InvalidProducerEpoch),
            (Some(serial), Some((_, ended))) if serial <= ended => Err(ErrorCode::InvalidTxnState),
            _ if open.is_some_and(|open| Some(open.serial) != serial) => Err(ErrorCode::InvalidTxnState),
            _ => Ok(()),
        }
    }

    pub(super) fn note(&mut self, batch: &Header, serial: Option<u64>, first_offset: i64, now_ms: i64) {
        let end_offset = first_offset + i64::from(batch.last_offset_delta) + 1;
        let Some(serial) = serial else {
            self.deliverable_end = end_offset;
            return;
        };
        let open = Open { serial, epoch: batch.producer_epoch, first_offset, end_offset, began_ms: now_ms };
        self.by_producer.entry(batch.producer_id).or_insert(open).end_offset = end_offset;
    }

    pub(super) fn close(&mut self, producer_id: i64, commits: bool) -> Option<Open> {
        let open = self.by_producer.remove(&producer_id)?;
        self.deliverable_end = self.deliverable_end.max(if commits { open.end_offset } else { 0 });
        Some(open)
    }

    pub(super) fn first_offset(&self) -> Option<i64> {
        self.by_producer.values().map(|open| open.first_offset).min()
    }
}
