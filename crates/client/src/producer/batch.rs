//! One partition's records, from the first append to their result.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use ordlog_protocol::batch::{self, BatchBuilder, BatchError, Record};
use ordlog_protocol::compression::{Codec, Inflater};
use tokio::time::Instant;

use super::delivery::Receipt;
use crate::net::Pool;
use crate::{Error, Result};

pub(super) struct Batch {
    /// Rises with each new batch. The parts of one that was taken apart keep it.
    pub id: u64,
    /// How often the topic's partition count had changed when these records were first placed.
    pub layout: u32,
    /// The partition count under which the partitioner placed its keys, or 0 if it placed none.
    pub placed_under: i32,
    /// If it placed any: the indexes in the receipt of keyed records that it did not place.
    pub pinned: Vec<u32>,
    pub created: Instant,
    /// Its share of `buffer.memory`.
    pub cost: usize,
    pub count: u32,
    pub receipt: Arc<Receipt>,
    /// The indexes of its records in the receipt, if it does not hold all of them.
    pub members: Option<Vec<u32>>,
    pub body: Body,
}

pub(super) enum Body {
    Plain(BatchBuilder),
    /// Compressed, numbered and checksummed. A retry sends the same bytes.
    Sealed(Bytes),
}

impl Batch {
    /// Notes how the next record, which has a key, was placed: by the partitioner under this count, or by its sender.
    #[inline]
    pub fn note_key(&mut self, placed_under: Option<i32>) {
        match placed_under {
            Some(count) if self.placed_under == 0 => {
                (self.placed_under, self.pinned) = (count, (0..self.count).collect())
            }
            None if self.placed_under > 0 => self.pinned.push(self.count),
            _ => {}
        }
    }

    pub fn size(&self) -> usize {
        match &self.body {
            Body::Plain(builder) => builder.size(),
            Body::Sealed(bytes) => bytes.len(),
        }
    }

    pub async fn seal(&mut self, codec: Codec, producer: batch::Producer, pool: &Pool) -> Result<Bytes> {
        let builder = match std::mem::replace(&mut self.body, Body::Sealed(Bytes::new())) {
            Body::Plain(builder) => builder,
            Body::Sealed(bytes) => return Ok(self.keep(bytes)),
        };
        let finish = move || builder.finish_and_recycle(codec, producer);
        let finished = match codec {
            // These take milliseconds, which is too long for a runtime's thread.
            Codec::Gzip | Codec::Zstd => tokio::task::spawn_blocking(finish).await.map_err(|_| Error::Closed)?,
            _ => finish(),
        };
        let (sealed, spare) = finished.map_err(|cause| Error::Encode(cause.to_string()))?;
        pool.give(spare);
        Ok(self.keep(if codec == Codec::None { pool.share(sealed) } else { sealed.into() }))
    }

    fn keep(&mut self, sealed: Bytes) -> Bytes {
        self.body = Body::Sealed(sealed.clone());
        sealed
    }

    /// Calls `visit` with each record and its timestamp.
    pub fn visit(&self, mut visit: impl FnMut(Record, i64)) -> Result<(), BatchError> {
        let mut inflater = Inflater::default();
        let (records, base_timestamp) = match &self.body {
            Body::Plain(builder) => builder.records(),
            Body::Sealed(bytes) => {
                let batch = batch::Batch::parse(bytes)?;
                (batch.records(&mut inflater, i32::MAX as usize)?, batch.header.base_timestamp)
            }
        };
        for record in records {
            let record = record?;
            visit(record, base_timestamp.wrapping_add(record.timestamp_delta));
        }
        Ok(())
    }

    /// An unsealed batch for each label. `label` is given a record, and whether the partitioner placed it.
    pub fn divide<L: Ord>(&self, mut label: impl FnMut(&Record, bool) -> L) -> Result<BTreeMap<L, Self>, BatchError> {
        let mut parts = BTreeMap::new();
        let mut indexes =
            (0..self.count).map(|index| self.members.as_ref().map_or(index, |members| members[index as usize]));
        self.visit(|record, timestamp| {
            let Some(index) = indexes.next() else { return };
            let is_pinned = self.pinned.binary_search(&index).is_ok();
            let is_hashed = self.placed_under > 0 && record.key.is_some() && !is_pinned;
            let part = parts.entry(label(&record, is_hashed)).or_insert_with(|| self.empty_part());
            if let (Body::Plain(builder), Some(members)) = (&mut part.body, &mut part.members) {
                builder.push_with_headers(timestamp, record.key, record.value, record.headers);
                members.push(index);
            }
            part.count += 1;
            part.pinned.extend(is_pinned.then_some(index));
            if is_hashed {
                part.placed_under = self.placed_under;
            }
        })?;
        let (mut cost_left, mut count_left) = (self.cost, self.count as usize);
        for part in parts.values_mut() {
            part.cost = cost_left * part.count as usize / count_left;
            (cost_left, count_left) = (cost_left - part.cost, count_left - part.count as usize);
        }
        Ok(parts)
    }

    fn empty_part(&self) -> Self {
        let (receipt, body) = (self.receipt.clone(), Body::Plain(BatchBuilder::with_capacity(0)));
        Self {
            placed_under: 0,
            pinned: Vec::new(),
            cost: 0,
            count: 0,
            receipt,
            members: Some(Vec::new()),
            body,
            ..*self
        }
    }
}
