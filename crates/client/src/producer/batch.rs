//! One partition's records, from the first append to their result.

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
    /// How often the topic's partition count had changed when these records were placed.
    pub layout: u32,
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

    /// Unsealed batches of the records that `picks` passes over, and of those that it picks.
    pub fn divide(&self, mut picks: impl FnMut(&Record) -> bool) -> Result<[Option<Self>; 2], BatchError> {
        let mut parts = [(); 2].map(|()| (BatchBuilder::with_capacity(0), Vec::new()));
        let mut indexes =
            (0..self.count).map(|index| self.members.as_ref().map_or(index, |members| members[index as usize]));
        self.visit(|record, timestamp| {
            let (builder, members) = &mut parts[usize::from(picks(&record))];
            builder.push_with_headers(timestamp, record.key, record.value, record.headers);
            members.extend(indexes.next());
        })?;
        let first_cost = self.cost * parts[0].1.len() / self.count as usize;
        let mut costs = [first_cost, self.cost - first_cost].into_iter();
        Ok(parts.map(|(builder, members)| {
            let (cost, count) = (costs.next()?, members.len() as u32);
            let (receipt, members, body) = (self.receipt.clone(), Some(members), Body::Plain(builder));
            (count > 0).then_some(Self { cost, count, receipt, members, body, ..*self })
        }))
    }
}
